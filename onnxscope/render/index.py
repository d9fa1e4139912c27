"""Look up which step and which value a drawn node stands for at the cursor, while the trace still grows."""

import itertools
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from onnxscope.model.graph import Graph, Node
from onnxscope.provenance.links import Provenance
from onnxscope.provenance.zeros import Zeros
from onnxscope.trace.steps import Frame, Step, Value
from onnxscope.trace.trace import Trace


class Index:
    """A position is that of the cursor. One past the last step means that there is no cursor."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.provenance = Provenance(trace)
        self.zeros = Zeros(self.provenance)
        self.steps: dict[Node, list[Step]] = {}
        self.runs: dict[tuple[Frame, Graph], list[Frame]] = {}  # of a body, within one run of its parent
        self.emptying: dict[Node, list[Step]] = {}  # the steps with an empty result
        self.stops: list[int] = []  # the steps that the cursor can rest on
        self.subject: Step | None = None  # without a cursor, the iterations around this step are shown
        self.known = 0
        self._frames = {trace.root}

    def update(self) -> None:
        for step in self.trace.steps[self.known :]:
            self.steps.setdefault(step.spec, []).append(step)
            if any(0 in value.content.shape for value in step.results if value):
                self.emptying.setdefault(step.spec, []).append(step)
            if not step.spec.is_constant:
                self.stops.append(step.index)
            for frame in (step.frame, *step.inner):  # A body without nodes is only known from its owner.
                self._add(frame)
            self.known += 1

    def _add(self, frame: Frame) -> None:
        while frame.parent and frame not in self._frames:
            self._frames.add(frame)
            self.runs.setdefault((frame.parent, frame.graph), []).append(frame)
            frame = frame.parent

    def frames(self, graph: Graph, position: int) -> list[Frame]:
        """The runs of a body within the shown run of the graph around it."""
        parent = self.frame(graph.owner.graph, position) if graph.owner else None
        return self.runs.get((parent, graph), []) if parent else []

    def frame(self, graph: Graph, position: int) -> Frame | None:
        """The shown run of a graph: the one with the cursor, else the last before it, else the first.

        It is None for a branch that was not taken, and for the body of a Loop that ran zero times.
        """
        if graph.owner is None:
            return self.trace.root
        frames = self.frames(graph, position)
        if not frames:
            return None
        if self.subject and position >= len(self.trace.steps):
            position = self.subject.index
        return frames[max(0, bisect_right(frames, position, key=lambda frame: frame.start) - 1)]

    def step(self, node: Node, position: int) -> Step | None:
        frame, steps = self.frame(node.graph, position), self.steps.get(node, [])
        at = bisect_left(steps, frame.start, key=lambda step: step.index) if frame else len(steps)
        return steps[at] if at < len(steps) and steps[at].frame is frame else None

    def value(self, name: str, graph: Graph, position: int) -> Value | None:
        while name in graph.captures and graph.owner:
            graph = graph.owner.graph
        if producer := graph.producers.get(name):
            step = self.step(producer, position)
            return next((value for value in step.outputs if value.name == name), None) if step else None
        frame, values = self.frame(graph, position), self.trace.named.get(name, [])
        return next((value for value in values if value.frame is frame), None)

    def body(self, node: Node, position: int) -> Graph | None:
        """The body that ran: of an If, the branch that was taken."""
        return next((body for body in node.bodies.values() if self.frames(body, position)), None)

    def ran_zero_times(self, step: Step) -> bool:
        """Whether a Loop's trip count or first condition kept its body from running."""
        if step.op != "Loop" or step.inner:
            return False
        bounds = [value for value in step.operands[:2] if value and value.is_tensor]
        arrays = [self.trace.read(value) for value in bounds if value.dtype.kind in "bi"]
        return any(array.size == 1 and array.item() <= 0 for array in arrays)


def holds(frame: Frame, step: Step) -> bool:
    """Whether a step belongs to a run of a graph, or to a body inside that run."""
    return frame.parent is None or frame in step.frame.chain


def within(frame: Frame, steps: list[Step]) -> Iterator[Step]:
    """Those of some steps, which are in order, that a run holds."""
    first = bisect_left(steps, frame.start, key=lambda step: step.index)
    following = (steps[at] for at in range(first, len(steps)))
    return itertools.takewhile(lambda step: holds(frame, step), following)


def repeats(graph: Graph) -> bool:
    """Whether a graph can run more than once."""
    return bool(graph.owner and (is_loop(graph.owner) or repeats(graph.owner.graph)))


def is_loop(node: Node) -> bool:
    return node.op in ("Loop", "Scan") and not node.is_call
