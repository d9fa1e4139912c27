"""Tell whether a constant is a size that the export froze. No name counts as evidence, and no constant alone.

It must stand where an axis arrives that follows a free dimension of an input, with the other axes fitting
in their order. And it must not be the size of a layer's weights, or of a table of irregular numbers.
"""

import itertools
import math
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from onnxscope.base import tensors
from onnxscope.base.walks import way_from
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.model import passing
from onnxscope.model.source import exporter_of
from onnxscope.operators.call import Dims, dims_of
from onnxscope.operators.terms import Conflict, Ref, Term, product
from onnxscope.trace.steps import Step, Value

LESSON = "04-frozen-by-tracing.ipynb"
REPAIR_LESSON = "12-repair-a-frozen-export.ipynb"
_RECURRENT = ("LSTM", "GRU", "RNN")
_FIRST_STATE = 4  # from this operand on, a recurrent layer takes lengths and states
_LAYERS = ("MatMul", "Gemm", "Conv", "Norm", *_RECURRENT)  # with their quantized and fused forms
_PREPARING = passing.REARRANGING | passing.CASTING | {"QuantizeLinear", "DequantizeLinear"}
_FEW_NUMBERS = 16
_MOST_READ = 2**22  # elements of a constant; of a larger one, only the range is looked at
_MOST_AXES = 12


class Holder(NamedTuple):
    """The constant tensor whose axis a size is. One that is `built` has numbers that code can make again."""

    axis: Ref
    kind: Literal["weights", "table", "built"]


def is_layer(step: Step) -> bool:
    return any(family in step.op for family in _LAYERS)


def free_dimensions(evidence: Evidence, refs: list[Ref]) -> set[object]:
    """What a caller may change of all that these numbers are computed from."""
    provenance = evidence.provenance
    fed = [ref for ref in provenance.ways(refs, lambda link: link.operands) if ref.value.role == "input"]
    named = {ref: evidence.dimension_of(ref) for ref in fed if not provenance.is_fixed(ref)}
    return {name if isinstance(name, str) else ref for ref, name in named.items()}


def _is_free(evidence: Evidence, size: Term) -> bool:
    return bool(free_dimensions(evidence, size.operands))


def lined_up(evidence: Evidence, step: Step, conflict: Conflict) -> Conflict | None:
    """A Reshape's conflict, narrowed to free axes and the constants in their place in the target."""
    given = evidence.provenance.call(step).numbers(1, "shape")
    dims = dims_of(step.inputs[0])
    if any(size.number < 0 for size in given) or len(dims) + len(given) > 2 * _MOST_AXES:
        return None
    targets = [dims[at] if size.number == 0 and at < len(dims) else size for at, size in enumerate(given)]
    followed = free_dimensions(evidence, [ref for size in targets for ref in size.operands])
    for end in (0, -1):
        while dims and targets and dims[end].number == targets[end].number:
            del dims[end], targets[end]
    lost = [size for size in dims if free_dimensions(evidence, size.operands) - followed]
    constants = [size for size in targets if not _is_free(evidence, size)]
    fitting = []
    for (front, own, back), (before, wanted, after) in itertools.product(_parts(dims), _parts(targets)):
        fixed = math.prod(size.number for size in own if size not in lost)
        is_alone = (front, back) == (before, after) and all(size in constants for size in wanted)
        if is_alone and any(size in lost for size in own) and fixed and not product(wanted).number % fixed:
            fitting.append(((fixed, not wanted, len(own), len(wanted)), own, wanted))
    if not fitting:
        return None
    _, own, wanted = min(fitting, key=lambda fit: fit[0])
    return replace(conflict, left=product(own), right=product(wanted))


def _parts(dims: Dims) -> list[tuple[int, Dims, int]]:
    """Every run of axes, between the numbers of elements before it and after it."""
    numbers = [size.number for size in dims]
    runs = itertools.combinations_with_replacement(range(len(dims) + 1), 2)
    return [(math.prod(numbers[:a]), dims[a:b], math.prod(numbers[b:])) for a, b in runs]


