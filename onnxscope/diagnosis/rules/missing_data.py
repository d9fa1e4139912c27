"""The file that holds the model's weights is missing or cut short.

Large models keep their weights in a second file, such as `model.onnx.data`, which ONNX calls external data.
By default, so does every export with `dynamo=True`. That file must lie beside the model, under the name
that is stored in the model. onnxscope still runs the nodes that do not need it.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.weights import UnreadableError


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    if evidence.trace.unreadable:
        yield Symptom("missing-data", evidence.trace.unreadable, explains_plain_run=True)


@rule(
    "load-error",
    "copy the data file next to the model, or export with external_data=False",
    is_about_file=True,
)
def word(self: Rule, evidence: Evidence, unreadable: dict[str, UnreadableError]) -> Finding:
    error = next(iter(unreadable.values()))
    advice = ""
    if not error.file:
        advice = "export the model again"
    elif evidence.model.weights.folder is None:
        advice = "pass the model's path, so that its data is found"
    return self.finding(
        f"The model's weights cannot be read: {str(error).rstrip('.')}",
        help=advice,
        cause=f"that leaves out {words.listing(list(unreadable))}",
    )
