"""A float16 result exceeds 65504, the largest number of that type, and becomes Inf.

onnxscope rounds to float16 after every node, as float16 hardware does. An ordinary run on a CPU keeps
float32 between many nodes. So it can hide the overflow, or show it only after the optimizer has rewritten
the graph.

An overflow is reported even if a later node turns the Inf back into a number, because that number is wrong.
Two kinds are harmless and are not reported: a mask that overflows to -inf on its way into a Softmax, and an
overflow that is immediately clipped to just under 65504.
"""

from onnxscope.comparing import fidelity
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.numerics import NonFinite
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.non_finite import HiddenOverflow
from onnxscope.trace.steps import Step, Value


def _as_shown(found: NonFinite | HiddenOverflow) -> tuple[str, Step | None, tuple[Value, ...]]:
    """The message, the symptom, and the way there."""
    if isinstance(found, NonFinite):
        return found.message, found.output.step, found.route
    step = found.birth.step
    assert step
    hidden = f", and {found.hidden_by.title} turns the Inf back into a number" if found.hidden_by else ""
    return f"{step.title} overflows float16{hidden}", step, (found.birth,)


@rule(
    "non-finite",
    "keep this part of the model in float32 or bfloat16, or scale its values down first",
    "07-nan-and-inf.ipynb",
)
def word(self: Rule, evidence: Evidence, found: NonFinite | HiddenOverflow) -> Finding:
    message, symptom, route = _as_shown(found)
    trace, birth, step = evidence.trace, route[0], route[0].step
    assert step
    kind, also = self.kind, []
    if level := fidelity.lowest_bad_level(trace, evidence.reruns):
        kind = "optimizer"
        also.append(
            f"a plain run on this CPU shows it from {level} up; without optimizations it carries "
            "float32 and hides it"
        )
    elif evidence.plain_is_finite:
        kind = "portability"
        message += ", when each node rounds to float16" if route[1:] else ""
        also.append(
            "a plain run on this CPU has finite outputs; the values shown are stepped, rounded as on "
            "float16 hardware"
        )
    made = numerics.oddities(trace.summary(birth))
    return self.finding(
        message,
        "warning",
        kind=kind,
        symptom=symptom and Place.at(symptom),
        origin=Place.at(step, birth),
        inputs=evidence.inputs(numerics.behind(step)),
        cause=(
            f"{step.title}: it made {made}, because float16 ends at {numerics.FLOAT16_MAX}",
            numerics.ranges(trace, step),
        ),
        also=tuple(also),
        routes=(route,),
        roots=tuple(numerics.behind(step)),
    )
