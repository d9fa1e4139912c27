"""The body of a Scan does not declare how many axes its outputs have.

ONNX Runtime allocates the results of a Scan before it runs the body, so it needs the rank of each of the
body's outputs. It infers them if it knows the ranks of the Scan's operands. The sizes may stay unknown.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.graph import Node
from onnxscope.model.mending import DeclareBodyOutput
from onnxscope.trace.steps import Value

Undeclared = dict[tuple[Node, int], Value]  # by the Scan and the slot of its body's output


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    failure = evidence.plain_failure
    if not (failure and failure.reason == "undeclared-rank"):
        return
    found: Undeclared = {}
    for step in evidence.steps_of("Scan"):
        for frame in step.inner[:1]:
            for slot, declared in enumerate(frame.graph.outputs):
                values = (v for v in evidence.trace.named.get(declared.name, ()) if v.frame is frame)
                if declared.dims is None and (value := next(values, None)):
                    found.setdefault((step.spec, slot), value)
    if named := [scan for (scan, _), value in found.items() if value.name == failure.subject]:
        yield Symptom("undeclared-rank", (named[0], found), explains_plain_run=True)


@rule("other", is_about_file=True)
def word(self: Rule, evidence: Evidence, facts: tuple[Node, Undeclared]) -> Finding:
    scan, found = facts
    own = [value for (node, _), value in found.items() if node is scan]
    names = words.listing([value.name for value in own])
    ranks = [f"{value.name} with {words.count(len(value.shape), 'axis', 'axes')}" for value in own]
    shapeless = [declared.name for declared in evidence.model.required if declared.dims is None]
    edits = [DeclareBodyOutput(node.id, slot, v.type, len(v.shape)) for (node, slot), v in found.items()]
    return self.finding(
        f"The body of {scan} declares no shape for {names}, and {evidence.runtime} needs at least a rank",
        place=Place(scan),
        cause=f"the model declares no shape for {words.listing(shapeless)} either" if shapeless else (),
        help=f"declare shapes for the body's outputs, whose sizes may stay unknown: {words.listing(ranks)}",
        fix=Fix(f"declare the ranks of {words.count(len(edits), 'output')}", tuple(edits), promise="form"),
    )
