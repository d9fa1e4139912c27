"""A decoder's feeds that do not fit each other, or its tables."""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom


def refused_feeds(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    yield from ()


def accepted_feeds(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    yield from ()
