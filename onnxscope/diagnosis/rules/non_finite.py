"""An output holds NaN or Inf.

The origin is the node that first made them from finite numbers, among those whose NaN or Inf reaches the
output: a logarithm of 0, a root of a negative number, 0 / 0, an exponential that overflows. Infinities that a
later node removes, such as a mask before a Softmax, are harmless and not reported. NaN that a Cast to an
integer, an ArgMax or a comparison turns into a plausible number is reported like NaN in the output.
"""

from collections.abc import Iterator

from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.nan_birth import told
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.provenance.terms import Ref


@rule("non-finite", "keep this node's operands in the range where it is defined", "07-nan-and-inf.ipynb")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    trace = evidence.trace
    for spoiled in evidence.shared(numerics.non_finite_outputs):
        output, step = spoiled.output, spoiled.origin
        taken = numerics.is_masked_softmax(trace, spoiled) or numerics.overflowed(trace, spoiled.route[0])
        if taken or (
            step and output.step in evidence.explained and any(value.is_empty for value in step.inputs)
        ):
            continue
        cause, advice = told(evidence, spoiled)
        roots = numerics.behind(step) if step else [Ref("data", spoiled.route[0])]
        hidden = "a plain run has finite outputs; the values shown are stepped, each rounded to its own type"
        yield self.finding(
            spoiled.message,
            "note" if spoiled.deliberate else "warning",
            help="nothing, if the caller expects a mask of infinities here" if spoiled.deliberate else advice,
            symptom=output.step and Place.at(output.step, output),
            origin=step and Place.at(step),
            inputs=evidence.inputs(roots),
            cause=cause,
            also=(hidden,)
            if numerics.plain_is_finite(evidence) and not numerics.is_finite(trace, output)
            else (),
            routes=(spoiled.route,),
            roots=tuple(roots),
        )
