"""Find the least of something that still has its effect, and take a change of feeds apart for that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.inputs.resizing import Axis, FeedValues, differing_axes, linked_axes, size_of, with_sizes
from onnxscope.model.graph import Model
from onnxscope.trials.knobs import Candidate, element_changes

_Item = TypeVar("_Item")
_MOST_ELEMENTS = 16  # of one feed, that are put back one by one


def ever_fewer(items: Sequence[_Item], suffice: Callable[[list[_Item]], bool]) -> Iterator[list[_Item]]:
    """Ever shorter lists that suffice, as all the items do. No single item of the last can be left out.

    Halves are left out first, then quarters, and so on. A caller whose runs end keeps what it has got.
    """
    kept, size = list(range(len(items))), len(items)
    too_few: set[tuple[int, ...]] = {()}
    while True:
        size, before, at = (min(size, len(kept)) + 1) // 2, len(kept), 0
        while at < len(kept):
            rest = kept[:at] + kept[at + size :]
            if tuple(rest) not in too_few and suffice([items[each] for each in rest]):
                kept = rest
                yield [items[each] for each in kept]
            else:
                too_few.add(tuple(rest))
                at += size
        if size <= 1 and len(kept) == before:
            return


@dataclass(frozen=True, eq=False)
class Elements:
    feed: str
    positions: Array  # flat, in the given feed
    values: Array


Part = tuple[Axis, ...] | Elements  # the axes of one dimension change together


class Parts:
    """A candidate as changes that can be made or left one by one. One that is indivisible has none."""

    def __init__(self, model: Model, given: FeedValues, candidate: Candidate) -> None:
        self._given, self._candidate = given, candidate
        self.all: list[Part] = []
        self._elements: list[Elements] = []
        if not (candidate.swaps or candidate.is_indivisible):
            linked, moved = linked_axes(model, given), differing_axes(given, candidate.feeds)
            groups = [tuple(each for each in linked.get(axis, [axis]) if each in moved) for axis in moved]
            self._elements = [part for name in given for part in self._changed_elements(name)]
            self.all = [*dict.fromkeys(groups), *self._elements]

    def _changed_elements(self, name: str) -> Iterator[Elements]:
        """Many go by column, as a table's features do. Those that a node has refused go together."""
        old, new = self._given[name], self._candidate.feeds[name]
        if old is new or not isinstance(old, np.ndarray):
            return
        common, mixed = (
            tuple(slice(min(sizes)) for sizes in zip(old.shape, new.shape, strict=True)),
            old.copy(),
        )
        mixed[common] = new[common]
        positions = np.flatnonzero((mixed != old) & (mixed == mixed))  # a NaN that stays has not changed
        keys = positions if len(positions) <= _MOST_ELEMENTS else positions % old.shape[-1]
        if self._candidate.mends_the_data or len(np.unique(keys)) > _MOST_ELEMENTS:
            keys = np.zeros_like(positions)
        for key in np.unique(keys):
            yield Elements(name, positions[keys == key], mixed.flat[positions[keys == key]])

    def only(self, parts: Sequence[Part]) -> Candidate | None:
        whole, mended = self._candidate, dict(self._given)
        elements = [part for part in parts if isinstance(part, Elements)]
        for part in elements:
            mended[part.feed] = mended[part.feed].copy()
            mended[part.feed].flat[part.positions] = part.values
        axes = [axis for part in parts if isinstance(part, tuple) for axis in part]
        if (feeds := with_sizes(mended, {axis: size_of(whole.feeds, axis) for axis in axes})) is None:
            return None
        keeps_its_words = elements and len(elements) == len(self._elements)
        changes = whole.changes if keeps_its_words else element_changes(self._given, mended)
        return replace(whole, feeds=feeds, changes=changes, knob=None, number=0, is_foreseen=False, remark="")
