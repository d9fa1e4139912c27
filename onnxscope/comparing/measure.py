"""How far two tensors are apart, and how much of that rounding explains. Every tolerance is here.

A difference counts as a share of its *scale*: the size of the numbers that its place was computed from.
`scales.py` reads that in a trace. Where there is no trace of the run, it is estimated from the tensor.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace

Scale = float | Array | None  # for the whole tensor, or for each place; None if it is not known

FAR_APART = 0.05  # between a plain run and stepping, whose kernels are fused and packed in other ways
GRAVE = 0.01  # the noise of an error of 10%, which rounding alone does not make
PRINTED = 0.01  # for numbers that another process has printed
REPEATABLE = 1e-8  # the noise that another order of summing makes at most
MASKED = -9000  # masks are written with -10000 and below, and have scores added to them

_LOWEST = -1e36  # float32's lowest number, also after a scaling, and -inf
_CLAMPED = (1e4, 2e4, 65504)  # what is left of one or two masks in float16
_SCORES = 500  # the most that is added to a mask
_EPSILONS = {"float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
_NARROW = {int(TensorProto.FLOAT16): "float16", int(TensorProto.BFLOAT16): "bfloat16"}
_FEWEST_IN_SLICE = 16  # fewer numbers may all be small by chance
_SMALL_SLICE = 0.01  # of the tensor's size


@dataclass(frozen=True)
class Tolerance:
    """Bounds on `error` that rounding explains."""

    precision: str  # the narrowest float type on either side
    depth: int  # the longest chain of steps
    least: float = 1e-4  # more between two runtimes, whose kernels approximate in other ways

    @staticmethod
    def of(trace: Trace, their_precision: str = "float32") -> "Tolerance":
        depths: dict[Value, int] = {}
        precisions = {their_precision}
        for step in trace.steps:
            operands = [source for value in step.inputs for source in (value, *value.sources)]
            depth = 1 + max((depths.get(value, 0) for value in (*operands, *step.related)), default=0)
            for value in step.outputs:
                depths[value] = max([depth, *(depths.get(source, 0) for source in value.sources)])
                precisions.add(_NARROW.get(value.content.element, "float32"))
        return Tolerance(narrowest(precisions), max(depths.values(), default=1))

    @property
    def between_runtimes(self) -> "Tolerance":
        return replace(self, least=COMPARED.rtol)

    @property
    def local(self) -> float:
        """For one operation on the same operands."""
        return max(self.least, 10 * _EPSILONS[self.precision])

    @property
    def whole(self) -> float:
        """For an output. Independent roundings add up as the root of their number."""
        roundings = 64 if self.precision == "float32" else 2
        return max(self.local, roundings * _EPSILONS[self.precision] * math.sqrt(self.depth))


def narrowest(precisions: Iterable[str]) -> str:
    return max(["float32", *precisions], key=_EPSILONS.__getitem__)


class Allowance(NamedTuple):
    """The tolerance of `compare`, which its caller chooses."""

    rtol: float
    atol: float
    floor: Any = 0.0  # allowed on top, for the whole tensor or for each place

    def exceeded(self, gap: "Gap", scale: Scale, is_half: bool) -> Array:
        """The places that differ.

        The default `atol` shrinks with the scale, or it would excuse tiny numbers. Float16 holds none.
        """
        typical: Any = _root_mean_square(gap.sizes)
        atol: Any = self.atol
        if scale is not None:
            typical = np.minimum(typical, scale)
            atol = np.minimum(atol, COMPARED.rtol * scale) if atol == COMPARED.atol and not is_half else atol
        with np.errstate(over="ignore"):
            return np.asarray(gap.distances > atol + self.floor + self.rtol * np.maximum(gap.sizes, typical))


COMPARED = Allowance(1e-3, 1e-5)  # by default
EXACT = Allowance(0, 0)


class Gap(NamedTuple):
    """Two tensors of one shape, place by place."""

    distances: Array  # 0 between two masks and two NaN; infinite where only one is finite
    sizes: Array  # of the reference's numbers; 0 for masks, NaN and Inf

    @staticmethod
    def between(ours: Array, theirs: Array, masks: bool = True) -> "Gap":
        with np.errstate(all="ignore"):  # casting a signalling NaN warns too
            ours, theirs = (np.atleast_1d(tensors.as_numbers(array)) for array in (ours, theirs))
            distances = np.abs(tensors.subtract(ours, theirs))
            sizes = np.abs(theirs, dtype=distances.dtype)
        if np.isfinite(distances.max(initial=0)) and theirs.min(initial=0) > MASKED:
            return Gap(distances, sizes)
        masked = _are_masks(ours, theirs) & masks
        alike = masked | (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        distances = np.where(alike, 0, np.nan_to_num(distances, nan=np.inf, posinf=np.inf))
        return Gap(distances, np.where(masked | ~np.isfinite(sizes), 0, sizes))

    @property
    def finite(self) -> "Gap":
        """Without the places at which only one is finite."""
        kept = np.isfinite(self.distances)
        return self if kept.all() else Gap(np.where(kept, self.distances, 0), np.where(kept, self.sizes, 0))

    @property
    def noise(self) -> float:
        """The power of the finite differences over that of the reference."""
        lost, signal = map(_root_mean_square, self.finite)
        return min(lost / signal, 1e3) ** 2 if signal else float(lost > 0)

    def shares(self, scale: Scale) -> "Gap":
        """Both as shares of each place's scale. One that was read for another shape says nothing here."""
        if scale is None or np.shape(scale) not in ((), self.sizes.shape):
            scale = _estimated_scale(self.sizes)
        with np.errstate(over="ignore", invalid="ignore"):
            units = np.maximum(np.maximum(self.sizes, scale), np.finfo(self.sizes.dtype).tiny)
            return Gap(self.distances / units, self.sizes / units)

    def overall(self, scale: Scale) -> float:
        """The typical difference against the typical number, which one large number does not hide.

        The places count by their own scales, and then all alike, as the large ones would be outweighed.
        """
        alike = float(self.sizes.max() if scale is None else np.max(scale))
        errors = []
        for distances, sizes in map(self.shares, [scale] if isinstance(scale, float) else [scale, alike]):
            typical = _root_mean_square(sizes)
            errors.append(_root_mean_square(distances) * (float(sizes.max()) / typical if typical else 1))
        return max(errors)


