"""Look up which step and which value a drawn node stands for at the cursor, while the trace still grows."""

from bisect import bisect_left, bisect_right

from onnxscope.model.graph import Graph, Node
from onnxscope.provenance.links import Provenance
from onnxscope.provenance.zeros import Zeros
from onnxscope.trace.steps import Frame, Step, Value
from onnxscope.trace.trace import Trace


class Index:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.provenance = Provenance(trace)
        self.zeros = Zeros(self.provenance)
        self.steps: dict[Node, list[Step]] = {}
        self.frames: dict[Graph, list[Frame]] = {trace.model.graph: [trace.root]}
        self.emptying: dict[Node, list[Step]] = {}  # the steps with an empty result
        self.known = 0

    def update(self) -> None:
        for step in self.trace.steps[self.known :]:
            self.steps.setdefault(step.spec, []).append(step)
            if any(0 in value.content.shape for value in step.results if value):
                self.emptying.setdefault(step.spec, []).append(step)
            frame = step.frame
            while frame.parent and (frames := self.frames.setdefault(frame.graph, []))[-1:] != [frame]:
                frames.append(frame)
                frame = frame.parent
            self.known += 1

    def frame(self, graph: Graph, position: int) -> Frame | None:
        """The run of a graph that the cursor is in or has last been in; before that, its first."""
        frames = self.frames.get(graph)
        return (
            frames[max(0, bisect_right(frames, position, key=lambda frame: frame.start) - 1)]
            if frames
            else None
        )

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

    def body(self, node: Node, position: int) -> Graph:
        """The body to draw: of an If, the branch that was taken."""
        runs = [(frame, body) for body in node.bodies.values() if (frame := self.frame(body, position))]
        begun = [(frame.start, body) for frame, body in runs if frame.start <= position]
        if begun:
            return max(begun, key=lambda run: run[0])[1]
        return runs[0][1] if runs else next(iter(node.bodies.values()))

    def iterations(self, frame: Frame) -> list[Frame]:
        """The runs of the same body within the same step."""
        return [other for other in self.frames.get(frame.graph, []) if other.parent is frame.parent]


def repeats(graph: Graph) -> bool:
    """Whether a graph can run more than once."""
    return bool(graph.owner and (graph.owner.op in ("Loop", "Scan") or repeats(graph.owner.graph)))
