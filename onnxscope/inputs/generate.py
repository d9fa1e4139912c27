"""Make seeded feeds from the declared shapes, as one sound step for a decoder, and resize feeds."""

import ast
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.errors import InputsError
from onnxscope.base.limits import Limits, how_to_raise
from onnxscope.base.tensors import Array
from onnxscope.inputs.decoder import Decoder, counting, decoder_of, head_sizes
from onnxscope.inputs.resizing import size_of
from onnxscope.inputs.roles import counted_on, ids_for, is_named_as_positions, measured_axis, positions_in
from onnxscope.model.graph import Declared, Model

_FIRST_AXIS, _OTHER_AXES = 1, 64
_ARITHMETIC: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
# Every decoder takes one token after a few others, and no table of positions is shorter than that.
_NEW, _PAST = 1, 3

Settled = Callable[[Declared, int], int | None]  # the size of an axis, if the model or the user gives it


def dimensions(wanted: list[Declared]) -> dict[str, None]:
    """The names under which a size can be given: a dimension's own, and `input:axis`."""
    axes = ((d.name, axis, dim) for d in wanted for axis, dim in enumerate(d.dims or ()))
    free = [(name, axis, dim) for name, axis, dim in axes if not isinstance(dim, int)]
    named = [name for *_, dim in free if dim for name in (dim, *re.findall(r"[A-Za-z_]\w*", dim))]
    return dict.fromkeys([*named, *(f"{name}:{axis}" for name, axis, _ in free)])


def _checked(dims: Mapping[str, int], wanted: list[Declared]) -> dict[str, int]:
    known = dimensions(wanted)
    for name, size in dims.items():
        if name not in known:
            has = f"It has {words.listing(list(known), 8)}." if known else "All its sizes are fixed."
            raise InputsError(f"The model's inputs have no free dimension {name!r}. {has}")
        if not isinstance(size, Integral) or size < 0:
            raise InputsError(f"The dimension {name!r} must be a whole number of 0 or more, not {size!r}.")
    return {name: int(size) for name, size in dims.items()}


