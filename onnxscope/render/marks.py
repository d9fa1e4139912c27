"""What a run adds to the boxes of a scene: shapes, and roles such as origin, failure and changed."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from onnxscope.base import tensors, words
from onnxscope.comparing.comparison import Comparison
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.report import Report
from onnxscope.model.graph import Node
from onnxscope.operators.terms import Ref, empty_axes
from onnxscope.render.index import Index, holds, is_loop, within
from onnxscope.render.layout import CHARACTER, OVERHANG, Box
from onnxscope.render.pairs import PairMark, Pairs, at_the_gap, pair_mark
from onnxscope.sizing.naming import NAME, Naming
from onnxscope.sizing.shapes import Formula
from onnxscope.trace.steps import Step, Value

_SQUEEZE = 1.12  # how much narrower than usual the letters of a formula may be drawn
# Text, and its class: "", "quiet", "zero", "harmless", "odd", "other", "formula" or "measured".
Piece = tuple[str, str]

_FEWEST_LETTERS, _LONGEST_NAME = 4, 12


@dataclass(frozen=True)
class Label:
    pieces: list[Piece]
    tooltip: str
    at: int  # the step from which it shows
    preview: int | None  # on the guilty path, it shows faintly once the cursor has reached the origin


@dataclass(frozen=True)
class Roles:
    names: list[str]
    text: str = ""  # Roles are spelled out, so that they do not differ by colour alone.
    at: int = -1  # a harmless birth is marked once the cursor has reached it


# For each node, the steps that have a role. None stands for a node that has it without having run.
Marked = dict[Node, set[Step | None]]


def _marked(places: list[Place]) -> Marked:
    marked: Marked = {}
    for place in places:
        marked.setdefault(place.spec, set()).add(place.step)
    return marked


def _origins(finding: Finding) -> list[Place]:
    born = [Place.at(ref.value.step) for ref in finding.births if ref.value.step and not ref.value.is_literal]
    others = [place for place in finding.other_origins if not place.spec.is_constant]
    return [place for place in (finding.origin, *others, *born) if place]


class Marks:
    def __init__(
        self,
        index: Index,
        report: Report | None,
        finding: Finding | None,
        comparison: Comparison | None,
        is_hidden: bool = False,
    ) -> None:
        self.index, self.report, self.finding = index, report, finding
        self.naming: Naming | None = None  # with it, shapes are written in names
        self.ranks: dict[Node, int] = {}  # of a quantized model's worst layers, from 1
        faults = [f for f in (report.findings if report else ()) if f.severity != "note" or f is finding]
        self.origins = _marked([place for f in faults for place in _origins(f)])
        self.births = _marked([place for f in faults if f.births for place in _origins(f)])
        shown = [place for f in faults if f.severity != "note" for place in f.symptoms]
        symptoms = [p for p in shown if not p.step or p.step not in self.origins.get(p.spec, ())]
        self.failures = _marked([] if is_hidden else [*map(Place.at, index.trace.failures), *symptoms])
        # A plain run names the Loop around a failure without a step, and so without an iteration.
        self._around_failures = {frame for step in index.trace.failures for frame in step.frame.chain}
        for node, steps in self.failures.items():
            if None in steps and (failed := list(filter(self.has_failed, index.steps.get(node, ())))):
                self.failures[node] = {*failed, *filter(None, steps)}
        self.bad_feeds = {name for f in faults if not f.origin for name in f.inputs}
        self.repaired = {name for f in index.trace.feeds.faults if f.repair for name in f.names}
        self._guilty = dict.fromkeys(report.guilty if report else (), True)
        self.route = {value for route in (finding.routes if finding else ()) for value in route}
        route = [Place.at(value.step) for value in self.route if value.step]
        end = [finding.symptom] if finding and finding.symptom and self.route else []
        self._route_steps = _marked(route + end)
        rest = finding and (finding.origin or finding.symptom)
        self.rest = rest.step.index if rest and rest.step else -1
        self.others = {(e.step, e.value): e for e in comparison.differences} if comparison else {}
        reshaped = comparison and any(other.kind == "shape" for other in self.others.values())
        self.legend = f"(size) with {comparison.names[1]}" if comparison and reshaped else ""
        self.pairs = Pairs.of(report)
        if self.pairs:
            self.legend = " · ".join(filter(None, (self.legend, self.pairs.legend)))

    def roles(self, box: Box, position: int) -> Roles:
        """What happened in a box, in the iteration that is shown."""
        if box.kind == "input":
            is_bad = box.title in self.bad_feeds and not box.graph.owner
            return Roles(["origin"], "◆ bad feed") if is_bad else Roles([])
        if self.ranks and (ranks := sorted(self.ranks[node] for node in box.nodes if node in self.ranks)):
            return Roles(["lossy"], "▼ worst " + ", ".join(f"#{rank}" for rank in ranks))
        names, texts = [], []
        if origins := self._steps_in(box, self.origins, position):
            is_birth = box.kind == "node" and self._steps_in(box, self.births, position)
            names.append("origin")
            texts.append("◆ zero is born" if is_birth else at_the_gap(self.pairs, box, origins) or "◆ origin")
        if failures := self._steps_in(box, self.failures, position):
            names.append("failure")
            fails = any(not step or self.has_failed(step) for step in failures)
            texts.append("✖ fails" if fails else "✖ symptom")
        if len(names) > 1:  # There is no room for the longer words.
            texts[0] = "◆ gap" if at_the_gap(self.pairs, box, origins) else "◆ origin"
        changed = self.index.trace.model.changed
        if changed and not names and any(node.id in changed for node in (*_inside(box), *box.hidden)):
            return Roles(["changed"], "✎ changed")
        if names or box.steps or not self.report:
            return Roles(names, " ".join(texts))
        return self._harmless(box, position)

    def pair_mark(self, box: Box, position: int) -> PairMark | None:
        return pair_mark(self.pairs, self.index, box, _inside(box), position) if self.pairs else None

    def has_failed(self, step: Step) -> bool:
        return bool(step.failure) or not self._around_failures.isdisjoint(step.inner)

    def _steps_in(self, box: Box, marked: Marked, position: int) -> list[Step | None]:
        if not box.steps:
            return self._shown(box, _inside(box), marked, position)
        finding = self.finding  # In the Cause view, only this finding counts.
        place = finding and (finding.symptom if marked is self.failures else finding.origin)
        if place and place.step in box.steps and place.step in marked.get(place.spec, ()):
            return [place.step]
        return []

    def _shown(self, box: Box, nodes: list[Node], marked: Marked, position: int) -> list[Step | None]:
        steps = [step for node in nodes for step in marked.get(node, ())]
        frame = self.index.frame(box.graph, position) if steps else None
        return [step for step in steps if step is None or (frame and holds(frame, step))]

    def _harmless(self, box: Box, position: int) -> Roles:
        nodes = [node for node in (*_inside(box), *box.hidden) if node in self.index.emptying]
        frame = self.index.frame(box.graph, position) if nodes else None
        if frame is None:
            return Roles([])
        steps = (step for node in nodes for step in within(frame, self.index.emptying[node]))
        first = min((step.index for step in steps if self._is_harmless(step)), default=None)
        return Roles([]) if first is None else Roles(["harmless"], "○ harmless zero", first)

    def note(self, box: Box, position: int) -> str:
        """Which run of its body an open box shows, or that a Loop never ran its body."""
        if box.kind != "node" or not box.nodes[0].bodies:
            return ""
        node = box.nodes[0]
        step = box.steps[0] if box.steps else self.index.step(node, position)
        if step and self.index.ran_zero_times(step):
            return "ran 0 times"
        if box.body is None:
            return ""
        frames, frame = self.index.frames(box.body, position), self.index.frame(box.body, position)
        if is_loop(node) and frame:
            return f"iteration {frame.iteration} of 0…{len(frames) - 1}"
        if len(node.bodies) > 1:
            name = next(name for name, body in node.bodies.items() if body is box.body)
            return f"{name}, not taken" if not frame and self.index.body(node, position) else name
        return "not stepped through" if step and not frame else ""

    def _is_harmless(self, step: Step) -> bool:
        if not self.route.isdisjoint(step.outputs):  # A finding names one zero, and a second one goes along.
            return False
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

    def on_path(self, box: Box, position: int) -> bool:
        """Whether the finding's way passes through a box, in the iteration that is shown."""
        return bool(box.steps or self._shown(box, box.nodes, self._route_steps, position))

    def label(self, box: Box, position: int) -> Label | None:
        found = [box.value]
        if not (box.value or box.steps):
            found = [self.index.value(name, box.graph, position) for name in box.shows[:6]]
        values = [value for value in found if value]
        if not values:
            return None
        pieces = self.pieces(values[0])
        if len({value.shape for value in values}) > 1:
            more = [(f"  +{len(box.shows) - 1}", "quiet")]
            pieces += [(", ", ""), *self.pieces(values[1])] if len(values) == 2 else more
        at = max(value.at for value in values)
        preview = self.rest if values[0] in self.route and at > self.rest else None
        if self.naming:
            letters = int((box.width + 2 * OVERHANG - 8) / CHARACTER * _SQUEEZE)
            pieces = fitted(pieces, letters, self.naming.dimensions.axes)
        return Label(pieces, " · ".join(map(self._tooltip, values)), at, preview)

    def _tooltip(self, value: Value) -> str:
        if not (self.naming and value.is_tensor and value.shape):
            return repr(value)
        pairs = zip(self.naming.of(value), value.shape, strict=True)
        axes = [f"{size} in this run" if formula is None else formula for formula, size in pairs]
        return f"{value!r} = [{', '.join(map(str, axes))}]"

    def pieces(self, value: Value) -> list[Piece]:
        trace, content = self.index.trace, value.content
        other = self.others.get((value.step, value.name)) if value.step else None
        theirs = other.shapes[1] if other and other.kind == "shape" else None
        if content.kind != "tensor":
            return [(f"sequence of {value.shape[0]}" if value.shape else tensors.type_label(value.type), "")]
        marked = self.finding.marked if self.finding else frozenset()
        if is_few_numbers(value) and not theirs and Ref("axis", value, 0) not in marked:
            numbers = [str(number) for number in trace.read(value).reshape(-1).tolist()]
            return [("= " + (words.brackets(numbers) if value.shape else numbers[0]), "")]
        pieces: list[Piece] = []
        zero = "zero" if value.is_empty and self._is_loud(value) else "harmless"
        formulas = self.naming.of(value) if self.naming and value.role != "weight" else value.shape
        for axis, size in enumerate(value.shape):
            kind = "odd" if Ref("axis", value, axis) in marked else ""
            pieces += [("×", "quiet"), *_axis(size, formulas[axis], zero if size == 0 else kind)]
            if theirs and len(theirs) == len(value.shape) and theirs[axis] != size:
                pieces.append((f"({theirs[axis]})", "other"))
        if theirs is not None and len(theirs) != len(value.shape):
            pieces.append((f" ({'×'.join(map(str, theirs)) or 'scalar'})", "other"))
        if value.dtype == bool and content.count == 1:  # a condition of a higher rank
            pieces.append((f" = {trace.read(value).item()}", ""))
        summary = trace.summary(value) if value.step and tensors.is_float(content.element) else None
        if summary and not summary.finite:
            word = "NaN" if summary.nan else "Inf"
            pieces += [(" ", ""), (word, "zero" if value in self.route else "quiet")]
        return pieces[1:] if value.shape else [("scalar", ""), *pieces]


