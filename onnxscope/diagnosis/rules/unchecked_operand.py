"""An operand is wrong, and the runtime does not check it.

For example, a quantized embedding returns zeros for a token id beyond its table, and a linear model accepts
too few features. The run finishes, but its numbers are not those that the model was built to give.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.dimensions import dropped
from onnxscope.diagnosis.symptoms.failures import Broken
from onnxscope.diagnosis.wording import operands


@rule("other", "give the node the operand that the model was built for")
def word(self: Rule, evidence: Evidence, broken: Broken) -> Finding:
    return self.finding(
        f"{broken.step.title} {broken.conflict.text}",
        "warning",
        also=tuple(f"the {found.text}" for found in dropped(evidence) if found.step is broken.step),
        **operands.about(evidence, broken),
    )
