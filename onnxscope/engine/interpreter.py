"""Walk a graph and record a step for each node. It is a generator, so it can pause between any two steps."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from onnxscope.engine import control
from onnxscope.engine.lookahead import Lookahead, Scope, Walk, retry_after_interrupt
from onnxscope.engine.stepper import Stepper, Typed, with_own_names
from onnxscope.model.graph import Graph, Node
from onnxscope.model.weights import UnreadableError
from onnxscope.runtime.backend import INT32
from onnxscope.runtime.failure import Failure, RefusedError
from onnxscope.trace.content import Content, type_of
from onnxscope.trace.narrowing import narrow
from onnxscope.trace.steps import Frame, Step, Value
from onnxscope.trace.trace import Trace


class StepLimitError(Exception):
    """The run went on for more steps than the limit allows."""


class Interpreter:
    """Fills in a trace. It reuses the results of `earlier` steps with the same operator and operands."""

    def __init__(self, trace: Trace, stepper: Stepper, earlier: list[Step]) -> None:
        self.trace, self.model, self.steps = trace, trace.model, trace.steps
        self.stepper, self.store = stepper, stepper.store
        self.passed = 0  # how many nodes of the main graph are behind it
        self._steps_left = stepper.backend.limits.steps
        self._literals: dict[object, Content] = {}
        self._known = {
            self._cache_key(step.spec, step.frame, [*step.inputs, *step.related]): step
            for step in earlier
            if not step.inner
        }
        # A node that has run before may be known, so only those behind an earlier failure are sent ahead.
        ran = {step.spec for step in earlier}
        looks_ahead = stepper.backend.is_onnxruntime and (not ran or ran < set(self.model.nodes))
        self._ahead = Lookahead(self.model, stepper, self._constant, ran) if looks_ahead else None

    def start(self, feeds: dict[str, Content]) -> Walk[object]:
        """Bind the feeds and the weights now, and return the walk through the main graph."""
        declared, root = self.model.feedable, self.trace.root
        given = [
            Value(name, type_of(content, declared[name].type), content, "input", root, -1)
            for name, content in feeds.items()
        ]
        return self._walk(root, self._enter(root, given, {}))

    def run_body(self, frame: Frame, given: list[Value], outer: Scope) -> Walk[list[Value | None]]:
        outputs = yield from self._walk(frame, self._enter(frame, given, outer))
        if frame.start == len(self.steps):  # a body without nodes can be endless too
            self._count_step()
            yield
        return outputs

    def _enter(self, frame: Frame, given: list[Value], outer: Scope) -> Scope:
        """Make the scope of a graph: its inputs, its weights, and what it reads from outside."""
        graph = frame.graph
        scope = {name: outer[name] for name in graph.captures if name in outer}
        for value in given:
            self._bind(value, scope)
        for name, tensor in graph.initializers.items():
            if name not in scope:
                try:
                    content = self._literal((graph, name), partial(self.stepper.weight, self.model, tensor))
                except UnreadableError as error:
                    self.trace.unreadable[name] = error
                    continue
                self._bind(Value(name, type_of(content), content, "weight", frame, -1), scope)
        return scope

    def _walk(self, frame: Frame, scope: Scope) -> Walk[list[Value | None]]:
        """Run a graph and return its outputs. A node that lacks an operand is passed over."""
        graph = frame.graph
        for at, node in enumerate(graph.nodes):
            self.trace.latest_frame = frame
            operands = [scope.get(name) for name in node.inputs]
            if all(value or not name for value, name in zip(operands, node.inputs, strict=True)):
                self._count_step()
                step = yield from self._step(at, frame, operands, scope)
                if step:
                    self._record(step, scope)
                    yield
            for name in node.last_reads:
                self._unbind(name, scope)
            self.passed += frame is self.trace.root
        outputs = [scope.get(declared.name) for declared in graph.outputs]
        self._leave(graph, scope)
        return outputs

    @property
    def has_results(self) -> bool:
        """Whether nodes have been computed that are not steps yet."""
        return bool(self._ahead and self._ahead.ready)

    def _count_step(self) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise StepLimitError

    def _step(self, at: int, frame: Frame, operands: list[Value | None], scope: Scope) -> Walk[Step | None]:
        """Run one node. None if it lacks a value that its body reads, or its data file."""
        node = frame.graph.nodes[at]
        step = Step(-1, node, frame, tuple(operands))
        try:
            if node.is_constant:
                content = self._constant(node)
                self._results(step, [(type_of(content), content)])
            elif not node.bodies:
                yield from self._run_node(step, at, scope)
            elif not (yield from self._interpret(step, scope)):
                if not all(name in scope for name in node.captures):
                    return None
                step.related = tuple(scope[name] for name in node.captures)
                yield from retry_after_interrupt(partial(self._compute, step))
        except RefusedError as refusal:
            step.failure = replace(refusal.failure, message=with_own_names(refusal.failure.message, node))
        except UnreadableError as error:
            if error.file:
                self.trace.unreadable[node.outputs[0]] = error
                return None
            step.failure = Failure("compile", str(error))
        return step

    def _interpret(self, step: Step, scope: Scope) -> Walk[bool]:
        """Step through a node's bodies. False, having done nothing, if the runtime must run it whole."""
        if step.spec.is_call:
            overrules = partial(self.stepper.overrules, self.model, step.spec, step.inputs)
            if (yield from retry_after_interrupt(overrules)):
                return False
        return (yield from control.interpret(self, step, scope))

    def _run_node(self, step: Step, at: int, scope: Scope) -> Walk[None]:
        """Take a node's results from the lookahead, or else compute it alone."""
        ahead = self._ahead
        if ahead and not ahead.has(step.spec):
            yield from retry_after_interrupt(partial(ahead.run, step.frame, at, scope))
        if ahead and ahead.has(step.spec):
            _, results, step.seconds = ahead.ready.popleft()
            self._results(step, results)
        else:
            yield from retry_after_interrupt(partial(self._compute, step))

    def _compute(self, step: Step) -> None:
        if self.stepper.backend.runtime == INT32:
            step.operands = tuple(narrow(step.spec, step.operands, self.trace.read))
        operands = [*filter(None, step.operands), *step.related]
        known = self._known.get(self._cache_key(step.spec, step.frame, operands)) if self._known else None
        if known is None:
            results, step.seconds = self.stepper.run(self.model, step.spec, operands)
        elif known.failure:
            raise RefusedError(known.failure)
        else:
            results, step.seconds = [(value.type, value.content) for value in known.outputs], known.seconds
        self._results(step, results)

    def _cache_key(self, node: Node, frame: Frame, operands: list[Value]) -> object:
        """Equal for two steps that must have the same results. After an edit, those are not run again."""
        draw = frame.path if node.is_random or node.bodies else None
        return self.stepper.programs.signature(node), draw, *[(v.type, v.content.identity) for v in operands]

    def _results(self, step: Step, results: list[Typed]) -> None:
        made: Iterator[Typed] = iter(results)
        values: list[Value | None] = []
        for slot, name in enumerate(step.spec.outputs):
            typed = next(made, None) if name else None
            values.append(typed and Value(name, *typed, "result", step.frame, -1, step, slot))
        step.results = tuple(values)

    def _constant(self, node: Node) -> Content:
        return self._literal(node, lambda: self.stepper.constant(self.model, node))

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
        self.trace.named.setdefault(value.name, []).append(value)
        if value.role != "weight":  # a weight can be read from its file again at any time
            self.store.hold(value.content)

    def _unbind(self, name: str, scope: Scope) -> None:
        value = scope.pop(name, None)
        if value and value.role != "weight":
            self.store.release(value.content)

    def _leave(self, graph: Graph, scope: Scope) -> None:
        for name in scope.keys() - graph.captures:
            self._unbind(name, scope)
