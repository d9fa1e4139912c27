"""What a walk through the graph shares, and how it sends the worker many nodes at once.

This only saves time. Whatever does not go smoothly is left for the interpreter to run by itself, so a failure
or a crash is always pinned to one node.
"""

from collections import deque
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from onnx import TensorProto

from onnxscope.engine.stepper import Stepper, Typed
from onnxscope.engine.store import Earlier, Program, Store, Task
from onnxscope.model.graph import Graph, Model, Node
from onnxscope.model.weights import Extent, UnreadableError
from onnxscope.runtime.failure import RefusedError
from onnxscope.runtime.process import StoppedError
from onnxscope.runtime.protocol import WHILE
from onnxscope.trace.content import Content, type_of
from onnxscope.trace.steps import Frame, Step, Value

T = TypeVar("T")
Walk = Generator[None, None, T]  # work that can pause at each yield
Scope = dict[str, Value]

_TRUE = {shape: Content("tensor", TensorProto.BOOL, shape, b"\x01") for shape in ((), (1,))}
_FEWEST, _MOST = 8, 256
Operand = tuple[str, Content | Earlier]


class Walker(Protocol):
    """What an If, a Loop, a Scan or a call needs of the interpreter."""

    store: Store
    steps: list[Step]

    def run_body(self, frame: Frame, given: list[Value], outer: Scope) -> Walk[list[Value | None]]:
        """Record a run of a body, and return its outputs."""


def retry_after_interrupt(work: Callable[[], T]) -> Walk[T]:
    """Pause if an interrupt stops the worker, and do the work again when the recording goes on."""
    while True:
        try:
            return work()
        except StoppedError:
            yield


def loop_counters(body: Graph, iteration: int) -> tuple[Content, Content]:
    """The first two inputs of a Loop's body: the iteration, and a condition that holds."""
    count, going = ((1,) if len(declared.dims or ()) == 1 else () for declared in body.inputs[:2])
    return Content("tensor", TensorProto.INT64, count, iteration.to_bytes(8, "little")), _TRUE[going]


@dataclass
class _Plan:
    scope: Mapping[str, Value]
    tasks: list[Task] = field(default_factory=list)
    nodes: list[Node | None] = field(default_factory=list)  # of the tasks; None tests a Loop's condition
    made: dict[str, Operand] = field(default_factory=dict)
    passing: set[Content] = field(default_factory=set)  # weights that are read once, and not worth keeping

    def operand(self, name: str) -> Operand:
        return self.made.get(name) or (self.scope[name].type, self.scope[name].content)

    def carry(self, body: Graph, iteration: int) -> bool:
        """Go on into a Loop's next iteration, which the worker runs only if the condition holds."""
        if not all(declared.name in self.made or declared.name in self.scope for declared in body.outputs):
            return False
        (_, condition), *carried = (self.operand(declared.name) for declared in body.outputs)
        for declared, (type_, operand) in zip(body.inputs[2:], carried, strict=False):
            if not type_.startswith("tensor") or declared.type.startswith("optional"):
                return False
            self.made[declared.name] = type_, operand
        for declared, counter in zip(body.inputs, loop_counters(body, iteration), strict=False):
            self.made[declared.name] = type_of(counter), counter
        self.tasks.append(((WHILE,), [condition]))
        self.nodes.append(None)
        return True


class Lookahead:
    def __init__(
        self, model: Model, stepper: Stepper, constant: Callable[[Node], Content], alone: set[Node]
    ) -> None:
        self.ready: deque[tuple[Node, list[Typed], float]] = deque()  # in the order of their steps
        self._model, self._stepper, self._constant = model, stepper, constant
        self._length = _FEWEST
        self._alone = alone  # the nodes that are left to the interpreter

    def has(self, node: Node) -> bool:
        return bool(self.ready) and self.ready[0][0] is node

    def run(self, frame: Frame, start: int, scope: Mapping[str, Value]) -> None:
        """Compute the node at `start` and some that follow it, and leave their results in `ready`."""
        self.ready.clear()
        plan = self._plan(frame, start, scope)
        if not plan.tasks:
            return
        try:
            done = self._stepper.store.run_many(plan.tasks, plan.passing)
        except RefusedError as refusal:
            if refusal.failure.stage == "limit":  # always the first task's, and not worth waiting for twice
                raise
            self._alone.update(filter(None, plan.nodes[:1] if refusal.failure.stage == "run" else plan.nodes))
            return
        self._length = max(_FEWEST, min(_MOST, 2 * len(done)))
        for node, (program, _), (results, seconds) in zip(plan.nodes, plan.tasks, done, strict=False):
            if node and isinstance(program, Program):
                self.ready.append((node, list(zip(program.types or (), results, strict=False)), seconds))

    def _plan(self, frame: Frame, start: int, scope: Mapping[str, Value]) -> _Plan:
        plan, graph, iteration = _Plan(scope), frame.graph, (frame.iteration or 0) + 1
        # Later in an iteration, the scope has let go of values that the next one needs.
        repeats = iteration < frame.trips and all(node.is_constant for node in graph.nodes[:start])
        while (
            self._extend(plan, graph, start)
            and repeats
            and iteration < frame.trips
            and len(plan.tasks) + len(graph.nodes) < self._length
            and plan.carry(graph, iteration)
        ):
            iteration += 1
        return plan

    def _extend(self, plan: _Plan, graph: Graph, start: int) -> bool:
        """Add the nodes from `start` on, and say whether that reached the end of the graph."""
        for at in range(start, len(graph.nodes)):
            node = graph.nodes[at]
            try:
                if node.is_constant:
                    content = self._constant(node)
                    plan.made[node.outputs[0]] = type_of(content), content
                elif len(plan.tasks) >= self._length or self._runs_alone(node):
                    return False
                else:
                    self._add(plan, node)
            except (KeyError, RefusedError, UnreadableError):  # it lacks an operand, or does not compile
                self._alone.add(node)
                return False
        return True

    def _runs_alone(self, node: Node) -> bool:
        return bool(node.bodies) or node.is_random or "Sequence" in node.op or node in self._alone

    def _add(self, plan: _Plan, node: Node) -> None:
        given = [plan.operand(name) for name in node.inputs if name]
        program = self._stepper.programs.for_types(self._model, node, [type_ for type_, _ in given])
        if program.types is None:
            self._stepper.store.compile(program)
        outputs = zip(filter(None, node.outputs), program.types or (), strict=False)
        for slot, (name, type_) in enumerate(outputs):
            plan.made[name] = type_, Earlier(len(plan.tasks), slot)
        plan.nodes.append(node)
        plan.tasks.append((program, [operand for _, operand in given]))
        if node.graph.owner is None:
            for name in node.last_reads:
                weight = plan.scope.get(name) if name in node.graph.initializers else None
                if weight and isinstance(weight.content.source, Extent):
                    plan.passing.add(weight.content)
