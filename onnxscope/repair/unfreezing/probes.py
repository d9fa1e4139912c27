"""What the reference gives at further sizes. A repair that agrees at one size alone may do so by chance."""

from typing import Any, NamedTuple

from onnxscope.base import words
from onnxscope.comparing import records
from onnxscope.comparing.measure import Tolerance
from onnxscope.inputs.resizing import Axis, FeedValues, size_of, with_sizes
from onnxscope.trials import judge
from onnxscope.trials.case import Case


class Probe(NamedTuple):
    feeds: FeedValues
    expected: dict[str, Any]
    text: str = ""  # its sizes


def at_second_size(case: Case, old: FeedValues, freed: dict[Axis, str]) -> Probe | None:
    """As far again as the two known sizes are apart, so that what divides both divides it too.

    A reference may end before that, as with a table of positions. Then it is asked half way between them.
    """
    given = case.trace.feeds.values
    pairs = {axis: sorted((size_of(old, axis), size_of(given, axis))) for axis in freed}
    if probe := _asked(case, freed, {axis: 2 * high - low for axis, (low, high) in pairs.items()}):
        return probe
    if all(high - low > 1 for low, high in pairs.values()):
        return _asked(case, freed, {axis: sum(pair) // 2 for axis, pair in pairs.items()})
    return None


def at_uneven_size(case: Case, freed: dict[Axis, str]) -> Probe | None:
    """Each dimension grows by another odd number."""
    names, given = list(dict.fromkeys(freed.values())), case.trace.feeds.values
    sizes = {axis: size_of(given, axis) + 1 + 2 * names.index(name) for axis, name in freed.items()}
    return _asked(case, freed, sizes)


def unlike_the_reference(case: Case, old: FeedValues) -> str:
    """How the original differs from the reference at the export's own size, where no size is to blame."""
    reference = case.reference
    ours = case.outputs((), old) if reference and reference.takes_other_feeds else {}
    theirs = case.runner.ask(reference, old) if reference and ours else None
    if not (reference and theirs):
        return ""
    expected = {name: theirs[at][1] for name, at in records.assigned(ours, theirs).items()}
    fault = judge.difference(ours, expected, Tolerance.of(case.trace, reference.precision), reference.who)
    return fault and (
        f"the original already differs from {reference.who} at the size at which it runs, "
        f"as with other weights, so that can verify no repair: {fault}"
    )


def _asked(case: Case, freed: dict[Axis, str], sizes: dict[Axis, int]) -> Probe | None:
    if not (case.reference and case.reference.takes_other_feeds and case.expected):
        return None
    feeds = with_sizes(case.trace.feeds.values, sizes)
    theirs = feeds and case.runner.ask(case.reference, feeds)
    known = theirs and case.runner.ask(case.reference, case.trace.feeds.values)
    if not (feeds and theirs and known) or len(theirs) != len(known):
        return None
    expected = {name: theirs[at][1] for name, at in records.assigned(case.expected, known).items()}
    text = words.listing(list(dict.fromkeys(f"{freed[axis]} = {size}" for axis, size in sizes.items())))
    return Probe(feeds, expected, text)
