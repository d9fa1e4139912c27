"""A model's free dimensions, and its inputs as symbolic tensors."""

import keyword
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from onnxscope.base import tensors
from onnxscope.base.tensors import Array, Shape
from onnxscope.inputs.decoder import decoder_of
from onnxscope.inputs.resizing import Axis, free_axes, size_of
from onnxscope.model.graph import Model
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.evaluation import Point
from onnxscope.sizing.symbolic import Bounds, Symbolic, bounds_of, is_tracked, of_array

_RESERVED = ("min", "max", "int", "round")  # which formulas use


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
        for axis in sorted(free, key=lambda axis: list(model.feedable).index(axis.feed)):
            key = axis if separate or free[axis] is None else free[axis]
            if key not in names:
                names[key] = self._new_name(axis, None if separate else free[axis], taken=set(free.values()))
            self.axes.setdefault(names[key], []).append(axis)
        self.symbols = {name: ex.dimension(name) for name in self.axes}
        self.given = {name: size_of(self.feeds, axes[0]) for name, axes in self.axes.items()}
        self._name_of = {axis: name for name, axes in self.axes.items() for axis in axes}

    def _new_name(self, axis: Axis, declared: str | None, taken: set[str | None]) -> str:
        is_reserved = declared in _RESERVED or keyword.iskeyword(declared or "")
        if declared and declared.isascii() and declared.isidentifier() and not is_reserved:
            self.declared.add(declared)
            return declared
        name = re.sub(r"\W+|^(?=\d)", "_", f"{axis.feed}_{axis.at}", flags=re.ASCII)
        while name in taken or name in self.axes:
            name += "_"
        return name

    def named(self, name: str) -> str | None:
        """The dimension that a user means, by any name that `dims=` takes."""
        for own, axes in self.axes.items():
            declared = (self.model.feedable[axis.feed].dims or [None] * (axis.at + 1) for axis in axes)
            others = [dims[axis.at] for dims, axis in zip(declared, axes, strict=True)]
            if name in (own, *others, *(f"{axis.feed}:{axis.at}" for axis in axes)):
                return own
        return None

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
        return made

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
        return Symbolic(dims, element, bounds=bounds)

    def _bounds(self, name: str, feed: Array) -> Bounds | None:
        """At another size a feed holds some of its numbers. Generated ones are only one choice of many."""
        bounds = bounds_of(feed)
        if bounds is None or (feed.dtype.kind == "f" and (self.generated or not bounds.is_uniform)):
            return None  # such floats are data
        if self.generated and "mask" not in name.lower():
            return Bounds(ex.least(0, bounds.low), ex.greatest(1, bounds.high), exact=False)
        return bounds.loosened
