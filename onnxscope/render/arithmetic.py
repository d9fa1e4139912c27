"""Tell the nodes that only prepare constants or work out shapes from those that carry the data."""

from collections.abc import Set

from onnxscope.model.graph import Graph, Node

_MEASURING = {"Shape", "Size"}
_CHEAP = set(
    """Add Cast Ceil Concat ConstantOfShape Div Equal Floor Gather Identity Max Min Mod Mul Neg ReduceProd
    Reshape Slice Split Sqrt Squeeze Sub Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
# The first operand from which an operator takes sizes, bounds or axes instead of data.
_SIZES_FROM = {"ConstantOfShape": 0, "Range": 0} | dict.fromkeys(
    ("Expand", "Pad", "Reshape", "Resize", "Slice", "Split", "Squeeze", "Tile", "TopK", "Unsqueeze"), 1
)


def is_measuring(node: Node) -> bool:
    return node.op in _MEASURING


def auxiliary(graph: Graph, wanted: Set[Node] = frozenset()) -> set[Node]:
    """The nodes that need no box.

    Where a size turns into data, as when positions pick rows of a table, the node that hands it over keeps
    its box. Otherwise its reader would seem to get another value than it does.
    """
    preparing = _preparing(graph)
    found = preparing - wanted
    varying: set[str] = set()
    handing_over = set()
    for node in graph.nodes:
        if node not in found or is_measuring(node) or not varying.isdisjoint(node.inputs):
            varying.update(filter(None, node.outputs))
            if any(
                reader not in preparing and not _as_size(reader, name, found) for reader, name in _uses(node)
            ):
                handing_over.add(node)
    return found - handing_over


def _uses(node: Node) -> list[tuple[Node, str]]:
    return [(reader, name) for name in node.outputs for reader in node.graph.consumers.get(name, ())]


def _preparing(graph: Graph) -> set[Node]:
    """Constants, what is computed from constants and shapes alone, and what is only ever used as a size."""
    returned = {declared.name for declared in graph.outputs}
    quiet = set(graph.initializers) | {""}
    found = set()
    for node in graph.nodes:
        prepares = node.op in _CHEAP - {"ConstantOfShape"} or node.op == "DequantizeLinear"
        if node.is_constant or is_measuring(node) or (prepares and quiet.issuperset(node.inputs)):
            quiet.update(node.outputs)
            found.add(node)
    for node in reversed(graph.nodes):
        if not returned.isdisjoint(node.outputs):
            found.discard(node)
        elif node.op in _CHEAP and node not in found:
            uses = _uses(node)
            if uses and all(_as_size(reader, name, found) for reader, name in uses):
                found.add(node)
    return found


def _as_size(reader: Node, name: str, found: set[Node]) -> bool:
    if reader in found:
        return not is_measuring(reader)
    return reader.op in _SIZES_FROM and name not in reader.inputs[: _SIZES_FROM[reader.op]]
