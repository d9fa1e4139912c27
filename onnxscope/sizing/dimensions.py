"""A model's free dimensions, and its inputs as symbolic tensors."""

import keyword
import re
from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from onnxscope.base import tensors
from onnxscope.base.tensors import Array, Shape
from onnxscope.inputs.decoder import decoder_of
from onnxscope.inputs.generate import with_full_lengths
from onnxscope.inputs.resizing import Axis, FeedValues, free_axes, size_of, with_sizes
from onnxscope.inputs.roles import Positions, counted_on, ids_for, measured_axis, positions_in
from onnxscope.model.graph import Model
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.evaluation import Point
from onnxscope.sizing.expressions import Size
from onnxscope.sizing.symbolic import Bounds, Symbolic, bounds_of, is_tracked, of_array

_RESERVED = ("min", "max", "int", "round")  # which formulas use


def with_axis(name: str, axis: Axis) -> str:
    """An exporter numbers the axes that nobody has named, as in `s73` or `unk__12`, which says nothing."""
    return f"{name} ({axis.name})" if re.search(r"\d", name) else name


class Dimensions:
    """Each has a name that Python takes: the declared one if that will do, and otherwise as `image_2`.

    With `separate`, axes that share a declared name are dimensions of their own.
    """

    def __init__(
        self, model: Model, feeds: Mapping[str, Any], generated: bool, separate: bool = False
    ) -> None:
        self.model, self.feeds, self.generated = model, dict(feeds), generated
        self.axes: dict[str, list[Axis]] = {}
        self.declared: set[str] = set()  # the names that the model gives
        free = free_axes(model, self.feeds)
        names: dict[object, str] = {}
        order, taken = {name: at for at, name in enumerate(model.feedable)}, set(free.values())
        for axis in sorted(free, key=lambda axis: order[axis.feed]):
            key = axis if separate or free[axis] is None else free[axis]
            if key not in names:
                names[key] = self._new_name(axis, None if separate else free[axis], taken)
            self.axes.setdefault(names[key], []).append(axis)
        self.symbols = {name: ex.dimension(name) for name in self.axes}
        self.given = {name: size_of(self.feeds, axes[0]) for name, axes in self.axes.items()}
        self._name_of = {axis: name for name, axes in self.axes.items() for axis in axes}
        self.positions = positions_in(model, self.feeds)

    def _new_name(self, axis: Axis, declared: str | None, taken: set[str | None]) -> str:
        is_reserved = declared in _RESERVED or keyword.iskeyword(declared or "")
        if declared and declared.isascii() and declared.isidentifier() and not is_reserved:
            self.declared.add(declared)
            return declared
        name = re.sub(r"\W+|^(?=\d)", "_", f"{axis.feed}_{axis.at}", flags=re.ASCII)
        while name in taken or name in self.axes:
            name += "_"
        return name

    @property
    def explained(self) -> dict[str, str]:
        """Each name, with its axis if the name is an exporter's."""
        return {
            name: with_axis(name, axes[0]) if name in self.declared else name
            for name, axes in self.axes.items()
        }

    def named(self, name: str) -> str | None:
        """The dimension that a user means, by any name that `dims=` takes."""
        for own, axes in self.axes.items():
            declared = (self.model.feedable[axis.feed].dims or [None] * (axis.at + 1) for axis in axes)
            others = [dims[axis.at] for dims, axis in zip(declared, axes, strict=True)]
            if name in (own, *others, *(f"{axis.feed}:{axis.at}" for axis in axes)):
                return own
        return None

    def set_by(self, dims: Container[str]) -> set[str]:
        """The dimensions whose sizes follow from these keys of `dims=`."""
        found = set()
        for axis, name in self._name_of.items():
            declared = str((self.model.feedable[axis.feed].dims or [""] * (axis.at + 1))[axis.at])
            if any(
                key in dims for key in (f"{axis.feed}:{axis.at}", declared, *re.findall(r"\w+", declared))
            ):
                found.add(name)
        return found

    def size(self, axis: Axis) -> Size:
        return self.symbols[self._name_of[axis]] if axis in self._name_of else size_of(self.feeds, axis)

    def feeds_at(self, point: Point) -> FeedValues | None:
        """The feeds, cut or repeated; None if they would be far larger than the given ones."""
        feeds = with_sizes(self.feeds, self.sizes_at(point))
        if feeds is None:
            return None
        return counted_on(self.positions, with_full_lengths(self.model, feeds) if self.generated else feeds)

    def customs(self) -> list[tuple[Size, Size]]:
        """Sizes that a decoder's caller keeps equal, although its graph may take a longer mask."""
        decoder = decoder_of(self.model)
        if not (decoder and decoder.lengths(self.feeds)):
            return []
        new = self.size(Axis(decoder.tokens.name, 1))
        past, *others = (self.size(Axis(cache.input.name, cache.axis)) for cache in decoder.caches)
        lasts = [(decoder.mask, ex.add(past, new)), *((given, new) for given in decoder.positions)]
        return [
            *((other, past) for other in others),
            *((self.size(Axis(d.name, len(d.dims or ()) - 1)), size) for d, size in lasts if d),
        ]

    def written_shape(self, feed: str) -> list[int | str]:
        return [self._name_of.get(Axis(feed, at), size) for at, size in enumerate(self.feeds[feed].shape)]

    def sizes_at(self, point: Point) -> dict[Axis, int]:
        return {axis: point[name] for axis, name in self._name_of.items()}

    def point_of(self, shapes: Mapping[str, Shape]) -> dict[str, int] | None:
        """None if axes of one dimension differ in size."""
        sizes = {name: {shapes[axis.feed][axis.at] for axis in axes} for name, axes in self.axes.items()}
        if any(len(found) > 1 for found in sizes.values()):
            return None
        return {name: found.pop() for name, found in sizes.items()}

    def inputs(self) -> dict[str, Symbolic]:
        made = {name: self._input(name, feed) for name, feed in self.feeds.items()}
        decoder = decoder_of(self.model)
        if decoder and decoder.lengths(self.feeds):
            new, cache = (made[decoder.tokens.name].dims or ())[1], decoder.caches[0]
            total = ex.add(new, (made[cache.input.name].dims or ())[cache.axis])
            for declared in decoder.positions:  # at other lengths they may count on, or stay as they are
                if (bounds := made[declared.name].bounds) is not None:
                    high = ex.greatest(bounds.high, ex.subtract(total, 1))
                    made[declared.name].bounds = Bounds(ex.least(bounds.low, 0), high, exact=False)
        for name, positions in self.positions.items():
            made[name] = Symbolic(made[name].dims, made[name].element, bounds=self._counted(name, positions))
        return made

    def _counted(self, name: str, positions: Positions) -> Bounds:
        shifts = (ex.multiply(sign, self.size(axis)) for axis, sign in positions.shifts)
        first = ex.greatest(0, ex.add(positions.first, *shifts))
        return Bounds(first, ex.add(first, self.size(Axis(name, self.feeds[name].ndim - 1)), -1), exact=True)

    def _input(self, name: str, feed: Any) -> Symbolic:
        if isinstance(feed, list):
            return Symbolic(None, parts=tuple(of_array(item, is_literal=False) for item in feed))
        if not isinstance(feed, np.ndarray):
            return Symbolic(None)
        written = self.written_shape(name)
        dims = tuple(self.symbols[size] if isinstance(size, str) else size for size in written)
        if all(isinstance(size, int) for size in dims) and not self.generated:
            return of_array(feed, is_literal=False)
        element = tensors.element_for(feed.dtype)
        bounds = self._bounds(name, feed) if is_tracked(element, feed.size) else None
        is_listed = bounds and feed.dtype.kind == "i" and self._stands_for_others(name)
        return Symbolic(dims, element, bounds=bounds, members=np.unique(feed) if is_listed else None)

    def _bounds(self, name: str, feed: Array) -> Bounds | None:
        """At another size a feed holds some of its numbers. Generated ones are only one choice of many."""
        bounds = bounds_of(feed)
        if bounds is None or (feed.dtype.kind == "f" and (self.generated or not bounds.is_uniform)):
            return None  # such floats are data
        if self.generated and (axis := measured_axis(self.model, self.model.feedable[name])):
            return Bounds(ex.least(1, self.size(axis)), self.size(axis), exact=False)
        if not self._stands_for_others(name):
            return Bounds(ex.least(0, bounds.low), ex.greatest(1, bounds.high), exact=False)
        return bounds.loosened

    def _stands_for_others(self, name: str) -> bool:
        """Whether the model's real feeds hold numbers like this one's."""
        is_mask = "mask" in name.lower()
        return not self.generated or is_mask or ids_for(self.model, self.model.feedable[name]) is not None
