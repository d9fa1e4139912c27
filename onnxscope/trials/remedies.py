"""What decides a fault, and the feeds that may avoid it: those that it spells out, and guesses."""

import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from onnxscope.base import words
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.diagnosis.rules.feed_swap import swapped_with
from onnxscope.diagnosis.rules.index_out_of_range import padding_mask
from onnxscope.inputs.decoder import mended, without_repeated_tokens
from onnxscope.inputs.resizing import Axis, FeedValues, differing_axes, size_of, swappable
from onnxscope.operators.terms import Conflict, Ref, Term
from onnxscope.sizing.dimensions import Dimensions
from onnxscope.sizing.expressions import dimensions_in
from onnxscope.sizing.space import Space, nearest
from onnxscope.trace.steps import Step
from onnxscope.trials.knobs import (
    Candidate,
    Knob,
    Knobs,
    ValueKnob,
    decoder_knobs,
    renumbered,
    sized,
    swapped,
    turn,
)
from onnxscope.trials.offenders import mended_elements

_MOST_KNOBS = 8
_MOST_PAIRS = 6
_FACTORS = (2.0, 0.5, 4.0, 0.25, 16.0, -1.0)


class Fault:
    """A finding, and the numbers in the feeds that it depends on."""

    def __init__(
        self, report: Report, finding: Finding, before_walk: Callable[[], None] = lambda: None
    ) -> None:
        self.report, self.evidence, self.finding = report, report.evidence, finding
        self._before_walk = before_walk
        self.provenance, self.trace = report.evidence.provenance, report.evidence.trace
        self.step = finding.symptom.step if finding.symptom else None
        self.feeds: FeedValues = self.trace.feeds.values
        self.all_knobs = Knobs(self.trace.model, self.feeds, squares=finding.rule != "odd-size")
        self.decoder_knobs = decoder_knobs(self.trace.model, self.feeds)

    @cached_property
    def conflict(self) -> Conflict | None:
        return next(iter(self.evidence.conflicts(self.step)), None) if self.step else None

    @cached_property
    def deciding(self) -> list[Ref]:
        """The axes, elements and data of the feeds that the fault depends on."""
        step, refs = self.step, list(self.finding.roots)
        has_sides = self.conflict is not None and self.conflict.kind != "rank"
        if step and step.failure and (has_sides or not refs):
            refs += self.evidence.involved(step)
        return self.provenance.feeds_behind(refs)

    @cached_property
    def depends_on_data(self) -> bool:
        """Whether the fault goes through the data, so that a size which works here may not always."""
        return self._counted is None and any(self._is_data(ref) for ref in self.deciding)

    def is_cut_away(self, feeds: FeedValues) -> bool:
        """Whether these feeds are too short for an element that the fault depends on, unless a mask's."""
        places = [
            (np.unravel_index(ref.at, ref.value.shape), getattr(feeds.get(ref.value.name), "shape", ()))
            for ref in self.deciding
            if ref.kind == "element" and self._counted is None and self._is_data(ref._replace(kind="data"))
        ]
        return any(at >= size for place, shape in places for at, size in zip(place, shape, strict=False))

    @cached_property
    def space(self) -> Space:
        """A size that is fed as 1 is meant to be broadcast, unless a finding is about that."""
        space = Space(Dimensions(self.trace.model, self.feeds, generated=False), self._before_walk)
        ones = {name for name, size in space.dimensions.given.items() if size == 1}
        blamed = {place.spec for finding in self.report.findings for place in finding.symptoms}
        space.may_stretch = lambda check: (
            check.node not in blamed
            and any(set() < set(dimensions_in(side)) <= ones for side in (check.left, check.right))
        )
        return space

    @cached_property
    def mended(self) -> list[Candidate]:
        """The feeds without the elements that any node refuses."""
        return list(mended_elements(self.report))

    def as_turn(self, candidate: Candidate) -> Candidate:
        """The same feeds as the turn of a knob, if they are one, so that their neighbours are run too."""
        axes = [] if candidate.changes else differing_axes(self.feeds, candidate.feeds)
        sizes = {axis: size_of(candidate.feeds, axis) for axis in axes}
        for lead in [axis for axis in axes if axis in self.all_knobs.free][:1]:
            for knob in self.all_knobs.sizing(lead):
                if {axis: sizes[lead] + offset for axis, offset in knob.offsets} == sizes:
                    return replace(candidate, knob=knob, number=sizes[lead], remark="")
        return candidate

    @property
    def needs_one_size(self) -> bool:
        """Whether a size must equal a constant, and not only stay within a bound."""
        conflict = self.conflict
        if not (
            conflict and conflict.right and conflict.holds is operator.eq and conflict.kind == "mismatch"
        ):
            return False
        sides = [self.provenance.feeds_behind(side.sources) for side in (conflict.left, conflict.right)]
        is_fixed = any(all(map(self.provenance.is_fixed, feeds)) for feeds in sides)
        return is_fixed and self.finding.rule != "clamped-slice"

    @cached_property
    def _counted(self) -> Ref | None:
        """The axis of a feed along which the indices count up, as positions do."""
        conflict = self.conflict
        if not (conflict and conflict.kind == "index" and conflict.left.ref):
            return None
        indices = conflict.left.ref.value
        for at in reversed(range(len(indices.shape))):
            length = self.provenance.root(Ref("axis", indices, at))
            if length.value.role == "input" and length.kind == "axis" and indices.shape[at] > 2:
                rows = np.moveaxis(self.provenance.read(indices), at, 0).reshape(indices.shape[at], -1)
                if (np.diff(rows.max(axis=1)) == 1).all():
                    return length
        return None

    def _is_data(self, ref: Ref) -> bool:
        """A mask of 0 and 1 is not: what it says is a length."""
        array = self.feeds.get(ref.value.name)
        if ref.kind == "axis" or not isinstance(array, np.ndarray):
            return False
        if array.dtype.kind in "iub":
            return ref.kind == "data" and not np.isin(array, (0, 1)).all()
        return ref.kind == "data" or array.dtype.kind == "O"

    def is_float(self, name: str) -> bool:
        array = self.feeds.get(name)
        return isinstance(array, np.ndarray) and array.dtype.kind == "f"

    @cached_property
    def knobs(self) -> list[Knob]:
        """The likeliest first: each deciding number's simplest knob before any number's second."""
        order = sorted(self.deciding, key=lambda ref: (ref.kind == "axis", ref.kind == "axis" and not ref.at))
        order = [self._counted] if self._counted else order
        choices = [knobs for ref in order[:64] if (knobs := self.all_knobs.turning(ref))]
        if not choices:
            names = {ref.value.name for ref in self.deciding} or set(self.finding.inputs)
            axes = [axis for axis in reversed(self.all_knobs.free) if axis.feed in names]
            choices = [list(self.all_knobs.sizing(axis)) for axis in axes]
        ranked = [knob for rank in range(7) for knobs in choices for knob in knobs[rank : rank + 1]]
        return [*self.decoder_knobs, *dict.fromkeys(ranked)][:_MOST_KNOBS]


