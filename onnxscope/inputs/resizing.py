"""Give feeds other sizes along their free axes or swap them, and say which belong together."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.model.graph import Model

FeedValues = dict[str, Any]

_MOST_GROWTH, _ALWAYS_AFFORDABLE = 16, 2**20  # a feed may grow by that factor, or to that many elements
Takes = Callable[[str, Array], bool]  # whether the input of that name would take an array


class Axis(NamedTuple):
    feed: str
    at: int

    @property
    def name(self) -> str:
        return f"{self.feed}.shape[{self.at}]"


def resized(array: Array, axis: int, size: int) -> Array:
    """Cut or repeat an array along an axis. A mask goes on as it ends, and an empty array gets ones."""
    if array.shape[axis]:
        is_mask = axis > 0 and array.dtype.kind in "iub" and np.isin(array, (0, 1)).all()
        return array.take(np.arange(size), axis, mode="clip" if is_mask else "wrap")
    shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
    return np.full(shape, "a" if array.dtype.kind == "O" else 1, array.dtype)


def with_sizes(feeds: FeedValues, sizes: dict[Axis, int]) -> FeedValues | None:
    """The feeds with these sizes; None if a size makes no sense, or would make a feed far larger."""
    changed = dict(feeds)
    for name in dict.fromkeys(axis.feed for axis in sizes):
        array = feeds[name]
        shape = [sizes.get(Axis(name, at), size) for at, size in enumerate(array.shape)]
        affordable = max(_MOST_GROWTH * array.size, _ALWAYS_AFFORDABLE)
        if min(shape) < 0 or math.prod(max(size, 1) for size in shape) > affordable:
            return None
        for at in sorted(range(array.ndim), key=lambda at: shape[at] - array.shape[at]):  # cut first
            array = array if shape[at] == array.shape[at] else resized(array, at, shape[at])
        changed[name] = array
    return changed


def free_axes(model: Model, feeds: FeedValues) -> dict[Axis, str | None]:
    """The axes that the model does not fix, each with its declared name."""
    found: dict[Axis, str | None] = {}
    for name, array in feeds.items():
        if isinstance(array, np.ndarray) and name in model.feedable:
            dims = model.feedable[name].dims or (None,) * array.ndim
            if len(dims) == array.ndim:
                found |= {Axis(name, at): dim for at, dim in enumerate(dims) if not isinstance(dim, int)}
    return found


def size_of(feeds: FeedValues, axis: Axis) -> int:
    return int(feeds[axis.feed].shape[axis.at])


def linked_axes(model: Model, feeds: FeedValues) -> dict[Axis, tuple[Axis, ...]]:
    """For each free axis, all that change together with it: those with its declared name and its size."""
    keys = {axis: (name or axis, size_of(feeds, axis)) for axis, name in free_axes(model, feeds).items()}
    return {axis: tuple(other for other in keys if keys[other] == key) for axis, key in keys.items()}


def axes_of_size(feeds: FeedValues, axes: Iterable[Axis], size: int) -> tuple[Axis, ...]:
    """Axes of one size may have to change together too, where the model's names do not say so."""
    return tuple(axis for axis in axes if size_of(feeds, axis) == size)


def differing_axes(given: FeedValues, other: FeedValues) -> list[Axis]:
    shapes = {name: [getattr(feeds.get(name), "shape", ()) for feeds in (given, other)] for name in given}
    return [
        Axis(name, at)
        for name, (old, new) in shapes.items()
        for at in range(len(old) * (len(old) == len(new)))
        if old[at] != new[at]
    ]


def linked_batch(model: Model, feeds: FeedValues) -> list[Axis]:
    """The free first axes, if they all have one size."""
    firsts = [axis for axis in free_axes(model, feeds) if axis.at == 0]
    return firsts if len({size_of(feeds, axis) for axis in firsts}) == 1 else []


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
