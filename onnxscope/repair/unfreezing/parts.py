"""What a batch should give: the original's results on its parts, each of the export's size."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.comparing.measure import is_float
from onnxscope.inputs.resizing import Axis, FeedValues, size_of, with_sizes
from onnxscope.trials.case import Case
from onnxscope.trials.change import Change

WHO = "a run of the original on each part"
_DRAWS = 8


class Parts:
    """All the parts together count as one try."""

    def __init__(self, case: Case, feeds: FeedValues, batch: Sequence[Axis], exported: int) -> None:
        self.feeds = feeds
        self._exported, self._rows = exported, size_of(feeds, batch[0])
        self._results = [
            case.runner.run(Change(feeds=self._part(batch, start)), tries=int(start == 0)).outputs
            for start in range(0, self._rows, exported)
        ]

    @property
    def have_run(self) -> bool:
        return bool(self._results) and all(self._results)

    def joined(self, outputs: Mapping[str, Any]) -> dict[str, Array]:
        """What these outputs should be. The parts cannot say that of some, such as a sum over the batch."""
        joined = {}
        for name, output in outputs.items() if self.have_run else ():
            pieces = [results[name] for results in self._results]
            is_tensor = all(isinstance(each, np.ndarray) for each in (output, *pieces))
            if is_tensor and (axis := self._batch_axis(pieces, output)) is not None:
                length = pieces[0].shape[axis] * self._rows // self._exported
                joined[name] = np.concatenate(pieces, axis).take(np.arange(length), axis)
        return joined

    def _part(self, batch: Sequence[Axis], start: int) -> FeedValues:
        """The last part is filled up with the first rows."""
        rows = np.arange(start, start + self._exported)
        return self.feeds | {axis.feed: self.feeds[axis.feed].take(rows, 0, mode="wrap") for axis in batch}

    def _batch_axis(self, pieces: Sequence[Array], output: Array) -> int | None:
        shape = pieces[0].shape
        if any(piece.shape != shape for piece in pieces) or len(shape) != output.ndim:
            return None
        axes = [at for at, size in enumerate(shape) if size != output.shape[at]]
        return axes[0] if len(axes) == 1 and shape[axes[0]] % self._exported == 0 else None


def rows_differ(feeds: FeedValues, batch: Sequence[Axis], exported: int) -> bool:
    """Whether a model that only repeats the export's rows would give other numbers than a right one."""
    rows = size_of(feeds, batch[0])
    return _distinct_rows([feeds[axis.feed] for axis in batch]) >= min(rows, exported + 1)


def of_varied_batch(case: Case, old: FeedValues, batch: Sequence[Axis]) -> Parts | None:
    """A batch of our own, larger than the export's, whose rows differ in as many feeds as the model takes."""
    exported = size_of(old, batch[0])
    larger = with_sizes(old, dict.fromkeys(batch, max(3, exported + 1)))
    for feeds in _variations(larger, batch) if larger else ():
        if rows_differ(feeds, batch, exported) and (parts := Parts(case, feeds, batch, exported)).have_run:
            return parts
    return None


def _variations(feeds: FeedValues, batch: Sequence[Axis]) -> Iterator[FeedValues]:
    """A model may refuse any other number in place of 0, or any other integer."""
    random, seen = np.random.default_rng(0), []
    choices: list[Callable[[Array], object]] = [lambda _: True, np.any, is_float]
    for may_vary in choices:
        names = [
            axis.feed for axis in batch if feeds[axis.feed].dtype.kind != "O" and may_vary(feeds[axis.feed])
        ]
        if names not in seen:
            seen.append(names)
            yield feeds | {name: _varied(feeds[name], random) for name in names}


def _varied(array: Array, random: np.random.Generator) -> Array:
    """Its numbers stay within their range, since they may be ids or lengths."""
    if is_float(array):
        return ((array if array.any() else 1) * random.uniform(0.5, 1, array.shape)).astype(array.dtype)
    high = int(array.max(initial=0)) or 1
    low = min(int(array.min(initial=high)), high - 1)
    draws = (
        random.integers(low, high, array.shape, endpoint=True).astype(array.dtype) for _ in range(_DRAWS)
    )
    return max(draws, key=lambda drawn: _distinct_rows([drawn]))


def _distinct_rows(arrays: Sequence[Array]) -> int:
    def key(row: Any) -> object:
        return repr(row.tolist()) if row.dtype.kind == "O" else row.tobytes()

    return len({tuple(key(array[at, ...]) for array in arrays) for at in range(len(arrays[0]))})