def evident(fault: Fault) -> Iterator[Candidate]:
    """Changes that the fault spells out."""
    yield from _for_a_decoder(fault)
    if fault.finding.rule == "feed-swap":
        yield swapped(fault.feeds, *fault.finding.inputs)
    if fault.step and fault.step.failure and fault.step.op == "Reshape":
        yield from sized(fault.feeds, _as_in_the_target(fault, fault.step))
    if fault.finding.kind == "bad-feed":
        yield from sized(fault.feeds, _declared_sizes(fault))
        yield from _agreeing(fault)
    conflict = fault.conflict
    if conflict and conflict.kind == "index" and conflict.left.ref and conflict.right:
        yield from _swapped_indices(fault, conflict.left.ref, conflict.right.number)
        yield from _padded_on_the_right(fault, conflict.left.ref)
    if fault.finding.rule == "unknown-category" or (conflict and conflict.kind in ("index", "division")):
        yield from fault.mended
    if conflict and conflict.kind in ("mismatch", "operand") and conflict.right:
        yield from _transposed(fault, conflict.left, conflict.right)
        yield from _transposed(fault, conflict.right, conflict.left)
    # A negative position may also work further down, but only because it then counts from the end.
    negative = [knob for knob in fault.knobs if isinstance(knob, ValueKnob) and knob.given < 0]
    yield from filter(None, (turn(knob, fault.feeds, 0) for knob in negative))


