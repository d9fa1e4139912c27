"""One node has the wrong permutation or axis, or gets its operands or their axes in the wrong places.

Such a slip of an exporter, a converter or an edit by hand often shows only at a later node. onnxscope tries
small edits on the paths that lead there. The origin is the node whose edit was seen to mend the model: it
then runs on your inputs, at other sizes at which the original fails, and on whatever inputs worked before.

That shows where the fault is, and not that the numbers are right. If several edits would do, the finding
names them, and only expected outputs can tell them apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.base.walks import way_from, ways_back
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.trace.steps import Step, Value


@dataclass(frozen=True)
class Mended:
    first: Finding  # what the trace alone made of the failure
    step: Step  # that was edited
    as_it_is: str
    as_it_would_be: str
    other_sizes: int  # at which it then runs too
    fix: Fix
    alternatives: Sequence[tuple[str, object]]  # other edits that do as well, each with its observation


def _origin(step: Step, route: Sequence[Value]) -> Step:
    """A list of sizes is wrong for the node that is given it."""
    makers = (value.step for value in route if value.step)
    return next((maker for maker in makers if _takes_data(maker)), step) if not _takes_data(step) else step


def _takes_data(step: Step) -> bool:
    return any(len(value.shape) > 1 or value.dtype != "int64" for value in (*step.inputs, *step.outputs))


def finding(self: Rule, mended: Mended) -> Finding:
    first, step = mended.first, mended.step
    assert first.symptom and first.symptom.step
    symptom = first.symptom.step
    ways = ways_back(symptom.inputs, lambda value: value.step.inputs if value.step else ())
    route = next((way_from(value, ways) for value in step.outputs if value in ways), [])
    origin = _origin(step, route)
    origin = symptom if origin is step and not _takes_data(step) else origin
    made = f", so it makes {origin.outputs[0].label}" if origin.outputs else ""
    held = mended.as_it_is + f" in {step.title}" * (origin is not step)
    where = f", at this and at {words.count(mended.other_sizes, 'other size')}" if mended.other_sizes else ""
    cure = f"the file is at fault: with {mended.as_it_would_be} it runs{where}"
    others = [observed(f"it also runs if you {what}", seen) for what, seen in mended.alternatives]
    return self.finding(
        first.message,
        kind=first.kind if first.kind == "load-error" else self.kind,
        symptom=first.symptom,
        other_symptoms=first.other_symptoms,
        origin=Place.at(origin),
        inputs=first.inputs,
        cause=(f"{origin.title}: {held}{made}", *(first.causes if origin is symptom else ())),
        help=[observed(cure, mended.fix.judgement)],
        also=tuple(map(str, others)),
        routes=(tuple(value for value in route if value.at >= origin.index),),
    )


@rule("shape-mismatch", "correct that node where the file was made, or apply the fix and verify its numbers")
def word(self: Rule, evidence: Evidence, mended: Mended) -> Finding:
    return finding(self, mended)
