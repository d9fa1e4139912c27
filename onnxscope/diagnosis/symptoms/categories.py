"""Categories that a classical model has never seen."""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom


def unknown_categories(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    yield from ()
