"""Work out, without a run, how far a recorded run would get if some nodes of the main graph were different.

Only what an altered node reaches is worked out again, and each node once for the same operands. So hundreds
of alterations cost about as much as one walk.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from onnxscope.model.graph import Declared, Graph, Node
from onnxscope.sizing.ledger import FailsHereError
from onnxscope.sizing.symbolic import Dims, Literals, Symbolic, is_tracked, of_array
from onnxscope.sizing.walk import results_of
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace

_MOST_READ = 2**16  # integers of one value, for the range of its indices
_OPERAND = "\0operand"  # a name that no value has


@dataclass(frozen=True)
class Altered:
    """A node with other attributes, or with something done to one of its operands."""

    node: Node
    slot: int = 0
    operand: Callable[[Symbolic], Symbolic] | None = None


class Replay:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._graph = trace, trace.model.graph
        self._literals = Literals(trace.model)
        self.nodes = [node for node in self._graph.nodes if not node.is_constant]
        self.places = {node: at for at, node in enumerate(self.nodes)}
        self._ran = {step.spec for step in trace.steps if step.frame is trace.root and not step.failure}
        self._recorded: dict[str, Symbolic] = {}
        self._alike: dict[object, Symbolic] = {}
        self._results: dict[object, list[Symbolic] | None] = {}
        self.changed: dict[str, Symbolic] = {}  # the values that differ from the run's, in the latest replay
        self.worked_out = 0  # how many times a rule was applied

    @property
    def end(self) -> int:
        return len(self.nodes)

    def reach(self, altered: Mapping[Node, Altered]) -> int:
        """The place of the first node that fails, or `end` if none does and the outputs are as declared."""
        changed = self.changed = {}
        first = min(self.places[node] for node in self.nodes if node in altered or node not in self._ran)
        for at, node in enumerate(self.nodes[first:], first):
            if node in self._ran and node not in altered and changed.keys().isdisjoint(node.reads):
                continue
            results = self._apply(node, altered.get(node), changed)
            if results is None:
                return at
            for name, result in zip(node.outputs, results, strict=False):
                if name and not (node in self._ran and result is self.recorded(name)):
                    changed[name] = result
        fit = (
            is_as_declared(output, changed[output.name].dims, self._graph, self._trace.feeds.values)
            for output in self._graph.outputs
            if output.name in changed
        )
        return self.end if all(fit) else self.end - 1

    def recorded(self, name: str) -> Symbolic:
        if name not in self._recorded:
            graph, maker = self._graph, self._graph.producers.get(name)
            values = [value for value in self._trace.named.get(name, ()) if value.frame is self._trace.root]
            if maker and maker.is_constant:
                found = self._literals.of_constant(maker)
            elif name in graph.initializers and name not in self._trace.feeds.values:
                found = self._literals.of_weight(name, graph.initializers[name])
            else:
                found = self._as_symbolic(values[0]) if values and values[0].is_tensor else Symbolic(None)
            self._recorded[name] = self._shared(found)
        return self._recorded[name]

    def _as_symbolic(self, value: Value) -> Symbolic:
        element, count = value.content.element, value.content.count
        if is_tracked(element, count) and count <= _MOST_READ:
            return of_array(self._trace.read(value), is_literal=False)
        return Symbolic(value.shape, element)

    def _apply(
        self, node: Node, altered: Altered | None, changed: dict[str, Symbolic]
    ) -> list[Symbolic] | None:
        scope = {name: changed.get(name) or self.recorded(name) for name in node.reads}
        if altered and altered.operand:
            inputs = list(node.inputs)
            scope[_OPERAND], inputs[altered.slot] = altered.operand(scope[inputs[altered.slot]]), _OPERAND
            return self._by_rule(replace(altered.node, inputs=tuple(inputs)), scope)
        if altered:
            return self._by_rule(altered.node, scope)
        key = node, *scope.values()
        if key not in self._results:
            self._results[key] = self._by_rule(node, scope)
        return self._results[key]

    def _by_rule(self, node: Node, scope: dict[str, Symbolic]) -> list[Symbolic] | None:
        self.worked_out += 1
        try:
            return list(map(self._shared, results_of(self._trace.model, self._literals, node, scope)))
        except FailsHereError:
            return None

    def _shared(self, value: Symbolic) -> Symbolic:
        """One object for all values that are alike, so that a later node is not worked out again."""
        items = None if value.items is None else tuple(value.items.ravel().tolist())
        key = value.dims, value.element, items, value.bounds, value.columns, value.parts, value.is_literal
        return self._alike.setdefault(key, value)


def is_as_declared(output: Declared, dims: Dims | None, graph: Graph, feeds: Mapping[str, Any]) -> bool:
    """A dimension that has the name of a feed's must have its size."""
    if output.dims is None or dims is None:
        return True
    sizes = dict[object, object]()
    for feed in graph.inputs:
        sizes |= zip(feed.dims or (), getattr(feeds.get(feed.name), "shape", ()), strict=False)
    wanted = [dim if isinstance(dim, int) else dim and sizes.get(dim) for dim in output.dims]
    pairs = zip(wanted, dims, strict=False)
    agree = all(one == other for one, other in pairs if isinstance(one, int) and isinstance(other, int))
    return agree and len(wanted) == len(dims)
