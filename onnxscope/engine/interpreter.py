"""Walk a graph and record a step for each node. It is a generator, so it can pause between any two steps."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import TypeVar

from onnxscope.engine import control
from onnxscope.engine.lookahead import Lookahead
from onnxscope.engine.programs import with_own_names
from onnxscope.engine.runner import Runner, Typed, tidy, type_of
from onnxscope.model.graph import Graph, Model, Node
from onnxscope.model.weights import UnreadableError
from onnxscope.runtime.backend import INT32
from onnxscope.runtime.process import RefusedError, StoppedError
from onnxscope.trace.content import Content
from onnxscope.trace.narrowing import narrow
from onnxscope.trace.steps import Frame, Step, Value

T = TypeVar("T")
Walk = Generator[None, None, T]
Scope = dict[str, Value]


class StepLimitError(Exception):
    """The run went on for more steps than the limit allows."""


class Interpreter:
    def __init__(self, model: Model, runner: Runner, earlier: list[Step]) -> None:
        self.model = model
        self.runner = runner
        self.store = runner.store
        self.root = Frame(model.graph)
        self.steps: list[Step] = []
        self.named: dict[str, list[Value]] = {}
        self.unreadable: dict[str, UnreadableError] = {}
        self.frame = self.root  # where it is now
        self.passed = 0  # how many nodes of the main graph are behind it
        self._left = runner.backend.limits.steps
        self._literals: dict[object, Content] = {}
        self._known = {
            self._question(s.spec, s.frame, [*s.inputs, *s.related]): s for s in earlier if not s.inner
        }

        self._ahead = (
            None if earlier or not runner.backend.is_onnxruntime else Lookahead(model, runner, self._constant)
        )

    def bind_feeds(self, feeds: dict[str, Content]) -> Scope:
        declared = self.model.feedable
        given = [
            Value(name, type_of(c, declared[name].type), c, "input", self.root, -1)
            for name, c in feeds.items()
        ]
        return self.enter(self.root, given, {})

    def enter(self, frame: Frame, given: list[Value], outer: Scope) -> Scope:
        """Make the scope of a graph: its inputs, its weights, and what it reads from outside."""
        graph = frame.graph
        scope = {name: outer[name] for name in graph.captures if name in outer}
        for value in given:
            self._bind(value, scope)
        for name, tensor in graph.initializers.items():
            if name not in scope:
                try:
                    content = self._literal((graph, name), lambda: self.runner.weight(self.model, tensor))  # noqa: B023
                except UnreadableError as error:
                    self.unreadable[name] = error
                    continue
                self._bind(Value(name, type_of(content), content, "weight", frame, -1), scope)
        return scope

    def walk(self, frame: Frame, scope: Scope) -> Walk[list[Value | None]]:
        """Run a graph and return its outputs. A node that lacks an operand is passed over."""
        graph = frame.graph
        for at, node in enumerate(graph.nodes):
            self.frame = frame
            operands = [scope.get(name) for name in node.inputs]
            if all(value or not name for value, name in zip(operands, node.inputs, strict=True)):
                self.spend()
                step = yield from self._step(at, frame, operands, scope)
                if step:
                    self._record(step, scope)
                    yield
            for name in node.last_reads:
                self._unbind(name, scope)
            self.passed += frame is self.root
        outputs = [scope.get(declared.name) for declared in graph.outputs]
        self._leave(graph, scope)
        return outputs

    @property
    def has_results(self) -> bool:
        """Whether nodes have been computed that are not steps yet."""
        return bool(self._ahead and self._ahead.ready)

    def spend(self) -> None:
        self._left -= 1
        if self._left < 0:
            raise StepLimitError

    def patiently(self, work: Callable[[], T]) -> Walk[T]:
        """Pause if an interrupt stops the worker, and do the work again when the recording goes on."""
        while True:
            try:
                return work()
            except StoppedError:
                yield

    def _step(self, at: int, frame: Frame, operands: list[Value | None], scope: Scope) -> Walk[Step | None]:
        node = frame.graph.nodes[at]
        step = Step(-1, node, frame, tuple(operands))
        try:
            if node.is_constant:
                content = self._constant(node)
                self._results(step, [(type_of(content), content)])
            elif not (node.bodies and (yield from control.interpret(self, step, scope))):
                if node.captures:
                    if not all(name in scope for name in node.captures):
                        return None
                    step.related = tuple(scope[name] for name in node.captures)
                if self._ahead and not node.bodies and not self._ahead.has(node):
                    yield from self.patiently(partial(self._ahead.run, frame, at, scope))
                if self._ahead and self._ahead.has(node):
                    _, results, step.seconds = self._ahead.ready.popleft()
                    self._results(step, results)
                else:
                    yield from self.patiently(partial(self._compute, step))
        except RefusedError as refusal:
            step.stage, step.error = refusal.stage, with_own_names(tidy(refusal.message), node)
        except UnreadableError as error:
            if error.file:
                self.unreadable[node.outputs[0]] = error
                return None
            step.stage, step.error = "compile", str(error)
        return step

    def _compute(self, step: Step) -> None:
        if self.runner.backend.runtime == INT32:
            step.operands = tuple(
                narrow(step.spec, list(step.operands), lambda v: self.store.read(v.content))
            )
        operands = [*filter(None, step.operands), *step.related]
        known = self._known.get(self._question(step.spec, step.frame, operands)) if self._known else None
        if known is None:
            results, step.seconds = self.runner.run(self.model, step.spec, operands)
        elif known.error:
            raise RefusedError(known.stage, known.error)
        else:
            results, step.seconds = [(value.type, value.content) for value in known.outputs], known.seconds
        self._results(step, results)

    def _question(self, node: Node, frame: Frame, operands: list[Value]) -> object:
        """Equal for two steps that must have the same results. After an edit, those are not run again."""
        draw = frame.path if node.is_random or node.bodies else None
        return self.runner.programs.signature(node), draw, *[(v.type, v.content.identity) for v in operands]

    def _results(self, step: Step, results: list[Typed]) -> None:
        made: Iterator[Typed] = iter(results)
        values: list[Value | None] = []
        for slot, name in enumerate(step.spec.outputs):
            typed = next(made, None) if name else None
            values.append(typed and Value(name, *typed, "result", step.frame, -1, step, slot))
        step.results = tuple(values)

    def _constant(self, node: Node) -> Content:
        return self._literal(node, lambda: self.runner.constant(self.model, node))

    def _literal(self, key: object, read: Callable[[], Content]) -> Content:
        if key not in self._literals:
            self._literals[key] = read()
        return self._literals[key]

    def _record(self, step: Step, scope: Scope) -> None:
        step.index = len(self.steps)
        for value in step.results:
            if value:
                value.at = step.index
                self._bind(value, scope)
        self.steps.append(step)

    def _bind(self, value: Value, scope: Scope) -> None:
        scope[value.name] = value
        self.named.setdefault(value.name, []).append(value)
        if value.role != "weight":  # a weight can be read from its file again at any time
            self.store.hold(value.content)

    def _unbind(self, name: str, scope: Scope) -> None:
        value = scope.pop(name, None)
        if value and value.role != "weight":
            self.store.release(value.content)

    def _leave(self, graph: Graph, scope: Scope) -> None:
        for name in scope.keys() - graph.captures:
            self._unbind(name, scope)
