"""What a fault suggests about feeds that might work. These are guesses, for the search to try."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from onnxscope import words
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.padding import padding_mask
from onnxscope.diagnosis.report import Report
from onnxscope.diagnosis.swaps import swapped_with
from onnxscope.diagnosis.symptoms.silent import broadcast_axes
from onnxscope.diagnosis.wording.operands import written
from onnxscope.inputs.decoder import mended
from onnxscope.provenance import categories
from onnxscope.provenance.conditions import Conflict
from onnxscope.provenance.solve import Formula
from onnxscope.provenance.terms import Ref, Term
from onnxscope.repair.knobs import (
    Axis,
    FeedValues,
    Knob,
    Knobs,
    ValueKnob,
    decoder_knobs,
    size_of,
    with_sizes,
)

Demand = tuple[list[Term], Callable[..., bool]]  # some numbers, and what they must satisfy

_MOST_KNOBS = 8
_MOST_PAIRS = 6
_STRIDES = (2, 4, 8, 16, 32, 64)
_FACTORS = (2.0, 0.5, 4.0, 0.25, 16.0, -1.0)


@dataclass(frozen=True)
class Candidate:
    feeds: FeedValues
    changes: tuple[str, ...] = ()  # what was done to the values; a change of shape speaks for itself
    knob: Knob | None = None  # the one that was turned, and to which number
    number: int = 0
    swaps: bool = False  # whether two feeds, or two axes, changed places
    mends_the_data: bool = False  # whether the very value at fault was changed, so that it is no chance


def turn(knob: Knob, feeds: FeedValues, number: int) -> Candidate | None:
    changed = None if number == knob.given else knob.turned(feeds, number)
    if changed is None:
        return None
    changes = (_value_change(knob, number),) if isinstance(knob, ValueKnob) else ()
    return Candidate(changed, changes, knob, number)


def _value_change(knob: ValueKnob, number: int) -> str:
    if knob.position is not None:
        return f"change {knob.name} from {knob.given} to {number}"
    if number > knob.given:
        return f"raise the values of {knob.name} to at least {number}"
    return f"lower the values of {knob.name} to at most {number}"


class Suggestions:
    """For the first fault of a report."""

    def __init__(self, report: Report, fault: Finding) -> None:
        self._evidence, self._fault = report.evidence, fault
        self._provenance, self._trace = report.evidence.provenance, report.evidence.trace
        self._step = fault.symptom.step if fault.symptom else None
        self.feeds: FeedValues = self._trace.feeds.values
        self._knobs = Knobs(self._trace.model, self.feeds)
        self._decoder_knobs = decoder_knobs(self._trace.model, self.feeds)

    @cached_property
    def _conflict(self) -> Conflict | None:
        return next(iter(self._evidence.conflicts(self._step)), None) if self._step else None

    @cached_property
    def _deciding(self) -> list[Ref]:
        """The axes, elements and data of the feeds that the fault depends on."""
        step, refs = self._step, list(self._fault.roots)
        if step and step.failure and not (refs and self._conflict and self._conflict.kind == "rank"):
            refs += self._evidence.involved(step)
        return self._provenance.feeds_behind(refs)

    @cached_property
    def depends_on_data(self) -> bool:
        """Whether the fault goes through the data, so that a size which works here may not always."""
        return self._counted is None and any(self._is_data(ref) for ref in self._deciding)

    @cached_property
    def _counted(self) -> Ref | None:
        """The axis of a feed along which the indices count up, as positions do."""
        conflict = self._conflict
        if not (conflict and conflict.kind == "index" and conflict.left.ref):
            return None
        indices = conflict.left.ref.value
        for at in reversed(range(len(indices.shape))):
            length = self._provenance.root(Ref("axis", indices, at))
            if length.value.role == "input" and length.kind == "axis" and indices.shape[at] > 2:
                rows = np.moveaxis(self._provenance.read(indices), at, 0).reshape(indices.shape[at], -1)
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

    def _is_float(self, name: str) -> bool:
        array = self.feeds.get(name)
        return isinstance(array, np.ndarray) and array.dtype.kind == "f"

    @cached_property
    def knobs(self) -> list[Knob]:
        """The likeliest first: each deciding number's simplest knob before any number's second."""
        order = sorted(
            self._deciding, key=lambda ref: (ref.kind == "axis", ref.kind == "axis" and not ref.at)
        )
        order = [self._counted] if self._counted else order
        choices = [knobs for ref in order[:64] if (knobs := self._knobs.turning(ref))]
        if not choices:
            names = {ref.value.name for ref in self._deciding} or set(self._fault.inputs)
            axes = [axis for axis in reversed(self._knobs.free) if axis.feed in names]
            choices = [list(self._knobs.sizing(axis)) for axis in axes]
        ranked = [knob for rank in range(7) for knobs in choices for knob in knobs[rank : rank + 1]]
        return [*self._decoder_knobs, *dict.fromkeys(ranked)][:_MOST_KNOBS]

    def evident(self) -> Iterator[Candidate]:
        """Changes that the fault spells out."""
        yield from self._for_a_decoder()
        if self._fault.rule == "unknown-category":
            yield from self._known_category()
        if self._fault.kind == "bad-feed":
            yield from self._sized(self._declared_sizes())
            yield from self._agreeing()
        conflict = self._conflict
        if conflict and conflict.kind == "index" and conflict.left.ref and conflict.right:
            yield from self._in_range(conflict.left.ref, conflict.right.number)
            yield from self._padded_on_the_right(conflict.left.ref)
        if conflict and conflict.kind in ("mismatch", "operand") and conflict.right:
            yield from self._transposed(conflict.left, conflict.right)
            yield from self._transposed(conflict.right, conflict.left)
        # A negative position may also work further down, but only because it then counts from the end.
        negative = [knob for knob in self.knobs if isinstance(knob, ValueKnob) and knob.given < 0]
        yield from filter(None, (turn(knob, self.feeds, 0) for knob in negative))

    def _for_a_decoder(self) -> Iterator[Candidate]:
        for feeds in mended(self._trace.model, self.feeds):
            renumbered = [
                name
                for name, feed in feeds.items()
                if feed is not self.feeds[name]
                and feed.shape == self.feeds[name].shape
                and not np.array_equal(feed, self.feeds[name])
            ]
            yield Candidate(feeds, tuple(f"make {name} go on from the cache" for name in renumbered))
        conflict = self._conflict
        if conflict and conflict.right and conflict.kind in ("mismatch", "index"):
            surplus = abs(conflict.left.number - conflict.right.number) + (conflict.kind == "index")
            turned = (turn(knob, self.feeds, knob.given - surplus) for knob in self._decoder_knobs)
            yield from filter(None, turned)

    def _known_category(self) -> Iterator[Candidate]:
        stray, encoder = self._fault.roots[0], self._fault.origin
        name, array = stray.value.name, self.feeds.get(stray.value.name)
        if encoder and stray.value.role == "input" and isinstance(array, np.ndarray):
            given, known = array.item(stray.at), categories.known_for(encoder.spec, array)
            for category in categories.nearest(given, known) or known[:1]:
                changed = array.copy()
                changed.flat[stray.at] = category
                change = f"change {stray.name} from {written(given)} to {written(category)}"
                yield Candidate(self.feeds | {name: changed}, (change,), mends_the_data=True)

    def _sized(self, sizes: dict[Axis, int]) -> Iterator[Candidate]:
        differs = any(size_of(self.feeds, axis) != size for axis, size in sizes.items())
        if differs and (feeds := with_sizes(self.feeds, sizes)):
            yield Candidate(feeds)

    def _declared_sizes(self) -> dict[Axis, int]:
        sizes: dict[Axis, int] = {}
        for name, array in self.feeds.items():
            dims = self._trace.model.feedable[name].dims or ()
            if len(dims) == getattr(array, "ndim", None):
                sizes |= {Axis(name, at): dim for at, dim in enumerate(dims) if isinstance(dim, int)}
        return sizes

    def _agreeing(self) -> Iterator[Candidate]:
        """Give a named dimension one size: the one that most feeds have, and of equals the larger."""
        for fault in self._trace.feeds.faults:
            axes = [axis for axis, dim in self._knobs.free.items() if dim and dim == fault.dimension]
            sizes = [size_of(self.feeds, axis) for axis in axes]
            for size in sorted(set(sizes), key=lambda size: (sizes.count(size), size), reverse=True):
                yield from self._sized(dict.fromkeys(axes, size))

    def _in_range(self, index: Ref, rows: int) -> Iterator[Candidate]:
        root = self._provenance.root(index)
        name, array = root.value.name, self.feeds.get(root.value.name)
        if root.value.role != "input" or not isinstance(array, np.ndarray) or rows < 1:
            return
        if other := swapped_with(self._evidence, root.value, rows):
            yield self._swap(name, other)
        if array.size > 1:
            clipped = np.asarray(array.clip(0, rows - 1))
            yield Candidate(self.feeds | {name: clipped}, (f"keep {name} between 0 and {rows - 1}",))

    def _padded_on_the_right(self, index: Ref) -> Iterator[Candidate]:
        """Move each row's padding to its end, in the mask and in the feeds of its shape."""
        mask = padding_mask(self._evidence, index)
        if mask is None or self._provenance.link(index).number >= 0:
            return
        order = np.argsort(self.feeds[mask.name] == 0, axis=-1, kind="stable")
        moved = {
            name: np.take_along_axis(feed, order, -1)
            for name, feed in self.feeds.items()
            if getattr(feed, "shape", None) == order.shape
        }
        change = f"pad {words.listing(list(moved))} on the right"
        yield Candidate(self.feeds | moved, (change,), mends_the_data=True)

    def _transposed(self, have: Term, want: Term) -> Iterator[Candidate]:
        """A feed that has the size that a constant asks for, but on another axis."""
        root = have.ref and self._provenance.root(have.ref)
        if not (root and root.kind == "axis" and root.at and root.value.role == "input"):
            return
        name, shape = root.value.name, root.value.shape
        if self._provenance.feeds_behind(want.sources) or want.number not in shape[1:]:
            return
        order = list(range(len(shape)))
        order.insert(root.at, order.pop(shape.index(want.number, 1)))
        transposed = np.ascontiguousarray(self.feeds[name].transpose(order))
        change = f"transpose {name} by {tuple(order)}, to {words.brackets(transposed.shape)}"
        yield Candidate(self.feeds | {name: transposed}, (change,), swaps=True)

    def _swap(self, one: str, other: str) -> Candidate:
        swapped = self.feeds | {one: self.feeds[other], other: self.feeds[one]}
        return Candidate(swapped, (f"swap {one} and {other}",), swaps=True)

    def calculated(self) -> Iterator[Candidate]:
        """The nearest numbers that get past the failing node, by the formulas of this run."""
        for terms, accept in self._demands():
            for formula in Formula.all_of(self._provenance, terms):
                numbers = [formula.nearest(accept, direction) for direction in (1, -1)]
                found = sorted((n for n in numbers if n is not None), key=lambda n: abs(n - formula.given))
                for knob in self._knobs.turning(formula.leaves[0])[:3]:
                    yield from filter(None, (turn(knob, self.feeds, number) for number in found))

    def _demands(self) -> Iterator[Demand]:
        conflict = self._conflict
        if conflict and conflict.right and conflict.kind == "mismatch":
            yield from _demanding(conflict.left, conflict.right, conflict.holds)
        elif conflict and conflict.right and conflict.kind == "index":
            yield [conflict.left, conflict.right], lambda index, rows: -rows <= index < rows
        elif conflict and conflict.kind != "rank":
            yield [conflict.left, Term(0)], operator.gt
        for root in self._fault.roots[:1] if self._fault.births or self._fault.kind == "non-finite" else ():
            yield [self._provenance.link(root), Term(0)], operator.gt
        if self._step and not self._step.failure and self._fault.kind == "shape-mismatch":
            for axis, size in broadcast_axes(self._step):
                yield from _demanding(Term(1, ref=axis), Term(size), operator.eq)

    def guessed(self) -> Iterator[Candidate]:
        """Where no formula holds: take the other side's number, its difference or its ratio."""
        conflict = self._conflict
        if conflict and conflict.right and conflict.kind in ("mismatch", "index"):
            sides = conflict.left.number, conflict.right.number
            for knob in self.knobs if all(isinstance(side, int) for side in sides) else ():
                numbers = [number for pair in (sides, sides[::-1]) for number in _like(knob.given, *pair)]
                numbers.sort(key=lambda number: abs(number - knob.given))
                yield from filter(None, (turn(knob, self.feeds, number) for number in dict.fromkeys(numbers)))
        yield from self._swaps()

    def _swaps(self) -> Iterator[Candidate]:
        """Two feeds of one type and rank, which the declared shapes do not tell apart."""
        arrays = {name: a for name, a in self.feeds.items() if isinstance(a, np.ndarray)}
        pairs = [
            (one, other)
            for (one, a), (other, b) in combinations(list(arrays.items())[:16], 2)
            if (a.dtype, a.ndim) == (b.dtype, b.ndim) and a.shape != b.shape
            if {one, other} & set(self._fault.inputs)
        ]
        yield from (self._swap(*pair) for pair in pairs[:_MOST_PAIRS])

    def rounded(self) -> Iterator[Candidate]:
        """Round every side of an image up to a usual stride, since each may be wrong in its own way."""
        sides = [axis for axis in self._knobs.free if axis.at and axis.feed in self._fault.inputs]
        for stride in _STRIDES if len(sides) > 1 else ():
            sides_and_kin = [axis for side in sides for axis in self._knobs.sizing(side)[0].axes]
            yield from self._sized(
                {axis: -(-size_of(self.feeds, axis) // stride) * stride for axis in sides_and_kin}
            )

    def scaled(self) -> Iterator[Candidate]:
        """Other data, so that something passes a threshold."""
        names = dict.fromkeys(ref.value.name for ref in self._deciding if ref.kind != "axis")
        for factor in _FACTORS:
            for name in filter(self._is_float, names):
                with np.errstate(over="ignore"):
                    scaled = np.asarray(self.feeds[name] * factor, self.feeds[name].dtype)
                yield Candidate(self.feeds | {name: scaled}, (f"multiply {name} by {factor:g}",))


def _demanding(left: Term, right: Term, holds: Callable[..., bool]) -> Iterator[Demand]:
    """Far away, leaps miss the few numbers where two sides are equal, and find where one overtakes."""
    yield [left, right], holds
    if holds is operator.eq:
        yield [left, right], operator.ge if left.number < right.number else operator.le


def _like(given: int, have: int, want: int) -> list[int]:
    """What a number would have to be to turn `have` into `want`, if `have` follows it simply."""
    by_ratio = [given * want // have] if have and given * want % have == 0 else []
    return [want, given + want - have, *by_ratio]
