"""A size is wrong, but no node raises an error.

onnxscope recognizes two such cases. In the first, a Slice reaches the end of its axis and gives only one
row. That row is then broadcast to exactly the number of rows that the Slice was asked for. In the second, a
Reshape with a constant target shape changes the batch size. An output then has a different size than the
input whose dimension name it shares.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.silent import SilentMismatch
from onnxscope.operators.terms import Ref
from onnxscope.provenance import story
from onnxscope.provenance.links import way_from


def _message_and_advice(mismatch: SilentMismatch) -> tuple[str, str]:
    value, meant = mismatch.axis.value, mismatch.meant
    if mismatch.kind == "stretched":
        return (
            f"{mismatch.step.title} silently repeats one row of {value.name} where {meant} were meant",
            "keep the slice inside its axis, or make what is sliced long enough",
        )
    declared = f"its axis 0 is declared as the inputs' batch, which is {meant}"
    return f"The output “{value.name}” is {value.label}, and {declared}", ""


@rule(
    "shape-mismatch",
    "compute the target from x.shape, so that the batch axis stays as it is",
    "04-frozen-by-tracing.ipynb",
)
def word(self: Rule, evidence: Evidence, mismatch: SilentMismatch) -> Finding:
    provenance, origin, step = evidence.provenance, mismatch.origin, mismatch.origin.value.step
    assert step
    route = way_from(origin, provenance.ways([mismatch.axis], lambda term: term.operands))
    roots = [origin, Ref("axis", step.inputs[0], 0)] if step.op == "Reshape" else [origin]
    message, advice = _message_and_advice(mismatch)
    return self.finding(
        message,
        "warning",
        help=advice,
        symptom=Place.at(mismatch.step),
        origin=Place.at(step, origin.value, (origin.at,)),
        inputs=evidence.inputs(roots),
        cause=(
            f"{step.title}: it made {origin.value.label} of {step.inputs[0].label}",
            *story.explain(provenance, provenance.link(origin))[0],
        ),
        routes=(route_of(route),),
        roots=tuple(roots),
        marked=frozenset(route),
        lesson="06-tables-and-loops.ipynb" if mismatch.kind == "stretched" else "",
    )
