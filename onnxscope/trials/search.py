"""Search for feeds on which the model works, and that differ from the given ones as little as can be."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice, takewhile

from onnxscope.diagnosis.additions import fixed_sizes
from onnxscope.diagnosis.families.browser import is_the_browsers
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.resizing import FeedValues
from onnxscope.runtime.failure import Failure
from onnxscope.trials import remedies
from onnxscope.trials.bounds import Need, need_of
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.change import Change, Observation
from onnxscope.trials.knobs import Candidate, Knob, SizeKnob, in_a_row, turn
from onnxscope.trials.least import Part, Parts, ever_fewer
from onnxscope.trials.remedies import Fault, evident
from onnxscope.trials.runner import Runner

_NEAR, _FAR = 8, 128  # every number is run up to the first distance, and if nothing else helps the second
_LEAPS = [2**power for power in range(4, 17)]
_STRIDES = (32, 16, 8, 4)
_MOST_FAULTS = 4  # how many faults, one behind the other, are put right together
_NEIGHBOURS = 3  # how many numbers beyond one that works are run too
_OTHER_SIDE = 32  # how far to look for a number that works on the other side of the given one
_NOT_THE_FEEDS = ("over-limit", "optimizer-fault")
_ABOUT_SIZES = ("zero-dim", "zero-in-shape", "shape-mismatch", "index-out-of-range")


@dataclass
class Found:
    """Feeds that a plain run finished, and what was seen of the numbers around them."""

    candidate: Candidate
    observation: Observation
    seen: dict[int, bool] = field(default_factory=dict)  # for each number of its knob, whether it works
    by_luck: bool = False  # the data decides, so other feeds of these sizes may fail
    condition: Need | None = None  # on its knob's number: read in the formulas, and run at its bounds

    @property
    def is_one_of_many(self) -> bool:
        """Whether a row or a series of numbers works, and not just a single one."""
        if need := self.condition:
            return not need.most or need.most - (need.least or 1) >= _NEIGHBOURS - 1
        return sum(self.seen.values()) >= _NEIGHBOURS


def first_fault(report: Report) -> Finding | None:
    return next((finding for finding in report.findings if finding.severity != "note"), None)


def fault_to_avoid(report: Report) -> Finding:
    """The first fault that is left when the feeds have had their certain repairs."""
    faults = [finding for finding in report.findings if finding.severity != "note"]
    return next((fault for fault in faults if not (fault.fix and fault.fix.repair_feeds)), faults[0])


def is_worth_searching(report: Report) -> bool:
    """Other feeds cannot help a model that does not load, and are no answer to a limit or a bad runtime."""
    fault, plain = first_fault(report), report.evidence.plain
    if not (fault and plain and report.evidence.trace.complete) or fault.rule in _NOT_THE_FEEDS:
        return False
    if fixed_sizes(report.evidence, fault) or is_the_browsers(report.evidence, fault):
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
        } - {finding.rule for finding in report.findings[:1]}
        outputs = report.evidence.plain.outputs if report.evidence.plain else []
        empty = sum(0 in output.shape for output in outputs)
        self._too_many_empty = empty or len(report.evidence.model.graph.outputs)
        self._seen: dict[Knob, dict[int, bool]] = {}
        self._runs: dict[object, Observation] = {}  # those that have finished, by `_key`
        self._latest_failure: Failure | None = None
        self._found: Found | None = None
        self._halfway: list[Candidate] = []

    def run(self) -> Found | None:
        with suppress(OutOfTriesError):
            self._search(self._fault(self._report))
        return self._found

    def halfway(self) -> list[Candidate]:
        """Changes that do not work, but may get past the first fault.

        A model that does not load gets no search, although its nodes can be stepped through on other feeds.
        """
        evidence = self._report.evidence
        if not (evidence.plain and evidence.plain.stage == "compile" and evidence.trace.complete):
            return self._halfway
        fault = self._fault(self._report)
        return list(islice(_likely(fault), 1)) if fault.conflict and fault.knobs else []

    def _fault(self, report: Report) -> Fault:
        nodes = len(report.evidence.model.nodes)
        return Fault(report, fault_to_avoid(report), lambda: self._runner.walked(nodes))

    def _search(self, fault: Fault) -> None:
        if fault.depends_on_data and not self._plain_run_tells:
            # It runs, and other sizes are no answer.
            self._first_of(remedies.scaled(fault), fault)
            return
        is_repaired = any(feed.repair for feed in self._report.evidence.trace.feeds.faults)
        if is_repaired and self._first_of([Candidate(fault.feeds)], fault):
            return
        if self._first_of(evident(fault), fault):
            return
        # Before an axis is cut, the elements that are refused are put right, and then whatever is left.
        if fault.mended and self._past_several_faults(fault, fault.mended[0]):
            return
        near = chain(remedies.calculated(fault), remedies.guessed(fault), _scan(fault, range(1, _NEAR + 1)))
        if self._first_of(chain(near, _leaps(fault)), fault):
            return
        if self._past_several_faults(fault) or self._first_of(remedies.scaled(fault), fault):
            return
        far, budget = _scan(fault, range(_NEAR + 1, _FAR + 1)), self._runner.budget
        self._first_of(takewhile(lambda _: not (self._halfway and budget.is_half_spent), far), fault)

    def _first_of(self, candidates: Iterable[Candidate], fault: Fault) -> bool:
        for candidate in candidates:
            if candidate.knob and candidate.number in self._seen.get(candidate.knob, ()):
                continue
            if self._works(candidate) and self._keep(candidate, fault):
                return True
        return False

    def _works(self, candidate: Candidate) -> bool:
        """One that should work is stepped through at once, which saves it a plain run."""
        seen = self._runner.run(
            Change(feeds=candidate.feeds), "report" if candidate.is_foreseen else "shapes"
        )
        works = seen.runs and sum(0 in shape for shape in seen.shapes) < self._too_many_empty
        if works:
            self._runs[_key(candidate)] = seen
        works = works and (self._plain_run_tells or self._is_sound(candidate))
        if candidate.knob:
            self._seen.setdefault(candidate.knob, {})[candidate.number] = works
        self._latest_failure = seen.outcome.failure
        return works

    def _works_at(self, knob: Knob, feeds: FeedValues, number: int) -> bool:
        if number in self._seen[knob]:
            return self._seen[knob][number]
        candidate = turn(knob, feeds, number)
        return bool(candidate and self._works(candidate))

    def _is_sound(self, candidate: Candidate) -> bool:
        """A run may finish and be wrong: with an empty output, or a size of 1 that was broadcast."""
        seen = self._runs[_key(candidate)]
        report = (seen if seen.stepped else self._runner.run(Change(feeds=candidate.feeds), "report")).report
        faults = [f for f in report.findings if f.severity != "note" and f.rule not in self._unrelated]
        return report.verdict in ("healthy", "suspect") and not faults

    def _keep(self, candidate: Candidate, fault: Fault) -> bool:
        """Move a candidate that works as near to the given feeds as it goes, and confirm it by stepping."""
        found = self._moved_near(candidate, fault)
        if self._plain_run_tells and not self._is_sound(found.candidate):
            self._found = None
            if candidate.knob:  # that a plain run finishes is not enough here
                self._plain_run_tells = False
                self._seen = {knob: _failing(seen) for knob, seen in self._seen.items()}
            return False
        while not found.by_luck and (less := self._least(found.candidate, fault)):
            found = self._moved_near(less, fault, must_be_sound=True)
        if (knob := found.candidate.knob) and not found.by_luck:
            found.condition = self._condition(knob, fault, found.candidate.number)
            if not found.condition or found.condition.factor > 1:
                self._look_around(knob, fault.feeds, found.candidate.number)
            if found.condition and not found.condition.fits(found.seen):
                found.condition = None
        return True

    def _note(self, candidate: Candidate, fault: Fault) -> Found:
        """The best so far, in case the tries run out."""
        by_luck = fault.depends_on_data or fault.is_cut_away(candidate.feeds)
        by_luck = by_luck and not (candidate.mends_the_data or candidate.swaps or candidate.is_indivisible)
        seen = self._seen[candidate.knob] if candidate.knob else {}
        self._found = Found(candidate, self._runs[_key(candidate)], seen, by_luck)
        return self._found

    def _moved_near(self, candidate: Candidate, fault: Fault, must_be_sound: bool = False) -> Found:
        knob, found = candidate.knob, self._note(candidate, fault)
        if knob is None:
            return found
        number = self._nearest(knob, fault.feeds, candidate.number)
        number = self._roundest(knob, fault.feeds, number) if fault.needs_one_size else number
        nearer = turn(knob, fault.feeds, number) if number != candidate.number else None
        if nearer and (not must_be_sound or self._is_sound(nearer)):
            return self._note(nearer, fault)
        return found

    def _least(self, candidate: Candidate, fault: Fault) -> Candidate | None:
        """The change without those of its parts that are not needed; None if all of them are."""
        parts, least = Parts(fault.trace.model, fault.feeds, candidate), None
        first_failure, self._halfway = fault.evidence.plain_failure, []

        def suffice(kept: list[Part]) -> bool:
            nonlocal least
            if (less := parts.only(kept)) is None:
                return False
            if not self._works(less := fault.as_turn(less)):
                failure = self._latest_failure
                if not (failure and first_failure and failure.nodes == first_failure.nodes):
                    self._halfway.append(less)
                return False
            if self._plain_run_tells and not self._is_sound(less):
                return False
            least = self._note(less, fault).candidate
            return True

        for _ in ever_fewer(parts.all, suffice):
            pass
        return least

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

    def _condition(self, knob: Knob, fault: Fault, number: int) -> Need | None:
        need = need_of(fault.space, knob, number) if isinstance(knob, SizeKnob) else None
        for size in need.probes(number) if need else ():
            if not _would_broadcast(knob, fault.feeds, size):
                self._works_at(knob, fault.feeds, size)
        return need if need and need.fits(self._seen[knob]) else None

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

    def _past_several_faults(self, first: Fault, start: Candidate | None = None) -> bool:
        """Get past the first fault, diagnose again, and go on from there."""
        fault, so_far = first, Candidate(first.feeds)
        for _ in range(_MOST_FAULTS - 1):
            step, start = start or next(_likely(fault), None), None
            report = self._runner.run(Change(feeds=step.feeds), "report").report if step else None
            if not (step and report and first_fault(report)):
                return False
            self._halfway = self._halfway or [step]
            so_far, fault = in_a_row(first.feeds, so_far, step), self._fault(report)
            further = islice(_likely(fault), 2 * _NEAR)
            if self._first_of((in_a_row(first.feeds, so_far, each) for each in further), first):
                return True
        return False


def _key(candidate: Candidate) -> object:
    return (candidate.knob, candidate.number) if candidate.knob else id(candidate.feeds)


def _likely(fault: Fault) -> Iterator[Candidate]:
    return chain(evident(fault), remedies.calculated(fault), remedies.guessed(fault))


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
