"""Outputs that quantization has rounded away."""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom


def rounded_to_zero(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    yield from ()
