"""The run of the whole model did not come to an end, so there is no verdict.

Only an ordinary run of the whole model, the plain run, shows whether the model loads and runs. This one was
killed from outside, ran out of memory, or was lost through an error in onnxscope, and so was a second
attempt. Any other findings come from running the nodes one at a time.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.base.limits import how_to_raise
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.runtime.failure import Failure


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    if evidence.lost:
        yield Symptom("no-plain-run", evidence.lost)


@rule("other", "check again with more free memory or smaller inputs")
def word(self: Rule, evidence: Evidence, failure: Failure) -> Finding:
    also = []
    if failure.reason == "no-memory":
        limit = words.size(evidence.trace.backend.limits.worker_memory)
        also.append(f"a run may take {limit}; {how_to_raise('worker_memory')}")
    return self.finding(
        "There is no verdict, because the plain run did not finish",
        "warning",
        cause=words.shorten(failure.message, 300),
        also=tuple(also),
    )
