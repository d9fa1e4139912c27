"""Interpret If, Loop, Scan and calls of local functions, and see when a Loop will never end.

An iteration that draws nothing at random and does not read its own number is a function of the carried
values. If those are ever the same again, so is every iteration after them, and the condition holds for good.
Whatever is irregular (a condition that is no boolean, scan inputs of unequal length, stacking nothing) is
left to the runtime as a single step, so that its result or its error is the runtime's own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from onnx import TensorProto

from onnxscope.base import words
from onnxscope.engine.lookahead import Scope, Walk, Walker, loop_counters, retry_after_interrupt
from onnxscope.engine.store import Store
from onnxscope.model.graph import FUNCTION, Declared, Graph, Node
from onnxscope.runtime import protocol
from onnxscope.runtime.failure import Failure, RefusedError
from onnxscope.trace.content import Content, type_of
from onnxscope.trace.steps import Frame, Repetition, Step, Value

_UNREACHABLE = 10**15  # iterations, which take 30 years at a microsecond each; exporters write 2**63 - 1
_LARGEST_COMPARED = 16 * 2**20  # bytes of one carried tensor
_STATELESS_DOMAINS = ("", "ai.onnx.ml")  # any other operator may draw numbers, or count its calls


class EndlessLoopError(Exception):
    def __init__(self, repetition: Repetition) -> None:
        super().__init__()
        self.repetition = repetition


def can_be_proved_endless(body: Graph, trips: float) -> bool:
    """The iteration's number may only be collected as an output, where nothing in the Loop depends on it."""
    counter = body.inputs[0].name
    handed_on = [declared.name for declared in body.outputs[: len(body.inputs) - 1]]
    is_read = counter in body.consumers or counter in handed_on
    return trips >= _UNREACHABLE and not is_read and all(map(_is_a_function, body.nodes))


def _is_a_function(node: Node) -> bool:
    nodes = node.with_bodies()
    return all((each.is_call or each.domain in _STATELESS_DOMAINS) and not each.is_random for each in nodes)


class Repeats:
    """Holds each iteration's carried values against those of the last one whose number was a power of two.

    That is Brent's search for a cycle, which needs only one earlier state.
    """

    def __init__(self, store: Store, steps: list[Step]) -> None:
        self._store, self._steps = store, steps
        self._earlier: Frame | None = None
        self._carried: Sequence[Value | None] = ()
        self._fails = False

    def check(self, frame: Frame, carried: Sequence[Value | None]) -> None:
        """Raise EndlessLoopError if the iteration that is about to begin repeats an earlier one."""
        earlier, iteration = self._earlier, frame.iteration or 0
        if self._fails:
            return
        if earlier and all(map(self._is_same_value, self._carried, carried)):
            # A plain run ends at a step that fails, although stepping goes on past it.
            self._fails = any(step.failure for step in self._steps[earlier.start :])
            if not self._fails:
                raise EndlessLoopError(Repetition(earlier, iteration))
        if iteration.bit_count() <= 1:
            self._earlier, self._carried = frame, carried

    def _is_same_value(self, one: Value | None, other: Value | None) -> bool:
        return bool(one and other and self._is_same(one.content, other.content))

    def _is_same(self, one: Content, other: Content) -> bool:
        """Bit for bit. False also where it would cost too much to tell."""
        if one is other:
            return True
        if (one.kind, one.element, one.shape) != (other.kind, other.element, other.shape):
            return False
        if one.kind != "tensor":
            return one.kind != "map" and all(map(self._is_same, one.items, other.items))
        store = self._store
        if one.large and (one.nbytes > _LARGEST_COMPARED or store.summary(one) != store.summary(other)):
            return False
        return bool(store.data(one) == store.data(other))


def why_it_goes_on(latest: Frame, most_steps: int) -> str:
    """A sentence on the Loop around a frame, if its trip count cannot end it within the limit on steps."""
    frames = [frame for frame in latest.chain if frame.trips * max(1, len(frame.graph.nodes)) > most_steps]
    frame = max(frames, key=lambda frame: frame.iteration or 0, default=None)
    if frame is None or not frame.iteration:
        return ""
    trips = "it has no trip count" if math.isinf(frame.trips) else f"its trip count is {frame.trips:,}"
    going = f"{frame.graph.owner} is still going after {words.count(frame.iteration, 'iteration')}"
    return words.plain(f"{going}: {trips}, and {_on_the_condition(frame.graph)}.")


def _on_the_condition(body: Graph) -> str:
    name = body.outputs[0].name
    while (maker := body.producers.get(name)) and maker.kind == "Identity" and maker.inputs:
        name = maker.inputs[0]
    if maker and not maker.is_constant:
        return f"its condition, from {maker}, is still true"
    if any(declared.name == name for declared in body.inputs[2:]):
        return f"its condition, the carried value {name}, is still true"
    return "its body never changes the condition"