def _evaluate(dim: str, size_of: Callable[[str], int]) -> int:
    """The size of `batch`, or of a sum such as `past + 1`."""

    def walk(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return _ARITHMETIC[type(node.op)](walk(node.left), walk(node.right))
        if isinstance(node, ast.Constant) and isinstance(node.value, int):
            return node.value
        if isinstance(node, ast.Name):
            return size_of(node.id)
        raise ValueError

    try:
        return max(0, walk(ast.parse(dim[:200], mode="eval").body))
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return size_of(dim)


def _settled(sizes: Mapping[str, int], declared: Declared, axis: int) -> int | None:
    """The size of an axis, if the model fixes it or it has been given."""
    dim = (declared.dims or ())[axis]
    return dim if isinstance(dim, int) else sizes.get(f"{declared.name}:{axis}", sizes.get(dim or ""))


def _with_decoder_sizes(model: Model, decoder: Decoder, given: dict[str, int]) -> dict[str, int]:
    """Settle a decoder's free axes. Other inputs follow through the names of their dimensions."""
    sizes = dict(given)
    for declared, axis, size in sizes_for(model, decoder, partial(_settled, given)):
        if axis >= 0 and _settled(given, declared, axis) is None:
            sizes[f"{declared.name}:{axis}"] = size
            if isinstance(dim := (declared.dims or ())[axis], str):
                sizes.setdefault(dim, size)
    return sizes


def generate(model: Model, dims: Mapping[str, int], seed: int, limits: Limits) -> dict[str, Any]:
    sizes, decoder = _checked(dims, model.required), decoder_of(model)
    if decoder is None:
        return _generate(model, sizes, seed, limits)
    feeds = _generate(model, _with_decoder_sizes(model, decoder, sizes), seed, limits)
    return feeds | numbers_for(decoder, feeds)


def _generate(model: Model, sizes: dict[str, int], seed: int, limits: Limits) -> dict[str, Any]:
    random = np.random.default_rng(seed)

    def size(declared: Declared, axis: int, dim: int | str | None) -> int:
        default = _FIRST_AXIS if axis == 0 else _OTHER_AXES
        if (given := _settled(sizes, declared, axis)) is not None:
            return given
        return _evaluate(str(dim), lambda name: sizes.setdefault(name, default)) if dim else default

    feeds: dict[str, Any] = {}
    room = limits.inputs_file
    for declared in model.required:
        if declared.type.startswith("optional"):
            feeds[declared.name] = None
            continue
        if not declared.type.startswith("tensor") or declared.dims is None or len(declared.dims) > 32:
            message = f"The input {declared.name!r} has no declared shape to generate from. Pass inputs."
            raise InputsError(message)
        shape = tuple(size(declared, axis, dim) for axis, dim in enumerate(declared.dims))
        element = tensors.element_of(declared.type)
        room = _take(room, shape, tensors.dtype_of(element).itemsize, declared.name, limits)
        feeds[declared.name] = _values(model, declared, shape, random)
    return with_full_lengths(model, feeds)


def with_full_lengths(model: Model, feeds: dict[str, Any]) -> dict[str, Any]:
    """An input of lengths says that no row is padded."""
    measured = {d.name: axis for d in model.required if (axis := measured_axis(model, d))}
    return feeds | {
        name: np.full_like(feeds[name], size_of(feeds, axis))
        for name, axis in measured.items()
        if feeds[name] is not None and feeds[axis.feed] is not None
    }


def _take(room: int, shape: tuple[int, ...], itemsize: int, name: str, limits: Limits) -> int:
    needed = math.prod(max(size, 1) for size in shape) * itemsize
    if needed > room:
        raise InputsError(
            f"Making {name!r} in the shape {words.brackets(shape)} would pass the limit of "
            f"{words.size(limits.inputs_file)} for inputs; {how_to_raise('inputs_file')}"
        )
    return room - needed


def _values(model: Model, declared: Declared, shape: tuple[int, ...], random: np.random.Generator) -> Array:
    element = tensors.element_of(declared.type)
    dtype = tensors.dtype_of(element)
    if tensors.is_float(element) and not (len(shape) == 2 and "mask" in declared.name.lower()):
        return np.asarray(0.1 + 0.9 * random.random(shape, np.float32)).astype(dtype)
    if dtype.kind in "iu" and is_named_as_positions(declared) and _is_a_sequence(model, declared):
        return counting(0, shape, dtype)
    if dtype.kind in "iu" and (ids := ids_for(model, declared)) is not None:
        return np.resize(random.permutation(ids).astype(dtype), shape)
    # Other integers are masks, counts and divisors, and 1 is the one number that suits them all.
    return np.full(shape, "a" if dtype.kind == "O" else 1, dtype)


def _is_a_sequence(model: Model, declared: Declared) -> bool:
    """Whether its last axis is a length, and does not hold the coordinates of one position."""
    last = (declared.dims or ())[-1]
    others = (other.dims or () for other in model.required if other is not declared)
    return not isinstance(last, int) or any(last in dims[1:2] for dims in others)


def resize(feeds: dict[str, Any], model: Model, dims: Mapping[str, int], limits: Limits) -> dict[str, Any]:
    """Cut or repeat the user's own feeds along the given dimensions. Positions count on."""
    sizes = _checked(dims, model.required)
    resized = dict(feeds)
    for declared in model.required:
        array = feeds.get(declared.name)
        if not isinstance(array, np.ndarray) or array.ndim != len(declared.dims or ()):
            continue
        for axis, dim in enumerate(declared.dims or ()):
            size = sizes.get(f"{declared.name}:{axis}", sizes.get(dim) if isinstance(dim, str) else None)
            if size is None:
                continue
            if size and not array.shape[axis]:
                raise InputsError(f"The input {declared.name!r} is empty, so there is nothing to repeat.")
            shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
            _take(limits.inputs_file, shape, array.itemsize, declared.name, limits)
            array = array.take(np.arange(size), axis, mode="wrap")
        resized[declared.name] = array
    return counted_on(positions_in(model, feeds), resized)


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
    totals = decoder.totals.items()
    made = {name: np.full_like(feeds[name], total + more) for name, more in totals if name in feeds}
    for declared in decoder.positions:
        given = feeds[declared.name]
        made[declared.name] = counting(max(total - lengths.new, 0), given.shape, given.dtype)
    if decoder.mask:
        mask = feeds[decoder.mask.name]
        is_added = mask.ndim == 4 and mask.dtype.kind == "f"  # to the scores, so 0 hides nothing
        made[decoder.mask.name] = np.full_like(mask, not is_added)
    return made
