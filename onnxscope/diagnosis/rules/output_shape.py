"""An output has a different shape than the model declares.

ONNX Runtime only logs a warning about this. Often the declaration is wrong, because only the inputs were
given dynamic axes at export. But it can also be the only sign of an unintended broadcast, as when
subtracting a tensor of shape `[n]` from one of shape `[n,1]` gives `[n,n]`.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, first_of_many, rule
from onnxscope.inputs.validate import fits
from onnxscope.model.graph import Declared
from onnxscope.operators.terms import Ref
from onnxscope.provenance import story
from onnxscope.trace.steps import Value


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """Any other fault would account for an odd shape, so these are told only of a run that has none."""
    trace = evidence.trace
    if explained.steps or evidence.refusal or trace.feeds.faults:
        return
    yield from first_of_many(
        (Place.at(value.step, value), Symptom("output-shape", (value, declared)))
        for declared, value in zip(trace.model.graph.outputs, trace.results, strict=True)
        if value and value.step and value.is_tensor and declared.dims and not fits(value.shape, declared)
    )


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
