"""The usual slips in preparing feeds, and the runs that show whether one explains a difference."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.base.claims import Claim, observed
from onnxscope.base.tensors import Array
from onnxscope.comparing import records
from onnxscope.comparing.kinds import Reference
from onnxscope.comparing.measure import Tolerance, as_table, is_float
from onnxscope.comparing.records import Agreement, Reason
from onnxscope.inputs.resizing import FeedValues, swappable, swapped
from onnxscope.model.graph import Model
from onnxscope.trace.trace import Trace
from onnxscope.trials import judge
from onnxscope.trials.change import Change, Observation
from onnxscope.trials.output_slips import channel_axes, output_slip
from onnxscope.trials.runner import Runner

_MOST_SWAPS = 10
_CHANNELS = (3, 4)
# By rank: the layouts' names, and the order of axes that leads from the first to the second.
_LAYOUTS: dict[int, list[tuple[str, str, tuple[int, ...]]]] = {
    3: [("HWC", "CHW", (2, 0, 1)), ("CHW", "HWC", (1, 2, 0))],
    4: [("NHWC", "NCHW", (0, 3, 1, 2)), ("NCHW", "NHWC", (0, 2, 3, 1))],
}
_TOO_FEW = 16  # whole numbers, such as labels, which any change to the feeds may set right


@dataclass(frozen=True)
class _Step:
    done: str  # such as "divided by 255"
    code: str  # such as "{} / 255"
    apply: Callable[[Array], Array]

    def then(self, other: "_Step") -> "_Step":
        return _Step(
            f"{self.done} and {other.done}",
            other.code.format(self.code),
            lambda array: other.apply(self.apply(array)),
        )


@dataclass(frozen=True)
class FeedSlip:
    feeds: FeedValues
    done: str  # such as "image divided by 255"
    code: str  # such as "image / 255 as image"


def feed_slips(feeds: FeedValues, combined: bool) -> Iterator[FeedSlip]:
    """Feeds with one slip undone; if `combined`, then also with several of an image."""
    arrays = {n: f for n, f in feeds.items() if isinstance(f, np.ndarray) and f.size and f.dtype.kind != "O"}
    yield from _changed(feeds, arrays, _single)
    yield from itertools.islice(_swapped(feeds, arrays), _MOST_SWAPS)
    if combined:
        yield from _changed(feeds, arrays, _several)


def fits(model: Model, feeds: FeedValues) -> bool:
    """Whether no feed contradicts a declared size."""
    for name, feed in feeds.items():
        dims = model.feedable[name].dims if name in model.feedable else None
        if not (dims and isinstance(feed, np.ndarray)):
            continue
        if len(dims) != feed.ndim:
            return False
        if any(isinstance(dim, int) and dim != size for dim, size in zip(dims, feed.shape, strict=True)):
            return False
    return True


def has_other_shapes(slip: FeedSlip, feeds: FeedValues) -> bool:
    return any(
        getattr(feed, "shape", 0) != getattr(slip.feeds[name], "shape", 0) for name, feed in feeds.items()
    )


def _changed(
    feeds: FeedValues, arrays: dict[str, Array], changes: Callable[[Array], Iterator[_Step]]
) -> Iterator[FeedSlip]:
    """Each change to one feed, and to all that it applies to, such as both images of a pair."""
    by_code: dict[str, dict[str, _Step]] = {}
    for name, array in arrays.items():
        for change in changes(array):
            by_code.setdefault(change.code, {})[name] = change
    for found in by_code.values():
        for names in dict.fromkeys([*((name,) for name in found), tuple(found)]):
            changed = {name: np.ascontiguousarray(found[name].apply(arrays[name])) for name in names}
            code = words.listing([f"{found[name].code.format(name)} as {name}" for name in names])
            yield FeedSlip(feeds | changed, f"{words.listing(names)} {found[names[0]].done}", code)


def _swapped(feeds: FeedValues, arrays: dict[str, Array]) -> Iterator[FeedSlip]:
    for one, other in swappable(arrays):
        code = f"{other} as {one}, and {one} as {other}"
        yield FeedSlip(swapped(feeds, one, other), f"{one} and {other} swapped", code)


def _single(array: Array) -> Iterator[_Step]:
    return itertools.chain(_channel_orders(array), _scales(array), _layouts(array))


def _several(array: Array) -> Iterator[_Step]:
    for order in _channel_orders(array):
        yield from map(order.then, _scales(array))
    for layout in _layouts(array):
        moved = layout.apply(array)
        yield from map(layout.then, _scales(moved))
        for order in map(layout.then, _channel_orders(moved)):
            yield order
            yield from map(order.then, _scales(moved))


def _channel_orders(array: Array) -> Iterator[_Step]:
    for axis in channel_axes(array):
        done = "in the other channel order (RGB or BGR)"
        yield _Step(done, f"np.flip({{}}, {axis})", partial(np.flip, axis=axis))


def _scales(array: Array) -> Iterator[_Step]:
    if is_float(array) and array.ndim > 1:
        yield _Step("divided by 255", "{} / 255", partial(_scaled, factor=1 / 255))
        yield _Step("multiplied by 255", "{} * 255", partial(_scaled, factor=255))


def _scaled(array: Array, factor: float) -> Array:
    with np.errstate(over="ignore"):
        return (array.astype(np.float64) * factor).astype(array.dtype)


def _layouts(array: Array) -> Iterator[_Step]:
    for old, new, order in _LAYOUTS.get(array.ndim, ()):
        done = f"transposed from {old} to {new}"
        yield _Step(done, f"{{}}.transpose{order}", partial(np.transpose, axes=order))
        if array.shape[new.index("C")] in _CHANNELS:
            # The shape fits, because somebody has reshaped where they should have transposed.
            shape = tuple(array.shape[new.index(letter)] for letter in old)
            code = f"{{}}.reshape{shape}.transpose{order}"
            yield _Step(f"read as {old} and {done}", code, partial(_reread, shape=shape, order=order))


def _reread(array: Array, shape: tuple[int, ...], order: tuple[int, ...]) -> Array:
    return array.reshape(shape).transpose(order)


@dataclass(frozen=True)
class Sides:
    """A model and its reference, to be run on other feeds."""

    trace: Trace
    runner: Runner
    reference: Reference
    tolerance: Tolerance

    def reference_gives(self, ours: Mapping[str, Any], feeds: FeedValues) -> bool:
        """Whether the reference's results on these feeds agree with `ours`, and hold any number."""
        theirs = self.runner.ask(self.reference, feeds) or []
        ours = {name: as_table(output) for name, output in ours.items()}
        positions = records.assigned(ours, theirs).items()
        expected = {name: theirs[at][1] for name, at in positions if hasattr(ours[name], "shape")}
        return any(array.size for array in expected.values()) and judge.agree(ours, expected, self.tolerance)

    def agree_on(self, feeds: FeedValues, theirs: FeedValues | None = None) -> Observation | None:
        """The model's run, if it agrees. The reference gets the same feeds, or else `theirs`."""
        seen = self.runner.run(Change(feeds=feeds))
        return seen if seen.runs and self.reference_gives(seen.outputs, theirs or feeds) else None


