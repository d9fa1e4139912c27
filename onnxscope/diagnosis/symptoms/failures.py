"""Failed steps that neither a zero nor two differing sizes explain, and steps that should have failed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from onnxscope.diagnosis import opsets
from onnxscope.diagnosis.crowds import follow_the_first
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom
from onnxscope.operators.call import Conflict
from onnxscope.operators.unchecked import UNCHECKED
from onnxscope.provenance.running import run_rule
from onnxscope.trace.steps import Step

_BY_REASON = {
    "mixed-types": "type-conflict",
    "wrong-type": "type-conflict",
    "no-kernel": "no-kernel",
    "unknown-operator": "unknown-operator",
}
_BY_CONFLICT = {"rank": "wrong-rank", "index": "index-out-of-range"}  # in order of priority


@dataclass(frozen=True)
class Broken:
    """A step, and the requirement that its operands break."""

    step: Step
    conflict: Conflict


def crowds(evidence: Evidence) -> dict[Step, list[Step]]:
    """The failures that are too many to follow back, each under the last like one that is followed."""

    def likeness(step: Step) -> tuple[object, ...]:
        is_blamed = bool(evidence.blamed and evidence.blamed.step is step)
        broken = tuple(conflict.kind for conflict in evidence.provenance.predict(step).conflicts)
        empty = tuple(value.is_empty for value in step.inputs)
        return step.spec.kind, step.stage, step.reason, broken, empty, is_blamed

    followed = follow_the_first(evidence.failures, likeness, lambda step: step)
    return {step: later for step, later in followed if later}


def refused_nodes(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """Nodes that the runtime does not take, whatever their operands hold."""
    for step in explained.others(evidence.failures):
        if step.stage == "compile" and (rule := _why_refused(step)):
            yield Symptom(rule, step, (step,))


def _why_refused(step: Step) -> str | None:
    rule = _BY_REASON.get(step.reason)
    if rule and (rule != "type-conflict" or step.inputs):
        return rule
    return "wrong-opset" if opsets.nearest_fitting(step.spec) else None


def over_limits(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.failures):
        if step.stage == "limit" or _lacks_memory(evidence, step):
            yield Symptom("over-limit", step, (step,))
    if not evidence.trace.complete:
        yield Symptom("over-limit", evidence.trace.latest_frame)


def _lacks_memory(evidence: Evidence, step: Step) -> bool:
    """A size that makes no sense ends in the same errors, so nothing else may be wrong with the operands."""
    if step.reason not in ("no-memory", "size-overflow", "killed") or step.op == "Div":
        return False
    return not evidence.conflicts(step) and not any(value.is_empty for value in step.inputs)


def broken_requirements(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.failures):
        conflicts = evidence.conflicts(step)
        ranked = [conflict for kind in _BY_CONFLICT for conflict in conflicts if conflict.kind == kind]
        if ranked:
            yield Symptom(_BY_CONFLICT[ranked[0].kind], Broken(step, ranked[0]), (step,))
        elif conflicts:
            yield Symptom(
                "bad-operand", Broken(step, conflicts[0]), (step,), prevents_loading(evidence, step)
            )


def prevents_loading(evidence: Evidence, step: Step) -> bool:
    """Whether a step's fault lies in the file, and the plain run refuses that and names no other node.

    A session packs its weights while it loads, so it refuses there what stepping refuses in the run.
    """
    failure, blamed = evidence.plain.failure if evidence.plain else None, evidence.blamed
    if failure is None or failure.stage != "compile" or (blamed and blamed.spec is not step.spec):
        return False
    return not evidence.inputs(evidence.involved(step))


def unchecked_operands(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.steps_of(" ".join(UNCHECKED))):
        call = evidence.provenance.call(step)
        run_rule(step, partial(UNCHECKED[step.spec.kind], call))
        if call.conflicts and not step.error:
            yield Symptom("unchecked-operand", Broken(step, call.conflicts[0]), (step,))


def unexplained(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for step in explained.others(evidence.failures):
        yield Symptom("node-fails", step, (step,))
