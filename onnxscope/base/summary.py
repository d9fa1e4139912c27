"""The few numbers that are kept of every tensor. The worker uses this too, so it needs NumPy alone."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np


class Summary(NamedTuple):
    """The range of the finite elements (None if there are none), and counts of the others."""

    low: float | None = None
    high: float | None = None
    nan: int = 0
    posinf: int = 0
    neginf: int = 0

    @property
    def finite(self) -> bool:
        return not (self.nan or self.posinf or self.neginf)


def summarize(array: np.ndarray[Any, Any]) -> Summary:
    if array.size == 0 or array.dtype.kind in "OUSc":
        return Summary()
    if array.dtype.kind in "iub":
        return Summary(int(array.min()), int(array.max()))
    if array.dtype.itemsize < 4:
        array = array.astype(np.float32)  # NumPy compares narrow floats slowly, or not at all
    low, high = float(array.min()), float(array.max())
    if math.isfinite(low) and math.isfinite(high):
        return Summary(low, high)
    nan, posinf, neginf = (
        int(np.count_nonzero(test(array))) for test in (np.isnan, np.isposinf, np.isneginf)
    )
    finite = array[np.isfinite(array)]
    if finite.size == 0:
        return Summary(None, None, nan, posinf, neginf)
    return Summary(float(finite.min()), float(finite.max()), nan, posinf, neginf)


def summarize_numbers(items: Iterable[Any]) -> Summary:
    """For the values of a map. ZipMap makes a small one for each row, for which NumPy is too slow."""
    numbers = [
        int(item) if isinstance(item, (int, np.integer)) else float(item)
        for item in items
        if isinstance(item, (int, float, np.number))
    ]
    if numbers and math.isfinite(sum(numbers)):
        return Summary(min(numbers), max(numbers))
    return summarize(np.array(numbers))


def combined(parts: list[Summary]) -> Summary:
    ends = [end for part in parts for end in (part.low, part.high) if end is not None]
    return Summary(
        min(ends, default=None),
        max(ends, default=None),
        sum(part.nan for part in parts),
        sum(part.posinf for part in parts),
        sum(part.neginf for part in parts),
    )
