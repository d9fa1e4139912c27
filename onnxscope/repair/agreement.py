"""Hold a run's outputs against those that are expected."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from onnxscope import tensors, words
from onnxscope.model.graph import Model

_RELATIVE, _ABSOLUTE = 1e-3, 1e-4
_HALF = 2e-2  # float16 keeps three digits, and a deep model loses one of them


def difference(name: str, got: Any, wanted: Any, half: bool = False) -> str:
    """How an output differs by more than rounding; empty if it does not. `half`: it went through float16."""
    if not (isinstance(got, np.ndarray) and isinstance(wanted, np.ndarray)):
        return f"{name} is no tensor, so it cannot be compared"
    if got.shape != wanted.shape:
        return f"{name} has the shape {words.brackets(got.shape)}, and not {words.brackets(wanted.shape)}"
    if got.dtype.kind in "iubO" or not got.size:
        return "" if np.array_equal(got, wanted) else f"{name} has other values"
    ours, theirs = (tensors.as_numbers(array).astype(np.float64) for array in (got, wanted))
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    half = half or min(got.itemsize, wanted.itemsize) < 4
    room = _HALF * largest if half else _ABSOLUTE * min(1, max(largest, 1e-3))
    if np.allclose(ours, theirs, _RELATIVE, room, equal_nan=True):
        return ""
    with np.errstate(invalid="ignore"):
        return f"{name} differs by up to {np.abs(ours - theirs).max():.3g}"


def first_difference(
    model: Model, outputs: Sequence[Any], expected: Mapping[str, Any], half: bool = False
) -> str:
    got = dict(zip((declared.name for declared in model.graph.outputs), outputs, strict=True))
    found = (difference(name, got[name], wanted, half) for name, wanted in expected.items())
    return next(filter(None, found), "")


def have_same_bits(ours: Any, theirs: Any) -> bool:
    """For outputs, or lists of them."""
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(have_same_bits, ours, theirs))
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        return np.array_equal(ours, theirs, equal_nan=ours.dtype.kind == "f")
    return isinstance(ours, dict) and ours == theirs


def against_expected(
    model: Model, outputs: Sequence[Any] | None, expected: Mapping[str, Any] | None
) -> tuple[list[str], bool]:
    """A line for a fix's checks if there is anything to compare, and whether the outputs agree."""
    if not expected or outputs is None:
        return [], False
    if found := first_difference(model, outputs, expected):
        return [f"it does not give the expected outputs: {found}"], False
    return ["on these inputs, it gives the expected outputs"], True
