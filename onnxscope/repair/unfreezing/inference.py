"""The axes of a result, from ONNX's own inference or by regrouping the factors of an operand's axes.

A Reshape keeps the order of the elements. So each factor covers a stretch of the running product of the
sizes, and belongs to the new axis that covers the same stretch. No size is ever matched by its value.
"""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from onnx import TypeProto, checker, helper, numpy_helper, shape_inference

from onnxscope.repair.unfreezing.flow import (
    Factor,
    Flow,
    Reading,
    Size,
    Spot,
    exported,
    fixed,
    is_list_of_sizes,
    varies,
)
from onnxscope.trace.steps import Step, Value

Answer = list[Size | None]  # the axes of a result, as far as inference tells
Choose = Callable[[list[int]], int]  # picks one of some axes, the likeliest first


def inferred(flow: Flow, step: Step) -> list[list[Size]]:
    """The axes of each result. One that inference does not pass on is read off the result.

    Inference is asked twice. A constant that may be frozen goes in by name, so that it can be followed,
    and then as a number, so that what is computed from it is known not to vary.
    """
    operands = {slot: flow.axes_of(step, slot) for slot, value in enumerate(step.operands) if value}
    plain = {slot: [s if varies(s) else fixed(exported(s)) for s in axes] for slot, axes in operands.items()}
    answers = [_result_axes(flow, step, operands), _result_axes(flow, step, plain)]
    deciding = [*(size for axes in operands.values() for size in axes), *_deciding_numbers(flow, step)]
    return [
        _merged(
            flow, result, [answer.get(result.name, []) for answer in answers], deciding, operands.get(0, [])
        )
        if result and result.is_tensor
        else []
        for result in step.results
    ]


def _is_setting(flow: Flow, step: Step, slot: int) -> bool:
    return is_list_of_sizes(step.operands[slot]) and step.spec.inputs[slot] not in flow.computed


def _deciding_numbers(flow: Flow, step: Step) -> list[Size]:
    lists = [value for value in step.operands[1:] if value and is_list_of_sizes(value)]
    captured = [size for name in step.spec.captures for size in flow.axes.get(name, ())]
    return captured + [size for value in lists for size in flow.items_of(value)]


def _result_axes(flow: Flow, step: Step, operands: dict[int, list[Size]]) -> dict[str, Answer]:
    sizes = list(dict.fromkeys(size for axes in operands.values() for size in axes))
    names = {size: str(at) for at, size in enumerate(sizes) if any(factor.source for factor in size)}
    by_name = {name: size for size, name in names.items()}
    dims = {slot: [names.get(size, exported(size)) for size in axes] for slot, axes in operands.items()}
    return {
        name: [
            fixed(dim.dim_value) if dim.HasField("dim_value") else by_name.get(dim.dim_param)
            for dim in found.tensor_type.shape.dim
        ]
        for name, found in _result_types(flow, step, dims).items()
    }


def _result_types(flow: Flow, step: Step, dims: Mapping[int, Sequence[int | str]]) -> dict[str, TypeProto]:
    node, types, settings = step.spec, {}, {}
    if node.bodies or not node.schema:
        return {}
    for slot, axes in dims.items():
        value = step.operands[slot]
        if not (value and value.is_tensor):
            return {}
        types[value.name] = helper.make_tensor_type_proto(value.content.element, axes)
        if _is_setting(flow, step, slot):
            settings[value.name] = numpy_helper.from_array(flow.trace.read(value), value.name)
    imports = list(flow.trace.model.proto.opset_import)
    with suppress(shape_inference.InferenceError, checker.ValidationError, KeyError):
        return shape_inference.infer_node_outputs(node.schema, node.proto, types, settings, None, imports)
    return {}


def _merged(
    flow: Flow, result: Value, answers: list[Answer], deciding: list[Size], first: list[Size]
) -> list[Size]:
    """Without an answer, a result of its first operand's shape is taken to keep that shape."""
    answers = [answer for answer in answers if len(answer) == len(result.shape)]
    if not answers and tuple(map(exported, first)) == result.shape:
        return first
    axes = []
    for at, number in enumerate(result.shape):
        fitting = [size for answer in answers if (size := answer[at]) and exported(size) == number]
        axes.append(fitting[0] if fitting else flow.new_axis(result, at, deciding))
    return axes


class Regrouping:
    """`asked` is what the model's own target says of each new axis, with -1 for the one that is inferred."""

    def __init__(self, shape: Sequence[int], asked: Sequence[Size], choose: Choose) -> None:
        self._shape, self._asked, self._choose = shape, asked, choose
        self._starts = [1, *itertools.accumulate(shape, operator.mul)]
        self._placed: list[list[tuple[int, Factor]]] = [[] for _ in shape]

    def of(self, axes: Sequence[Size]) -> list[Size] | None:
        """The new axes; None if a factor that varies is cut where it does not divide."""
        if 0 in self._shape or not self._shape:
            return None
        start, ones = 1, 0
        for factor in itertools.chain.from_iterable(axes):
            if factor.exported > 1 and factor.source and not self._place(factor, start):
                return None
            if factor.exported == 1 and isinstance(factor.source, Reading):
                self._placed[self._axis_for_one(factor, start, ones)].append((start, factor))
            start *= factor.exported
            ones = ones + 1 if factor.exported == 1 else 0
        return [self._filled(axis) for axis in range(len(self._shape))]

    def _place(self, factor: Factor, start: int) -> bool:
        end = start * factor.exported
        parts = {
            axis: (max(start, low), min(end, high))
            for axis, (low, high) in enumerate(itertools.pairwise(self._starts))
            if max(start, low) < min(end, high)
        }
        divides = all(
            low % self._starts[axis] == high % low == self._starts[axis + 1] % high == 0
            for axis, (low, high) in parts.items()
        )
        if isinstance(factor.source, Spot) and (len(parts) > 1 or not divides):
            return True  # it is no longer followed
        if divides:
            axis = self._choose(self._open(list(parts)) or list(parts))
            low, high = parts[axis]
            divisor = factor.divisor * factor.exported * low // high
            self._placed[axis].append((low, replace(factor, exported=high // low, divisor=divisor)))
        return divides

    def _open(self, axes: list[int]) -> list[int]:
        """Those that the model computes, or else the one that it leaves to be inferred."""
        computed = [axis for axis in axes if varies(self._asked[axis])]
        return computed or [axis for axis in axes if exported(self._asked[axis]) == -1]

    def _axis_for_one(self, factor: Factor, start: int, ones_before: int) -> int:
        """A factor of 1 covers nothing, so it fits every axis that touches its place."""
        touching = [
            axis for axis in range(len(self._shape)) if self._starts[axis] <= start <= self._starts[axis + 1]
        ]
        for axis in touching:
            if any(part.source == factor.source for part in self._asked[axis]):
                return axis
        ones = [axis for axis in touching if self._shape[axis] == 1]
        same_place = ones[ones_before : ones_before + 1]
        # The last axis is seldom a batch. Elsewhere a batch leads the axis after it, as in batch × heads.
        others = sorted(touching, key=lambda axis: (axis == len(self._shape) - 1, -axis))
        return self._choose(list(dict.fromkeys([*self._open(ones), *same_place, *ones, *others])))

    def _filled(self, axis: int) -> Size:
        """The placed factors, with fixed ones for the stretches between them."""
        size: Size = ()
        reached = self._starts[axis]
        for start, factor in self._placed[axis]:
            size += (*fixed(start // reached), factor) if start > reached else (factor,)
            reached = start * factor.exported
        rest = self._starts[axis + 1] // reached
        return size + fixed(rest) if rest > 1 or not size else size
