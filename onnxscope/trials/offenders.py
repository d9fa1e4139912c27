"""Change just those elements of the feeds that a node refuses: indices, divisors of 0, and categories."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.resizing import FeedValues
from onnxscope.operators import classical
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Step
from onnxscope.trials.knobs import FEW_NUMBERS, Candidate, element_changes

_MOST_FOLLOWED = 4096  # elements that are followed back one by one
Mend = tuple[str, Any, Any]  # a feed, flat positions in it, and their new values


def mended_elements(report: Report) -> Iterator[Candidate]:
    """A negative index is legal for most operators, so it is changed only in a second candidate."""
    evidence, earlier = report.evidence, None
    given = evidence.trace.feeds.values
    categories = [mend for finding in report.findings for mend in _known_categories(given, finding)]
    for from_end in (True, False):
        numbers = [mend for step in evidence.failures for mend in _accepted(evidence, step, from_end)]
        feeds = _mended(given, [*numbers, *categories])
        if (changes := element_changes(given, feeds)) and changes != earlier:
            yield Candidate(feeds, changes, mends_the_data=True)
        earlier = changes


def _mended(given: FeedValues, mends: Iterable[Mend]) -> FeedValues:
    feeds = dict(given)
    for name, positions, values in mends:
        if feeds[name] is given[name]:
            feeds[name] = given[name].copy()
        feeds[name].flat[np.atleast_1d(positions)] = np.atleast_1d(values).astype(given[name].dtype)
    return feeds


def _accepted(evidence: Evidence, step: Step, from_end: bool) -> Iterator[Mend]:
    """The nearest numbers that the step takes."""
    for conflict in evidence.conflicts(step):
        worst = conflict.left.ref
        if not (worst and worst.kind == "element" and conflict.kind in ("index", "division")):
            continue
        numbers = evidence.provenance.read(worst.value)
        if conflict.kind == "division":
            yield from _in_the_feeds(evidence, worst, np.where(numbers == 0, 1, numbers))
        elif conflict.right and (rows := conflict.right.number) > 0:
            is_legal = (numbers >= (-rows if from_end else 0)) & (numbers < rows)
            if step.op in ("GatherND", "ScatterND"):  # each column of their indices has an axis of its own
                is_legal |= np.arange(numbers.shape[-1]) != worst.at % numbers.shape[-1]
            yield from _in_the_feeds(evidence, worst, np.where(is_legal, numbers, numbers.clip(0, rows - 1)))


def _in_the_feeds(evidence: Evidence, worst: Ref, wanted: Any) -> Iterator[Mend]:
    """What gives an operand these numbers, if each of them follows one element of a feed."""
    provenance, feeds = evidence.provenance, evidence.trace.feeds.values
    numbers, root = provenance.read(worst.value), provenance.root(worst)
    positions = np.flatnonzero(numbers != wanted)
    feed = feeds.get(root.value.name) if root.value.role == "input" and root.kind == "element" else None
    if isinstance(feed, np.ndarray) and feed.size > 1 and np.array_equal(feed.ravel(), numbers.ravel()):
        yield root.value.name, positions, wanted.flat[positions]
        return
    for at in positions.tolist() if len(positions) <= _MOST_FOLLOWED else ():
        element = worst._replace(at=at)
        behind = [ref for ref in provenance.feeds_behind([element]) if ref.kind != "axis"]
        feed = feeds.get(behind[0].value.name) if len(behind) == 1 and behind[0].kind == "element" else None
        if not (isinstance(feed, np.ndarray) and feed.dtype.kind in "iuf"):
            return
        # A setting, such as a position, is left to its knob, which also finds out how far it may go.
        if feed.size <= (1 if provenance.root(element) == behind[0] else FEW_NUMBERS):
            return
        yield behind[0].value.name, behind[0].at, feed.item(behind[0].at) + wanted.item(at) - numbers.item(at)


def _known_categories(feeds: FeedValues, finding: Finding) -> Iterator[Mend]:
    if finding.rule != "unknown-category" or finding.severity == "note" or not finding.origin:
        return
    stray, encoder = finding.roots[0], finding.origin
    feed = feeds.get(stray.value.name)
    if not (stray.value.role == "input" and isinstance(feed, np.ndarray) and encoder.step):
        return
    positions = np.arange(feed.size)
    if feed.ndim > 1 and np.prod(encoder.step.inputs[0].shape) < feed.size:  # it gets one column of a table
        positions = positions[stray.at % feed.shape[-1] :: feed.shape[-1]]
    known, values = classical.known_for(encoder.spec, feed), feed.flat[positions]
    strays = np.flatnonzero(classical.unknown(encoder.spec, values))
    for at in strays.tolist() if known else ():
        yield stray.value.name, positions[at], (classical.nearest(values.item(at), known) or known)[0]
