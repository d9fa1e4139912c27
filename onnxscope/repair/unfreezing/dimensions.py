"""The size that a model was exported with, and the dimensions in which the given inputs differ from it."""

import re
from collections import Counter

from onnxscope.base import words
from onnxscope.base.tensors import Array, Shape
from onnxscope.inputs.resizing import Axis, FeedValues, linked_batch, size_of, with_sizes
from onnxscope.model.graph import Model
from onnxscope.trace.trace import Trace

_SMALL_BATCHES = (1, 2, 3, 4, 8)
_MOST_CHANNELS = 4
_MADE_UP = re.compile(r"unk__\d+|s\d+|.*DynamicDimension.*|.*_dynamic_axes_\d+")  # by exporters


def at_declared_sizes(model: Model, feeds: FeedValues) -> FeedValues | None:
    """The feeds, cut or repeated to the sizes that the model fixes; None if they have those."""
    sizes: dict[Axis, int] = {}
    for name, feed in feeds.items():
        dims, shape = model.feedable[name].dims or (), getattr(feed, "shape", ())
        if len(dims) == len(shape):
            sizes |= {Axis(name, at): n for at, n in enumerate(dims) if isinstance(n, int) and n != shape[at]}
    return with_sizes(feeds, sizes) if sizes else None


def at_small_batches(model: Model, feeds: FeedValues) -> list[FeedValues]:
    """The feeds with their free first axes at the sizes that exports are usually made with, and doubled."""
    if not (batch := linked_batch(model, feeds)):
        return []
    given = size_of(feeds, batch[0])
    sizes = [size for size in dict.fromkeys((*_SMALL_BATCHES, 2 * given)) if size and size != given]
    return [found for size in sizes if (found := with_sizes(feeds, dict.fromkeys(batch, size)))]


def at_frozen_batch(trace: Trace) -> FeedValues | None:
    """The feeds at a batch size that a Reshape holds beside a -1, which lets it take other sizes too."""
    feeds = trace.feeds.values
    batch = linked_batch(trace.model, feeds)
    for step in trace.steps if batch else ():
        if step.op == "Reshape" and len(step.inputs) == 2 and step.inputs[1].is_literal and step.outputs:
            data, target = step.inputs[0].shape, trace.read(step.inputs[1]).tolist()
            if data and data[0] == size_of(feeds, batch[0]) and -1 in target and 0 < target[0] != data[0]:
                return with_sizes(feeds, dict.fromkeys(batch, target[0]))
    return None


def differing(model: Model, old: FeedValues, new: FeedValues) -> dict[Axis, str]:
    """Each axis that differs, with a name. Axes of several feeds that change alike share theirs."""
    names: dict[object, str] = {}
    found = {}
    for feed in (name for name in new if name in old):
        before, after = (getattr(feeds[feed], "shape", ()) for feeds in (old, new))
        if len(before) != len(after) or 0 in before:
            return {}
        alike: Counter[object] = Counter()
        for at, change in enumerate(zip(before, after, strict=True)):
            if change[0] != change[1]:
                alike[change] += 1
                axis = Axis(feed, at)
                shared = names.setdefault((change, alike[change]), _new_name(model, axis, old, new, names))
                found[axis] = _declared_name(model, axis) or shared
    return found


def _declared_name(model: Model, axis: Axis) -> str:
    dims = model.feedable[axis.feed].dims or ()
    dim = dims[axis.at] if axis.at < len(dims) else None
    return dim if isinstance(dim, str) else ""


def name_of(model: Model, axis: Axis) -> str:
    return _declared_name(model, axis) or f"{axis.feed}_{axis.at}"


def _new_name(model: Model, axis: Axis, old: FeedValues, new: FeedValues, names: dict[object, str]) -> str:
    taken = {*names.values(), *(dim for declared in model.graph.inputs for dim in declared.dims or ())}
    usual = _usual_name(axis.at, old[axis.feed], new[axis.feed].shape)
    return _declared_name(model, axis) or (usual if usual and usual not in taken else name_of(model, axis))


def _usual_name(at: int, feed: Array, new: Shape) -> str:
    """What such an axis is commonly called. Nothing but the wording depends on it."""
    if at == 0:
        return "batch"
    changed = [axis for axis in range(1, feed.ndim) if feed.shape[axis] != new[axis]]
    if feed.ndim == 4:
        channels = [axis for axis in (1, 3) if axis not in changed and feed.shape[axis] <= _MOST_CHANNELS]
        first = 1 if channels[:1] == [3] else 2
        if channels or changed == [2, 3]:
            return {first: "height", first + 1: "width"}.get(at, "")
    if changed[1:]:
        return ""
    return "sequence" if feed.dtype.kind in "ib" else "length"


def described(freed: dict[Axis, str]) -> str:
    """The freed dimensions, by their names, or by their places where a name would tell the user nothing."""
    firsts: dict[str, Axis] = {}
    for axis, name in freed.items():
        firsts.setdefault(name, axis)
    names: list[str] = []
    places: dict[str, list[str]] = {}
    for name, axis in firsts.items():
        if name == f"{axis.feed}_{axis.at}" or _MADE_UP.fullmatch(name):
            places.setdefault(axis.feed, []).append(str(axis.at))
        else:
            names.append(name)
    names += [
        f"{'axes' if axes[1:] else 'axis'} {words.listing(axes)} of {feed}" for feed, axes in places.items()
    ]
    return words.listing(names)


def batch_axes(freed: dict[Axis, str], old: FeedValues, new: FeedValues) -> list[Axis]:
    """The first axes that differ, if they all change alike. They may be a batch."""
    firsts = [axis for axis in freed if axis.at == 0]
    return firsts if len({(size_of(old, axis), size_of(new, axis)) for axis in firsts}) == 1 else []