def _root_mean_square(array: Array) -> float:
    largest = float(array.max(initial=0))
    if not 0 < largest < math.inf:
        return largest
    flat = (array / largest).ravel()
    return largest * math.sqrt(float(flat @ flat) / flat.size)


def _estimated_scale(sizes: Array) -> Array:
    """The largest number; less in a row, a column or a channel that is far smaller throughout."""
    largest = scale = sizes.max()
    for axis, length in enumerate(sizes.shape):
        if length > 1 and sizes.size >= _FEWEST_IN_SLICE * length:
            others = tuple(other for other in range(sizes.ndim) if other != axis)
            small = sizes.max(others, keepdims=True) < _SMALL_SLICE * largest
            scale = np.where(small, _SMALL_SLICE * largest, scale) if small.any() else scale
    return np.asarray(scale)


def is_mask(numbers: Any, scores: float = _SCORES) -> Any:
    """Where they are what masks are written with: the lowest number of a type, or a power of ten."""
    with np.errstate(all="ignore"):
        rounded = 10 ** np.round(np.log10(np.negative(numbers)))
        is_written = _is_near(numbers, (rounded, *_CLAMPED, 2**31, 2**32), scores)
    return (numbers <= _LOWEST) | ((numbers <= MASKED) & is_written)


def _is_near(numbers: Any, magnitudes: tuple[Any, ...], scores: float) -> Any:
    rounding = _EPSILONS["bfloat16"] / 2
    return np.logical_or.reduce([np.abs(numbers + each) <= scores + rounding * each for each in magnitudes])


def _are_masks(ours: Array, theirs: Array) -> Array:
    """Two masks are the same number, or one is as low as can be, or one is the other's clamped form."""
    found = (ours <= MASKED) & (theirs <= MASKED)
    lower, upper = np.minimum(ours[found], theirs[found]), np.maximum(ours[found], theirs[found])
    is_clamped = _is_near(upper, _CLAMPED, _SCORES) & (lower / 3 < upper)
    stands_in = (lower == upper) | (lower <= _LOWEST) | is_clamped
    found[found.copy()] = is_mask(lower) & is_mask(upper) & stands_in
    return found


def epsilon(dtype: np.dtype[Any]) -> float:
    """The rounding of a number that was computed in float32 and is stored in this type."""
    return 0.0 if dtype.kind in "biu" else _EPSILONS.get(dtype.name, _EPSILONS["float32"])


def is_float(array: Array) -> bool:
    return array.dtype.kind in "fc" or tensors.is_float(tensors.element_for(array.dtype))


def _must_be_equal(ours: Array, theirs: Array) -> bool:
    return bool({ours.dtype.kind, theirs.dtype.kind} & set("OUS")) or not (is_float(ours) or is_float(theirs))


