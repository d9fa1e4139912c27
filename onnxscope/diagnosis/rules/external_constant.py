"""A shape, an axis or a bound is stored as external data.

ONNX Runtime infers shapes before it opens the data file, so it refuses such a model. This comes from saving
with `size_threshold=0`; the default of 1024 bytes keeps small tensors in the model's own file.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Fix
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.edit import EmbedSmallTensors
from onnxscope.runtime.failure import Failure


@rule("load-error", "save the model again with size_threshold=1024")
def word(self: Rule, evidence: Evidence, failure: Failure) -> Finding:
    what = f"The constant {failure.subject}" if failure.subject else "A constant"
    return self.finding(
        f"{what} decides a shape and lies in external data, which {evidence.runtime} does not accept",
        symptom=evidence.blamed,
        fix=Fix("move the small tensors into the model's file", (EmbedSmallTensors(),), keeps_numbers=True),
    )
