"""An output has another shape than the model declares.

ONNX Runtime only logs this. Often the declaration is at fault, because only the inputs were given dynamic
axes. But it is also the one sign of a broadcast that was not meant, as when `[n,1] - [n]` gives `[n,n]`.
"""

from collections.abc import Iterator

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.inputs.validate import fits
from onnxscope.provenance import story
from onnxscope.provenance.terms import Ref


@rule(
    "shape-mismatch", "if that size is meant, declare the axis as dynamic; if not, dbg.why() follows it back"
)
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    trace = evidence.trace
    if evidence.explained or evidence.refusal or trace.feeds.faults:
        return
    for declared, value in zip(trace.model.graph.outputs, trace.results, strict=True):
        if not (value and value.step and value.is_tensor and declared.dims) or fits(value.shape, declared):
            continue
        pairs = zip(declared.dims, value.shape, strict=True) if len(declared.dims) == len(value.shape) else ()
        odd = [Ref("axis", value, at) for at, (d, s) in enumerate(pairs) if isinstance(d, int) and d != s]
        yield self.finding(
            f"The output “{value.name}” is {value.label}, and is declared as {words.brackets(declared.dims)}",
            "note",
            symptom=Place.at(value.step, value),
            inputs=evidence.inputs(odd),
            cause=tuple(entry.head for entry in story.tell(evidence.tracer, odd[:1])[:2]),
        )
