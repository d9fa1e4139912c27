"""A Slice has a bound that does not survive a conversion to int32.

PyTorch exports `F.pad` with a reversing Slice whose end is -9223372036854775807. That is valid, but on the
way to TensorFlow.js the axis length is added and the sum is cut to 32 bits, so the Slice selects something
else. `runtime="int32"` replays the model that way.
"""

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Fix, Place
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
        f"clamp {words.count(len(edits), 'Slice bound')} to int32", tuple(edits.values()), keeps_numbers=True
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
