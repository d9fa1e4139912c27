"""Spellings for any operator, which come from its schema: its defaults, its definition, and other types."""

from typing import Any

from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, TypeProto, helper

from onnxscope.base import tensors, words
from onnxscope.repair.respelling.writer import Spell, Writer

_T = TensorProto
_STAND_INS: dict[int, int] = {
    **dict.fromkeys((_T.DOUBLE, _T.FLOAT16, _T.BFLOAT16), _T.FLOAT),
    **dict.fromkeys((_T.INT8, _T.UINT8, _T.INT16, _T.UINT16, _T.UINT32, _T.INT64, _T.UINT64), _T.INT32),
}
_WIDER = (_T.DOUBLE, _T.UINT32, _T.INT64, _T.UINT64)  # than their stand-ins
# Their results depend on the range of the type itself.
_BOUND_TO_TYPE = ("Cast", "BitCast", "BitShift", "Quantize", "Dequantize", "DynamicQuantize", "QLinear")


def _defaults(writer: Writer) -> dict[str, AttributeProto]:
    known = writer.node.schema.attributes if writer.node.schema else {}
    return {name: each.default_value for name, each in known.items() if each.default_value.type}


def defaults_written_out(writer: Writer) -> str:
    given = {attribute.name for attribute in writer.node.proto.attribute}
    absent = {
        name: helper.get_attribute_value(default)
        for name, default in sorted(_defaults(writer).items())
        if name not in given and name != "auto_pad"  # which must not stand beside pads
    }
    writer.again([], [], **absent)
    return f"with {', '.join(absent)} written out" if absent else ""


def _definition(writer: Writer) -> FunctionProto | None:
    node, schema = writer.node, writer.node.schema
    if not schema or node.domain or node.is_random:
        return None
    if versions := [each for each in schema.function_opset_versions if each <= node.opset]:
        return FunctionProto.FromString(schema.get_function_with_opset_version(max(versions)))
    if versions := [each for each in schema.context_dependent_function_opset_versions if each <= node.opset]:
        types = [
            helper.make_tensor_type_proto(each.element, each.dims) if each else TypeProto()
            for each in writer.operands
        ]
        made = schema.get_context_dependent_function_with_opset_version(
            max(versions), node.proto.SerializeToString(), [each.SerializeToString() for each in types]
        )
        return FunctionProto.FromString(made)
    return None


def as_defined(writer: Writer) -> str:
    """ONNX defines many operators as a function of simpler ones."""
    function = _definition(writer)
    if not (function and function.node):
        return ""
    if any(each.type == AttributeProto.GRAPH for inner in function.node for each in inner.attribute):
        return ""
    names = {"": "", **{name: writer.input(at) for at, name in enumerate(function.input)}}
    names |= {name: writer.output(at) for at, name in enumerate(function.output) if writer.output(at)}
    given = _defaults(writer) | {attribute.name: attribute for attribute in writer.node.proto.attribute}
    for inner in function.node:
        names |= {name: writer.name(name) for name in inner.output if name not in names}
        made = NodeProto(op_type=inner.op_type, domain=inner.domain or None)
        made.input.extend(names[name] for name in inner.input)
        made.output.extend(names[name] for name in inner.output)
        for attribute in inner.attribute:
            if source := given.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
                made.attribute.append(source)
                made.attribute[-1].name = attribute.name
        writer.append(made)
    return "as the nodes by which ONNX defines it"


def _formal(formals: Any, slot: int) -> Any:
    return formals[min(slot, len(formals) - 1)]  # the last may stand for several


def in_a_common_type(writer: Writer) -> str:
    schema = writer.node.schema
    if not schema or writer.node.op.startswith(_BOUND_TO_TYPE):
        return ""
    inputs, outputs = list(writer.inputs), list(writer.outputs)
    own: dict[str, int] = {}  # by the schema's name for the type
    for slot, operand in enumerate(writer.operands):
        formal = _formal(schema.inputs, slot)
        common = operand and _STAND_INS.get(operand.element)
        if operand and common and tensors.tensor_type(common) in formal.types:
            own[formal.type_str] = operand.element
            inputs[slot] = writer.add("Cast", inputs[slot], to=common)
    kinds = {slot: _formal(schema.outputs, slot).type_str for slot, name in enumerate(outputs) if name}
    back = {slot: own[kind] for slot, kind in kinds.items() if kind in own}
    outputs = [writer.name("result") if slot in back else name for slot, name in enumerate(outputs)]
    writer.again(inputs, outputs)
    for slot, element in back.items():
        writer.add("Cast", outputs[slot], result=writer.output(slot), to=element)
    if wider := [element for element in own.values() if element in _WIDER]:
        writer.side_effect = f"other inputs may need the digits or the range of {_labels(wider)}"
    return f"in {_labels([_STAND_INS[element] for element in own.values()])}" if own else ""


def _labels(elements: list[int]) -> str:
    return words.listing(sorted({tensors.dtype_of(element).name for element in elements}))


SPELLINGS: tuple[Spell, ...] = (defaults_written_out, as_defined, in_a_common_type)
