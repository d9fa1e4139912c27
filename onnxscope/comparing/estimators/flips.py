"""Differences in an estimator's last step that are rounding, and no fault of the file."""

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.comparing import measure
from onnxscope.comparing.estimators import tables
from onnxscope.comparing.estimators.sides import Sides
from onnxscope.comparing.estimators.stages import Stage
from onnxscope.comparing.records import Flip
from onnxscope.model.source import Source
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace

_ROUNDINGS = 4  # of the largest number, that a sum may be off by
_SUMMING = {"Add", "Gemm", "MatMul", "ReduceSum", "Sub"}


def tie(sides: Sides, stage: Stage) -> Flip | None:
    """Only labels differ, and only where two scores are equal but for rounding."""
    scores = next((each for each in sides.taken.values() if each.role in ("scores", "transform")), None)
    rows = sides.by_rows()
    if not (rows and scores) or measure.is_float(rows[0]) or np.ndim(scores.array) != 2:
        return None
    signed = -scores.array if scores.role == "transform" else scores.array  # the nearest centre wins
    room = sides.agreement.tolerance.whole * np.abs(signed).max()
    if not _are_ties(signed[sides.rows_apart(*rows)], room):
        return None
    seen = "the scores agree, and in each row whose label differs the best two are equal but for rounding"
    return Flip(stage.name, stage.title, "predict", Source(), sides.agreement.differing[0], True, seen)


def _are_ties(scores: Array, room: float) -> bool:
    ranked = np.sort(scores, 1)
    return bool(len(ranked) and ranked.shape[1] > 1 and (ranked[:, -1] - ranked[:, -2] <= room).all())


def magnified(sides: Sides, stage: Stage, steps: list[Step], trace: Trace) -> Flip | None:
    """A small result of large sums, such as a probability from log-likelihoods, is as inexact as they are."""
    rows, differing = sides.by_rows(), sides.agreement.differing
    if not rows or rows[0].dtype != np.float32:
        return None
    sums = [value for step in steps if step.op in _SUMMING for value in step.outputs]
    ends = [abs(end or 0) for value in sums if value.dtype == np.float32 for end in trace.summary(value)[:2]]
    largest = max([_largest_term(stage), *(end for end in ends if end < np.finfo("f").max)])
    room = _ROUNDINGS * measure.epsilon(rows[0].dtype) * largest
    if not measure.Gap.between(*rows).distances.max() <= room:
        return None
    if measure.error(*rows) > measure.GRAVE:  # then it may as well be a fault
        return None
    for other in (each for each in differing if each.value.name != sides.telling):
        ours, theirs = sides.outputs[other.value.name], sides.agreement.expected[other.value.name]
        are_labels = not measure.is_float(ours) and ours.size == len(rows[1]) == theirs.size
        if not (are_labels and _are_ties(rows[1][ours.ravel() != theirs.ravel()], 2 * room)):
            return None
    seen = f"the file adds up numbers as large as {largest:.3g} there, and their rounding is as large as that"
    pair = next(each for each in differing if each.value.name == sides.telling)
    method, turns_a_label = sides.taken[sides.telling].method, len(differing) > 1
    return Flip(stage.name, stage.title, method, Source(), pair, turns_a_label, seen)


def _largest_term(stage: Stage) -> float:
    """Of a linear model, whose sums stay inside one node."""
    weights, given = getattr(stage.estimator, "__dict__", {}).get("coef_"), tables.as_array(stage.table)
    if not isinstance(weights, np.ndarray) or given.dtype.kind not in "iuf":
        return 0
    return float((np.abs(given) @ np.abs(weights).T).max()) if weights.shape[-1:] == given.shape[1:] else 0