def in_feeds(sides: Sides, agreement: Agreement) -> Reason | None:
    """For a model that runs and differs: change what it gets. Where a module is named, one change at most."""
    expected = {pair.value.name: agreement.expected[pair.value.name] for pair in agreement.outputs}
    for slip in feed_slips(sides.trace.feeds.values, combined=agreement.parting is None):
        seen = sides.runner.run(Change(feeds=slip.feeds)) if fits(sides.trace.model, slip.feeds) else None
        if not (seen and seen.runs):
            continue
        if judge.agree(seen.outputs, expected, sides.tolerance):
            return Reason(
                observed(f"the two agree if the model gets {slip.done}", seen, then=_doubt(expected)),
                _help(slip),
            )
        if (also := output_slip(seen.outputs, agreement)) and isinstance(also.said, Claim):
            both = replace(also.said, text=f"once the model gets {slip.done}, {also.said.text}")
            return Reason(both, f"{_help(slip)}; {also.help}")
    return None


def in_refused_feeds(sides: Sides) -> Reason | None:
    """For a model that fails: only the reference may take the feeds in the shapes that they were given in."""
    given = sides.trace.feeds.given
    for slip in feed_slips(given, combined=False):
        suits = has_other_shapes(slip, given) and fits(sides.trace.model, slip.feeds)
        if suits and (seen := sides.agree_on(slip.feeds, given)):
            return Reason(observed(f"the two agree if the model gets {slip.done}", seen), _help(slip))
    return None


def for_reference(sides: Sides, ours: dict[str, Any]) -> Reason | None:
    """For a reference that fails on feeds which the model takes: those that it does take."""
    given = sides.trace.feeds.values
    for slip in feed_slips(given, combined=False):
        if has_other_shapes(slip, given) and sides.reference_gives(ours, slip.feeds):
            said = observed(f"it agrees with the model if it gets {slip.done}", ours)
            return Reason(said, f"give it {slip.code}")
    return None


def _help(slip: FeedSlip) -> str:
    return f"feed the model {slip.code}"


def _doubt(expected: Mapping[str, Array]) -> str:
    arrays = expected.values()
    if any(map(is_float, arrays)) or sum(array.size for array in arrays) >= _TOO_FEW:
        return ""
    return "; with so few whole numbers to compare, that may be chance"
