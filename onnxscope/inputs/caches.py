"""Find the inputs that hold the keys and values of earlier tokens, by what the graph does with them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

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
    return bool(
        counted or node.attribute("past_present_share_buffer") or node.attribute("sliding_window_cache")
    )


def _uses(name: str, readers: dict[str, list[Node]]) -> Iterator[tuple[str, Node]]:
    """The readers of a value, and of the parts that are taken out of it."""
    names = [name]
    for _ in range(_LONGEST_WAY):
        uses = [(name, node) for name in names for node in readers.get(name, ())]
        yield from uses
        unpacking = [node for name, node in uses if node.op in _UNPACKING and node.inputs[0] == name]
        names = list(dict.fromkeys(output for node in unpacking for output in node.outputs if output))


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
