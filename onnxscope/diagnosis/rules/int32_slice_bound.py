"""A Slice has a bound that changes its meaning when it is converted to int32.

PyTorch exports `F.pad` with a Slice that reverses a list, and the end of that Slice is
-9223372036854775807. This is valid ONNX. But the conversion to TensorFlow.js adds the length of the axis to
that number and cuts the sum to 32 bits, so the Slice selects something else. Pass `runtime="int32"` to run
the model in that way.
"""

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.notes import FragileBound
from onnxscope.model.edit import SetOperand
from onnxscope.trace.narrowing import INT32_MAX, INT32_MIN


def _clamping(evidence: Evidence, bounds: list[FragileBound]) -> Fix:
    """One edit for each bound in the file, however many calls of its function there are."""
    edits = {}
    for bound in bounds:
        node, clamped = bound.step.spec, evidence.provenance.read(bound.wide).clip(INT32_MIN, INT32_MAX)
        edits[id(node.stored), bound.slot] = SetOperand(node.id, bound.slot, clamped)
    return Fix(
        f"clamp {words.count(len(edits), 'Slice bound')} to int32", tuple(edits.values()), promise="form"
    )


@rule(
    "portability",
    f"before converting for a runtime without int64, clamp the bound to {INT32_MIN}",
    "08-other-runtimes.ipynb",
)
def word(self: Rule, evidence: Evidence, bounds: list[FragileBound]) -> Finding:
    first, read = bounds[0], evidence.provenance.read
    at = int(read(first.wide).argmin())
    place, *others = map(Place.at, dict.fromkeys(bound.step for bound in bounds))
    return self.finding(
        f"{place.title} has the {'start' if first.slot == 1 else 'end'} {read(first.wide).item(at)}, which "
        f"is fine here and becomes {read(first.narrowed).item(at)} on the way to TensorFlow.js",
        "note",
        symptom=place,
        origin=place,
        other_symptoms=tuple(others),
        fix=_clamping(evidence, bounds),
    )
