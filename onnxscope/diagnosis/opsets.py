"""Hold a node against the versions of its operator."""

from onnx import defs

from onnxscope.base import words
from onnxscope.model.graph import Node, text
from onnxscope.runtime.failure import Failure


def misfit(node: Node, opset: int) -> str:
    """What an opset's version of the operator objects to in a node; empty if nothing."""
    if not defs.has(node.op, opset, node.domain):
        return "does not exist"
    schema = defs.get_schema(node.op, opset, node.domain)
    given = {text(attribute.name) for attribute in node.proto.attribute}
    if extra := sorted(given - schema.attributes.keys()):
        moved = extra[0] in [operand.name for operand in schema.inputs]
        return (
            f"takes {extra[0]} as an input, not as an attribute" if moved else f"has no attribute {extra[0]}"
        )
    if len(node.inputs) > schema.max_input:
        return f"takes {words.count(schema.max_input, 'input')} at most, not {len(node.inputs)}"
    if len(node.inputs) < schema.min_input:
        return f"needs the input {schema.inputs[len(node.inputs)].name}"
    missing = [name for name, known in schema.attributes.items() if known.required and name not in given]
    return f"needs the attribute {missing[0]}" if missing else ""


def domain_of(failure: Failure) -> str:
    """The domain whose opset the runtime finds too new, as nodes name it."""
    return "" if failure.subject == "ai.onnx" else failure.subject


def is_too_new(node: Node, failure: Failure) -> bool:
    """Whether a node's operator changed after the last opset that the runtime takes for its domain."""
    if failure.reason != "opset-too-new" or not failure.versions or node.domain != domain_of(failure):
        return False
    return bool(node.schema and node.schema.since_version > failure.versions[1])


def nearest_fitting(node: Node) -> int | None:
    """For a node that does not fit the model's opset: the nearest opset that it is written for."""
    if node.domain or not misfit(node, node.opset):
        return None
    fitting = [opset for opset in range(1, defs.onnx_opset_version() + 1) if not misfit(node, opset)]
    return min(fitting, key=lambda opset: abs(opset - node.opset), default=None)