def _axis(size: int, formula: Formula, kind: str) -> list[Piece]:
    """A size that is zero or is blamed keeps its number beside its formula."""
    if not isinstance(formula, str):
        return [(str(size), kind or ("measured" if formula is None else ""))]
    named = (as_factor(formula), "formula")
    return [named, ("=", "quiet"), (str(size), kind)] if kind else [named]


def is_few_numbers(value: Value) -> bool:
    """Shapes, indices, bounds and conditions say more by their values than by their own shape."""
    most = {"i": 6, "u": 6, "b": 3}.get(value.dtype.kind, 0) if value.is_tensor else 0
    return len(value.shape) <= 1 and 0 < value.content.count <= most


def _inside(box: Box) -> list[Node]:
    """The nodes whose roles a box shows. An open body shows its own."""
    return (
        box.nodes if box.inner or box.steps else [inner for node in box.nodes for inner in node.with_bodies()]
    )


def as_factor(formula: str) -> str:
    """A formula as one axis among others: `(height//2)`."""
    if formula.isidentifier():
        return formula
    tight = formula if " if " in formula else formula.replace(" ", "")
    return f"({tight.replace('*', '·')})"


def fitted(pieces: list[Piece], letters: int, names: Collection[str]) -> list[Piece]:
    """The longest form with at most so many letters, or else the shortest."""
    for form in _ever_shorter(pieces, letters, names):
        if sum(len(text) for text, _ in form) <= letters:
            break
    return form


