"""The numbers in the feeds that a search may turn, and the candidates that turning them gives."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from onnxscope.base import words
from onnxscope.diagnosis.families.failures import written
from onnxscope.inputs import resizing
from onnxscope.inputs.decoder import decoder_of, with_lengths
from onnxscope.inputs.resizing import (
    Axis,
    FeedValues,
    axes_of_size,
    differing_axes,
    free_axes,
    linked_axes,
    size_of,
    with_sizes,
)
from onnxscope.model.graph import Model
from onnxscope.operators.terms import Ref

_MOST_PARTNERS = 3
_MOST_NAMED = 2  # of the elements that change in one feed
FEW_NUMBERS = 16  # a feed of at most this many numbers holds settings, such as a position, and not data


@dataclass(frozen=True)
class SizeKnob:
    """Axes that change together. Each keeps its offset from the first, as a cache does from its mask."""

    offsets: tuple[tuple[Axis, int], ...]
    given: int

    @property
    def axes(self) -> list[Axis]:
        return [axis for axis, _ in self.offsets]

    def turned(self, feeds: FeedValues, number: int) -> FeedValues | None:
        if number < 1:
            return None
        return with_sizes(feeds, {axis: number + offset for axis, offset in self.offsets})


@dataclass(frozen=True)
class ValueKnob:
    """One element of a feed, or with no `position` a bound on all of them."""

    feed: str
    position: int | None
    given: int
    name: str

    def turned(self, feeds: FeedValues, number: int) -> FeedValues | None:
        array = feeds[self.feed]
        if array.dtype.kind in "iu" and not np.iinfo(array.dtype).min <= number <= np.iinfo(array.dtype).max:
            return None
        changed = array.copy()
        if self.position is not None:
            changed.flat[self.position] = number
        else:
            changed[array < number if number > self.given else array > number] = number
        return feeds | {self.feed: changed}


@dataclass(frozen=True)
class DecoderKnob:
    """How many new tokens a decoder gets, or how many its cache holds. Its mask and positions follow."""

    which: Literal["new", "past"]
    axis: Axis
    given: int
    model: Model = field(compare=False)

    @property
    def axes(self) -> list[Axis]:
        return [self.axis]

    def turned(self, feeds: FeedValues, number: int) -> FeedValues | None:
        if number > self.given:  # more tokens mend nothing
            return None
        return with_lengths(self.model, feeds, **{self.which: number})


Knob = SizeKnob | ValueKnob | DecoderKnob


def decoder_knobs(model: Model, feeds: FeedValues) -> list[DecoderKnob]:
    decoder = decoder_of(model)
    lengths = decoder and decoder.lengths(feeds)
    if not (decoder and lengths):
        return []
    cache = decoder.caches[0]
    return [
        DecoderKnob("new", Axis(decoder.tokens.name, 1), lengths.new, model),
        DecoderKnob("past", Axis(cache.input.name, cache.axis), lengths.past, model),
    ]


class Knobs:
    """All the ways to turn one number of these feeds."""

    def __init__(self, model: Model, feeds: FeedValues, squares: bool) -> None:
        self._feeds = feeds
        self._squares = squares  # whether an image may be made a square
        self.free, self._linked = free_axes(model, feeds), linked_axes(model, feeds)

    def turning(self, ref: Ref) -> list[Knob]:
        """The knobs that change this axis or element of a feed, those that change least first."""
        axis = Axis(ref.value.name, ref.at)
        if ref.kind == "axis" and axis in self.free:
            return list(self.sizing(axis))
        return list(self._setting(ref)) if ref.kind == "element" else []

    def sizing(self, axis: Axis) -> list[SizeKnob]:
        size, own = size_of(self._feeds, axis), self._group(axis)
        others = [other for other in self.free if other not in own and bool(other.at) == bool(axis.at)]
        equal = list(axes_of_size(self._feeds, others, size))
        in_other_feeds = [other for other in equal if other.feed != axis.feed]
        knobs = [self._shifting(own), self._shifting(own + in_other_feeds), self._shifting(own + equal)]
        if self._squares and (sides := [other for other in others if other.feed == axis.feed]):
            knobs.append(SizeKnob(tuple((side, 0) for side in own + sides), size))
        partners = dict.fromkeys(tuple(self._group(other)) for other in others if other not in equal)
        knobs += [self._shifting(own + equal + list(group)) for group in list(partners)[:_MOST_PARTNERS]]
        return list(dict.fromkeys(knobs))

    def _group(self, axis: Axis) -> list[Axis]:
        return list(dict.fromkeys([axis, *self._linked[axis]]))

    def _shifting(self, axes: list[Axis]) -> SizeKnob:
        first = size_of(self._feeds, axes[0])
        return SizeKnob(tuple((axis, size_of(self._feeds, axis) - first) for axis in axes), first)

    def _setting(self, ref: Ref) -> Iterator[ValueKnob]:
        name, array = ref.value.name, self._feeds.get(ref.value.name)
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "iuf":
            return
        number = array.item(ref.at)
        if not math.isfinite(number) or number != int(number):
            return
        if array.size <= FEW_NUMBERS:
            yield ValueKnob(name, ref.at, int(number), ref.name)
        if array.size > 1 and (array.size <= FEW_NUMBERS or array.dtype.kind != "f"):
            yield ValueKnob(name, None, int(number), name)


@dataclass(frozen=True)
class Candidate:
    feeds: FeedValues
    changes: tuple[str, ...] = ()  # what was done to the values; a change of shape speaks for itself
    knob: Knob | None = None  # the one that was turned, and to which number
    number: int = 0
    swaps: bool = False  # whether `changes` accounts for the new shapes too, as after a swap
    mends_the_data: bool = False  # whether the very value at fault was changed, so that it is no chance
    is_indivisible: bool = False  # whether a part of it may run and be wrong, as a mask without its tokens
    is_foreseen: bool = False  # whether the formulas see no fault in it
    remark: str = ""  # on the new sizes


def turn(knob: Knob, feeds: FeedValues, number: int) -> Candidate | None:
    changed = None if number == knob.given else knob.turned(feeds, number)
    if changed is None:
        return None
    if isinstance(knob, ValueKnob):
        return Candidate(changed, (_value_change(knob, number),), knob, number)
    if isinstance(knob, DecoderKnob):
        return Candidate(changed, renumbered(feeds, changed), knob, number, is_indivisible=True)
    return Candidate(changed, (), knob, number)


def instruction(given: FeedValues, candidate: Candidate, choices: str = "") -> str:
    """How its feeds differ from the given ones. `choices` stands for the new size, if there is just one."""
    if candidate.swaps:
        return words.listing(candidate.changes)
    moves: dict[tuple[int, int], list[str]] = {}
    lead = candidate.knob.axes if isinstance(candidate.knob, SizeKnob | DecoderKnob) else []
    for axis in dict.fromkeys([*lead, *differing_axes(given, candidate.feeds)]):
        if (old := size_of(given, axis)) != (new := size_of(candidate.feeds, axis)):
            moves.setdefault((old, new), []).append(axis.name)
    sizes = [
        f"{words.listing(names, 3)} from {old} to {choices if choices and len(moves) == 1 else new}"
        for (old, new), names in moves.items()
    ]
    resizing = ", ".join(filter(None, [f"change {', and '.join(sizes)}", candidate.remark]))
    return ", and ".join([resizing, *candidate.changes] if sizes else candidate.changes)


def element_changes(given: FeedValues, changed: FeedValues) -> tuple[str, ...]:
    """An instruction for each feed that has its shape still, and other elements."""
    changes = []
    for name, new in changed.items():
        old = given[name]
        positions = [] if new is old else np.flatnonzero((old != new) & (new == new)).tolist()
        each = [
            f"{name}{words.brackets(np.unravel_index(at, old.shape)) if old.ndim else ''} "
            f"from {written(old.item(at))} to {written(new.item(at))}"
            for at in positions[:_MOST_NAMED]
        ]
        if len(positions) > _MOST_NAMED:
            changes.append(f"change {len(positions):,} elements of {name}, such as {each[0]}")
        elif each:
            changes.append(f"change {words.listing(each)}")
    return tuple(changes)


def in_a_row(given: FeedValues, first: Candidate, second: Candidate) -> Candidate:
    """One change after the other, as one."""
    swaps = first.swaps or second.swaps
    told = (instruction(given, first), instruction(first.feeds, second))
    return Candidate(
        second.feeds,
        tuple(filter(None, told)) if swaps else (*first.changes, *second.changes),
        swaps=swaps,
        mends_the_data=first.mends_the_data or second.mends_the_data,
        is_indivisible=first.is_indivisible or second.is_indivisible,
    )


def renumbered(given: FeedValues, changed: FeedValues) -> tuple[str, ...]:
    """What was done to a decoder's positions, beyond cutting them."""
    names = []
    for name, feed in changed.items():
        if feed is not given[name]:
            common = tuple(slice(min(sizes)) for sizes in zip(feed.shape, given[name].shape, strict=True))
            names += [] if np.array_equal(feed[common], given[name][common]) else [name]
    return (f"make {words.listing(names)} go on from the cache",) if names else ()


def _value_change(knob: ValueKnob, number: int) -> str:
    if knob.position is not None:
        return f"change {knob.name} from {knob.given} to {number}"
    if number > knob.given:
        return f"raise the values of {knob.name} to at least {number}"
    return f"lower the values of {knob.name} to at most {number}"


def sized(feeds: FeedValues, sizes: dict[Axis, int]) -> Iterator[Candidate]:
    differs = any(size_of(feeds, axis) != size for axis, size in sizes.items())
    if differs and (changed := with_sizes(feeds, sizes)):
        yield Candidate(changed)


def swapped(feeds: FeedValues, one: str, other: str) -> Candidate:
    return Candidate(resizing.swapped(feeds, one, other), (f"swap {one} and {other}",), swaps=True)
