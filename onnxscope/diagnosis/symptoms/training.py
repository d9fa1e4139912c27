"""An export that was made in training mode."""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom
from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Step, Value


def training_mode(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """All such nodes are one symptom, since one call of `eval()` was missing."""
    ran = [step for step in evidence.steps_of("BatchNormalization Dropout") if step.outputs]
    training = [step for step in ran if _drops(evidence, step) or _ignores_statistics(evidence, step)]
    harmful = {step.spec: step for step in training if step.outputs[0] in evidence.reaching_outputs}
    if harmful:
        yield Symptom("training-mode", list(harmful.values()))


def drop_ratio(evidence: Evidence, dropout: Step) -> float:
    ratio = dropout.operands[1]
    return float(evidence.provenance.read(ratio).item()) if ratio else 0.5


def _drops(evidence: Evidence, step: Step) -> bool:
    """A mode that is fed is the caller's choice."""
    mode = step.operands[2] if step.op == "Dropout" and len(step.operands) > 2 else None
    if mode is None or not evidence.provenance.read(mode).any():
        return False
    return drop_ratio(evidence, step) > 0 and not _is_fed(evidence, mode)


def _ignores_statistics(evidence: Evidence, step: Step) -> bool:
    """Before opset 14, further outputs ask for training.

    A layer that keeps no running statistics is exported in training mode too, and rightly. Its mean is
    computed from the data.
    """
    if step.op != "BatchNormalization":
        return False
    trains = step.spec.attribute("training_mode", 0) or len(step.outputs) > 1
    return bool(trains) and not _is_fed(evidence, step.inputs[3])


def _is_fed(evidence: Evidence, value: Value) -> bool:
    return bool(evidence.provenance.feeds_behind([Ref("data", value)]))