def _ever_shorter(pieces: list[Piece], letters: int, names: Collection[str]) -> Iterator[list[Piece]]:
    """Names lose all but their first word, then their ends, and at last the formulas lose theirs."""
    yield pieces
    short = _distinct({name: name.partition("_")[0] or name for name in names if name[-1].isalpha()}, names)
    yield (renamed := _renamed(pieces, short))
    for most in range(_LONGEST_NAME, 1, -1):
        short |= _distinct({name: _cut(word, most) for name, word in short.items()}, names)
        yield (renamed := _renamed(pieces, short))
    for most in range(letters, _FEWEST_LETTERS - 1, -1):
        yield [(_cut(text, most) if kind == "formula" else text, kind) for text, kind in renamed]


def _distinct(short: dict[str, str], names: Collection[str]) -> dict[str, str]:
    """Those of the short names that only one name begins with."""
    return {
        name: word
        for name, word in short.items()
        if sum(other.startswith(word.removesuffix("…")) for other in names) == 1
    }


def _renamed(pieces: list[Piece], short: dict[str, str]) -> list[Piece]:
    return [
        (NAME.sub(lambda found: short.get(found[0], found[0]), text) if kind == "formula" else text, kind)
        for text, kind in pieces
    ]


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most - 2]}…)" if text.endswith(")") else f"{text[: most - 1]}…"
