"""The usual slips in preparing feeds: their order, and an image's layout, channel order and scale."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from onnxscope.base import words
from onnxscope.base.tensors import Array
from onnxscope.comparing.measure import is_float
from onnxscope.inputs.resizing import FeedValues
from onnxscope.inputs.swaps import swappable, swapped
from onnxscope.model.graph import Model
from onnxscope.trials.output_slips import channel_axes

_MOST_SWAPS = 10
_CHANNELS = (3, 4)
# By rank: the layouts' names, and the order of axes that leads from the first to the second.
_LAYOUTS: dict[int, list[tuple[str, str, tuple[int, ...]]]] = {
    3: [("HWC", "CHW", (2, 0, 1)), ("CHW", "HWC", (1, 2, 0))],
    4: [("NHWC", "NCHW", (0, 3, 1, 2)), ("NCHW", "NHWC", (0, 2, 3, 1))],
}


@dataclass(frozen=True)
class Change:
    done: str  # such as "divided by 255"
    code: str  # such as "{} / 255"
    apply: Callable[[Array], Array]

    def then(self, other: "Change") -> "Change":
        return Change(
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
    feeds: FeedValues, arrays: dict[str, Array], changes: Callable[[Array], Iterator[Change]]
) -> Iterator[FeedSlip]:
    """Each change to one feed, and to all that it applies to, such as both images of a pair."""
    by_code: dict[str, dict[str, Change]] = {}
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


def _single(array: Array) -> Iterator[Change]:
    return itertools.chain(_channel_orders(array), _scales(array), _layouts(array))


def _several(array: Array) -> Iterator[Change]:
    for order in _channel_orders(array):
        yield from map(order.then, _scales(array))
    for layout in _layouts(array):
        moved = layout.apply(array)
        yield from map(layout.then, _scales(moved))
        for order in map(layout.then, _channel_orders(moved)):
            yield order
            yield from map(order.then, _scales(moved))


def _channel_orders(array: Array) -> Iterator[Change]:
    for axis in channel_axes(array):
        done = "in the other channel order (RGB or BGR)"
        yield Change(done, f"np.flip({{}}, {axis})", partial(np.flip, axis=axis))


def _scales(array: Array) -> Iterator[Change]:
    if is_float(array) and array.ndim > 1:
        yield Change("divided by 255", "{} / 255", partial(_scaled, factor=1 / 255))
        yield Change("multiplied by 255", "{} * 255", partial(_scaled, factor=255))


def _scaled(array: Array, factor: float) -> Array:
    with np.errstate(over="ignore"):
        return (array.astype(np.float64) * factor).astype(array.dtype)


def _layouts(array: Array) -> Iterator[Change]:
    for old, new, order in _LAYOUTS.get(array.ndim, ()):
        done = f"transposed from {old} to {new}"
        yield Change(done, f"{{}}.transpose{order}", partial(np.transpose, axes=order))
        if array.shape[new.index("C")] in _CHANNELS:
            # The shape fits, because somebody has reshaped where they should have transposed.
            shape = tuple(array.shape[new.index(letter)] for letter in old)
            code = f"{{}}.reshape{shape}.transpose{order}"
            yield Change(f"read as {old} and {done}", code, partial(_reread, shape=shape, order=order))


def _reread(array: Array, shape: tuple[int, ...], order: tuple[int, ...]) -> Array:
    return array.reshape(shape).transpose(order)
