"""Hold the run of a repaired model against that of the model with everything in float32."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.comparing import measure
from onnxscope.diagnosis.finding import Place
from onnxscope.diagnosis.numerics import FLOAT16_MAX
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.resizing import FeedValues
from onnxscope.repair.widening.editing import stored_tensor
from onnxscope.repair.widening.pieces import Pieces
from onnxscope.trace.trace import Trace
from onnxscope.trials.output_checks import difference

RULE = "float16-overflow"
LARGER = 1.5
HAS_NAN = "has NaN"


def overflows(report: Report) -> list[Place]:
    return [finding.origin for finding in report.findings if finding.rule == RULE and finding.origin]


def new_failure(before: Report, after: Report) -> str:
    """What fails after an edit and did not before; empty if nothing does."""
    failed = {step.spec.id for step in before.evidence.failures}
    ran = {step.spec.id for step in before.evidence.trace.steps} - failed
    for step in after.evidence.failures:
        if step.spec.id in ran or step.spec.id not in before.evidence.model.by_id:
            return f"{step.title} then fails: {step.error}"
    if after.evidence.refusal and not before.evidence.refusal:
        return f"a plain run then fails: {after.evidence.refusal}"
    return ""


def outputs_of(trace: Trace) -> dict[str, Any]:
    return dict(zip((declared.name for declared in trace.model.graph.outputs), trace.outputs, strict=True))


def why_incomparable(trace: Trace) -> str:
    """Why a run's outputs are no reference for another run; empty if they are one."""
    if trace.failures:
        return f"{trace.failures[0].title} fails"
    drawing = next((step for step in trace.steps if step.spec.is_random), None)
    return f"{drawing.title} draws random numbers" if drawing else ""


def disagreement(got: Mapping[str, Any], wanted: Mapping[str, Any]) -> str:
    """How outputs differ by more than the rounding of float16; empty if they do not."""
    for name, ours, theirs in _pairs(got, wanted):
        if isinstance(ours, np.ndarray) and ours.dtype.kind == "f" and np.isnan(ours).any():
            return f"{name} {HAS_NAN}"
        if found := difference(name, ours, theirs, half=True):
            return found
    return ""


def decibels(got: Mapping[str, Any], wanted: Mapping[str, Any]) -> float:
    """The lowest signal-to-noise ratio among outputs that agree."""
    floats = [(ours, theirs) for _, ours, theirs in _pairs(got, wanted) if theirs.dtype.kind == "f"]
    return max(measure.decibels(max((measure.Gap.between(*pair).noise for pair in floats), default=0)), 0)


def _pairs(got: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[tuple[str, Any, Any]]:
    """Sequences are compared item by item."""
    pairs = []
    for name, theirs in wanted.items():
        ours = got[name]
        if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
            pairs += [(name, *pair) for pair in zip(ours, theirs, strict=True)]
        else:
            pairs.append((name, ours, theirs))
    return pairs


def larger_feeds(feeds: FeedValues) -> FeedValues | None:
    """The same feeds with larger numbers. None if they have only ids, masks and the like."""
    scaled = {name: _scaled(feed) for name, feed in feeds.items() if _is_scalable(feed)}
    return {**feeds, **scaled} if scaled else None


def _is_scalable(feed: Any) -> bool:
    if not (isinstance(feed, np.ndarray) and feed.dtype in (np.float16, np.float32) and feed.size):
        return False
    is_mask = np.isin(feed, (0, 1)).all() or ((feed == 0) | (feed <= measure.MASKED)).all()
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
