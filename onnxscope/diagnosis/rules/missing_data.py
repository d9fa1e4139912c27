"""The model's external data is missing or cut off.

Large models, and by default every dynamo export, keep their weights in a second file such as
`model.onnx.data`. It must lie beside the model under the name that the model gives. Nodes that do not need it
are still stepped.
"""

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.weights import UnreadableError


@rule("load-error", "copy the data file next to the model, or export with external_data=False")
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
        cause=(f"that leaves out {words.listing(list(unreadable))}",),
    )
