"""What a model's integer inputs stand for: rows of a table, positions or lengths."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxscope.base.tensors import Array
from onnxscope.base.walks import reached
from onnxscope.inputs.decoder import POSITIONS, TOKENS, counting, decoder_of
from onnxscope.inputs.resizing import Axis, free_axes, size_of
from onnxscope.model import passing
from onnxscope.model.graph import Declared, Graph, Model, Node
from onnxscope.model.weights import UnreadableError

_PASSING = passing.CASTING | passing.REARRANGING | passing.REPEATING | passing.PICKING | {"Clip", "Pad"}
# For each operand that holds indices, the operand that is their table.
_LOOKUPS = {
    "Gather": {1: 0},
    "com.microsoft::GatherBlockQuantized": {1: 0},
    "com.microsoft::EmbedLayerNormalization": {0: 2, 1: 4, 8: 3},
}
_ONLY_LOOKING = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Shape", "Size", "ArgMax")
_SPECIAL = 4  # a vocabulary begins with tokens such as padding
_MOST_IDS = 2**15  # as many as int16 holds
_LENGTHS = re.compile(r"(^|_)(len|lens|length|lengths)$", re.IGNORECASE)
_OTHER_LENGTHS = re.compile(r"max|min|past|cache|total|out|target", re.IGNORECASE)


def ids_for(model: Model, declared: Declared) -> Array | None:
    """The ordinary rows of the tables that an input indexes; None if it indexes none.

    A scalar or a vector that is also read otherwise may be a size, and gets None too.
    Numbers that the model compares it with, such as the id of padding, are left out.
    """
    graph, rows, special = model.graph, list[int](), list[int]()
    for name, node in _uses(graph, declared.name):
        slot = node.inputs.index(name) if name in node.inputs else -1
        if (table := _LOOKUPS.get(node.kind, {}).get(slot)) is not None:
            rows.append(_rows(graph, node, table))
        elif node.kind == "Equal":
            special += [number for other in node.inputs for number in _few_numbers(model, other)]
        elif len(declared.dims or ()) < 2 and not (node.kind in _ONLY_LOOKING or _passes_on(node, name)):
            return None
    count = min(*rows, 2**7 if "int8" in declared.type else _MOST_IDS) if rows else 0
    ids = np.setdiff1d(np.arange(_SPECIAL if count > 2 * _SPECIAL else 0, count), special)
    return ids if ids.size else None


def _passes_on(node: Node, name: str) -> bool:
    slots = {"Concat": node.inputs, "Where": node.inputs[1:]}.get(node.kind)
    return name in (slots or (node.inputs[:1] if node.kind in _PASSING else ()))


def _uses(graph: Graph, start: str) -> Iterator[tuple[str, Node]]:
    """The readers of a value, and of those that hold its numbers."""

    def passed_on(name: str) -> Iterator[str]:
        for node in graph.consumers.get(name, ()):
            if _passes_on(node, name):
                yield from filter(None, node.outputs)

    return ((name, node) for name in reached([start], passed_on) for node in graph.consumers.get(name, ()))


def _stored(graph: Graph, name: str) -> TensorProto | None:
    maker = graph.producers.get(name)
    found = maker.attribute("value") if maker and maker.is_constant else graph.initializers.get(name)
    return found if isinstance(found, TensorProto) else None


def _rows(graph: Graph, lookup: Node, slot: int) -> int:
    """0 if the table is no weight."""
    name = lookup.inputs[slot] if slot < len(lookup.inputs) else ""
    maker = graph.producers.get(name)
    if maker and maker.inputs and maker.op in ("Cast", "DequantizeLinear", "Identity"):
        name = maker.inputs[0]
    table, axis = _stored(graph, name), lookup.attribute("axis", lookup.attribute("gather_axis", 0))
    dims = table.dims if table else ()
    return dims[axis] if isinstance(axis, int) and -len(dims) <= axis < len(dims) else 0


def _few_numbers(model: Model, name: str) -> list[int]:
    tensor = _stored(model.graph, name)
    with suppress(UnreadableError):
        if tensor and tensor.data_type in (TensorProto.INT32, TensorProto.INT64) and not tensor.dims[1:]:
            return list(model.weights.array(tensor).ravel()[:_MOST_IDS].tolist())
    return []


def is_named_as_positions(declared: Declared) -> bool:
    return bool(POSITIONS.search(declared.name) and "int" in declared.type and declared.dims)


def measured_axis(model: Model, declared: Declared) -> Axis | None:
    """For an input with a length for each row of a batch, the one free axis that it can be about."""
    is_named = _LENGTHS.search(declared.name) and not _OTHER_LENGTHS.search(declared.name)
    if not (is_named and "int" in declared.type and declared.dims and len(declared.dims) == 1):
        return None
    stem = _LENGTHS.sub("", declared.name)
    others = [other for other in model.required if len(other.dims or ()) > 1]
    free = [
        Axis(other.name, at)
        for other in [other for other in others if stem and other.name.startswith(stem)] or others
        for at, dim in enumerate(other.dims or ())
        if not isinstance(dim, int) and (dim != declared.dims[0] if dim else at > 0)
    ]
    return free[0] if len(free) == 1 and free[0].at else None


class Positions(NamedTuple):
    """They count up along their last axis, from `first` plus the sizes of some axes."""

    first: int
    shifts: tuple[tuple[Axis, int], ...] = ()  # each with the sign that it is added with

    def like(self, name: str, feeds: Mapping[str, Any]) -> Array:
        first = self.first + sum(sign * size_of(dict(feeds), axis) for axis, sign in self.shifts)
        return counting(max(first, 0), feeds[name].shape, feeds[name].dtype)


def positions_in(model: Model, feeds: Mapping[str, Any]) -> dict[str, Positions]:
    """The feeds that count upward, and so are taken to count on at other sizes."""
    fitting = {
        declared.name: declared
        for declared in model.required
        if isinstance(feed := feeds.get(declared.name), np.ndarray)
        if feed.dtype.kind in "iu" and feed.size and feed.ndim == len(declared.dims or ()) > 0
    }
    found = _of_decoder(model, feeds) if fitting else {}
    free = free_axes(model, dict(feeds)) if fitting else {}
    for name, declared in fitting.items():
        feed = feeds[name]
        if name not in found and Axis(name, feed.ndim - 1) in free:
            # Made-up token ids often count upward too, but a model's first input is not its positions.
            is_further = declared is not model.required[0] and not TOKENS.search(name)
            if is_named_as_positions(declared) or (is_further and feed.shape[-1] > 2 and not feed.flat[0]):
                found[name] = Positions(int(feed.flat[0]))
    return {
        name: positions
        for name, positions in found.items()
        if name in fitting and np.array_equal(positions.like(name, feeds), feeds[name])
    }


def _of_decoder(model: Model, feeds: Mapping[str, Any]) -> dict[str, Positions]:
    """They go on where the cache ends. Where that may have room to spare, the mask tells."""
    decoder = decoder_of(model)
    if not (decoder and decoder.lengths(feeds)):
        return {}
    cache, mask = decoder.caches[0], decoder.mask
    shifts: tuple[tuple[Axis, int], ...] = ((Axis(cache.input.name, cache.axis), 1),)
    if decoder.takes_buffer and mask:
        shifts = (Axis(mask.name, len(mask.dims or ()) - 1), 1), (Axis(decoder.tokens.name, 1), -1)
    return {declared.name: Positions(0, shifts) for declared in decoder.positions}


def counted_on(positions: Mapping[str, Positions], resized: Mapping[str, Any]) -> dict[str, Any]:
    """Feeds that were cut or repeated, with positions that count as they did before."""
    return dict(resized) | {name: each.like(name, resized) for name, each in positions.items()}
