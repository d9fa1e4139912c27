"""An output has a different shape than the model declares.

ONNX Runtime only logs a warning about this. Often the declaration is wrong, because only the inputs were
given dynamic axes at export. But it can also be the only sign of an unintended broadcast, as when
subtracting a tensor of shape `[n]` from one of shape `[n,1]` gives `[n,n]`.
"""

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.graph import Declared
from onnxscope.operators.terms import Ref
from onnxscope.provenance import story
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
