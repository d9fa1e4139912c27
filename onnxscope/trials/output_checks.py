"""Hold a run's outputs against those that are expected."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

import numpy as np
from onnx import TensorProto

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.model.graph import Model

_RELATIVE, _ABSOLUTE = 1e-3, 1e-4
_HALF = 2e-2  # float16 keeps three digits, and a deep model loses one of them


def difference(name: str, got: Any, wanted: Any, half: bool = False) -> str:
    """How an output differs by more than rounding; empty if it does not. `half`: it went through float16."""
    if not (isinstance(got, np.ndarray) and isinstance(wanted, np.ndarray)):
        return f"{name} is no tensor, so it cannot be compared"
    if got.shape != wanted.shape:
        return f"{name} has the shape {words.brackets(got.shape)}, and not {words.brackets(wanted.shape)}"
    if got.size and (got.dtype.kind == "O") != (wanted.dtype.kind == "O"):
        return f"{name} holds {_content(got)}, and not {_content(wanted)}"
    if got.dtype.kind in "iubO" or not got.size:
        return "" if np.array_equal(got, wanted) else f"{name} has other values"
    ours, theirs = (tensors.as_numbers(array).astype(np.float64) for array in (got, wanted))
    largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    half = half or min(got.itemsize, wanted.itemsize) < 4
    room = _HALF * largest if half else _ABSOLUTE * min(1, max(largest, 1e-3))
    differs = ~np.isclose(ours, theirs, _RELATIVE, room, equal_nan=True)
    return _amount(name, ours[differs], theirs[differs]) if differs.any() else ""


def _content(array: Array) -> str:
    return "text" if array.dtype.kind == "O" else "numbers"


def _amount(name: str, ours: Array, theirs: Array) -> str:
    """Word the places that differ."""
    not_finite = ~(np.isfinite(ours) & np.isfinite(theirs))
    if not_finite.any():
        return f"{name} has {ours[not_finite][0]:.3g} in place of {theirs[not_finite][0]:.3g}"
    return f"{name} differs by up to {np.abs(ours - theirs).max():.3g}"


def first_difference(
    model: Model, outputs: Sequence[Any], expected: Mapping[str, Any], half: bool = False
) -> str:
    got = dict(zip((declared.name for declared in model.graph.outputs), outputs, strict=True))
    found = (difference(name, got[name], wanted, half) for name, wanted in expected.items())
    return next(filter(None, found), "")


def contradiction(
    model: Model, outputs: Sequence[Any], expected: Mapping[str, Any], half: bool = False
) -> str:
    """The first difference from outputs that were computed elsewhere, and maybe with more digits."""
    return first_difference(model, outputs, expected, half or _casts_to_float16(model))


def _casts_to_float16(model: Model) -> bool:
    """A converted model may keep its inputs and outputs in float32."""
    return any(node.kind == "Cast" and node.attribute("to") == TensorProto.FLOAT16 for node in model.nodes)


def agrees_where_finite(model: Model, outputs: Sequence[Any], expected: Mapping[str, Any]) -> bool:
    """Whether there are finite values, and only NaN and Inf contradict what is expected."""
    filled, has_finite = [], False
    for declared, got in zip(model.graph.outputs, outputs, strict=True):
        wanted = expected.get(declared.name)
        if _is_float(got) and _is_float(wanted) and got.shape == wanted.shape:
            has_finite |= bool(np.isfinite(got).any())
            filled.append(np.where(np.isfinite(got), got, np.asarray(wanted, got.dtype)))
        else:
            filled.append(got)
    return has_finite and not contradiction(model, filled, expected)


def _is_float(output: Any) -> TypeGuard[Array]:
    return isinstance(output, np.ndarray) and output.dtype.kind == "f"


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
    if found := contradiction(model, outputs, expected):
        return [f"it does not give the expected outputs: {found}"], False
    return ["on these inputs, a plain run gives the expected outputs"], True
