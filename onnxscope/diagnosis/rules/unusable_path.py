"""The runtime fails on the model's path, but runs the same model when it gets it as bytes.

Nothing is wrong with the graph. ONNX Runtime assumes that a file whose name ends in `.ort` is in its own
format, and it cannot open a file whose name is not valid UTF-8.
"""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.runtime.failure import Failure


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    if evidence.plain_failure and evidence.finishes("from-memory") and not explained.plain_run:
        yield Symptom("unusable-path", evidence.plain_failure, explains_plain_run=True)


@rule("load-error", "copy the model and its data to a plain path that ends in .onnx", is_about_file=True)
def word(self: Rule, evidence: Evidence, failure: Failure) -> Finding:
    return self.finding(
        f"{evidence.runtime} fails on the path {evidence.model.path}, and runs the same model given as bytes"
    )
