"""An output has another shape than the model declares.

ONNX Runtime only logs this. Often the declaration is at fault, because only the inputs were given dynamic
axes. But it is also the one sign of a broadcast that was not meant, as when `[n,1] - [n]` gives `[n,n]`.
"""

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.graph import Declared
from onnxscope.provenance import story
from onnxscope.provenance.terms import Ref
from onnxscope.trace.steps import Value


@rule(
    "shape-mismatch", "if that size is meant, declare the axis as dynamic; if not, dbg.why() follows it back"
)
def word(self: Rule, evidence: Evidence, output: tuple[Value, Declared]) -> Finding:
    value, declared = output
    assert value.step and declared.dims
    pairs = zip(declared.dims, value.shape, strict=True) if len(declared.dims) == len(value.shape) else ()
    odd = [
        Ref("axis", value, at) for at, (dim, size) in enumerate(pairs) if isinstance(dim, int) and dim != size
    ]
    return self.finding(
        f"The output “{value.name}” is {value.label}, and is declared as {words.brackets(declared.dims)}",
        "note",
        symptom=Place.at(value.step, value),
        inputs=evidence.inputs(odd),
        cause=tuple(entry.head for entry in story.tell(evidence.provenance, odd[:1])[:2]),
    )
