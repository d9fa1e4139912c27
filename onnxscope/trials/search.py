"""Search for feeds near the given ones on which the model works."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from onnxscope.diagnosis.declared import fixed_sizes
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.resizing import FeedValues
from onnxscope.trials import guesses
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.candidates import Candidate, turn
from onnxscope.trials.change import Change, Observation
from onnxscope.trials.fault import Fault
from onnxscope.trials.knobs import Knob, SizeKnob
from onnxscope.trials.remedies import evident
from onnxscope.trials.runner import Runner

_NEAR, _FAR = 8, 128  # every number is run up to the first distance, and if nothing else helps the second
_LEAPS = [2**power for power in range(4, 17)]
_STRIDES = (32, 16, 8, 4)
_MOST_FAULTS = 4  # how many faults, one behind the other, are put right together
_NEIGHBOURS = 3  # how many numbers beyond one that works are run too
_OTHER_SIDE = 32  # how far to look for a number that works on the other side of the given one
_ABOUT_SIZES = ("zero-dim", "zero-in-shape", "shape-mismatch", "index-out-of-range")


@dataclass
class Found:
    """Feeds that a plain run finished, and what was seen of the numbers around them."""

    candidate: Candidate
    observation: Observation
    seen: dict[int, bool] = field(default_factory=dict)  # for each number of its knob, whether it works
    by_luck: bool = False  # the data decides, so other feeds of these sizes may fail


def first_fault(report: Report) -> Finding | None:
    return next((finding for finding in report.findings if finding.severity != "note"), None)


def fault_to_avoid(report: Report) -> Finding:
    """The first fault that is left when the feeds have had their certain repairs."""
    faults = [finding for finding in report.findings if finding.severity != "note"]
    return next((fault for fault in faults if not (fault.fix and fault.fix.repair_feeds)), faults[0])


def is_worth_searching(report: Report) -> bool:
    """Other feeds cannot help a model that does not load, and smaller ones are no answer to a limit."""
    fault, plain = first_fault(report), report.evidence.plain
    if not (fault and plain and report.evidence.trace.complete) or fault.rule == "over-limit":
        return False
    if fixed_sizes(report.evidence, fault):
        return False
    if plain.failed:
        return plain.stage != "compile"
    return fault.kind in (*_ABOUT_SIZES, "bad-feed") or _is_nan_from_sizes(report, fault)


def _is_nan_from_sizes(report: Report, fault: Finding) -> bool:
    provenance = report.evidence.provenance
    behind = provenance.feeds_behind(fault.roots) if fault.rule == "non-finite" else []
    return all(ref.kind == "axis" for ref in behind) and not all(map(provenance.is_fixed, behind))


class Search:
    def __init__(self, report: Report, runner: Runner) -> None:
        self._report, self._runner = report, runner
        self._plain_run_tells = report.verdict == "fails"  # of a silent fault only stepping does
        self._unrelated = {
            finding.rule
            for finding in report.findings[1:]
            if finding.severity == "warning" and finding.kind not in _ABOUT_SIZES
        } - {report.findings[0].rule}
        outputs = report.evidence.plain.outputs if report.evidence.plain else []
        empty = sum(0 in output.shape for output in outputs)
        self._too_many_empty = empty or len(report.evidence.model.graph.outputs)
        self._seen: dict[Knob, dict[int, bool]] = {}
        self._working: dict[tuple[Knob | None, int], Observation] = {}
        self._found: Found | None = None

    def run(self) -> Found | None:
        with suppress(OutOfTriesError):
            self._search()
        return self._found

    def _search(self) -> None:
        fault = Fault(self._report, fault_to_avoid(self._report))
        if fault.depends_on_data and not self._plain_run_tells:
            # It runs, and other sizes are no answer.
            self._first_of(guesses.scaled(fault), fault)
            return
        is_repaired = any(feed.repair for feed in self._report.evidence.trace.feeds.faults)
        repaired = [Candidate(fault.feeds)] if is_repaired else []
        if self._first_of(chain(repaired, self._likely(fault)), fault):
            return
        if self._first_of(_scan(fault, range(1, _NEAR + 1)), fault):
            return
        if self._first_of(_leaps(fault), fault):
            return
        if self._past_several_faults(fault) or self._first_of(guesses.scaled(fault), fault):
            return
        self._first_of(_scan(fault, range(_NEAR + 1, _FAR + 1)), fault)

    def _likely(self, fault: Fault) -> Iterator[Candidate]:
        return chain(evident(fault), guesses.calculated(fault, self._before_walk), guesses.guessed(fault))

    def _before_walk(self) -> None:
        self._runner.walked(len(self._report.evidence.model.nodes))

    def _examine(self, feeds: FeedValues) -> Report:
        return self._runner.run(Change(feeds=feeds), "report").report

    def _first_of(self, candidates: Iterable[Candidate], fault: Fault) -> bool:
        for candidate in candidates:
            if candidate.knob and candidate.number in self._seen.get(candidate.knob, ()):
                continue
            if self._works(candidate) and self._keep(candidate, fault):
                return True
        return False

    def _works(self, candidate: Candidate) -> bool:
        seen = self._runner.run(Change(feeds=candidate.feeds), "shapes")
        works = seen.runs and sum(0 in shape for shape in seen.shapes) < self._too_many_empty
        if works and not self._plain_run_tells:
            works = self._is_sound(self._examine(candidate.feeds))
        if works:
            self._working[candidate.knob, candidate.number] = seen
        if candidate.knob:
            self._seen.setdefault(candidate.knob, {})[candidate.number] = works
        return works

    def _works_at(self, knob: Knob, feeds: FeedValues, number: int) -> bool:
        if number in self._seen[knob]:
            return self._seen[knob][number]
        candidate = turn(knob, feeds, number)
        return bool(candidate and self._works(candidate))

    def _is_sound(self, report: Report) -> bool:
        """A run may finish and be wrong: with an empty output, or a size of 1 that was broadcast."""
        faults = [f for f in report.findings if f.severity != "note" and f.rule not in self._unrelated]
        return report.verdict in ("healthy", "suspect") and not faults

    def _keep(self, candidate: Candidate, fault: Fault) -> bool:
        """Move a candidate that works as near to the given feeds as it goes, and confirm it by stepping."""
        knob, feeds = candidate.knob, fault.feeds
        by_luck = fault.depends_on_data and not candidate.mends_the_data
        self._found = Found(
            candidate, self._working[knob, candidate.number], by_luck=by_luck
        )  # in case the tries run out
        if knob:
            number = self._nearest(knob, feeds, candidate.number)
            number = self._roundest(knob, feeds, number) if fault.needs_one_size else number
            candidate = turn(knob, feeds, number) or candidate
            self._found = Found(candidate, self._working[knob, candidate.number], self._seen[knob], by_luck)
        if self._plain_run_tells and not self._is_sound(self._examine(candidate.feeds)):
            self._found = None
            if knob:  # that a plain run finishes is not enough here
                self._plain_run_tells = False
                self._seen = {knob: _failing(seen) for knob, seen in self._seen.items()}
            return False
        if knob and not by_luck:
            self._look_around(knob, feeds, candidate.number)
        return True

    def _nearest(self, knob: Knob, feeds: FeedValues, good: int) -> int:
        """A number that works next to one that does not, between this one and the given one."""
        direction = 1 if good > knob.given else -1
        if not self._works_at(knob, feeds, good - direction):
            return good
        bad = knob.given
        while abs(good - bad) > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if self._works_at(knob, feeds, middle) else (good, middle)
        return good

    def _roundest(self, knob: Knob, feeds: FeedValues, number: int) -> int:
        """Strides let several sizes through, such as 224 to 255. A model is made for the round one."""
        direction, row = 1 if number > knob.given else -1, [number]
        while len(row) <= _STRIDES[0] and self._works_at(knob, feeds, row[-1] + direction):
            row.append(row[-1] + direction)
        return next((size for stride in _STRIDES for size in row if size % stride == 0), number)

    def _look_around(self, knob: Knob, feeds: FeedValues, number: int) -> None:
        """Find out whether it is the end of a range, the only one, or one of a series."""
        direction = 1 if number > knob.given else -1
        beyond = (number + direction * step for step in range(1, _NEIGHBOURS + 1))
        if all(self._works_at(knob, feeds, other) for other in beyond):
            return
        opposite = (knob.given - direction * step for step in range(1, _OTHER_SIDE + 1))
        sensible = (other for other in opposite if not _would_broadcast(knob, feeds, other))
        other = next((other for other in sensible if self._works_at(knob, feeds, other)), None)
        if other is not None:
            self._works_at(knob, feeds, max(number, other) + abs(number - other))

    def _past_several_faults(self, fault: Fault) -> bool:
        """Get past the first fault, diagnose again, and go on from there."""
        changes: tuple[str, ...] = ()
        for _ in range(_MOST_FAULTS - 1):
            first = next(self._likely(fault), None)
            report = self._examine(first.feeds) if first else None
            if not (first and report and first_fault(report)):
                return False
            changes, fault = (*changes, *first.changes), Fault(report, fault_to_avoid(report))
            for candidate in islice(self._likely(fault), 2 * _NEAR):
                combined = replace(candidate, changes=(*changes, *candidate.changes), knob=None)
                if self._first_of([combined], fault):
                    return True
        return False


def _failing(seen: dict[int, bool]) -> dict[int, bool]:
    return {number: works for number, works in seen.items() if not works}


def _scan(fault: Fault, distances: Iterable[int]) -> Iterator[Candidate]:
    for distance in distances:
        for knob in fault.knobs:
            numbers = (knob.given + distance, knob.given - distance)
            yield from _turns(knob, fault.feeds, numbers)


def _turns(knob: Knob, feeds: FeedValues, numbers: Iterable[int]) -> Iterator[Candidate]:
    sensible = (number for number in numbers if not _would_broadcast(knob, feeds, number))
    return filter(None, (turn(knob, feeds, number) for number in sensible))


def _would_broadcast(knob: Knob, feeds: FeedValues, number: int) -> bool:
    """A length of 1 fits any other, so that it runs says little. Only a formula may ask for it."""
    if not (isinstance(knob, SizeKnob) and number == 1 < knob.given):
        return False
    is_batch = knob.axes[0].at == 0 and feeds[knob.axes[0].feed].ndim > 1
    return not is_batch


def _leaps(fault: Fault) -> Iterator[Candidate]:
    """Ever further in both directions, for a size that is far too small or too large."""
    for halvings, distance in enumerate(_LEAPS, 1):
        for knob in fault.knobs:
            numbers = (knob.given + distance, knob.given >> halvings)
            yield from _turns(knob, fault.feeds, numbers)
