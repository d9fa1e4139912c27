"""Put into words what the search for inputs has seen."""

from dataclasses import replace

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.diagnosis.finding import Finding
from onnxscope.inputs.resizing import FeedValues
from onnxscope.trials.knobs import instruction
from onnxscope.trials.search import Found

_WORKS = "and it works"


def advised(finding: Finding, given: FeedValues, found: Found) -> Finding:
    """The finding, with what was seen to work before its general help."""
    change = instruction(given, found.candidate, _choices(found))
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
    needs = f", since the model {found.condition}" if found.condition else ""
    claim = observed(change, found.observation, shown=_what_was_seen(found), then=needs)
    return replace(finding, advice=(claim, *finding.advice))


def _row(found: Found) -> list[int]:
    """The numbers that were seen to work, in one row with the one that was found."""
    low = high = found.candidate.number
    while found.seen.get(low - 1):
        low -= 1
    while found.seen.get(high + 1):
        high += 1
    return list(range(low, high + 1))


def _series(found: Found) -> list[int]:
    """The nearest that work on both sides of the given number, and the next at that distance if it works."""
    given = found.candidate.knob.given if found.candidate.knob else 0
    working = [number for number, works in found.seen.items() if works]
    below = max((number for number in working if number < given), default=None)
    above = min((number for number in working if number > given), default=None)
    if below is None or above is None:
        return []
    further = 2 * above - below
    return [below, above, further] if further in working else [below, above]


def _choices(found: Found) -> str:
    series, row = _series(found), _row(found)
    if series:
        return f"{series[0]} or {series[1]}"
    is_pair = len(row) == 2 and found.seen.get(row[0] - 1) is found.seen.get(row[1] + 1) is False
    return f"{row[0]} or {row[1]}" if is_pair else ""


def _what_was_seen(found: Found) -> str:
    """An end of the row that no run has found must not read like one."""
    knob, row = found.candidate.knob, _row(found)
    if knob is None:
        return _WORKS
    if series := _series(found):
        return f"{words.listing([str(number) for number in series])} work"
    seen, ends = found.seen | {knob.given: False}, (row[0] - 1, row[-1] + 1)
    failing = [str(end) for end in ends if seen.get(end) is False]
    but = f", and {words.listing(failing)} {'do' if failing[1:] else 'does'} not" if failing else ""
    if len(row) == 1:
        return f"{row[0]} works{but}" if failing else _WORKS
    unknown = [str(end) for end in ends if end not in seen and (end > 0 or row[0] < 0)]
    rest = f"; {words.listing(unknown)} {'were' if unknown[1:] else 'was'} not run" if unknown else ""
    return f"{row[0]} {'and' if len(row) == 2 else 'to'} {row[-1]} work{but}{rest}"
