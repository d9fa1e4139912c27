"""An output holds NaN or Inf.

Typical causes are the logarithm of 0, the square root of a negative number, 0 / 0, and an exponential that
overflows. The origin is the first node that made a NaN or an Inf from finite numbers, among those whose NaN
or Inf reaches the output.

An infinity that a later node removes, such as a mask before a Softmax, is harmless and is not reported. But
a NaN is reported if a Cast to an integer, an ArgMax or a comparison turns it into a number that only looks
plausible.
"""

from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.nan_and_inf import cause_and_advice, zero_from_sizes
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.numerics import NonFinite
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.operators.terms import Ref


@rule("non-finite", lesson="07-nan-and-inf.ipynb")
def word(self: Rule, evidence: Evidence, found: NonFinite) -> Finding:
    output, step = found.output, found.origin
    cause, advice = cause_and_advice(evidence, found)
    roots = numerics.behind(step) if step else [Ref("data", found.route[0])]
    if step and (zero := zero_from_sizes(evidence, step)):
        roots = [zero]
    also = []
    if evidence.plain_is_finite and not numerics.is_finite(evidence.trace, output):
        also.append(
            "a plain run has finite outputs; the values shown are stepped, each rounded to its own type"
        )
    return self.finding(
        found.message,
        "note" if found.deliberate else "warning",
        help="nothing, if the caller expects a mask of infinities here" if found.deliberate else advice,
        symptom=output.step and Place.at(output.step, output),
        origin=step and Place.at(step),
        inputs=evidence.inputs(roots),
        cause=cause,
        also=tuple(also),
        routes=(found.route,),
        roots=tuple(roots),
    )