def error(ours: Array, theirs: Array, scale: Scale = None) -> float:
    """The largest difference as a share of its scale, or the overall one if that is more.

    Integers and texts are 0 apart if they are equal. What cannot be told in numbers is infinite.
    """
    if ours.shape != theirs.shape:
        return math.inf
    if not ours.size or np.array_equal(ours, theirs):
        return 0.0
    if _must_be_equal(ours, theirs):
        return math.inf
    gap = Gap.between(ours, theirs)
    largest = float(gap.shares(scale).distances.max())
    return max(largest, gap.overall(scale)) if math.isfinite(largest) else math.inf


def decibels(noise: float) -> float:
    """The ratio of signal to noise; infinite without any noise."""
    return -10 * math.log10(noise) if noise > 0 else math.inf


def farthest(ours: Array, theirs: Array) -> int:
    """The flat position of the largest difference, in tensors of one shape that are not empty."""
    if _must_be_equal(ours, theirs):
        return int(np.argmax(ours != theirs))
    return int(Gap.between(ours, theirs).shares(None).distances.argmax())


def as_table(output: Any) -> Any:
    """ZipMap's map for each row as one tensor, with the classes in ascending order. All else stays."""
    if not (isinstance(output, list) and output and all(isinstance(row, dict) for row in output)):
        return output
    keys = sorted(output[0])
    if any(row.keys() != output[0].keys() for row in output):
        return output
    return np.array([[row[key] for key in keys] for row in output], np.float32)


def difference(ours: Any, theirs: Any, bound: float, who: str, scale: Scale = None) -> str:
    """How two outputs differ by more than `bound`, going on from their name; empty if they do not."""
    ours = as_table(ours) if isinstance(theirs, np.ndarray) else ours
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        items = (difference(*pair, bound, who, scale) for pair in zip(ours, theirs, strict=True))
        return next(filter(None, items), "")
    if isinstance(ours, dict) and isinstance(theirs, dict) and ours.keys() == theirs.keys():
        ours, theirs = (np.array([side[key] for key in ours]) for side in (ours, theirs))
    if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray):
        return in_words(ours, theirs, bound, who, scale) if error(ours, theirs, scale) > bound else ""
    return "" if ours is None and theirs is None else f"is not what it is in {who}"


def in_words(ours: Array, theirs: Array, bound: float, who: str, scale: Scale = None) -> str:
    """How much two tensors differ, and where. It goes on from the tensor's name."""
    if ours.shape != theirs.shape:
        return f"has the shape {words.brackets(ours.shape)}, and in {who} {words.brackets(theirs.shape)}"
    if _must_be_equal(ours, theirs):
        distances = differs = np.atleast_1d(ours != theirs)
    else:
        gap = Gap.between(ours, theirs)
        shares = gap.shares(scale).distances
        differs = shares > min(bound, shares.max() / 2)
        distances = np.where(differs, gap.distances, 0)
    at = int(distances.argmax())
    place = f" at {words.brackets(np.unravel_index(at, ours.shape))}" if ours.size > 1 else ""
    worst = f"is {_shown(ours.item(at))}{place}, where {who} has {_shown(theirs.item(at))}"
    if ours.size == 1:
        return worst
    return f"{worst}; {int(differs.sum()):,} of its {ours.size:,} values differ{_region(differs)}"


def _shown(item: object) -> str:
    if isinstance(item, float):
        return words.rounded(item, 5)
    return words.shorten(repr(item), 40) if isinstance(item, str | bytes) else str(item)


def _region(differs: Array) -> str:
    """The box around the differences, if it leaves out a good part of the tensor."""
    bounds, share = [], 1.0
    for axis, size in enumerate(differs.shape):
        hit = np.flatnonzero(differs.any(tuple(other for other in range(differs.ndim) if other != axis)))
        start, end = (int(hit[0]), int(hit[-1]) + 1) if hit.size else (0, size)
        share *= (end - start) / size
        bounds.append(":" if end - start == size else f"{start}:{end}" if end - start > 1 else str(start))
    return f", all within {words.brackets(bounds)}" if share < 0.8 and differs.sum() > 1 else ""


def between_logits(ours: Array, theirs: Array) -> tuple[float, float]:
    """The rows' mean KL divergence of our softmax from theirs, and their share with the same largest."""
    with np.errstate(all="ignore"):
        ours_log, theirs_log = _log_softmax(ours), _log_softmax(theirs)
        chances = np.exp(theirs_log)
        terms = np.where(chances > 0, chances * (theirs_log - ours_log), 0)
    return max(float(terms.sum(-1).mean()), 0.0), float((ours.argmax(-1) == theirs.argmax(-1)).mean())


def _log_softmax(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))
