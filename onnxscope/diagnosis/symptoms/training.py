"""An export that was made in training mode."""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom


def training_mode(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    yield from ()
