"""What a run adds to the boxes of a scene: shapes, and the roles of origin, failure and harmless birth."""

from dataclasses import dataclass

from onnxscope import tensors, words
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.experiments.comparison import Comparison
from onnxscope.model.graph import Node
from onnxscope.provenance.terms import Ref, empty_axes
from onnxscope.render.index import Index
from onnxscope.render.scene import Box
from onnxscope.trace.steps import Step, Value

Piece = tuple[str, str]  # text, and its class: "", "quiet", "zero", "harmless", "odd" or "other"


@dataclass(frozen=True)
class Label:
    pieces: list[Piece]
    tooltip: str
    at: int  # the step from which it shows
    preview: int | None  # on the guilty path, it shows faintly once the cursor has reached the origin


@dataclass(frozen=True)
class Roles:
    names: list[str]
    at: int = -1  # a harmless birth is marked once the cursor has reached it


class Marks:
    def __init__(
        self, index: Index, report: Report | None, finding: Finding | None, comparison: Comparison | None
    ) -> None:
        self.index, self.report, self.finding = index, report, finding
        faults = [f for f in (report.findings if report else ()) if f.severity != "note" or f is finding]
        self.origins = {place.spec for f in faults for place in (f.origin, *f.other_origins) if place}
        self.origins |= {ref.value.step.spec for f in faults for ref in f.births if ref.value.step}
        self.origins -= {
            ref.value.step.spec for f in faults for ref in f.births if ref.value.step and ref.value.is_literal
        }
        self.origins |= {f.origin.spec for f in faults if f.origin}
        self.failures = {step.spec for step in index.trace.failures}
        self.failures |= {
            p.spec
            for f in faults
            if f.severity != "note"
            for p in f.symptoms
            if not p.step or p.step.error or p.spec not in self.origins
        }
        self.bad_feeds = {name for f in faults if not f.origin for name in f.inputs}
        self.repaired = {name for f in index.trace.feeds.faults if f.repair for name in f.names}
        self._guilty = dict.fromkeys(report.guilty if report else (), True)
        self.route = {value for route in (finding.routes if finding else ()) for value in route}
        self.route_nodes = {value.step.spec for value in self.route if value.step}
        self.route_nodes |= {finding.symptom.spec} if finding and finding.symptom and self.route else set()
        rest = finding and (finding.origin or finding.symptom)
        self.rest = rest.step.index if rest and rest.step else -1
        self.others = {(e.step, e.value): e for e in comparison.differences} if comparison else {}
        reshaped = comparison and any(other.kind == "shape" for other in self.others.values())
        self.legend = f"(size) with {comparison.names[1]}" if comparison and reshaped else ""

    def roles(self, box: Box) -> Roles:
        if box.kind == "input":
            return Roles(["origin"] if box.title in self.bad_feeds and not box.graph.owner else [])
        inside = box.nodes if box.inner or box.steps else _with_bodies(box.nodes)
        names = [
            role
            for role, nodes in (("origin", self.origins), ("failure", self.failures))
            if not nodes.isdisjoint(inside)
        ]
        if box.steps:  # of the Cause view: only this finding counts
            places = (self.finding.origin, self.finding.symptom) if self.finding else (None, None)
            own = [
                role
                for role, place in zip(("origin", "failure"), places, strict=True)
                if place and place.step in box.steps
            ]
            return Roles([role for role in own if role in names])
        births = (
            s
            for node in (*inside, *box.hidden)
            for s in self.index.emptying.get(node, ())
            if self._is_harmless(s)
        )
        first = min((step.index for step in births), default=None) if self.report and not names else None
        return Roles(names) if first is None else Roles(["harmless"], first)

    def _is_harmless(self, step: Step) -> bool:
        births = self.index.zeros.births(step)
        return bool(births and self.report and self.report.guilty.isdisjoint(births))

    def _is_loud(self, value: Value) -> bool:
        """Whether an empty value may be to blame. While that is unknown, only a failure makes it so."""
        if self.report is None or not self.report.guilty:
            return bool(self.failures) or value in self.route
        known, pending = self._guilty, list(empty_axes(value))
        while pending:
            parents = [] if pending[-1] in known else list(self.index.zeros.parents(pending[-1]))
            if unknown := [parent for parent in parents if parent not in known]:
                pending += unknown
            else:
                known.setdefault(pending.pop(), any(known[parent] for parent in parents))
        return value in self.route or any(known[ref] for ref in empty_axes(value))

    def on_path(self, box: Box) -> bool:
        return bool(box.steps) or not self.route_nodes.isdisjoint(box.nodes)

    def label(self, box: Box, position: int) -> Label | None:
        found = (
            [box.value]
            if box.value or box.steps
            else [self.index.value(n, box.graph, position) for n in box.shows[:6]]
        )
        values = [value for value in found if value]
        if not values:
            return None
        pieces = self._pieces(values[0])
        if len({value.shape for value in values}) > 1:
            pieces += (
                [(", ", ""), *self._pieces(values[1])]
                if len(values) == 2
                else [(f"  +{len(box.shows) - 1}", "quiet")]
            )
        preview = self.rest if values[0] in self.route and values[0].at > self.rest else None
        return Label(pieces, " · ".join(map(repr, values)), values[0].at, preview)

    def _pieces(self, value: Value) -> list[Piece]:
        trace, content = self.index.trace, value.content
        other = self.others.get((value.step, value.name)) if value.step else None
        theirs = other.shapes[1] if other and other.kind == "shape" else None
        if content.kind != "tensor":
            return [(f"sequence of {value.shape[0]}" if value.shape else tensors.type_label(value.type), "")]
        if (
            _is_few_numbers(value)
            and not theirs
            and not (self.finding and Ref("axis", value, 0) in self.finding.marked)
        ):
            numbers = [words.number(number) for number in trace.read(value).reshape(-1).tolist()]
            return [("= " + (words.brackets(numbers) if value.shape else numbers[0]), "")]
        pieces: list[Piece] = []
        zero = "zero" if value.is_empty and self._is_loud(value) else "harmless"
        for axis, size in enumerate(value.shape):
            odd = self.finding and Ref("axis", value, axis) in self.finding.marked
            kind = "odd" if odd else ""
            pieces += [("×", "quiet"), (str(size), zero if size == 0 else kind)]
            if theirs and len(theirs) == len(value.shape) and theirs[axis] != size:
                pieces.append((f"({theirs[axis]})", "other"))
        if theirs is not None and len(theirs) != len(value.shape):
            pieces.append((f" ({'×'.join(map(str, theirs)) or 'scalar'})", "other"))
        summary = trace.summary(value) if value.step and tensors.is_float(content.element) else None
        if summary and not summary.finite:
            word = "NaN" if summary.nan else "Inf"
            pieces += [(" ", ""), (word, "zero" if value in self.route else "quiet")]
        return pieces[1:] if value.shape else [("scalar", ""), *pieces]


def _is_few_numbers(value: Value) -> bool:
    """Shapes, indices and bounds say more as numbers than by their own shape."""
    small = len(value.shape) <= 1 and 0 < (value.shape or (1,))[0] <= 6
    return bool(small and value.dtype.kind in "iu")


def _with_bodies(nodes: list[Node]) -> list[Node]:
    return [
        *nodes,
        *(inner for node in nodes for body in node.bodies.values() for inner in _with_bodies(body.nodes)),
    ]
