"""Which two feeds could have changed places, and the feeds with them changed back."""

from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np

from onnxscope.base.tensors import Array

Takes = Callable[[str, Array], bool]  # whether the input of that name would take an array


def could_be_swapped(feeds: Mapping[str, Any], one: str, other: str, takes: Takes | None = None) -> bool:
    """Whether they are two different arrays, each of which the other's input takes.

    Unless `takes` says otherwise, an input takes every array of the dtype that it was fed.
    """
    first, second = feeds[one], feeds[other]
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        return False
    fit = takes(one, second) and takes(other, first) if takes else first.dtype == second.dtype
    return fit and not (first.dtype == second.dtype and np.array_equal(first, second))


def swappable(feeds: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    return (pair for pair in combinations(feeds, 2) if could_be_swapped(feeds, *pair))


def swapped(feeds: Mapping[str, Any], one: str, other: str) -> dict[str, Any]:
    return {**feeds, one: feeds[other], other: feeds[one]}
