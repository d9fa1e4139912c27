"""Where ONNX Runtime's optimizer may put a more lenient node in the place of the model's own.

Whether it does depends on what it can prove. So the walk goes on as if it had, and a real run decides.
"""

from weakref import WeakKeyDictionary

from onnxscope.model.graph import Graph, Node
from onnxscope.sizing.expressions import Size
from onnxscope.sizing.ledger import Check
from onnxscope.sizing.site import Site
from onnxscope.sizing.symbolic import Symbolic

MISFIT, OUT_OF_RANGE = "the elements do not fit the target", "an index is out of range"
_IF_REWRITTEN = {MISFIT: "takes one size of its target for a -1", OUT_OF_RANGE: "leaves out the missing rows"}
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_needed: "WeakKeyDictionary[Graph, set[str]]" = WeakKeyDictionary()


def only_if_rewritten(site: Site, fault: str, holds: Size, left: Size, relation: str, right: Size) -> None:
    site.ledger.enter(Check("claim", holds, site.node, fault, left, relation, right))
    site.ledger.enter(Check("silent", holds, site.node, _IF_REWRITTEN[fault], left, relation, right))
    site.ledger.is_astray |= not site.ledger.value(holds)


def is_rewrite(check: Check) -> bool:
    return check.kind == "silent" and check.text in _IF_REWRITTEN.values()


def may_be_removed(node: Node) -> bool:
    """Whether nothing but the shapes of its results is used, which the optimizer may know beforehand."""
    if node.graph not in _needed:
        names = {declared.name for declared in node.graph.outputs}
        for other in reversed(node.graph.nodes):
            if other.op not in ("Shape", "Size") and not names.isdisjoint(other.outputs):
                names.update(other.inputs, *(body.captures for body in other.bodies.values()))
        _needed[node.graph] = names - {""}
    return _needed[node.graph].isdisjoint(node.outputs)


def _operands(site: Site, node: Node) -> list[Symbolic]:
    return [site.ledger.path.values.get((node.graph, name), Symbolic(None)) for name in node.inputs]


def _maker(site: Site) -> Node | None:
    """That of the second operand. It looks through the nodes that the optimizer removes first."""
    producers = site.node.graph.producers
    maker = producers.get(site.node.inputs[1]) if site.has(1) else None
    while maker and (slot := _passed_on(site, maker)) is not None:
        maker = producers.get(maker.inputs[slot])
    return maker


def _passed_on(site: Site, node: Node) -> int | None:
    """The operand that a node leaves as it is."""
    if node.op in ("Cast", "Identity"):
        return 0
    for slot, operand in enumerate(_operands(site, node) if node.op in _NEUTRAL else ()):
        is_neutral = operand.items is not None and operand.items.ravel().tolist() == [_NEUTRAL[node.op]]
        if is_neutral and (slot or node.op in ("Add", "Mul")):
            return 1 - slot
    return None


def has_assembled_target(site: Site) -> bool:
    """If only one entry of such a target is neither a constant nor the input's own axis, it becomes -1."""
    maker = _maker(site)
    return bool(maker and maker.op == "Concat")


def counted_indices(site: Site) -> list[Size] | None:
    """The start, limit and step of a Range that only this Gather reads. The two become a Slice."""
    graph, maker = site.node.graph, _maker(site)
    if not maker or maker.op != "Range" or sum(maker.outputs[0] in node.inputs for node in graph.nodes) > 1:
        return None
    operands = _operands(site, maker)
    numbers = [number for operand in operands if not operand.is_float for number in operand.numbers() or ()]
    return numbers if len(numbers) == 3 and len(site.dims(1)) == 1 else None
