"""Changes of the feeds that a fault spells out. The search tries them first."""

from collections.abc import Iterator

import numpy as np

from onnxscope.base import words
from onnxscope.diagnosis.families.failures import written
from onnxscope.diagnosis.rules.feed_swap import swapped_with
from onnxscope.diagnosis.rules.index_out_of_range import padding_mask
from onnxscope.inputs.decoder import mended, without_repeated_tokens
from onnxscope.inputs.resizing import Axis, size_of
from onnxscope.operators import categories
from onnxscope.operators.terms import Ref, Term
from onnxscope.trace.steps import Step
from onnxscope.trials.candidates import Candidate, renumbered, sized, swapped, turn
from onnxscope.trials.fault import Fault
from onnxscope.trials.knobs import ValueKnob


def evident(fault: Fault) -> Iterator[Candidate]:
    """Changes that the fault spells out."""
    yield from _for_a_decoder(fault)
    if fault.finding.rule == "unknown-category":
        yield from _known_category(fault)
    if fault.finding.rule == "feed-swap":
        yield swapped(fault.feeds, *fault.finding.inputs)
    if fault.step and fault.step.failure and fault.step.op == "Reshape":
        yield from sized(fault.feeds, _as_in_the_target(fault, fault.step))
    if fault.finding.kind == "bad-feed":
        yield from sized(fault.feeds, _declared_sizes(fault))
        yield from _agreeing(fault)
    conflict = fault.conflict
    if conflict and conflict.kind == "index" and conflict.left.ref and conflict.right:
        yield from _in_range(fault, conflict.left.ref, conflict.right.number)
        yield from _padded_on_the_right(fault, conflict.left.ref)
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
        yield Candidate(feeds, renumbered(fault.feeds, feeds))
    conflict = fault.conflict
    if conflict and conflict.right and conflict.kind in ("mismatch", "index"):
        surplus = abs(conflict.left.number - conflict.right.number) + (conflict.kind == "index")
        turned = (turn(knob, fault.feeds, knob.given - surplus) for knob in fault.decoder_knobs)
        yield from filter(None, turned)


def _known_category(fault: Fault) -> Iterator[Candidate]:
    stray, encoder = fault.finding.roots[0], fault.finding.origin
    name, array = stray.value.name, fault.feeds.get(stray.value.name)
    if encoder and stray.value.role == "input" and isinstance(array, np.ndarray):
        given, known = array.item(stray.at), categories.known_for(encoder.spec, array)
        for category in categories.nearest(given, known) or known[:1]:
            changed = array.copy()
            changed.flat[stray.at] = category
            change = f"change {stray.name} from {written(given)} to {written(category)}"
            yield Candidate(fault.feeds | {name: changed}, (change,), mends_the_data=True)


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


def _in_range(fault: Fault, index: Ref, rows: int) -> Iterator[Candidate]:
    root = fault.provenance.root(index)
    name, array = root.value.name, fault.feeds.get(root.value.name)
    if root.value.role != "input" or not isinstance(array, np.ndarray) or rows < 1:
        return
    if other := swapped_with(fault.evidence, root.value, rows):
        yield swapped(fault.feeds, name, other)
    if array.size > 1:
        clipped = np.asarray(array.clip(0, rows - 1))
        yield Candidate(fault.feeds | {name: clipped}, (f"keep {name} between 0 and {rows - 1}",))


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
    yield Candidate(fault.feeds | moved, (change,), mends_the_data=True)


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
