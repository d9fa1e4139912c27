"""Recognize the feeds of a language model's decoder, and keep their lengths consistent.

A decoder takes new tokens and a cache of earlier ones. Its mask covers both, and its positions go on where
the cache ends. Exporters name the dimensions as they like, so the graph and the inputs' names decide.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.inputs.caches import GROUPED, OF_ENCODER, Cache, caches_of, input_behind
from onnxscope.model.graph import Declared, Model

_TOKENS = re.compile(r"input_ids|^ids$|token(?!_type)|embeds", re.IGNORECASE)
_MASK = re.compile(r"mask", re.IGNORECASE)
_POSITIONS = re.compile(r"position|^pos(_ids)?$", re.IGNORECASE)


class Lengths(NamedTuple):
    new: int
    past: int
    mask: int | None  # its columns

    @property
    def total(self) -> int:
        return self.past + self.new


@dataclass(frozen=True)
class Decoder:
    tokens: Declared  # or whatever stands for them; axis 1 counts them
    caches: tuple[Cache, ...]
    mask: Declared | None  # its last axis covers cached and new tokens
    positions: tuple[Declared, ...]  # their last axes count the new tokens
    totals: Mapping[str, int]  # inputs that hold the total length, with what is added to it

    @property
    def takes_buffer(self) -> bool:
        """Whether its attention also takes a cache with room to spare, and writes into it."""
        return all(cache.reader.kind == GROUPED for cache in self.caches)

    def lengths(self, feeds: Mapping[str, Any]) -> Lengths | None:
        """None if a feed is missing or has another rank, or the caches differ in length."""
        parts = [self.tokens, *(cache.input for cache in self.caches), *self.positions, self.mask]
        for part in filter(None, parts):
            array = feeds.get(part.name)
            if not isinstance(array, np.ndarray) or array.ndim != len(part.dims or ()):
                return None
        pasts = {feeds[cache.input.name].shape[cache.axis] for cache in self.caches}
        if len(pasts) > 1:
            return None
        columns = feeds[self.mask.name].shape[-1] if self.mask else None
        return Lengths(feeds[self.tokens.name].shape[1], pasts.pop(), columns)


def decoder_of(model: Model) -> Decoder | None:
    caches = caches_of(model)
    if not caches:
        return None
    cached = {cache.input.name for cache in caches}
    others = [d for d in model.required if d.name not in cached and not OF_ENCODER.search(d.name)]
    if any(d.name == "decoder_input_ids" for d in others):  # then the rest belong to an encoder
        others = [d for d in others if d.name.startswith("decoder_")]
    grouped = next((cache.reader for cache in caches if cache.reader.kind == GROUPED), None)
    last, total = (*grouped.inputs[5:7], "", "")[:2] if grouped else ("", "")
    mask = _mask(model, others, input_behind(model, last))
    positions = tuple(d for d in others if _POSITIONS.search(d.name) and "int" in d.type and d.dims)
    rest = [d for d in others if d is not mask and d not in positions and len(d.dims or ()) in (2, 3)]
    tokens = next((d for d in rest if _TOKENS.search(d.name)), rest[0] if rest else None)
    if tokens is None or not (grouped or mask or positions or "int" in tokens.type):
        return None  # such as a streaming model of audio, whose caches hold no tokens
    totals = {name: more for name, more in ((last, -1), (total, 0)) if name in model.feedable}
    return Decoder(tokens, caches, mask, positions, totals)


def _mask(model: Model, inputs: list[Declared], counted: str | None) -> Declared | None:
    """The input whose ones the attention counts, or else one that is called a mask."""
    encoded = {dim for d in model.required if OF_ENCODER.search(d.name) for dim in (d.dims or ())[1:]}
    for declared in sorted(inputs, key=lambda d: d.name != counted):
        dims = declared.dims or ()
        if len(dims) in (2, 4) and (declared.name == counted or _MASK.search(declared.name)):
            of_encoder = isinstance(dims[-1], str) and dims[-1] in encoded
            if not of_encoder:
                return declared
    return None


def counting(start: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Positions that count up along the last axis."""
    return np.broadcast_to(np.arange(start, start + shape[-1]), shape).astype(dtype)


