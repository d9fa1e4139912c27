"""A node is written for another opset than the one that the model declares.

Operators change: `axes` was an attribute of Unsqueeze up to opset 12 and is an input since. Editing the
number in `opset_import`, or pasting nodes from another model, converts nothing.
"""

from collections.abc import Iterator

from onnx import defs

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.graph import Node, text


def _misfit(node: Node, opset: int) -> str:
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


@rule("load-error", "export again, or put back the original opset and convert with onnx.version_converter")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    for step in evidence.open_failures:
        node = step.spec
        if step.stage != "compile" or node.domain or not (misfit := _misfit(node, node.opset)):
            continue
        fitting = [opset for opset in range(1, defs.onnx_opset_version() + 1) if not _misfit(node, opset)]
        if nearest := min(fitting, key=lambda opset: abs(opset - node.opset), default=0):
            span = f"{nearest} or {'older' if nearest < node.opset else 'newer'}"
            yield self.finding(
                f"{step.title} is written for opset {span}, and the model declares opset {node.opset}",
                symptom=Place.at(step),
                origin=Place.at(step),
                cause=(f"in opset {node.opset}, {node.op} {misfit}",),
            )
