"""The runtime fails on the model's path, and runs the same model when it is given as bytes.

ONNX Runtime takes a name that ends in `.ort` for its own format, and cannot open a name that is not UTF-8.
The graph is sound.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.runtime.failure import Failure


@rule("load-error", "copy the model and its data to a plain path that ends in .onnx")
def word(self: Rule, evidence: Evidence, failure: Failure) -> Finding:
    return self.finding(
        f"{evidence.runtime} fails on the path {evidence.model.path}, and runs the same model given as bytes"
    )
