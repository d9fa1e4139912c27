"""The graph as the user has arranged it: which view, which finding, and what is unfolded."""

from typing import Literal

from onnxscope.base.errors import not_found
from onnxscope.comparing.comparison import Comparison
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.model.graph import Graph, Node
from onnxscope.render import svg
from onnxscope.render.cause import cause_scene
from onnxscope.render.folding import Folds, scene_of
from onnxscope.render.index import Index, repeats
from onnxscope.render.layout import Box, Scene, lay_out
from onnxscope.render.marks import Marks
from onnxscope.render.markup import Markup
from onnxscope.sizing.naming import Naming
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace

View = Literal["cause", "modules", "all"]
VIEWS = ("cause", "modules", "all")


def counterpart(finding: Finding, earlier: Report, later: Report) -> Finding | None:
    """The finding of a later report that has the same rule and places. Its words and its fix may differ."""

    def identity(other: Finding) -> object:
        return other.rule, [place and (place.spec, place.step) for place in (other.origin, other.symptom)]

    before = [other for other in earlier.findings if identity(other) == identity(finding)]
    after = [other for other in later.findings if identity(other) == identity(finding)]
    return next((new for old, new in zip(before, after, strict=False) if old is finding), None)


class Picture:
    def __init__(self, trace: Trace, is_hidden: bool = False) -> None:
        self.trace = trace
        self.is_hidden = is_hidden  # whether the diagnosis is; it then gets no report, and marks no failure
        self.index = Index(trace)
        self.view: View = "modules"
        self.report: Report | None = None
        self.finding: Finding | None = None
        self.comparison: Comparison | None = None
        self.naming: Naming | None = None  # the formulas, once they have been worked out
        self.shows_names = False
        self.position = -1
        self.folds = Folds(self._body_of)
        self._branches: dict[Node, Graph] = {}  # those that were asked for, whether or not they were taken
        self.layouts = 0  # goes up whenever boxes may have moved
        self._scene: Scene | None = None
        self._labelled: object = None
        self._box_of: dict[Node | Step, Box] = {}
        self.boxes: dict[str, Box] = {}
        self.corners: dict[Box, tuple[float, float]] = {}  # each box's top left
        self.open_boxes: list[Box] = []  # those that show a body
        self._repeating: list[Box] = []  # those whose label or badges depend on an iteration
        self.marks = Marks(self.index, None, None, None, is_hidden)

    @staticmethod
    def of(report: Report, comparison: Comparison | None = None, position: int | None = None) -> "Picture":
        """A report's picture as it opens, by default without a cursor."""
        picture = Picture(report.evidence.trace)
        picture.comparison = comparison
        picture.position = len(picture.trace.steps) if position is None else position
        picture.set_report(report)
        return picture

    def set_report(self, report: Report) -> None:
        self.report = report
        self.index.update()
        faults = [finding for finding in report.findings if finding.severity != "note"]
        self.folds.want(place.spec for f in faults for place in (f.origin, *f.symptoms) if place)
        self.focus(next(iter(faults), None))

    def replace_report(self, report: Report) -> None:
        """Take a later report on the same trace, and keep the view, the folds and the chosen finding."""
        earlier, chosen = self.report, self.finding
        self.report = report
        self.finding = counterpart(chosen, earlier, report) if chosen and earlier else None
        if self.finding is None:
            self.finding = next((finding for finding in report.findings if finding.severity != "note"), None)
            if self.view == "cause":  # It shows the path of a finding that is gone.
                self.show("cause")
        self.refresh()

    def focus(self, finding: Finding | None) -> None:
        self.finding = finding
        self.refresh()
        if finding or self.view == "cause":
            self.show("cause")

    def show(self, view: str) -> None:
        if view not in VIEWS:
            raise not_found("view", view, VIEWS)
        self.view = "modules" if view == "cause" and not self.has_cause else view  # type: ignore[assignment]
        self._scene = None

    @property
    def has_cause(self) -> bool:
        finding = self.finding
        places = (finding.origin, finding.symptom) if finding else ()
        return any(place and place.step for place in places)

    def refresh(self) -> None:
        """Take in the steps that have been recorded since."""
        self.index.update()
        self.marks = Marks(self.index, self.report, self.finding, self.comparison, self.is_hidden)
        self.marks.naming = self.naming if self.shows_names else None
        place = self.finding and (self.finding.origin or self.finding.symptom)
        self.index.subject = place.step if place else None

    def _body_of(self, node: Node) -> Graph:
        taken = self.index.body(node, self.position)
        return self._branches.get(node) or taken or next(iter(node.bodies.values()))

    def follow_branches(self) -> None:
        """Let each open If show the branch that it took in the iteration at the cursor."""
        self._branches.clear()
        for box in self.open_boxes:
            if self.index.body(box.nodes[0], self.position) not in (None, box.body):
                self._scene = None

    @property
    def scene(self) -> Scene:
        if self._scene is None:
            if self.view == "cause" and self.finding and self.report:
                scene = cause_scene(self.finding, self.report.evidence.provenance, self.folds.opened)
            else:
                scene = scene_of(self.trace.model.graph, self.folds, self.view == "all")
            lay_out(scene)
            self.corners = {box: (left, top) for box, left, top in scene.walk()}
            self.boxes = {box.id: box for box in self.corners}
            self._box_of = {
                held: box for box in self.boxes.values() for held in box.steps or (*box.nodes, *box.hidden)
            }
            self.open_boxes = [box for box in self.boxes.values() if box.body]
            self._repeating = [box for box in self.boxes.values() if self._repeats(box)]
            self._scene = scene
            self.layouts += 1
        return self._scene

    def _repeats(self, box: Box) -> bool:
        return self.view != "cause" and repeats(box.body or box.graph)

    def box(self, box_id: str) -> Box | None:
        """None if the page that names it is older than the scene."""
        _ = self.scene
        return self.boxes.get(box_id)

    def input_box(self, name: str, graph: Graph) -> Box | None:
        _ = self.scene
        inputs = (box for box in self.boxes.values() if box.kind == "input")
        return next((box for box in inputs if box.title == name and box.graph is graph), None)

    def box_for(self, target: Node | Step) -> Box | None:
        """The box that shows a node or holds it, as a module or a closed body does."""
        _ = self.scene
        if self.view == "cause":
            steps = [target] if isinstance(target, Step) else self.index.steps.get(target, [])
            return next((self._box_of[step] for step in steps if step in self._box_of), None)
        node: Node | None = target.spec if isinstance(target, Step) else target
        while node and node not in self._box_of:
            node = node.graph.owner
        return self._box_of[node] if node else None

    def is_drawn(self, target: Node | Step) -> bool:
        box = self.box_for(target)
        node = target.spec if isinstance(target, Step) else target
        return bool(box and box.kind == "node" and box.nodes[0] is node)

    def toggle(self, box_id: str) -> None:
        self.folds.opened ^= {box_id}
        self._scene = None

    def refold(self) -> None:
        self.folds = Folds(self.folds.body_of, wanted=self.folds.wanted)
        self._scene = None

    def reveal(self, node: Node) -> None:
        """Unfold the modules and bodies around a node. Shape arithmetic stays inside its reader."""
        if self.view == "cause":
            return
        inner = node
        while owner := inner.graph.owner:
            self._branches[owner] = inner.graph
            inner = owner
        if any(box.body is not self._branches.get(box.nodes[0], box.body) for box in self.open_boxes):
            self._scene = None
        while (box := self.box_for(node)) and box.id not in self.folds.opened:
            if box.kind == "node" and box.graph is node.graph:
                return
            self.toggle(box.id)

    def expose(self, target: Node | Step) -> None:
        """Give a node or a step a box of its own, in Modules if it is not part of the cause."""
        if self.view == "cause" and self.box_for(target) is None:
            self.show("modules")
        if self.view == "cause":
            while (box := self.box_for(target)) and box.kind == "group":
                self.toggle(box.id)
        elif not self.is_drawn(target):
            node = target.spec if isinstance(target, Step) else target
            self.folds.want([node])
            self._scene = None
            self.reveal(node)

    def svg(self, current: Step | None = None) -> Markup:
        box = self.box_for(current) if current and self.is_drawn(current) else None
        return svg.draw(self.scene, self.marks, self.position, box)

    def repeating_labels(self) -> dict[str, dict[str, str | bool]] | None:
        """What changes with the iteration, for each box of an open loop; None if it has not changed."""
        frames = [self.index.frame(box.body, self.position) for box in self.open_boxes if box.body]
        if (labelled := (self.layouts, self.marks, frames)) == self._labelled:
            return None
        self._labelled = labelled
        return {box.id: self._labels(box) for box in self._repeating}

    def _labels(self, box: Box) -> dict[str, str | bool]:
        roles = self.marks.roles(box, self.position)
        note, mark = self.marks.note(box, self.position), self.marks.pair_mark(box, self.position)
        return {
            "label": str(svg.label(box, self.marks, self.position, timeless=True)),
            "badges": str(svg.badges(box, roles, note, mark)),
            "role": " ".join(roles.names),
            "guilty": self.marks.on_path(box, self.position),
        }