def interpret(walker: Walker, step: Step, scope: Scope) -> Walk[bool]:
    """Fill in the step. Return False, having done nothing, if the runtime must run it whole."""
    node = step.spec
    rule = _call if node.is_call else {"If": _if, "Loop": _loop, "Scan": _scan}.get(node.kind)
    if rule is None:
        return False
    bodies = _Bodies(walker, step, scope)
    try:
        return (yield from rule(bodies))
    finally:
        step.inner = tuple(bodies.frames)


class _Bodies:
    """The runs of one step's bodies."""

    def __init__(self, walker: Walker, step: Step, scope: Scope) -> None:
        self.walker, self.step, self.scope = walker, step, scope
        self.node, self.store = step.spec, walker.store
        self.frames: list[Frame] = []

    def open(self, graph: Graph, iteration: int | None = None) -> Frame:
        outer = self.step.frame
        self.frames.append(Frame(graph, outer, iteration, outer.depth + 1, len(self.walker.steps)))
        return self.frames[-1]

    def run(self, frame: Frame, given: list[Value]) -> Walk[list[Value | None]]:
        return self.walker.run_body(frame, given, self.scope)

    def scalar(self, value: Value | None, element: int) -> int | None:
        if value and value.content.element == element and math.prod(value.shape) == 1:
            return int.from_bytes(self.store.data(value.content), "little", signed=True)
        return None

    def finish(self, outputs: Sequence[Value | None], stacks: Sequence[Value | None] = ()) -> None:
        names, step = self.node.outputs, self.step
        aliases = [
            Value(name, value.type, value.content, "alias", step.frame, -1, step, slot, (value,))
            if name and value else None
            for slot, (name, value) in enumerate(zip(names, outputs, strict=False))
        ]  # fmt: skip
        step.results = (*aliases, *stacks)

    def stack(self, slot: int, parts: list[Value], axis: int) -> Walk[Value | None]:
        name = self.node.outputs[slot]
        if not name:
            return None
        if odd := next((part for part in parts if part.label != parts[0].label or not part.is_tensor), None):
            self.step.related = (parts[0], odd)
            message = f"Inconsistent shape in the output {name}: first {parts[0].label}, then {odd.label}."
            raise RefusedError(Failure("run", message))
        step = self.step
        content = yield from self._computed((protocol.STACK, axis), parts)
        return Value(name, type_of(content), content, "stack", step.frame, -1, step, slot, tuple(parts))

    def take(self, declared: Declared, whole: Value, axis: int, index: int, frame: Frame) -> Walk[Value]:
        content = yield from self._computed((protocol.TAKE, axis, index), [whole])
        return Value(declared.name, whole.type, content, "slice", frame, frame.start, None, axis, (whole,))

    def _computed(self, action: protocol.Tagged, operands: list[Value]) -> Walk[Content]:
        contents = [operand.content for operand in operands]
        (content,), _ = yield from retry_after_interrupt(partial(self.store.run, action, contents))
        return content


def _passed(declared: Sequence[Declared], values: Sequence[Value | None], frame: Frame) -> list[Value]:
    return [
        Value(
            d.name, type_of(v.content, d.type or v.type), v.content, "alias", frame, frame.start, sources=(v,)
        )
        for d, v in zip(declared, values, strict=False)
        if v
    ]


def _call(bodies: _Bodies) -> Walk[bool]:
    frame = bodies.open(bodies.node.bodies[FUNCTION])
    bodies.finish((yield from bodies.run(frame, _passed(frame.graph.inputs, bodies.step.operands, frame))))
    return True


def _if(bodies: _Bodies) -> Walk[bool]:
    operands = bodies.step.operands
    condition = bodies.scalar(operands[0], TensorProto.BOOL) if len(operands) == 1 else None
    branch = bodies.node.bodies.get("then_branch" if condition else "else_branch")
    if condition is None or not branch or branch.inputs or len(branch.outputs) != len(bodies.node.outputs):
        return False
    bodies.finish((yield from bodies.run(bodies.open(branch), [])))
    return True


def _loop_inputs(frame: Frame, limit: Value | None, carried: Sequence[Value | None]) -> list[Value]:
    counter, condition, *states = frame.graph.inputs
    count, true = loop_counters(frame.graph, frame.iteration or 0)
    bounds = (limit,) if limit else ()
    return [
        Value(counter.name, type_of(count), count, "counter", frame, frame.start, sources=bounds),
        Value(condition.name, type_of(true), true, "counter", frame, frame.start),
        *_passed(states, carried, frame),
    ]


