"""A position in a trace, and the conditions that it stops on. Every command is one move."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from onnxscope.base.errors import NotFoundError, OnnxscopeError, not_found
from onnxscope.diagnosis.finding import Place
from onnxscope.diagnosis.numerics import is_finite
from onnxscope.provenance.links import Provenance
from onnxscope.provenance.zeros import Zeros
from onnxscope.session.conditions import condition
from onnxscope.trace.steps import Iteration, Step
from onnxscope.trace.trace import Trace

Predicate = Callable[[Step], object]
BEFORE_START = -1
BIRTHS = {"zero": "the birth of a zero", "nan": "the birth of NaN or Inf"}  # as breakpoints are described


@dataclass(eq=False, frozen=True)
class Breakpoint:
    """Stops `run` and `run_back` on the steps for which it holds."""

    description: str
    holds: Predicate
    node: str | None = None  # if it stops on a node and nothing else, which the graph can show

    def __repr__(self) -> str:
        return f"<Breakpoint on {self.description}>"


def horizon_of(steps: list[Step], position: int) -> int:
    """A position plus the Constants that follow it, but not those that begin another body or iteration."""
    index = position
    while index + 1 < len(steps) and (following := steps[index + 1]).spec.is_constant:
        is_beside = following.frame is steps[position].frame if position >= 0 else not following.frame.depth
        if not is_beside:
            break
        index += 1
    return index


class Cursor:
    """Rests on the step that has just run, and passes over Constant nodes.

    `has(index)` says whether that step exists, and may wait for it to be recorded. `paused()` ends a move.
    """

    def __init__(self, steps: list[Step], has: Callable[[int], bool], paused: Callable[[], bool]) -> None:
        self.steps = steps
        self.has = has
        self.paused = paused
        self.position = BEFORE_START
        self.breakpoints: list[Breakpoint] = []

    @property
    def current(self) -> Step | None:
        position = self.position  # Read once, because another thread may be moving the cursor.
        return self.steps[position] if position >= 0 else None

    @property
    def horizon(self) -> int:
        """The last step that is shown at the cursor."""
        return horizon_of(self.steps, self.position)

    @property
    def reach(self) -> int:
        """The last step whose values can be read, counting all Constants that follow, in any body."""
        index = self.position
        while index + 1 < len(self.steps) and self.steps[index + 1].spec.is_constant:
            index += 1
        return index

    def step(self) -> None:
        self.forward(lambda step: True)

    def step_if_recorded(self) -> bool:
        """Step without ever waiting, and say whether there was a step to go to."""
        for index in range(self.position + 1, len(self.steps)):
            if not self.steps[index].spec.is_constant:
                self.position = index
                return True
        return False

    def next(self) -> None:
        frames = self._around()
        self.forward(lambda step: step.frame.depth <= len(frames) and self._stays(step, frames), breaks=True)

    def finish(self) -> None:
        depth = len(self._around())
        self.forward(lambda step: step.frame.depth < depth, breaks=True)

    def next_iteration(self) -> None:
        """Go to the same node in the next iteration of the innermost loop; after the last, to the loop."""
        start = self.current
        frames = start.frame.chain if start else []
        turn = next((frame for frame in reversed(frames) if frame.iteration is not None), None)
        if start is None or turn is None:
            raise OnnxscopeError("The cursor is not inside a Loop or a Scan.")
        # Where the next iteration takes another branch, the step of the If stands for the node.
        nodes = [start.spec, *(frame.graph.owner for frame in frames[turn.depth :])]

        def has_arrived(step: Step) -> bool:
            return step.frame.depth < turn.depth or (step.spec in nodes and turn not in step.frame.chain)

        self.forward(has_arrived, breaks=True)

    def run(self) -> None:
        self.forward(lambda step: False, breaks=True)

    def goto(self, index: int) -> None:
        """Go to a step; for a Constant, to the step before it, after which its value exists."""
        if index < BEFORE_START or (index >= len(self.steps) and not self.has(index)):
            raise NotFoundError(f"There is no step {index}: they run from 0 to {len(self.steps) - 1}.")
        while index >= 0 and self.steps[index].spec.is_constant:
            index -= 1
        self.position = index

    def back(self) -> None:
        self.backward(lambda step: True)

    def run_back(self) -> None:
        self.backward(lambda step: step.error or self._breaks(step))

    def forward(self, stop: Predicate, breaks: bool = False) -> None:
        for step in self.ahead(self.position + 1):
            if not step.spec.is_constant:
                self.position = step.index
                if stop(step) or self.paused() or (breaks and (step.error or self._breaks(step))):
                    return

    def ahead(self, index: int) -> Iterator[Step]:
        while index < len(self.steps) or self.has(index):
            yield self.steps[index]
            index += 1

    def backward(self, stop: Predicate) -> None:
        for index in range(self.position - 1, BEFORE_START, -1):
            if not self.steps[index].spec.is_constant:
                self.position = index
                if stop(self.steps[index]):
                    return
        self.position = BEFORE_START

    def _breaks(self, step: Step) -> bool:
        return any(point.holds(step) for point in self.breakpoints)

    def _around(self) -> list[object]:
        return [frame.graph for frame in step.frame.chain] if (step := self.current) else []

    @staticmethod
    def _stays(step: Step, graphs: list[object]) -> bool:
        """Whether a step is in the same body or one around it, and not in the body of the next call."""
        return not step.frame.depth or step.frame.graph is graphs[step.frame.depth - 1]


def breakpoint_on(
    trace: Callable[[], Trace],
    node: str | Step | Place | Predicate | None,
    op: str | None = None,
    zero: bool = False,
    nan: bool = False,
    when: Predicate | str | None = None,
    iteration: Iteration | None = None,
) -> Breakpoint:
    """`trace` gives the current trace, so that a breakpoint outlasts edits."""
    model = trace().model
    operators = {candidate.op for candidate in model.nodes}
    if not (callable(when) or isinstance(when, str | None)):
        raise OnnxscopeError('when= takes a condition, such as "max > 100", or a function of the step.')
    node = node.node if isinstance(node, Step | Place) else node
    if not (callable(node) or isinstance(node, str | None)) or not isinstance(op, str | None):
        raise OnnxscopeError(
            "A breakpoint takes one node or operator, by name. For several, add one for each."
        )
    if callable(node):
        node, when = None, node
    elif node is not None and node not in model.by_name:  # the first argument may say any of the others, too
        if node in operators:
            node, op = None, node
        elif node in ("zero", "nan", "inf"):
            node, zero, nan = None, zero or node == "zero", nan or node != "zero"
        else:
            raise not_found("node or operator", node, [*operators, *model.by_name])
    if op is not None and op not in operators:
        raise not_found("node with the operator", op, operators)
    named = when.strip() if isinstance(when, str) else getattr(when, "__name__", "a predicate")
    test = condition(when, trace) if isinstance(when, str) else when
    zeros = lru_cache(1)(lambda current: Zeros(Provenance(current)))
    conditions: list[tuple[object, str, Predicate]] = [
        (node, f"the node {node}", lambda step: step.node == node),
        (op, f"the operator {op}", lambda step: step.op == op),
        (iteration is not None, f"iteration {iteration}", lambda step: step.frame.is_in(iteration)),
        (zero, BIRTHS["zero"], lambda step: zeros(trace()).births(step)),
        (nan, BIRTHS["nan"], lambda step: _makes_non_finite(trace(), step)),
        (test, named, lambda step: test and test(step)),
    ]
    chosen = [(words, holds) for given, words, holds in conditions if given]
    if not chosen:
        raise OnnxscopeError("Say what to stop on: a node, op=, zero=True, nan=True, when= or iteration=.")
    only_node = node if len(chosen) == 1 and isinstance(node, str) else None
    description = ", ".join(words for words, _ in chosen)
    return Breakpoint(description, lambda step: all(holds(step) for _, holds in chosen), only_node)


def _makes_non_finite(trace: Trace, step: Step) -> bool:
    """Whether a step makes NaN or Inf from numbers, or NaN from Inf.

    A constant's Inf counts where it is first used.
    """
    results = [value for value in step.outputs if value.role == "result" and not is_finite(trace, value)]
    if not results:
        return False
    computed = [value for value in step.inputs if not value.is_literal and value.role != "input"]
    operands = [value for value in computed if not is_finite(trace, value)]
    if not operands:
        return True
    gives_nan = any(trace.summary(value).nan for value in results)
    return gives_nan and not any(trace.summary(value).nan for value in operands)
