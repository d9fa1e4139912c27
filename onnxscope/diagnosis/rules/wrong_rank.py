"""A tensor has more or fewer axes than a node needs.

The usual cause is `squeeze()` without an axis: it removes every axis that happens to be 1, such as a batch of
one or a single detection.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.failures import Broken
from onnxscope.provenance.terms import Ref
from onnxscope.trace.steps import Value

_ADVICE = (
    "name the axis to remove, as in squeeze(-1), so that other axes of 1 stay",
    "this Squeeze runs only if the axis happens to be 1: drop it, or index the axis so that it always goes",
)


def _squeezed(value: Value) -> list[Value]:
    """The way from a Squeeze that was not told which axes to remove; empty if none shaped this value."""
    way = [value]
    while len(way) < 10_000:
        step = way[-1].step
        if way[-1].role == "alias":
            way.append(way[-1].sources[0])
        elif not step or not step.inputs or step.op in ("Reshape", "Flatten", "Shape"):
            break
        elif step.op == "Squeeze" and (
            step.frame.depth or (len(step.inputs) == 1 and not step.spec.attribute("axes"))
        ):
            return way[::-1]
        else:
            way.append(max(step.inputs, key=lambda operand: (not operand.is_literal, len(operand.shape))))
    return []


@rule("shape-mismatch", "give the tensor the axes that the node needs")
def word(self: Rule, evidence: Evidence, broken: Broken) -> Finding:
    step = broken.step
    way = next(filter(None, map(_squeezed, step.inputs)), [])
    origin = (way[0].step if way else None) or step
    return self.finding(
        f"{step.title} {broken.conflict.text}",
        help=_ADVICE[bool(origin.frame.depth)] if way else "",
        symptom=Place.at(step),
        origin=Place.at(origin),
        inputs=evidence.inputs([Ref("data", value) for value in origin.inputs]),
        cause=(f"{origin.title}: it turned {origin.inputs[0].label} into {way[0].label}",) if way else (),
        routes=(tuple(way),),
    )
