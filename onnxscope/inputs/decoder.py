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
from onnxscope.model import passing
from onnxscope.model.graph import Declared, Model, Node

GROUPED = "com.microsoft::GroupQueryAttention"
# The operands that an operator takes as its cache. Their last axis but one counts the tokens.
CACHE_SLOTS = {
    GROUPED: (3, 4),
    "com.microsoft::MultiHeadAttention": (6, 7),
    "com.microsoft::Attention": (4,),
    "com.microsoft::QAttention": (8,),
    "Attention": (4, 5),
}
_CACHE = re.compile(r"past|cache|kv", re.IGNORECASE)
OF_ENCODER = re.compile(r"encoder|cross|memory|src|image|pixel|audio", re.IGNORECASE)
_UNPACKING = passing.PICKING | {"Cast", "Identity", "Squeeze"}
_LONGEST_WAY = 6  # how many nodes may stand between an input and the node that it is meant for
TOKENS = re.compile(r"input_ids|^ids$|token(?!_type)|embeds", re.IGNORECASE)
_MASK = re.compile(r"mask", re.IGNORECASE)
POSITIONS = re.compile(r"position|^pos(_ids)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Cache:
    input: Declared
    axis: int  # the one that counts the tokens
    reader: Node  # the node that adds the new tokens to it


def caches_of(model: Model) -> tuple[Cache, ...]:
    readers: dict[str, list[Node]] = {}
    for node in model.nodes:
        for name in node.inputs:
            readers.setdefault(name, []).append(node)
    outputs = {declared.name for declared in model.graph.outputs}
    found = (_as_cache(declared, readers, outputs) for declared in model.required)
    return tuple(filter(None, found))


def _as_cache(declared: Declared, readers: dict[str, list[Node]], outputs: set[str]) -> Cache | None:
    rank = len(declared.dims or ())
    if rank < 3:
        return None
    for name, node in _uses(declared.name, readers):
        if node.inputs.index(name) in CACHE_SLOTS.get(node.kind, ()) and not _counts_its_past(node):
            return Cache(declared, rank - 2, node)
        if node.kind != "Concat" or node.inputs[0] != name or len(node.inputs) != 2:
            continue
        if _CACHE.search(declared.name) or (rank > 3 and outputs.intersection(node.outputs)):
            axis = _joined_axis(declared, node, is_direct=name == declared.name)
            if axis is not None:
                return Cache(declared, axis, node)
    return _as_measured_cache(declared, readers.get(declared.name, []))


def _as_measured_cache(declared: Declared, readers: list[Node]) -> Cache | None:
    """A part of a decoder, such as the one that makes its mask, takes only the length of the cache."""
    free = [axis for axis, dim in enumerate(declared.dims or ()) if axis and not isinstance(dim, int)]
    is_named = _CACHE.search(declared.name) and not OF_ENCODER.search(declared.name)
    if is_named and len(free) == 1 and {node.kind for node in readers} == {"Shape"}:
        return Cache(declared, free[0], readers[0])
    return None


def _counts_its_past(node: Node) -> bool:
    """Whether an operand or the operator itself, and not the cache's length, says how much of it is used."""
    counted = node.op == "MultiHeadAttention" and any(node.inputs[8:9])
    shared = node.attribute("past_present_share_buffer") or node.attribute("sliding_window_cache")
    return bool(counted or shared)


def _uses(name: str, readers: dict[str, list[Node]]) -> Iterator[tuple[str, Node]]:
    """The readers of a value, and of the parts that are taken out of it."""
    names = [name]
    for _ in range(_LONGEST_WAY):
        uses = [(name, node) for name in names for node in readers.get(name, ())]
        yield from uses
        unpacking = [node for name, node in uses if _unpacks(node) and node.inputs[0] == name]
        names = list(dict.fromkeys(output for node in unpacking for output in node.outputs if output))


def _unpacks(node: Node) -> bool:
    """A cache that begins as an empty list is exported with a Concat of one operand."""
    return node.op in _UNPACKING or (node.op == "Concat" and len(node.inputs) == 1)


def _joined_axis(declared: Declared, concat: Node, is_direct: bool) -> int | None:
    """The free axis along which a Concat adds to a cache."""
    dims, axis = declared.dims or (), concat.attribute("axis")
    if not isinstance(axis, int) or not -len(dims) <= axis < len(dims):
        return None
    if axis >= 0 and not is_direct:  # unpacking may have dropped axes in front
        axis = -2 if not isinstance(dims[-2], int) else -1
    return None if isinstance(dims[axis], int) else axis % len(dims)


def input_behind(model: Model, name: str) -> str | None:
    """The input that is reached by following each node's first operand back."""
    for _ in range(_LONGEST_WAY):
        node = model.graph.producers.get(name)
        if node is None or not node.inputs:
            break
        name = node.inputs[0]
    return name if name in model.feedable else None


def head_sizes(model: Model, cache: Cache) -> dict[int, int]:
    """The number of heads and the size of one, by axis, as far as the node that reads a cache tells them."""
    node, rank = cache.reader, len(cache.input.dims or ())
    if node.kind == "Concat":
        other = node.graph.annotations.get(node.inputs[1])
        dims = (other and other.dims) or ()
        known = {rank - len(dims) + axis: dim for axis, dim in enumerate(dims) if isinstance(dim, int)}
        return {axis: size for axis, size in known.items() if axis not in (0, cache.axis)}
    heads = node.attribute("num_heads") or node.attribute("q_num_heads")
    shared = node.attribute("kv_num_heads", heads)
    if not (isinstance(heads, int) and isinstance(shared, int) and min(heads, shared) > 0):
        return {}
    sizes = {rank - 3: shared}
    if width := _width(model, node, node.inputs[0]):
        is_packed = node.kind == GROUPED and not node.inputs[1]
        size = width // (heads + 2 * shared if is_packed else heads)
        sizes[rank - 1] = size // 2 if node.attribute("kv_cache_bit_width") == 4 else size
    return sizes


def _width(model: Model, reader: Node, name: str) -> int | None:
    """The last axis of a value, as it is declared or as the projection that made it gives it."""
    graph = reader.graph
    for _ in range(_LONGEST_WAY):
        declared = graph.annotations.get(name) or model.feedable.get(name)
        if declared and declared.dims and isinstance(declared.dims[-1], int):
            return declared.dims[-1]
        node = graph.producers.get(name)
        if node is None or not node.inputs:
            return None
        if node.op == "MatMulNBits":
            columns = node.attribute("N")
            return columns if isinstance(columns, int) else None
        if node.op == "MatMul":
            weights = model.graph.initializers.get(node.inputs[-1])
            return weights.dims[-1] if weights is not None and weights.dims else None
        if node.op not in ("Add", "Cast", "RotaryEmbedding"):
            return None
        name = next((given for given in node.inputs if given not in model.graph.initializers), "")
    return None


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
    positions = tuple(d for d in others if POSITIONS.search(d.name) and "int" in d.type and d.dims)
    rest = [d for d in others if d is not mask and d not in positions and len(d.dims or ()) in (2, 3)]
    tokens = next((d for d in rest if TOKENS.search(d.name)), rest[0] if rest else None)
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
