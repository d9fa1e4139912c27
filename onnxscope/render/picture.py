"""The graph as the user has arranged it: which view, which finding, and what is unfolded."""

from typing import Literal

from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.errors import not_found
from onnxscope.experiments.comparison import Comparison
from onnxscope.model.graph import Node
from onnxscope.render import svg
from onnxscope.render.cause import cause_scene
from onnxscope.render.folding import Folds, scene_of
from onnxscope.render.index import Index, repeats
from onnxscope.render.layout import lay_out
from onnxscope.render.marks import Marks
from onnxscope.render.markup import Markup
from onnxscope.render.scene import Box, Scene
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
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.index = Index(trace)
        self.view: View = "modules"
        self.report: Report | None = None
        self.finding: Finding | None = None
        self.comparison: Comparison | None = None
        self.position = -1
        self.folds = Folds(lambda node: self.index.body(node, self.position))
        self.layouts = 0  # goes up whenever boxes may have moved
        self._scene: Scene | None = None
        self._labelled: object = None
        self._box_of: dict[Node | Step, Box] = {}
        self.boxes: dict[str, Box] = {}
        self.marks = Marks(self.index, None, None, None)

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
        self.marks = Marks(self.index, self.report, self.finding, self.comparison)

    @property
    def scene(self) -> Scene:
        if self._scene is None:
            if self.view == "cause" and self.finding and self.report:
                scene = cause_scene(self.finding, self.report.evidence.provenance, self.folds.opened)
            else:
                scene = scene_of(self.trace.model.graph, self.folds, self.view == "all")
            lay_out(scene)
            self.boxes = {box.id: box for box, _, _ in scene.walk()}
            self._box_of = {
                held: box for box in self.boxes.values() for held in box.steps or (*box.nodes, *box.hidden)
            }
            self._scene = scene
            self.layouts += 1
        return self._scene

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
        return bool(
            box
            and box.kind == "node"
            and box.nodes[0] is (target.spec if isinstance(target, Step) else target)
        )

    def toggle(self, box_id: str) -> None:
        self.folds.opened ^= {box_id}
        self._scene = None

    def refold(self) -> None:
        self.folds = Folds(self.folds.body_of, wanted=self.folds.wanted)
        self._scene = None

    def reveal(self, node: Node) -> None:
        """Unfold the modules and bodies around a node. Shape arithmetic stays inside its reader."""
        for _ in range(1000):
            box = self.box_for(node)
            if self.view == "cause" or box is None or (box.kind == "node" and box.graph is node.graph):
                return
            if box.id in self.folds.opened:  # an If that shows its other branch
                self._scene = None
                if self.box_for(node).id == box.id:  # type: ignore[union-attr]
                    return
            else:
                self.toggle(box.id)

    def svg(self, current: Step | None = None) -> Markup:
        scene = self.scene
        return svg.draw(
            scene,
            self.marks,
            self.position,
            self.box_for(current) if current and self.is_drawn(current) else None,
        )

    def repeating_labels(self) -> dict[str, Markup] | None:
        """The labels inside open loops, which change with the iteration; None if they have not changed."""
        inside = [] if self.view == "cause" else [box for box in self.boxes.values() if repeats(box.graph)]
        frames = [self.index.frame(graph, self.position) for graph in dict.fromkeys(b.graph for b in inside)]
        if (labelled := (self.layouts, self.marks, frames)) == self._labelled:
            return None
        self._labelled = labelled
        return {box.id: svg.label(box, self.marks, self.position, timeless=True) for box in inside}
