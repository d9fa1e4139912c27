"""Outputs that differ from the reference's."""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom


def differences(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    agreement = evidence.agreement
    if agreement and agreement.differing:
        yield Symptom(
            "rounding-flip" if agreement.flip and not agreement.slip else "wrong-numbers", agreement
        )
