"""See whether a model that differs from its reference agrees with it at other sizes."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.comparing.records import Agreement, Reason
from onnxscope.inputs.resizing import (
    Axis,
    FeedValues,
    axes_of_size,
    free_axes,
    linked_axes,
    size_of,
    with_sizes,
)
from onnxscope.trials.change import Observation
from onnxscope.trials.slips import Sides

Sizes = dict[Axis, int]

_MOST_GUESSES = 12
_FACTORS = (1 / 2, 2, 1 / 4, 1 / 8, 1 / 16)
_FROZEN = (
    "keep that size a tensor while tracing, without int(), float(), len() or math on it, "
    "or export with dynamo=True and dynamic_shapes"
)
_SWEEP = (
    "look for a branch on that size, or a number made from it, that tracing has frozen; "
    "onnxscope.sweep with reference= shows at which sizes they agree"
)


def with_other_sizes(sides: Sides, agreement: Agreement, good: FeedValues | None) -> Agreement | None:
    """With a reason that tells of other feeds on which the two agree; None if none are found."""
    if not sides.reference.takes_other_feeds:
        return None
    parting, search = agreement.parting, _Search(sides)
    reasons = parting.reasons if parting else ()
    found = search.from_hints(reasons) or (search.from_good(good) if good else None)
    if parting and not found and not any(reason.is_complete and not reason.sizes for reason in reasons):
        found = search.from_guesses()
    if found is None:
        return None
    if parting is None:
        return replace(agreement, elsewhere=found)
    if any(reason.help for reason in reasons):
        found = replace(found, help="")
    return replace(agreement, parting=replace(parting, reasons=(*reasons, found)))


class _Search:
    def __init__(self, sides: Sides) -> None:
        self._sides, self._given = sides, sides.trace.feeds.values
        self._free = free_axes(sides.trace.model, self._given)
        self._made: list[Sizes] = []

    def from_hints(self, reasons: tuple[Reason, ...]) -> Reason | None:
        for theirs, ours in (reason.sizes for reason in reasons if reason.sizes):
            for axes in self._groups():
                sizes = dict.fromkeys(axes, ours)
                if size_of(self._given, axes[0]) == theirs and (seen := self._agree_at(sizes)):
                    return Reason(observed(_text(sizes), seen, then=", so tracing froze that size"), _FROZEN)
        return None

    def from_good(self, good: FeedValues) -> Reason | None:
        """The good feeds have other numbers too, so only the given ones at their sizes can blame a size."""
        axes = [axis for axis in free_axes(self._sides.trace.model, good) if axis in self._free]
        sizes = {
            axis: size_of(good, axis) for axis in axes if size_of(good, axis) != size_of(self._given, axis)
        }
        if sizes and (seen := self._agree_at(sizes)):
            return Reason(observed(f"{_text(sizes)}, as in the good inputs", seen), _SWEEP)
        if seen := self._sides.agree_on(good):
            return Reason(observed("the two agree on the good inputs", seen))
        return None

    def from_guesses(self) -> Reason | None:
        for sizes in itertools.islice(self._guesses(), _MOST_GUESSES):
            if seen := self._agree_at(sizes):
                return Reason(observed(_text(sizes), seen), _SWEEP)
        return None

    def _guesses(self) -> Iterator[Sizes]:
        """Most faults vanish along an axis of 1, so only a small axis is cut down to that."""
        for factor, axes in itertools.product(_FACTORS, self._groups()):
            old = size_of(self._given, axes[0])
            if (new := int(old * factor)) >= (2 if old > 3 else 1):
                yield dict.fromkeys(axes, new)

    def _groups(self) -> list[tuple[Axis, ...]]:
        """The axes that may have to change together: those of one name, then all of one size."""
        linked = linked_axes(self._sides.trace.model, self._given)
        equal = (axes_of_size(self._given, linked, size_of(self._given, axis)) for axis in linked)
        return list(dict.fromkeys([*linked.values(), *equal]))

    def _agree_at(self, sizes: Sizes) -> Observation | None:
        if sizes in self._made:
            return None
        self._made.append(sizes)
        feeds = with_sizes(self._given, sizes)
        return self._sides.agree_on(feeds) if feeds else None


def _text(sizes: Sizes) -> str:
    return "the two agree when " + words.listing([f"{axis.name} is {size:,}" for axis, size in sizes.items()])