def _for_a_decoder(fault: Fault) -> Iterator[Candidate]:
    model = fault.trace.model
    if feeds := without_repeated_tokens(model, fault.feeds):
        yield Candidate(feeds, ("feed only the tokens that are not in the cache",), swaps=True)
    for feeds in mended(model, fault.feeds):
        yield Candidate(feeds, renumbered(fault.feeds, feeds), is_indivisible=True)
    conflict = fault.conflict
    if conflict and conflict.right and conflict.kind in ("mismatch", "index"):
        surplus = abs(conflict.left.number - conflict.right.number) + (conflict.kind == "index")
        turned = (turn(knob, fault.feeds, knob.given - surplus) for knob in fault.decoder_knobs)
        yield from filter(None, turned)


def _declared_sizes(fault: Fault) -> dict[Axis, int]:
    sizes: dict[Axis, int] = {}
    for name, array in fault.feeds.items():
        dims = fault.trace.model.feedable[name].dims or ()
        if len(dims) == getattr(array, "ndim", None):
            sizes |= {Axis(name, at): dim for at, dim in enumerate(dims) if isinstance(dim, int)}
    return sizes


def _as_in_the_target(fault: Fault, reshape: Step) -> dict[Axis, int]:
    """The sizes of a constant target, for the feeds' axes that stand in the same places, if several do."""
    data, *target = reshape.inputs
    if not (target and target[0].is_literal):
        return {}
    sizes: dict[Axis, int] = {}
    for at, size in enumerate(fault.provenance.read(target[0]).ravel().tolist()[: len(data.shape)]):
        root = fault.provenance.root(Ref("axis", data, at))
        axis = Axis(root.value.name, root.at)
        if size > 0 and size != data.shape[at] and root.kind == "axis" and axis in fault.all_knobs.free:
            sizes |= dict.fromkeys(fault.all_knobs.sizing(axis)[0].axes, size)
    return sizes if len({axis.at for axis in sizes}) > 1 else {}


def _agreeing(fault: Fault) -> Iterator[Candidate]:
    """Give a named dimension one size. The first input is usually the data, but a 1 yields to any other."""
    for disagreement in fault.trace.feeds.faults:
        axes = [axis for axis, dim in fault.all_knobs.free.items() if dim and dim == disagreement.dimension]
        axes.sort(key=lambda axis: list(fault.trace.model.feedable).index(axis.feed))
        sizes = [size_of(fault.feeds, axis) for axis in axes]
        for size in sorted(dict.fromkeys(sizes), key=lambda size: size <= 1):
            yield from sized(fault.feeds, dict.fromkeys(axes, size))


def _swapped_indices(fault: Fault, index: Ref, rows: int) -> Iterator[Candidate]:
    fed = fault.provenance.root(index).value
    is_array = fed.role == "input" and isinstance(fault.feeds.get(fed.name), np.ndarray)
    if is_array and rows > 0 and (other := swapped_with(fault.evidence, fed, rows)):
        yield swapped(fault.feeds, fed.name, other)


def _padded_on_the_right(fault: Fault, index: Ref) -> Iterator[Candidate]:
    """Move each row's padding to its end, in the mask and in the feeds of its shape."""
    mask = padding_mask(fault.evidence, index)
    if mask is None or fault.provenance.link(index).number >= 0:
        return
    order = np.argsort(fault.feeds[mask.name] == 0, axis=-1, kind="stable")
    moved = {
        name: np.take_along_axis(feed, order, -1)
        for name, feed in fault.feeds.items()
        if getattr(feed, "shape", None) == order.shape
    }
    change = f"pad {words.listing(list(moved))} on the right"
    yield Candidate(fault.feeds | moved, (change,), mends_the_data=True, is_indivisible=True)


