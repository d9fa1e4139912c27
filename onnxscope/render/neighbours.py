"""Find what lies one edge away from a node: what made its operands, and what reads its results."""

from bisect import bisect_left

from onnxscope.model.graph import Graph, Node
from onnxscope.render.index import Index
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import producer

# One run of a node; a node at the cursor, or one that has not run; or an input of a graph.
Target = Step | Node | tuple[str, Graph]


def source_of(name: str, graph: Graph, value: Value | None) -> Target | None:
    """None for a weight."""
    while name in graph.captures and graph.owner:
        graph = graph.owner.graph
    if node := graph.producers.get(name):
        step = value and producer(value)
        return step if step and step.spec is node else node
    return None if name in graph.initializers else (name, graph)


def readers_of(index: Index, name: str, graph: Graph, value: Value | None) -> list[Target]:
    """The nodes that read a value, also inside bodies. A body's result goes on to its If, Loop or call."""
    found: list[Target] = []
    for node in graph.consumers.get(name, ()):
        if name in node.inputs:
            found.append(_reading_step(index, node, value) or node)
        for body in node.bodies.values():
            found += readers_of(index, name, body, value) if name in body.captures else []
    if graph.owner and any(output.name == name for output in graph.outputs):
        found.append(graph.owner)
    return found


def _reading_step(index: Index, node: Node, value: Value | None) -> Step | None:
    """The run of a node that got this very value, so that a walk stays in its iteration."""
    if value is None or value.frame.graph is not node.graph:
        return None
    steps = index.steps.get(node, [])
    at = bisect_left(steps, max(value.at, value.frame.start), key=lambda step: step.index)
    return next((step for step in steps[at : at + 2] if value in step.operands), None)


def sources(index: Index, target: Target, position: int) -> list[Target | None]:
    """One for each operand. An input of a body has one: the node that passes it in."""
    if isinstance(target, tuple):
        return [target[1].owner]
    node, step = node_and_step(index, target, position)
    operands = [*(step.operands if step else ()), *[None] * len(node.inputs)]
    return [
        source_of(name, node.graph, value) if name else None
        for name, value in zip(node.inputs, operands, strict=False)
    ]


def readers(index: Index, target: Target, position: int) -> list[list[Target]]:
    """A list for each result."""
    if isinstance(target, tuple):
        return [readers_of(index, *target, index.value(*target, position))]
    node, step = node_and_step(index, target, position)
    results = [*(step.results if step else ()), *[None] * len(node.outputs)]
    return [
        readers_of(index, name, node.graph, value) if name else []
        for name, value in zip(node.outputs, results, strict=False)
    ]


def node_and_step(index: Index, target: Step | Node, position: int) -> tuple[Node, Step | None]:
    return (target.spec, target) if isinstance(target, Step) else (target, index.step(target, position))


def place_of(target: Target) -> Node | tuple[str, Graph]:
    """Which box it is, whichever run of it."""
    return target.spec if isinstance(target, Step) else target
