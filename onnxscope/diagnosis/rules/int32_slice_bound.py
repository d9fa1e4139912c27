"""A Slice has a bound that does not survive a conversion to int32.

PyTorch exports `F.pad` with a reversing Slice whose end is -9223372036854775807. That is valid, but on the
way to TensorFlow.js the axis length is added and the sum is cut to 32 bits, so the Slice selects something
else. `runtime="int32"` replays the model that way.
"""

from collections.abc import Iterator

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Fix, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.edit import SetOperand
from onnxscope.trace.narrowing import INT32_MAX, INT32_MIN, narrow
from onnxscope.trace.steps import Step, Value


def _fragile(evidence: Evidence, step: Step) -> dict[int, tuple[Value, Value]]:
    """The bounds that change, by slot: as they are, and as they become."""
    read = evidence.tracer.read
    wide = [v.sources[0] if v and v.role == "narrowed" else v for v in step.operands]
    if not any(
        bound and bound.content.element and not bound.is_empty and read(bound).min() < INT32_MIN
        for bound in wide[1:3]
    ):
        return {}
    pairs = enumerate(zip(wide, narrow(step.spec, wide, read), strict=True))
    return {
        slot: (old, new)
        for slot, (old, new) in pairs
        if slot in (1, 2) and old and new and read(old).min() < INT32_MIN
    }


def clamping(evidence: Evidence) -> Fix | None:
    edits = {
        (id(step.spec.stored), slot): SetOperand(
            step.spec.id, slot, evidence.tracer.read(old).clip(INT32_MIN, INT32_MAX)
        )
        for step, bounds in evidence.shared(_all_fragile)
        for slot, (old, _) in bounds.items()
    }
    return (
        Fix(f"clamp {words.count(len(edits), 'Slice bound')} to int32", tuple(edits.values()))
        if edits
        else None
    )


def _all_fragile(evidence: Evidence) -> list[tuple[Step, dict[int, tuple[Value, Value]]]]:
    steps = {step.spec: step for step in reversed(evidence.steps_of("Slice")) if not step.error}
    return [(step, bounds) for step in reversed(steps.values()) if (bounds := _fragile(evidence, step))]


@rule(
    "portability",
    f"before converting for a runtime without int64, clamp the bound to {INT32_MIN}",
    "08-other-runtimes.ipynb",
)
def find(self: Rule, evidence: Evidence) -> Iterator[Finding]:
    fragile = sorted(evidence.shared(_all_fragile), key=lambda found: found[0].index)
    for step, bounds in fragile[:1]:
        slot, (old, new) = next(iter(bounds.items()))
        at = int(evidence.tracer.read(old).argmin())
        was, becomes = (evidence.tracer.read(value).item(at) for value in (old, new))
        yield self.finding(
            f"{step.title} has the {'start' if slot == 1 else 'end'} {was}, which is fine here and "
            f"becomes {becomes} on the way to TensorFlow.js",
            "note",
            symptom=Place.at(step),
            origin=Place.at(step),
            other_symptoms=tuple(Place.at(other) for other, _ in fragile[1:]),
            fix=clamping(evidence),
        )
