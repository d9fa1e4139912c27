"""Work out the repair of a model's overflows: measure in float32, choose a region, and step through it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.comparing.measure import MASKED, Tolerance
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix, Opinion
from onnxscope.diagnosis.numerics import FLOAT16_MAX
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.resizing import FeedValues
from onnxscope.model.widening import Widen
from onnxscope.repair.widening import editing
from onnxscope.repair.widening.editing import stored_tensor, widening
from onnxscope.repair.widening.pieces import Piece, Pieces
from onnxscope.repair.widening.region import CAUTIONS, Caution, Magnitudes, choose
from onnxscope.trace.trace import Trace
from onnxscope.trials import judge
from onnxscope.trials.case import Case, DeclinedError
from onnxscope.trials.change import Change

RULE = "float16-overflow"
LARGER = 1.5
_MOST_ROUNDS = 8
_IN_FLOAT32 = "the same weights with every node in float32"


def overflows(report: Report) -> list[Place]:
    return [finding.origin for finding in report.findings if finding.rule == RULE and finding.origin]


def why_incomparable(trace: Trace) -> str:
    """Why a run's outputs are no reference for another run; empty if they are one."""
    if trace.failures:
        return f"{trace.failures[0].title} fails"
    drawing = next((step for step in trace.steps if step.spec.is_random), None)
    return f"{drawing.title} draws random numbers" if drawing else ""


def larger_feeds(feeds: FeedValues) -> FeedValues | None:
    """The same feeds with larger numbers. None if they have only ids, masks and the like."""
    scaled = {name: _scaled(feed) for name, feed in feeds.items() if _is_scalable(feed)}
    return {**feeds, **scaled} if scaled else None


def _is_scalable(feed: Any) -> bool:
    if not (isinstance(feed, np.ndarray) and feed.dtype in (np.float16, np.float32) and feed.size):
        return False
    is_mask = np.isin(feed, (0, 1)).all() or ((feed == 0) | (feed <= MASKED)).all()
    return not is_mask and bool(np.isfinite(feed).all())


def _scaled(feed: Any) -> Any:
    most = float(np.finfo(feed.dtype).max)
    return np.asarray(np.clip(feed.astype(np.float64) * LARGER, -most, most), feed.dtype)


def cut_off_constants(pieces: Pieces, trace: Trace) -> list[str]:
    """A converter writes 65504 for every larger number, and no run of this file can tell what that was."""
    doubts = []
    for value in (values[0] for values in trace.named.values() if values and values[0].is_literal):
        site = pieces.sites.of(value)
        readers = [piece.node for piece in pieces.readers.get(site, ()) if piece.node]
        is_bound = all(node.op in ("Clip", "Min") for node in readers)
        is_half = not is_bound and stored_tensor(pieces.model, site) is not None
        if is_half and trace.summary(value).high == FLOAT16_MAX:
            named = words.listing(list(map(str, readers)), 2)
            doubts.append(f"{value.name}, read by {named}, holds {FLOAT16_MAX}: it may have been larger")
    return doubts


@dataclass(frozen=True)
class _Attempt:
    region: set[Piece]
    edit: Widen
    report: Report
    problem: str  # why it is no repair
    disagreement: str  # how its outputs differ from those in float32


def widen(case: Case, finding: Finding) -> Fix:
    """One fix for all the model's overflows: in float32, none of them hides those that follow it."""
    if not case.report.evidence.trace.complete:
        raise DeclinedError("the recording was cut short, so not all values are known")
    return _Proposal(case, finding).fix()


def run_in_float32(case: Case, pieces: Pieces) -> tuple[Widen, Report]:
    """A node that turns out to have no float32 kernel is left in float16."""
    for _ in range(_MOST_ROUNDS):
        whole = widening(pieces, set(pieces.all) - pieces.stuck)
        report = case.runner.run(Change([whole], model=pieces.model), "report").report
        failed = {step.spec.id for step in report.evidence.failures if step.stage != "run"}
        stuck = {piece for piece in pieces.all if piece.node and piece.node.id in failed} - pieces.stuck
        if not stuck:
            break
        pieces.stick(stuck)
    if not report.evidence.trace.complete:
        raise DeclinedError("in float32 the recording is cut short, so not all values are known")
    return whole, report


def in_float32(trace: Trace, gap: str = "") -> tuple[Opinion, ...]:
    """A plain run on the CPU carries float32 between the nodes, so only stepping tells the two apart."""
    if incomparable := why_incomparable(trace):
        return (Opinion(_IN_FLOAT32, {}, f"{incomparable} in float32"),)
    return (Opinion(_IN_FLOAT32, judge.stepped_outputs(trace), gap, is_stepped=True),)


