"""A Slice has a bound that changes its meaning when it is converted to int32.

PyTorch exports `F.pad` with a Slice that reverses a list, and the end of that Slice is
-9223372036854775807. This is valid ONNX. But the conversion to TensorFlow.js adds the length of the axis to
that number and cuts the sum to 32 bits, so the Slice selects something else. Pass `runtime="int32"` to run
the model in that way.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.edit import SetOperand
from onnxscope.model.graph import Node
from onnxscope.trace.narrowing import INT32_MAX, INT32_MIN, narrow
from onnxscope.trace.steps import Step, Value


@dataclass(frozen=True)
class FragileBound:
    """A Slice's starts or ends that do not survive a conversion to int32."""

    step: Step
    slot: int
    wide: Value
    narrowed: Value


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    first_runs: dict[Node, Step] = {}
    for step in evidence.steps_of("Slice"):
        if not step.error:
            first_runs.setdefault(step.spec, step)
    if bounds := [bound for step in first_runs.values() for bound in _fragile(evidence, step)]:
        yield Symptom("int32-slice-bound", bounds)


def _fragile(evidence: Evidence, step: Step) -> Iterator[FragileBound]:
    read = evidence.provenance.read
    operands = [v.sources[0] if v and v.role == "narrowed" else v for v in step.operands]
    for slot, wide in enumerate(operands[1:3], 1):
        if wide and wide.content.element and not wide.is_empty and read(wide).min() < INT32_MIN:
            yield FragileBound(step, slot, wide, narrow(step.spec, operands, read)[slot] or wide)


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
        place=place,
        other_symptoms=tuple(others),
        fix=_clamping(evidence, bounds),
    )
