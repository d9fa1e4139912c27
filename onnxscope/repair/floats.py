"""The limits of a float type, also of those that NumPy lacks."""

from collections.abc import Callable
from typing import Any

import ml_dtypes

from onnxscope.base import tensors

_finfo: Callable[[Any], Any] = ml_dtypes.finfo


def largest(element: int) -> float:
    return float(_finfo(tensors.dtype_of(element)).max)


def smallest_normal(element: int) -> float:
    return float(_finfo(tensors.dtype_of(element)).smallest_normal)


def just_below_one(element: int) -> float:
    return 1 - float(_finfo(tensors.dtype_of(element)).epsneg)
