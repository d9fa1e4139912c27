"""What differs between two steps of one operator, in their attributes and in their weights."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, TensorProto, helper, numpy_helper

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.files.flow import has_floats
from onnxscope.comparing.matching import orders
from onnxscope.model.graph import Node, text
from onnxscope.model.weights import is_external
from onnxscope.trace.steps import Step, Value

_FOLDED = 8  # roundings, which computing a constant before the export may add
_BODIES = (AttributeProto.GRAPH, AttributeProto.GRAPHS)
_FEW = 8


def attributes(ours: Node, theirs: Node) -> Iterator[tuple[str, str, str]]:
    """Those that differ, each with both values as text. A default counts as if it were written."""
    if ours.proto.attribute == theirs.proto.attribute and ours.opset == theirs.opset:
        return
    first, second = _attributes(ours), _attributes(theirs)
    for name in first | second:
        is_in_both = all(not node.schema or name in node.schema.attributes for node in (ours, theirs))
        if is_in_both and _comparable(first.get(name)) != _comparable(second.get(name)):
            yield _both(ours, name, first.get(name), second.get(name))


def _both(node: Node, name: str, ours: Any, theirs: Any) -> tuple[str, str, str]:
    """Of long lists, such as the thresholds of trees, only the first item that differs."""
    if isinstance(ours, list) and isinstance(theirs, list) and max(len(ours), len(theirs)) > _FEW:
        if len(ours) != len(theirs):
            return name, f"a list of {len(ours):,}", f"one of {len(theirs):,}"
        at = next(at for at, item in enumerate(ours) if _comparable(item) != _comparable(theirs[at]))
        name, ours, theirs = f"{name}[{at}]", ours[at], theirs[at]
    return name, _shown(node, name, ours), _shown(node, name, theirs)


def _attributes(node: Node) -> dict[str, Any]:
    declared = node.schema.attributes.values() if node.schema else ()
    defaults = {each.name: each.default_value for each in declared if each.default_value.type}
    written = defaults | {each.name: each for each in node.proto.attribute if each.type}
    values = {name: helper.get_attribute_value(a) for name, a in written.items() if a.type not in _BODIES}
    return {name: value for name, value in values.items() if not _changes_nothing(name, value)}


def _changes_nothing(name: str, value: Any) -> bool:
    """The defaults of sliding windows depend on the rank, so no schema holds them."""
    neutral = {"pads": 0, "output_padding": 0, "strides": 1, "dilations": 1}
    return name in neutral and isinstance(value, list) and all(item == neutral[name] for item in value)


def _comparable(value: Any) -> Any:
    """NaN becomes a text, so that it equals itself."""
    if isinstance(value, TensorProto):
        value = list(value.dims) if is_external(value) else numpy_helper.to_array(value).tolist()
    if isinstance(value, list):
        return list(map(_comparable, value))
    return "nan" if isinstance(value, float) and math.isnan(value) else value


def _shown(node: Node, name: str, value: Any) -> str:
    if value is None:
        return "the default"
    if name == "to" and node.op == "Cast":
        return tensors.type_label(tensors.tensor_type(value))
    value = _comparable(value)
    if isinstance(value, list):
        return words.shorten(words.brackets(_shown(node, "", item) for item in value), 60)
    if isinstance(value, float):
        return f"{value:.6g}"
    return text(value) if isinstance(value, bytes) else str(value)


def version(node: Node) -> int:
    """The opset in which its operator last changed."""
    return int(node.schema.since_version) if node.schema else node.opset


def defined_with(step: Step) -> list[str]:
    """The operators that ONNX defines this one by, if it does."""
    schema, body = step.spec.schema, FunctionProto()
    if schema and schema.has_function:
        body = schema.function_body
    elif schema and schema.has_context_dependent_function:
        types = [tensors.type_proto(value.type, value.shape).SerializeToString() for value in step.inputs]
        body.ParseFromString(
            schema.get_context_dependent_function(step.spec.proto.SerializeToString(), types)
        )
    return [node.op_type for node in body.node]


def is_activation_of(step: Step, fused: Step) -> bool:
    """Whether a fused node ends with this very operator, and neither has a setting that could differ."""
    names = [each.name for each in fused.spec.proto.attribute if each.name.startswith("activation_")]
    return not names and fused.spec.attribute("activation") == step.op


def are_equal(ours: Array, theirs: Array) -> bool:
    """Whether two weights are the same, as far as the narrower of their types can hold them."""
    if ours.shape != theirs.shape:
        return False
    if np.array_equal(ours, theirs):
        return True
    if not (closeness.is_float(ours) and closeness.is_float(theirs)):
        return False
    gap = closeness.Gap.between(ours, theirs)
    epsilon = max(closeness.epsilon(ours.dtype), closeness.epsilon(theirs.dtype))
    share = _FOLDED * epsilon if ours.dtype == theirs.dtype and ours.itemsize > 2 else epsilon
    return bool(gap.distances.max() <= share * gap.sizes.max())


def layouts(array: Array, like: Array) -> Iterator[Array]:
    """The ways in which another file may store the same weight."""
    if array.size == like.size:
        for order in orders(array.shape, like.shape):
            yield (array if order is None else array.squeeze().transpose(order)).reshape(like.shape)
        if array.ndim == 2 and array.shape == like.shape == array.shape[::-1]:
            yield array.T


def is_rescaled(ours: Array, theirs: Array) -> bool:
    """Whether each channel is a multiple of the other's, as folding a normalization leaves it."""
    for axis in (0, -1) if ours.ndim > 1 else ():
        first, second = (
            np.moveaxis(tensors.as_numbers(each), axis, 0).reshape(ours.shape[axis], -1).astype(np.float32)
            for each in (ours, theirs)
        )
        with np.errstate(all="ignore"):
            factors = (first * second).sum(1, keepdims=True) / (second * second).sum(1, keepdims=True)
            scaled = np.nan_to_num(factors) * second
        if first.shape[1] > 1 and closeness.error(first, scaled) < closeness.PRINTED:
            return True
    return False


def in_words(value: Value, ours: Array, theirs: Array, who: str) -> str:
    """How a weight or a constant differs. It goes on from the value's name."""
    if max(ours.size, theirs.size) <= _FEW and _numbers(ours) != _numbers(theirs):
        return f"is {_numbers(ours)}, and in {who} {_numbers(theirs)}"
    if ours.ndim == 2 and are_equal(ours, theirs.T):
        return f"is the transpose of that in {who}"
    return closeness.in_words(ours, theirs, closeness.epsilon(ours.dtype) * has_floats(value), who)


def _numbers(array: Array) -> str:
    items = [
        words.rounded(item, 6) if isinstance(item, float) else str(item) for item in array.ravel().tolist()
    ]
    return words.brackets(items) if array.ndim else items[0]
