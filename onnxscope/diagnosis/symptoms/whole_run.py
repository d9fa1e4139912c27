"""What only the run of the whole model shows."""

from collections.abc import Iterator

from onnxscope.comparing import fidelity
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom
from onnxscope.runtime.failure import Failure
from onnxscope.trace.steps import Step


def optimizer_faults(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """NaN or Inf that stepping shows too are not put down to the optimizer."""
    plain, level = evidence.plain, evidence.lowest_bad_level
    if plain and level and (plain.failed or not evidence.non_finite):
        place = evidence.first_changed or (evidence.blamed and evidence.blamed.step)
        yield Symptom("optimizer-fault", level, (place,), explains_plain_run=True)


def differences_from_stepping(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    plain = evidence.plain
    if plain is None or explained.plain_run or evidence.lowest_bad_level:
        return
    if plain.failure:
        differs = not _is_seen_in_stepping(evidence, plain.failure)
    else:
        differs = not explained.steps and bool(fidelity.difference(evidence.trace, plain))
    if differs:
        yield Symptom("whole-model", plain)


def _is_seen_in_stepping(evidence: Evidence, failure: Failure) -> bool:
    """Whether a failed step or a bad feed is what the plain run stumbled on."""
    if failure.stage != "compile" or not evidence.trace.backend.is_onnxruntime:
        faults = evidence.trace.feeds.faults
        return bool(evidence.failures) or any(fault.problem != "dimension" for fault in faults)
    if failure.reason == "inference":
        return bool(evidence.failures)
    blamed = evidence.blamed and evidence.blamed.step
    if evidence.blamed is None and any(_has_a_bad_weight(evidence, step) for step in evidence.failures):
        return True  # a whole model's weights are checked when it is loaded, and a step's when it runs
    return any(step is blamed or step.stage == "compile" for step in evidence.failures)


def _has_a_bad_weight(evidence: Evidence, step: Step) -> bool:
    return bool(evidence.conflicts(step)) and not evidence.provenance.feeds_behind(evidence.involved(step))


def missing_plain_run(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """No plain run stands for the user's own: it came to no end, or it finishes where theirs raised."""
    plain, session = evidence.plain, evidence.trace.backend.session
    if evidence.lost:
        yield Symptom("no-plain-run", evidence.lost)
    elif session and session.raised and plain and not plain.failed:
        yield Symptom("call-raised", session.raised)