class _Proposal:
    def __init__(self, case: Case, finding: Finding) -> None:
        self._case, self._before = case, case.report
        self._trace = self._before.evidence.trace
        self._pieces = Pieces(self._trace)
        self._births = self._pieces_at(overflows(self._before))
        self._larger_feeds = larger_feeds(self._trace.feeds.values)
        self._attempts: dict[frozenset[Piece], _Attempt] = {}
        whole, reference = run_in_float32(case, self._pieces)
        traces = [reference.evidence.trace]
        self._refuse_float32_overflow(finding, reference)
        self._exact, self._tolerance = traces[0], Tolerance.of(self._trace)
        self._wanted = in_float32(self._exact)[0].outputs
        self._seen = self._at_most = Magnitudes(self._pieces.sites, traces)
        if self._larger_feeds:
            traces.append(case.examined([whole], self._larger_feeds).evidence.trace)
            self._at_most = Magnitudes(self._pieces.sites, traces)

    def fix(self) -> Fix:
        """The smallest region that agrees with float32, or else the smallest that ends the overflows."""
        attempts = {}
        for caution in CAUTIONS:
            attempts[caution] = attempt = self._grow(caution)
            if not (attempt.problem or attempt.disagreement):
                return self._as_fix(attempt, caution)
        if working := [caution for caution in CAUTIONS if not attempts[caution].problem]:
            best = min(working, key=lambda caution: _spoiled_outputs(attempts[caution].report))
            return self._as_fix(attempts[best], best)
        raise DeclinedError(attempts[CAUTIONS[0]].problem)

    def _refuse_float32_overflow(self, finding: Finding, reference: Report) -> None:
        trace, origin = reference.evidence.trace, finding.origin
        if not (origin and self._pieces_at([origin]) - self._pieces.stuck):
            return
        for step in (step for step in trace.steps if step.spec.id == origin.spec.id):
            is_given_finite = all(numerics.is_finite(trace, value) for value in step.inputs)
            if is_given_finite and not all(numerics.is_finite(trace, value) for value in step.outputs):
                raise DeclinedError(f"{step.title} overflows float32 too")

    def _grow(self, caution: Caution) -> _Attempt:
        """A kernel can overflow inside, where no value shows it. Each one that does joins the region."""
        for _ in range(_MOST_ROUNDS):
            attempt = self._try(choose(self._pieces, self._seen, self._at_most, caution, self._births))
            new = self._pieces_at(overflows(attempt.report)) - attempt.region - self._births
            if not new:
                break
            self._births |= new
        return attempt

    def _try(self, region: set[Piece]) -> _Attempt:
        if (key := frozenset(region)) not in self._attempts:
            edit = widening(self._pieces, region)
            report = self._case.examined([edit])
            problem = judge.own_fault(self._before, report) or self._overflow_left(report)
            outputs = judge.stepped_outputs(report.evidence.trace)
            differs = judge.difference(outputs, self._wanted, self._tolerance, _IN_FLOAT32, self._exact)
            self._attempts[key] = _Attempt(region, edit, report, problem, differs)
        return self._attempts[key]

    def _overflow_left(self, report: Report) -> str:
        """It is in a node that must stay float16, or in the Cast that feeds one."""
        pieces, places = self._pieces, overflows(report)[:1]
        if not places:
            return ""
        read = [pieces.sites.named(places[0].spec.graph, name) for name in places[0].spec.inputs]
        near = [*self._pieces_at(places), *(piece for site in read for piece in pieces.readers.get(site, ()))]
        if stuck := next((piece.node for piece in near if piece in pieces.stuck), None):
            return f"{stuck} needs values above {numerics.FLOAT16_MAX}, and cannot be put in float32"
        return f"{places[0].title} still overflows"

    def _pieces_at(self, places: list[Place]) -> set[Piece]:
        sites = [self._pieces.sites.named(place.spec.graph, place.value or "") for place in places]
        return {self._pieces.makers[site] for site in sites if site in self._pieces.makers}

    def _as_fix(self, attempt: _Attempt, caution: Caution) -> Fix:
        pieces, region = self._pieces, attempt.region
        doubts = cut_off_constants(pieces, self._trace)
        nodes, sizes = editing.nodes_of(pieces, region), self._seen.sizes(caution.counts_masks)
        gap = "a run in float32 cannot settle what is in doubt" if doubts else ""
        return Fix(
            f"keep {nodes[0] if len(nodes) == 1 else words.count(len(nodes), 'node')} in float32",
            (attempt.edit,),
            side_effect=self._side_effect(attempt),
            changes=tuple(editing.changes(pieces, region, attempt.edit, sizes)),
            seen=(self._range_checked(attempt),),
            doubts=tuple(doubts),
            opinions=in_float32(self._exact, gap),
            node_block_list=editing.node_block_list(pieces, region, attempt.edit),
        )

    def _side_effect(self, attempt: _Attempt) -> str:
        if not (outputs := editing.widened_outputs(self._pieces, attempt.region)):
            return ""
        listed = words.listing(outputs)
        subject = f"the outputs {listed} are" if outputs[1:] else f"the output {listed} is"
        return f"{subject} now float32, because float16 cannot hold such values"

    def _range_checked(self, attempt: _Attempt) -> str:
        said = "stepped on these inputs, nothing overflows"
        if self._larger_feeds:
            report = self._case.examined([attempt.edit], self._larger_feeds)
            larger = f"with their floats {LARGER} times as large"
            if places := overflows(report):
                said += f"; {larger}, {places[0].title} does"
            elif not report.evidence.failures:
                said += f", nor {larger}"
        ran = {step.spec.id for step in attempt.report.evidence.trace.steps}
        if unseen := sum(node.id not in ran for node in self._pieces.model.nodes):
            said += f"; {words.count(unseen, 'node')} did not run"
        return said


def _spoiled_outputs(report: Report) -> int:
    return sum(1 + len(found.unfollowed) for found in report.evidence.non_finite)