def other_axis(own: Term, other: Term) -> Ref | None:
    """Another axis of one side's tensor that has the other side's size, and no partner of that size."""
    ours, theirs = own.ref, other.ref
    if not (ours and ours.kind == "axis" and other.number > 1):
        return None
    shape, partners = ours.value.shape, {}
    if theirs and theirs.kind == "axis" and len(shape) - ours.at == len(theirs.value.shape) - theirs.at:
        partners = dict(enumerate(theirs.value.shape, ours.at - theirs.at))
    unpaired = (at for at, size in enumerate(shape) if size == other.number != partners.get(at))
    nearest = min(unpaired, key=lambda at: (abs(at - ours.at), -at), default=None)
    return None if nearest is None else Ref("axis", ours.value, nearest)


def is_frozen(evidence: Evidence, step: Step, conflict: Conflict) -> bool:
    others = [] if step.op == "Reshape" else [c for c in evidence.conflicts(step) if c.kind == "mismatch"]
    return all(_meets_a_frozen_size(evidence, step, each) for each in others or [conflict])


def fixes_the_batch(evidence: Evidence, made: Ref, other: Term) -> bool:
    """Whether a Reshape has put a constant first, where its operand had the size that the other side has."""
    step = made.value.step
    if not (step and step.op == "Reshape" and made.at == 0 and step.inputs[0].shape[:1] == (other.number,)):
        return False
    dimensions = free_dimensions(evidence, [Ref("axis", step.inputs[0], 0)])
    return bool(dimensions) and dimensions == free_dimensions(evidence, other.operands)


def _meets_a_frozen_size(evidence: Evidence, step: Step, conflict: Conflict) -> bool:
    if conflict.right is None:
        return False
    fixed, free = sorted((conflict.left, conflict.right), key=lambda side: _is_free(evidence, side))
    dimensions = free_dimensions(evidence, free.operands)
    if not dimensions or _is_free(evidence, fixed):
        return False
    if not fixed.operands and step.op not in ("Reshape", "Split"):
        return False  # the operator itself demands that size
    # A tensor that follows the same dimension on another axis has not lost it.
    beside = [size.ref for ref in fixed.operands if ref.kind == "axis" for size in dims_of(ref.value)]
    if dimensions <= free_dimensions(evidence, list(filter(None, beside))):
        return False
    misplaced = other_axis(free, fixed) if step.op != "Reshape" else None
    if misplaced and misplaced.value.step and not free_dimensions(evidence, [misplaced]):
        return False
    held = holder(evidence, step, fixed)
    return held is None or held.kind == "built"


def holder(evidence: Evidence, step: Step, size: Term) -> Holder | None:
    ways = evidence.provenance.ways(size.operands, lambda link: link.operands)
    axis = next((ref for ref in ways if ref.kind == "axis" and ref.value.is_literal), None)
    if axis is None:
        return None
    way = [ref.value for ref in way_from(axis, ways)]
    for value, reader in zip(way, [*(value.step for value in way[1:]), step], strict=True):
        if reader and _is_weight_of(reader, value):
            return Holder(axis, "weights")
        if reader and reader.op not in _PREPARING:
            break
    return Holder(axis, "built" if _is_regular(evidence, axis) else "table")


def _is_weight_of(step: Step, value: Value) -> bool:
    is_recurrent = any(family in step.op for family in _RECURRENT)
    return is_layer(step) and value in step.operands[1 : _FIRST_STATE if is_recurrent else None]


def _is_regular(evidence: Evidence, axis: Ref) -> bool:
    """Whether a constant is a repetition, a mask, a grid or a list of indices. Nobody learns such numbers."""
    if axis.value.is_empty or axis.value.dtype == object:
        return False
    if axis.value.shape[axis.at] == 1:
        return True
    if axis.value.content.count > _MOST_READ:
        return bool(evidence.trace.summary(axis.value).high in (0, 1))
    array = tensors.as_numbers(evidence.provenance.read(axis.value))
    if (array == array.take([0], axis.at)).all():
        return True
    if not tensors.is_float(axis.value.content.element):
        return axis.value.dtype == bool or tensors.bits_of(axis.value.content.element) > 16  # not quantized
    numbers = np.unique(array[np.isfinite(array)]).astype(float)
    if len(numbers) <= min(_FEW_NUMBERS, array.size / 2) or (numbers % 0.5 == 0).all():
        return True
    return len(numbers) > 2 and np.allclose(np.diff(numbers), numbers[1] - numbers[0], rtol=1e-2, atol=0)


def lesson(evidence: Evidence) -> str:
    """The lesson on tracing is about the older exporter."""
    return {"torchscript": LESSON, "dynamo": REPAIR_LESSON, "": ""}[exporter_of(evidence.model)]