def _collect(parts: list[list[Value]], results: Sequence[Value | None]) -> None:
    for collected, part in zip(parts, filter(None, results), strict=True):
        collected.append(part)


def _loop(bodies: _Bodies) -> Walk[bool]:
    body, outputs = bodies.node.bodies.get("body"), bodies.node.outputs
    if not body or len(body.inputs) != len(bodies.step.operands) or len(body.inputs) < 2:
        return False
    limit, condition, *carried = bodies.step.operands
    trips = bodies.scalar(limit, TensorProto.INT64) if limit else math.inf
    going = bodies.scalar(condition, TensorProto.BOOL) if condition else 1
    if trips is None or going is None or not len(carried) <= len(outputs) == len(body.outputs) - 1:
        return False
    parts: list[list[Value]] = [[] for _ in outputs[len(carried) :]]
    if parts and not (going and trips > 0):
        return False
    may_repeat = all(name in bodies.scope for name in body.captures) and can_be_proved_endless(body, trips)
    repeats = Repeats(bodies.store, bodies.walker.steps) if may_repeat else None
    while going and len(bodies.frames) < trips:
        frame = bodies.open(body, len(bodies.frames))
        frame.trips = trips
        if repeats:
            yield from retry_after_interrupt(partial(repeats.check, frame, carried))
        condition, *results = yield from bodies.run(frame, _loop_inputs(frame, limit, carried))
        if condition is None or not all(results):
            return True
        carried = results[: len(carried)]
        _collect(parts, results[len(carried) :])
        bodies.step.related = (condition,)
        if (going := bodies.scalar(condition, TensorProto.BOOL)) is None:
            message = f"The body's condition must be one boolean, not {condition.label}."
            raise RefusedError(Failure("run", message))
    stacks = []
    for at, collected in enumerate(parts):
        stacks.append((yield from bodies.stack(len(carried) + at, collected, 0)))
    bodies.finish(carried, stacks)
    return True


@dataclass(frozen=True)
class _ScanLayout:
    states: int  # how many of the operands are carried; the rest are scanned
    length: int
    inputs: list[tuple[int, int]]  # for each scanned operand: its axis, and whether it is read backwards
    outputs: list[tuple[int, int]]  # the same for each stacked result


def _axes_and_directions(node: Node, side: str, count: int) -> list[tuple[int, int]]:
    axes = node.attribute(f"scan_{side}_axes", [0] * count)
    directions = node.attribute(f"scan_{side}_directions", [0] * count)
    return [(int(axes[at]), int(directions[at])) for at in range(count)]


def _scan_layout(node: Node, operands: Sequence[Value]) -> _ScanLayout | None:
    """None where the Scan is irregular."""
    body, scanned = node.bodies.get("body"), node.attribute("num_scan_inputs")
    if node.opset < 9 or not body or not isinstance(scanned, int) or not 0 < scanned <= len(operands):
        return None  # before opset 9, Scan has a batch axis and lengths
    states = len(operands) - scanned
    if len(body.inputs) != len(operands) or not states <= len(node.outputs) == len(body.outputs):
        return None
    try:
        inputs = _axes_and_directions(node, "input", scanned)
        outputs = _axes_and_directions(node, "output", len(node.outputs) - states)
        (length,) = {whole.shape[axis] for whole, (axis, _) in zip(operands[states:], inputs, strict=True)}
    except (IndexError, TypeError, ValueError):
        return None
    if not length or not all(value.is_tensor for value in operands):
        return None
    return _ScanLayout(states, length, inputs, outputs)


def _scan(bodies: _Bodies) -> Walk[bool]:
    operands = bodies.step.inputs
    layout = _scan_layout(bodies.node, operands)
    if layout is None:
        return False
    body, states = bodies.node.bodies["body"], layout.states
    parts: list[list[Value]] = [[] for _ in layout.outputs]
    carried: Sequence[Value | None] = operands[:states]
    for iteration in range(layout.length):
        frame = bodies.open(body, iteration)
        given = _passed(body.inputs, carried, frame)
        scanned = zip(body.inputs[states:], operands[states:], layout.inputs, strict=True)
        for declared, whole, (axis, backwards) in scanned:
            index = layout.length - 1 - iteration if backwards else iteration
            given.append((yield from bodies.take(declared, whole, axis % len(whole.shape), index, frame)))
        results = yield from bodies.run(frame, given)
        if not all(results):
            return True
        carried = results[:states]
        _collect(parts, results[states:])
    stacks = []
    for at, (axis, backwards) in enumerate(layout.outputs):
        stacks.append((yield from bodies.stack(states + at, parts[at][:: -1 if backwards else 1], axis)))
    bodies.finish(carried, stacks)
    return True
