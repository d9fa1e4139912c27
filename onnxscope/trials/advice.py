"""Put into words what a search has seen to work."""

from dataclasses import replace

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.diagnosis.finding import Finding
from onnxscope.inputs.resizing import Axis, FeedValues
from onnxscope.trials.knobs import DecoderKnob, SizeKnob
from onnxscope.trials.search import Found

_WORKS = "and it works"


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
