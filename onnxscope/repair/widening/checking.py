"""What the runs of a widened model are checked for, and on which further feeds."""

from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.comparing.measure import MASKED
from onnxscope.diagnosis.finding import Place
from onnxscope.diagnosis.numerics import FLOAT16_MAX
from onnxscope.diagnosis.report import Report
from onnxscope.inputs.resizing import FeedValues
from onnxscope.repair.widening.editing import stored_tensor
from onnxscope.repair.widening.pieces import Pieces
from onnxscope.trace.trace import Trace

RULE = "float16-overflow"
LARGER = 1.5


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
