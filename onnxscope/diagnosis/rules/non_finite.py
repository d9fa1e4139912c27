"""An output holds NaN or Inf.

The origin is the node that first made them from finite numbers, among those whose NaN or Inf reaches the
output: a logarithm of 0, a root of a negative number, 0 / 0, an exponential that overflows. Infinities that a
later node removes, such as a mask before a Softmax, are harmless and not reported. NaN that a Cast to an
integer, an ArgMax or a comparison turns into a plausible number is reported like NaN in the output.
"""

from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.numerics import NonFinite
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.wording.nan_birth import cause_and_advice, zero_from_sizes
from onnxscope.provenance.terms import Ref


@rule("non-finite", "keep this node's operands in the range where it is defined", "07-nan-and-inf.ipynb")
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
