"""Faults of the file as a whole, for which no node is to blame."""

from collections.abc import Iterator

from onnxscope.diagnosis import opsets
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.symptoms.symptom import Explained, Symptom
from onnxscope.trace.outcome import Rerun

_BY_REASON = {
    "opset-too-new": "opset-too-new",
    "ir-too-new": "opset-too-new",
    "external-constant": "external-constant",
}
# What a rerun that finishes shows. Each is made only after those before it have failed.
_BY_RERUN: dict[Rerun, str] = {
    "again": "unrepeatable-failure",
    "from-memory": "unusable-path",
    "unannotated": "stale-annotation",
}
RULES = frozenset(("missing-data", *_BY_REASON.values(), *_BY_RERUN.values()))


def unreadable_weights(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    if evidence.trace.unreadable:
        yield Symptom("missing-data", evidence.trace.unreadable, explains_plain_run=True)


def refused_file(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    failure = evidence.plain.failure if evidence.plain else None
    if failure is None:
        return
    cured = (rule for rerun, rule in _BY_RERUN.items() if evidence.finishes(rerun))
    rule = _BY_REASON.get(failure.reason) or next(cured, None)
    if rule == "opset-too-new" or (rule and not explained.plain_run):
        refused = [step for step in evidence.failures if step.stage == "compile"]
        too_new = tuple(step for step in refused if opsets.is_too_new(step.spec, failure))
        yield Symptom(rule, failure, too_new, explains_plain_run=True)
