"""A node is written for a different opset than the model declares.

The opset is the version of the operator definitions, and operators change between versions. For example,
`axes` was an attribute of Unsqueeze up to opset 12, and has been an input since then. Editing the number in
`opset_import`, or pasting in nodes from another model, does not convert the nodes.
"""

from collections.abc import Iterator

from onnx import defs

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.graph import Node, text
from onnxscope.trace.steps import Step


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.failures):
        if step.stage == "compile" and _nearest_fitting(step.spec):
            yield Symptom("wrong-opset", step, (step,))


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


def _nearest_fitting(node: Node) -> int | None:
    """For a node that does not fit the model's opset: the nearest opset that it is written for."""
    if node.domain or not _misfit(node, node.opset):
        return None
    fitting = [opset for opset in range(1, defs.onnx_opset_version() + 1) if not _misfit(node, opset)]
    return min(fitting, key=lambda opset: abs(opset - node.opset), default=None)


@rule("load-error")
def word(self: Rule, evidence: Evidence, step: Step) -> Finding:
    node, nearest = step.spec, _nearest_fitting(step.spec)
    assert nearest
    span = f"{nearest} or {'older' if nearest < node.opset else 'newer'}"
    return self.finding(
        f"{step.title} is written for opset {span}, and the model declares opset {node.opset}",
        help=f"if the file's opset was edited, set it back to {span}; to reach opset {node.opset}, "
        "export for it or use onnx.version_converter",
        place=Place.at(step),
        cause=f"in opset {node.opset}, {node.op} {_misfit(node, node.opset)}",
    )
