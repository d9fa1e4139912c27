"""A selection in terms that outlast an edit, and the history of all selections that were shown."""

from dataclasses import dataclass, field

from onnxscope.base.tensors import Shape
from onnxscope.model.graph import Graph, Node
from onnxscope.render.grid import Window
from onnxscope.render.picture import Picture
from onnxscope.trace.steps import Enclosing, Step, Value

Selection = Step | Node | tuple[str, Graph] | None  # a tuple is an input of a graph
_MOST_REMEMBERED = 200


@dataclass(frozen=True)
class Bookmark:
    """Two are equal if they are on the same node or input, in the same iteration."""

    node: int | None  # its id; for an input, that of the node whose body takes it
    path: tuple[Enclosing, ...] = ()
    input: tuple[str, str] | None = None  # its name, and the key of its graph
    value: str = field(default="", compare=False)  # the one that was chosen for Values and Plot
    shape: Shape | None = field(default=None, compare=False)  # of the value that `window` looks at
    window: Window = field(default_factory=Window, compare=False)

    def target(self, picture: Picture) -> Node | tuple[str, Graph] | None:
        """It is None if an edit has removed it."""
        model = picture.trace.model
        node = None if self.node is None else model.by_id.get(self.node)
        if self.input is None:
            return node
        name, key = self.input
        graph = model.graph if self.node is None else node.bodies.get(key) if node else None
        return (name, graph) if graph else None

    def step(self, picture: Picture) -> Step | None:
        node = self.target(picture)
        steps = picture.index.steps.get(node, []) if isinstance(node, Node) else []
        return next((step for step in steps if step.path == self.path), None)

    def value_at(self, picture: Picture, step: Step | None) -> Value | None:
        ports = (*step.outputs, *step.inputs) if step else ()
        if port := next((value for value in ports if value.name == self.value), None):
            return port
        around = [frame.graph for frame in reversed(step.frame.chain)] if step else []
        around.append(picture.trace.model.graph)
        found = (picture.index.value(self.value, graph, picture.position) for graph in around)
        return next(filter(None, found), None) if self.value else None


class History:
    """What `[` and `]` go through."""

    def __init__(self) -> None:
        self.behind: list[Bookmark] = []  # the latest last
        self.ahead: list[Bookmark] = []  # what going back has left
        self.shown: Bookmark | None = None
        self.waits = False  # while an edit runs again, and passes other iterations on its way

    def note(self, shown: Bookmark | None) -> None:
        if self.shown and shown != self.shown:
            self.behind = [*self.behind[-_MOST_REMEMBERED:], self.shown]
            self.ahead = []
        self.shown = shown

    def turn(self, back: bool, picture: Picture) -> Bookmark | None:
        """The selection before or after the shown one, among those that the model still has."""
        source, left = (self.behind, self.ahead) if back else (self.ahead, self.behind)
        while source:
            if (mark := source.pop()).target(picture):
                left += [self.shown] if self.shown else []
                return mark
        return None
