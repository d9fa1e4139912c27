"""Prove that a Loop repeats itself for ever, and say why one is still going.

An iteration that draws nothing at random and does not read its own number is a function of the carried
values. If those are ever the same again, so is every iteration after them, and the condition holds for good.
"""

import math
from collections.abc import Sequence

from onnxscope.base import words
from onnxscope.engine.store import Store
from onnxscope.model.graph import Graph, Node
from onnxscope.trace.content import Content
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
    is_known = node.is_call or node.domain in _STATELESS_DOMAINS
    inner = (inner for body in node.bodies.values() for inner in body.nodes)
    return is_known and not node.is_random and all(map(_is_a_function, inner))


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
