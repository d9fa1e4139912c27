"""The model's external data is missing or cut off.

Large models, and by default every dynamo export, keep their weights in a second file such as
`model.onnx.data`. It must lie beside the model under the name that the model gives. Nodes that do not need it
are still stepped.
"""

from collections.abc import Iterator

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule("load-error", "copy the data file next to the model, or export with external_data=False")
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    unreadable = evidence.trace.interpreter.unreadable
    if unreadable:
        error = next(iter(unreadable.values()))
        unplaced = error.file and evidence.model.weights.folder is None
        yield self.finding(
            f"The model's weights cannot be read: {str(error).rstrip('.')}",
            help="pass the model's path, so that its data is found"
            if unplaced
            else ""
            if error.file
            else "export the model again",
            cause=(f"that leaves out {words.listing(list(unreadable))}",),
        )
