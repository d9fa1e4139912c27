"""The runtime has no implementation of this operator for these types.

The model is valid ONNX, but a runtime implements each operator for only some types. Such an implementation
is called a kernel. For example, ONNX Runtime has no kernel for a float64 Conv on the CPU. The bundles of
onnxruntime-web have fewer kernels still, and differ from each other.
"""

from onnxscope.base import tensors, words
from onnxscope.comparing import obstacles
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import browser
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.trace.steps import Step


@rule(
    "load-error",
    "convert this part of the model to float32 before export, or use a provider that has the kernel",
)
def word(self: Rule, evidence: Evidence, step: Step) -> Finding:
    is_browsers = evidence.native and step in evidence.native.failing
    if is_browsers and step.failure and (met := obstacles.of_step(step, step.failure, evidence.runtime)):
        cause = browser.runs_on_the_cpu(evidence, step)
        return self.finding(met.what, help=met.remedy, place=Place.at(step), cause=cause)
    types = list(dict.fromkeys(tensors.type_label(value.type) for value in step.inputs))
    newer = "use a newer onnxruntime or another provider, or export with another opset"
    return self.finding(
        f"{evidence.runtime} has no kernel for {step.title}"
        + (f" on {words.listing(types)}" if types else ""),
        help=newer if types == ["float32"] else "",
        place=Place.at(step),
    )
