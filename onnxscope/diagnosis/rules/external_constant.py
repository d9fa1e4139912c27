"""A constant that holds a shape, an axis or a bound is stored as external data.

External data is a second file beside the model, which is meant for large weights. ONNX Runtime infers
shapes before it opens that file, so it refuses a model whose shapes depend on it. This happens when a model
is saved with `size_threshold=0`. The default of 1024 bytes keeps small tensors in the model's own file.
"""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.edit import EmbedSmallTensors
from onnxscope.runtime.failure import Failure


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    failure = evidence.plain_failure
    if failure and failure.reason == "external-constant" and not explained.plain_run:
        yield Symptom("external-constant", failure, explains_plain_run=True)


@rule("load-error", "save the model again with size_threshold=1024", is_about_file=True)
def word(self: Rule, evidence: Evidence, failure: Failure) -> Finding:
    what = f"The constant {failure.subject}" if failure.subject else "A constant"
    return self.finding(
        f"{what} decides a shape and lies in external data, which {evidence.runtime} does not accept",
        symptom=evidence.blamed,
        fix=Fix("move the small tensors into the model's file", (EmbedSmallTensors(),), promise="form"),
    )
