"""A float16 result passes 65504 and becomes Inf.

Stepping rounds to float16 after every node, as float16 hardware does. A whole run on a CPU carries float32
between many nodes and can hide the overflow, or show it only once the optimizer has rewritten the graph. It
is reported even where a later node turns the Inf back into a number, because that number is wrong. A mask
that overflows to -inf on its way into a Softmax is harmless,
and so is an overflow that is at once clipped to just under 65504.
"""

from collections.abc import Iterator

from onnx import TensorProto

from onnxscope.diagnosis import fidelity, numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_TAKES_MASKS = (
    *numerics.SOFTMAXES,
    "Max",
    "Clip",
    "Exp",
    "Attention",
    "ReduceMax",
    "Shape",
    "Equal",
    "Less",
    "Greater",
    "IsInf",
    "Where",
)


def _absorbers(trace: Trace, birth: Value) -> list[Step]:
    """The steps that take the infinities in and give finite results."""
    carrying, found = {birth.content}, []
    for step in trace.steps[birth.at + 1 :]:
        if not step.inner and any(value.content in carrying for value in step.inputs):
            spoiled = [value.content for value in step.outputs if not numerics.is_finite(trace, value)]
            carrying.update(spoiled)
            found += [] if spoiled else [step]
    return found


def _guards(trace: Trace, step: Step, birth: Value) -> bool:
    """A Clip just under the largest float16 is there to catch this, and gives what float32 would."""
    summary = (
        trace.summary(step.outputs[0])
        if step.op == "Clip" and step.outputs and birth in step.inputs
        else None
    )
    return bool(summary and max(abs(summary.low or 0), abs(summary.high or 0)) > 0.9 * numerics.FLOAT16_MAX)


def _finding(
    self: Rule, evidence: Evidence, birth: Value, message: str, symptom: Step | None, route: tuple[Value, ...]
) -> Finding:
    trace, step = evidence.trace, birth.step
    assert step
    kind, also = self.kind, []
    if level := fidelity.lowest_bad_level(trace, evidence.reruns):
        kind = "optimizer"
        also.append(
            f"a plain run on this CPU shows it from {level} up; without optimizations it carries "
            "float32 and hides it"
        )
    elif numerics.plain_is_finite(evidence):
        kind, message = (
            "portability",
            f"{message}, when each node rounds to float16" if route[1:] else message,
        )
        also.append(
            "a plain run on this CPU has finite outputs; the values shown are stepped, rounded as on "
            "float16 hardware"
        )
    return self.finding(
        message,
        "warning",
        kind=kind,
        symptom=symptom and Place.at(symptom),
        origin=Place.at(step, birth),
        inputs=evidence.inputs(numerics.behind(step)),
        cause=(
            f"{step.title}: it made {numerics.oddities(trace.summary(birth))}, because float16 ends at "
            f"{numerics.FLOAT16_MAX}",
            numerics.ranges(trace, step),
        ),
        also=tuple(also),
        routes=(route,),
        roots=tuple(numerics.behind(step)),
    )


@rule(
    "non-finite",
    "keep this part of the model in float32 or bfloat16, or scale its values down first",
    "07-nan-and-inf.ipynb",
)
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    trace, reaching = evidence.trace, False
    for spoiled in evidence.shared(numerics.non_finite_outputs):
        if numerics.overflowed(trace, spoiled.route[0]):
            reaching = True
            yield _finding(
                self, evidence, spoiled.route[0], spoiled.message, spoiled.output.step, spoiled.route
            )
    halves = (
        v for step in trace.steps for v in step.results if v and v.content.element == TensorProto.FLOAT16
    )
    seen = set()
    for birth in () if reaching else halves:
        step = birth.step
        if step and step.spec not in seen and numerics.overflowed(trace, birth):
            seen.add(step.spec)
            absorbers = _absorbers(trace, birth)
            masked = not trace.summary(birth).posinf and all(later.op in _TAKES_MASKS for later in absorbers)
            if not (masked or (absorbers and all(_guards(trace, later, birth) for later in absorbers))):
                hidden = next(
                    (
                        f", and {a.title} turns the Inf back into a number"
                        for a in absorbers
                        if a.op != "Shape"
                    ),
                    "",
                )
                yield _finding(
                    self, evidence, birth, f"{step.title} overflows float16{hidden}", step, (birth,)
                )
