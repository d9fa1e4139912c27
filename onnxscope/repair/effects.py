"""Say what edits that end NaN or Inf do to the numbers that were finite."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.diagnosis.report import Report
from onnxscope.model.edit import Edit
from onnxscope.trials.case import Case, same_bits


def seen(case: Case, after: Report, edits: Sequence[Edit]) -> list[str]:
    lines = [_on_outputs(case.trace.outputs, after.evidence.trace.outputs)]
    if case.good:
        old, new = (list(case.outputs(made, case.good, "none").values()) for made in ((), edits))
        lines.append(_on_good_inputs(old, new) if old and new else "")
    return [*filter(None, lines)]


def finite_part(old: Sequence[Any], new: Sequence[Any]) -> tuple[Array, Array]:
    """The floats that were finite, and what they are now, each in one row."""
    before, after = _floats(old, new)
    return before[np.isfinite(before)], after[np.isfinite(before)]


def change(before: Array, after: Array) -> str:
    if np.array_equal(before, after):
        return "unchanged"
    return f"changed by up to {np.abs(after - before).max():.3g}"


def _floats(old: Sequence[Any], new: Sequence[Any]) -> tuple[Array, Array]:
    pairs = [
        (one, other)
        for one, other in zip(old, new, strict=True)
        if _is_float(one) and _is_float(other) and one.shape == other.shape
    ]
    before, after = (
        np.concatenate([np.zeros(0), *(tensors.as_numbers(pair[side]).ravel() for pair in pairs)])
        for side in (0, 1)
    )
    return before, after


def _is_float(output: Any) -> bool:
    return isinstance(output, np.ndarray) and tensors.is_float(tensors.element_for(output.dtype))


def _on_outputs(old: Sequence[Any], new: Sequence[Any]) -> str:
    before, after = _floats(old, new)
    was_finite, clauses = np.isfinite(before), []
    if was_finite.any():
        amount = words.count(int(was_finite.sum()), "finite value")
        clauses.append(f"{amount} of the outputs: {change(before[was_finite], after[was_finite])}")
    mended = after[~was_finite] + 0.0  # -0 becomes 0
    if left := int((~np.isfinite(mended)).sum()):
        kind = "NaN or Inf" if np.isnan(mended).any() else "Inf"
        clauses.append(
            f"the outputs had NaN or Inf in {words.count(mended.size, 'place')}, and now {kind} in {left:,}"
        )
    elif mended.size:
        low, high = f"{mended.min():.3g}", f"{mended.max():.3g}"
        span = f"is now {low}" if low == high else f"now runs from {low} to {high}"
        clauses.append(f"what was NaN or Inf in the outputs {span}")
    return "; ".join(clauses)


def _on_good_inputs(old: list[Any], new: list[Any]) -> str:
    if same_bits(old, new):
        return "on the good inputs, it gives the same bits as the original"
    before, after = finite_part(old, new)
    if np.array_equal(before, after):
        return "on the good inputs, the outputs differ from the original's"
    return f"on the good inputs, the outputs are {change(before, after)}"
