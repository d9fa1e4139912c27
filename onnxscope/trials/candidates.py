"""Feeds that might work, with words for how they differ from the given ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnxscope.base import words
from onnxscope.inputs import swaps
from onnxscope.inputs.resizing import Axis, FeedValues, size_of, with_sizes
from onnxscope.trials.knobs import DecoderKnob, Knob, ValueKnob


@dataclass(frozen=True)
class Candidate:
    feeds: FeedValues
    changes: tuple[str, ...] = ()  # what was done to the values; a change of shape speaks for itself
    knob: Knob | None = None  # the one that was turned, and to which number
    number: int = 0
    swaps: bool = False  # whether `changes` accounts for the new shapes too, as after a swap
    mends_the_data: bool = False  # whether the very value at fault was changed, so that it is no chance
    remark: str = ""  # on the new sizes


def turn(knob: Knob, feeds: FeedValues, number: int) -> Candidate | None:
    changed = None if number == knob.given else knob.turned(feeds, number)
    if changed is None:
        return None
    if isinstance(knob, ValueKnob):
        return Candidate(changed, (_value_change(knob, number),), knob, number)
    return Candidate(
        changed, renumbered(feeds, changed) if isinstance(knob, DecoderKnob) else (), knob, number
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
    return Candidate(swaps.swapped(feeds, one, other), (f"swap {one} and {other}",), swaps=True)