def mended(model: Model, feeds: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Untried feeds near the given ones whose mask and positions fit the tokens, the least changed first."""
    decoder = decoder_of(model)
    lengths = decoder and decoder.lengths(feeds)
    if not decoder or not lengths:
        return
    if has_blank_cache(decoder, lengths, feeds) and (emptied := with_lengths(model, feeds, past=0)):
        yield emptied
    refitted = _with_mask(decoder, dict(feeds), lengths.total, lengths.total)
    if lengths.mask not in (None, lengths.total):
        yield refitted
    renumbered = _with_positions(decoder, refitted, lengths.past, lengths.new)
    if not all(np.array_equal(renumbered[name], refitted[name]) for name in _numbering(decoder, feeds)):
        yield renumbered


def repeats_the_cache(decoder: Decoder, lengths: Lengths, feeds: Mapping[str, Any]) -> bool:
    """Whether the whole sequence was fed again: the mask fits it, and its positions begin at 0."""
    if not (lengths.mask == lengths.new > lengths.past > 0 and decoder.positions):
        return False
    return not any(feeds[given.name][..., 0].any() for given in decoder.positions)


def has_blank_cache(decoder: Decoder, lengths: Lengths, feeds: Mapping[str, Any]) -> bool:
    """Whether a cache of zeros stands in for an empty one, and the mask does not count it."""
    is_blank = not any(feeds[cache.input.name].any() for cache in decoder.caches)
    return lengths.past > 0 and lengths.mask == lengths.new and is_blank


def without_repeated_tokens(model: Model, feeds: Mapping[str, Any]) -> dict[str, Any] | None:
    """The feeds with only the tokens after the cache, if they hold the cached ones again."""
    decoder = decoder_of(model)
    lengths = decoder and decoder.lengths(feeds)
    if not (decoder and lengths and repeats_the_cache(decoder, lengths, feeds)):
        return None
    if has_blank_cache(decoder, lengths, feeds):
        return None
    made = dict(feeds) | {decoder.tokens.name: feeds[decoder.tokens.name][:, lengths.past :]}
    return made | {given.name: feeds[given.name][..., lengths.past :] for given in decoder.positions}


def with_lengths(
    model: Model, feeds: Mapping[str, Any], new: int | None = None, past: int | None = None
) -> dict[str, Any] | None:
    """The feeds with so many new and cached tokens, and a mask and positions to match."""
    decoder = decoder_of(model)
    lengths = decoder and decoder.lengths(feeds)
    if not decoder or not lengths:
        return None
    new, past = lengths.new if new is None else new, lengths.past if past is None else past
    if new < 1 or not lengths.new or not 0 <= past <= lengths.past:
        return None
    made = dict(feeds)
    made[decoder.tokens.name] = feeds[decoder.tokens.name].take(np.arange(new), 1, mode="wrap")
    for cache in decoder.caches:
        made[cache.input.name] = feeds[cache.input.name].take(np.arange(past), cache.axis)
    return _with_positions(decoder, _with_mask(decoder, made, lengths.total, past + new), past, new)


def _numbering(decoder: Decoder, feeds: Mapping[str, Any]) -> list[str]:
    return [name for name in (*(d.name for d in decoder.positions), *decoder.totals) if name in feeds]


def _with_mask(decoder: Decoder, feeds: dict[str, Any], meant: int, columns: int) -> dict[str, Any]:
    """A mask of so many columns, which keeps the padding of one that was meant for `meant` tokens."""
    if decoder.mask is None or feeds[decoder.mask.name].ndim != 2:
        return feeds
    given = feeds[decoder.mask.name]
    kept = min(given.shape[1], meant, columns)
    mask = np.ones((len(given), columns), given.dtype)
    mask[:, :kept] = given[:, :kept]
    return feeds | {decoder.mask.name: mask}


def _with_positions(decoder: Decoder, feeds: dict[str, Any], past: int, new: int) -> dict[str, Any]:
    """Positions that go on after the cache. Padding takes up none."""
    made, mask = dict(feeds), feeds[decoder.mask.name] if decoder.mask else None
    for declared in decoder.positions:
        given = feeds[declared.name]
        shape = (*given.shape[:-1], new)
        if mask is not None and given.ndim == 2 and mask.shape == (len(given), past + new):
            made[declared.name] = np.maximum(np.cumsum(mask != 0, 1) - 1, 0)[:, past:].astype(given.dtype)
        else:
            made[declared.name] = counting(past, shape, given.dtype)
    for name, more in decoder.totals.items():
        if name in feeds:
            made[name] = np.full_like(feeds[name], past + new + more)
    return made
