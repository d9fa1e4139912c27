"""A row of a decoder's attention mask is all zeros.

In an attention mask, 1 stands for a token and 0 for padding. The model counts the ones in each row to learn
how long that sequence is, and the GroupQueryAttention operator refuses a sequence that has no tokens.
"""

from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.decoder import Fed, failures, feeds_behind
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.inputs.decoder import GROUPED
from onnxscope.trace.steps import Step


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for fed, step in failures(evidence, explained):
        if (row := _blank_row(evidence, fed, step)) is not None:
            yield Symptom("blank-mask", (step, fed.mask, row), (step,))


def _blank_row(evidence: Evidence, fed: Fed, step: Step) -> int | None:
    """A row of the mask without a 1, if the attention fails on counting them."""
    if step.spec.kind != GROUPED or not fed.lengths.mask:
        return None
    for conflict in evidence.conflicts(step)[:1]:
        counted = any(
            ref.kind != "axis" and ref.value.name == fed.mask for ref in feeds_behind(evidence, conflict.left)
        )
        used = evidence.trace.feeds.values[fed.mask].any(axis=-1)
        if counted and conflict.left.number == 0 and not used.all():
            return int(used.argmin())
    return None


@rule("bad-feed", "put 1 in the mask for each token, cached or new, and 0 only for padding")
def word(self: Rule, evidence: Evidence, facts: tuple[Step, str, int]) -> Finding:
    step, mask, row = facts
    return self.finding(
        f"row {row} of the input {mask} is all zeros, so {step.title} counts no token in it",
        symptom=Place.at(step),
        inputs=(mask,),
    )
