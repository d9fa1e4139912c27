"""Search for feeds near the given ones on which the model works, and put what was seen into words."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.diagnosis.additions import fixed_sizes
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.resizing import Axis, FeedValues
from onnxscope.trials import remedies
from onnxscope.trials.budget import OutOfTriesError
from onnxscope.trials.change import Change, Observation
from onnxscope.trials.knobs import Candidate, DecoderKnob, Knob, SizeKnob, turn
from onnxscope.trials.remedies import Fault, evident
from onnxscope.trials.runner import Runner

_NEAR, _FAR = 8, 128  # every number is run up to the first distance, and if nothing else helps the second
_LEAPS = [2**power for power in range(4, 17)]
_STRIDES = (32, 16, 8, 4)
_MOST_FAULTS = 4  # how many faults, one behind the other, are put right together
_NEIGHBOURS = 3  # how many numbers beyond one that works are run too
_OTHER_SIDE = 32  # how far to look for a number that works on the other side of the given one
_ABOUT_SIZES = ("zero-dim", "zero-in-shape", "shape-mismatch", "index-out-of-range")
_WORKS = "and it works"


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
            self._first_of(remedies.scaled(fault), fault)
            return
        is_repaired = any(feed.repair for feed in self._report.evidence.trace.feeds.faults)
        repaired = [Candidate(fault.feeds)] if is_repaired else []
        if self._first_of(chain(repaired, self._likely(fault)), fault):
            return
        if self._first_of(_scan(fault, range(1, _NEAR + 1)), fault):
            return
        if self._first_of(_leaps(fault), fault):
            return
        if self._past_several_faults(fault) or self._first_of(remedies.scaled(fault), fault):
            return
        self._first_of(_scan(fault, range(_NEAR + 1, _FAR + 1)), fault)

    def _likely(self, fault: Fault) -> Iterator[Candidate]:
        return chain(evident(fault), remedies.calculated(fault, self._before_walk), remedies.guessed(fault))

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


def advised(finding: Finding, given: FeedValues, found: Found) -> Finding:
    """The finding, with what was seen to work before its general help."""
    change = change_of(given, found)
    if not change or (finding.fix and finding.fix.outcome == "cures"):
        return finding
    if found.by_luck and finding.rule == "unknown-category":  # rows were dropped, which is no help
        return finding
    if found.by_luck:
        then = ", but the data plays a part, so that may be chance"
        luck = observed(f"it runs if you {change}", found.observation, then=then)
        return replace(finding, also=(*finding.also, str(luck)))
    if finding.rule == "feed-shape":  # its help has the declared sizes
        return finding
    claim = observed(change, found.observation, shown=_what_was_seen(found))
    return replace(finding, advice=(claim, *finding.advice))


def change_of(given: FeedValues, found: Found) -> str:
    """How the feeds that were found differ from the given ones, as an instruction."""
    candidate = found.candidate
    if candidate.swaps:
        return words.listing(candidate.changes)
    moves: dict[tuple[int, int], list[str]] = {}
    lead = candidate.knob.axes if isinstance(candidate.knob, SizeKnob | DecoderKnob) else []
    every = [Axis(name, at) for name, feed in given.items() for at in range(getattr(feed, "ndim", 0))]
    for axis in dict.fromkeys([*lead, *every]):
        old, new = (feeds[axis.feed].shape[axis.at] for feeds in (given, candidate.feeds))
        if old != new:
            moves.setdefault((old, new), []).append(axis.name)
    sizes = [
        f"{words.listing(names, 3)} from {old} to {_choices(found) if lead and len(moves) == 1 else new}"
        for (old, new), names in moves.items()
    ]
    resizing = ", ".join(filter(None, [f"change {', and '.join(sizes)}", candidate.remark]))
    return ", and ".join([resizing, *candidate.changes] if sizes else candidate.changes)


def _working(found: Found) -> list[int]:
    """The numbers that were seen to work, in one row with the one that was found."""
    low = high = found.candidate.number
    while found.seen.get(low - 1):
        low -= 1
    while found.seen.get(high + 1):
        high += 1
    return list(range(low, high + 1))


def _series(found: Found) -> list[int]:
    """The nearest that work on both sides of the given number, and the next at that distance if it works."""
    assert found.candidate.knob
    given, working = found.candidate.knob.given, [number for number, works in found.seen.items() if works]
    below = max((number for number in working if number < given), default=None)
    above = min((number for number in working if number > given), default=None)
    if below is None or above is None:
        return []
    further = 2 * above - below
    return [below, above, further] if further in working else [below, above]


def _choices(found: Found) -> str:
    series, row = _series(found), _working(found)
    if series:
        below, above = series[:2]
        is_multiple = len(series) == 3 and len(row) == 1 and below % (above - below) == 0
        return f"a multiple of {above - below}, such as " * is_multiple + f"{below} or {above}"
    is_pair = len(row) == 2 and found.seen.get(row[0] - 1) is found.seen.get(row[1] + 1) is False
    return f"{row[0]} or {row[1]}" if is_pair else str(found.candidate.number)


def _what_was_seen(found: Found) -> str:
    knob, row = found.candidate.knob, _working(found)
    if knob is None:
        return _WORKS
    if series := _series(found):
        return f"{words.listing([str(number) for number in series])} work"
    failing = [str(number) for number in (row[0] - 1, row[-1] + 1) if found.seen.get(number) is False]
    if len(row) == 1 and not failing:
        return _WORKS
    span = (
        f"{row[0]} works" if len(row) == 1 else f"{row[0]} {'and' if len(row) == 2 else 'to'} {row[-1]} work"
    )
    if not failing:
        return f"{span}"
    return f"{span}, and {words.listing(failing)} {'does' if len(failing) == 1 else 'do'} not"
