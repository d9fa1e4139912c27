"""The run of the whole model failed once, and succeeded when it was repeated in the same way.

Every node also works by itself. Such a failure can come from the machine, from random numbers, or from a
fault in the runtime that does not show every time. The finding blames none of these, because none was
observed.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.runtime.failure import Failure


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    if evidence.plain_failure and evidence.finishes("again") and not explained.plain_run:
        yield Symptom("unrepeatable-failure", evidence.plain_failure, explains_plain_run=True)


@rule(
    "other",
    "check again; if it comes back, look at the machine's memory and at random operators",
    is_about_file=True,
)
def word(self: Rule, evidence: Evidence, failure: Failure) -> Finding:
    return self.finding(
        f"A plain run failed once and finished the second time: {words.shorten(failure.message, 300)}",
        "warning",
        symptom=evidence.blamed,
    )
