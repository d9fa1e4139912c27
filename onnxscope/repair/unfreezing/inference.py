"""The axes of an operator that has no rule here, from ONNX's own inference."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from onnx import TypeProto, checker, helper, numpy_helper, shape_inference

from onnxscope.repair.unfreezing.factors import Size, exported, fixed, spot_of, varies
from onnxscope.repair.unfreezing.flow import Flow, is_list_of_sizes
from onnxscope.trace.steps import Step, Value

Answer = list[Size | None]  # the axes of a result, as far as inference tells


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
    names = {size: str(at) for at, size in enumerate(sizes) if varies(size) or spot_of(size)}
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
