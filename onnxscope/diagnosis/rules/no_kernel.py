"""The runtime has no kernel for this operator with these types.

The model is valid ONNX, but runtimes implement only some types: the CPU has no float64 Conv, for example.
"""

from collections.abc import Iterator

from onnxscope import tensors, words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule


@rule(
    "load-error",
    "convert this part of the model to float32 before export, or use a provider that has the kernel",
)
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    for step in evidence.open_failures:
        if step.stage == "compile" and "Could not find an implementation" in (step.error or ""):
            types = words.listing(
                list(dict.fromkeys(tensors.type_label(value.type) for value in step.inputs))
            )
            yield self.finding(
                f"{evidence.runtime} has no kernel for {step.title}" + (f" on {types}" if types else ""),
                help="use a newer onnxruntime or another provider, or export with another opset"
                if types == "float32"
                else "",
                symptom=Place.at(step),
                origin=Place.at(step),
            )
