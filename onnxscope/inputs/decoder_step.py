"""Choose the sizes and numbers of generated feeds so that they make one sound step of a decoder."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from onnxscope.inputs.caches import head_sizes
from onnxscope.inputs.decoder import Decoder, counting
from onnxscope.model.graph import Declared, Model

# Every decoder takes one token after a few others, and no table of positions is shorter than that.
_NEW, _PAST = 1, 3

Settled = Callable[[Declared, int], int | None]  # the size of an axis, if the model or the user gives it


def _lengths(decoder: Decoder, settled: Settled) -> tuple[int, int, int]:
    """The numbers of new and of cached tokens, and the mask's columns."""
    cache, mask = decoder.caches[0], decoder.mask
    new, past = settled(decoder.tokens, 1), settled(cache.input, cache.axis)
    total = settled(mask, len(mask.dims or ()) - 1) if mask else None
    name = (decoder.tokens.dims or ())[1]
    if past is None and mask and isinstance(name, str) and name == (mask.dims or ())[-1]:
        new = _PAST + _NEW if new is None else new  # one name for both leaves no room for a past
        return new, 0, new
    if past is None and total is not None:
        past = max(total - (_NEW if new is None else new), 0)
    elif past is None:
        past = _PAST if new is None or isinstance(name, int) else 0  # a given length is that of a prompt
    if new is None:
        new = _NEW if total is None else max(total - past, _NEW)
    if total is None:
        is_buffer = decoder.takes_buffer and isinstance((cache.input.dims or ())[cache.axis], int)
        total = new if is_buffer else past + new
    return new, past, total


def sizes_for(model: Model, decoder: Decoder, settled: Settled) -> Iterator[tuple[Declared, int, int]]:
    """An input, one of its axes, and the size that suits it."""
    new, past, total = _lengths(decoder, settled)
    yield decoder.tokens, 1, new
    for declared in decoder.positions:
        yield declared, len(declared.dims or ()) - 1, new
    if decoder.mask and len(decoder.mask.dims or ()) == 4:
        yield from ((decoder.mask, axis, size) for axis, size in enumerate((1, new, total), 1))
    elif decoder.mask:
        yield decoder.mask, 1, total
    for cache in decoder.caches:
        yield cache.input, cache.axis, past
        yield from ((cache.input, axis, size) for axis, size in head_sizes(model, cache).items())


def numbers_for(decoder: Decoder, feeds: dict[str, Any]) -> dict[str, Any]:
    """The mask, the positions and the lengths, in the shapes that the feeds have."""
    lengths = decoder.lengths(feeds)
    if lengths is None:
        return {}
    total, cache = lengths.total, decoder.caches[0]
    if decoder.takes_buffer and lengths.mask is not None:
        total = lengths.mask
    elif decoder.takes_buffer and isinstance((cache.input.dims or ())[cache.axis], int):
        total = lengths.new
    made = {
        name: np.full_like(feeds[name], total + more)
        for name, more in decoder.totals.items()
        if name in feeds
    }
    for declared in decoder.positions:
        given = feeds[declared.name]
        made[declared.name] = counting(max(total - lengths.new, 0), given.shape, given.dtype)
    if decoder.mask:
        mask = feeds[decoder.mask.name]
        is_added = mask.ndim == 4 and mask.dtype.kind == "f"  # to the scores, so 0 hides nothing
        made[decoder.mask.name] = np.full_like(mask, not is_added)
    return made
