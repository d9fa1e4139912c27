"""Send the worker a run of nodes at once, because a round trip costs more than most nodes do.

This only saves time. Whatever does not go smoothly is left for the interpreter to run by itself, so a failure
or a crash is always pinned to one node.
"""

from collections.abc import Callable, Mapping

from onnxscope.engine.content import Content, Program
from onnxscope.engine.runner import Runner, Typed, type_of
from onnxscope.engine.steps import Value
from onnxscope.engine.store import Earlier
from onnxscope.model.graph import Graph, Model, Node
from onnxscope.model.weights import Extent, UnreadableError
from onnxscope.runtime.process import RefusedError

_FEWEST, _MOST = 8, 256


class Lookahead:
    def __init__(self, model: Model, runner: Runner, constant: Callable[[Node], Content]) -> None:
        self.ready: dict[Node, tuple[list[Typed], float]] = {}
        self._model, self._runner, self._constant = model, runner, constant
        self._length = _FEWEST
        self._alone: set[Node] = set()

    def run(self, graph: Graph, start: int, scope: Mapping[str, Value]) -> None:
        """Compute the node at `start` and some that follow it, and leave their results in `ready`."""
        nodes, jobs, passing = self._plan(graph, start, scope)
        if not jobs:
            return
        try:
            done = self._runner.store.run_many(jobs, passing)
        except RefusedError as refusal:
            if refusal.stage == "limit":  # always the first job's, and not worth waiting for twice
                raise
            self._alone.update(nodes[:1] if refusal.stage == "run" else nodes)
            return
        self._length = max(_FEWEST, min(_MOST, 2 * len(done)))
        for node, (program, _), (results, seconds) in zip(nodes, jobs, done, strict=False):
            self.ready[node] = list(zip(program.types or (), results, strict=False)), seconds

    def _plan(
        self, graph: Graph, start: int, scope: Mapping[str, Value]
    ) -> tuple[list[Node], list[tuple[Program, list[Content | Earlier]]], set[Content]]:
        nodes: list[Node] = []
        jobs: list[tuple[Program, list[Content | Earlier]]] = []
        passing: set[Content] = set()
        made: dict[str, tuple[str, Content | Earlier]] = {}
        try:
            for at in range(start, len(graph.nodes)):
                node = graph.nodes[at]
                if node.is_constant:
                    content = self._constant(node)
                    made[node.outputs[0]] = type_of(content), content
                    continue
                if (
                    len(jobs) == self._length
                    or node.bodies
                    or node.is_random
                    or "Sequence" in node.op
                    or node in self._alone
                ):
                    break
                given = [
                    made.get(name) or (scope[name].type, scope[name].content) for name in node.inputs if name
                ]
                program = self._runner.programs.for_types(self._model, node, [type_ for type_, _ in given])
                if program.types is None:
                    self._runner.store.compile(program)
                for slot, (name, type_) in enumerate(
                    zip(filter(None, node.outputs), program.types or (), strict=False)
                ):
                    made[name] = type_, (len(jobs), slot)
                nodes.append(node)
                jobs.append((program, [operand for _, operand in given]))
                if graph.owner is None:  # a weight that is read once need not take room from the values
                    weights = (
                        scope[name].content
                        for name in node.last_reads
                        if name in graph.initializers and name in scope
                    )
                    passing.update(weight for weight in weights if isinstance(weight.source, Extent))
        except (
            KeyError,
            RefusedError,
            UnreadableError,
        ):  # an operand was never made, or the node does not compile
            self._alone.add(node)
        return nodes, jobs, passing