def _transposed(fault: Fault, have: Term, want: Term) -> Iterator[Candidate]:
    """A feed that has the size that a constant asks for, but on another axis."""
    root = have.ref and fault.provenance.root(have.ref)
    if not (root and root.kind == "axis" and root.at and root.value.role == "input"):
        return
    name, shape = root.value.name, root.value.shape
    first = int(len(shape) > 2)  # the batch stays in front, but a matrix may be the wrong way round
    if fault.provenance.feeds_behind(want.sources) or want.number not in shape[first:]:
        return
    order = list(range(len(shape)))
    order.insert(root.at, order.pop(shape.index(want.number, first)))
    transposed = np.ascontiguousarray(fault.feeds[name].transpose(order))
    change = f"transpose {name} by {tuple(order)}, to {words.brackets(transposed.shape)}"
    yield Candidate(fault.feeds | {name: transposed}, (change,), swaps=True)


def calculated(fault: Fault) -> Iterator[Candidate]:
    """The nearest sizes at which the formulas of the whole model see no fault."""
    if any(isinstance(knob, ValueKnob) for knob in fault.knobs[:1]):
        return  # a setting is easier to change than a size
    dimensions = fault.space.dimensions
    point = nearest(fault.space, dimensions.given) if dimensions.axes else None
    sizes = dimensions.sizes_at(point) if point else {}
    changed = {axis: size for axis, size in sizes.items() if size != size_of(fault.feeds, axis)}
    for candidate in sized(fault.feeds, changed):
        yield fault.as_turn(replace(candidate, remark=_common_factor(fault, changed), is_foreseen=True))


def _common_factor(fault: Fault, sizes: dict[Axis, int]) -> str:
    factor = math.gcd(*sizes.values())
    stride = factor & -factor  # the largest power of 2 in it
    return f"which are multiples of {stride}" if fault.finding.rule == "odd-size" and stride > 1 else ""


def guessed(fault: Fault) -> Iterator[Candidate]:
    """Where no formula holds: take the other side's number, its difference or its ratio."""
    conflict = fault.conflict
    if conflict and conflict.right and conflict.kind in ("mismatch", "index"):
        sides = conflict.left.number, conflict.right.number
        for knob in fault.knobs if all(isinstance(side, int) for side in sides) else ():
            numbers = [number for pair in (sides, sides[::-1]) for number in _like(knob.given, *pair)]
            numbers.sort(key=lambda number: abs(number - knob.given))
            yield from filter(None, (turn(knob, fault.feeds, number) for number in dict.fromkeys(numbers)))
    yield from _swaps(fault)


def _swaps(fault: Fault) -> Iterator[Candidate]:
    """Two feeds of one type and rank, which the declared shapes do not tell apart."""
    arrays = dict([(name, a) for name, a in fault.feeds.items() if isinstance(a, np.ndarray)][:16])
    pairs = [
        (one, other)
        for one, other in swappable(arrays)
        if arrays[one].ndim == arrays[other].ndim and arrays[one].shape != arrays[other].shape
        if {one, other} & set(fault.finding.inputs)
    ]
    yield from (swapped(fault.feeds, *pair) for pair in pairs[:_MOST_PAIRS])


def scaled(fault: Fault) -> Iterator[Candidate]:
    """Other data, so that something passes a threshold."""
    names = dict.fromkeys(ref.value.name for ref in fault.deciding if ref.kind != "axis")
    for factor in _FACTORS:
        for name in filter(fault.is_float, names):
            with np.errstate(over="ignore"):
                scaled = np.asarray(fault.feeds[name] * factor, fault.feeds[name].dtype)
            yield Candidate(fault.feeds | {name: scaled}, (f"multiply {name} by {factor:g}",))


def _like(given: int, have: int, want: int) -> list[int]:
    """What a number would have to be to turn `have` into `want`, if `have` follows it simply."""
    by_ratio = [given * want // have] if have and given * want % have == 0 else []
    return [want, given + want - have, *by_ratio]
