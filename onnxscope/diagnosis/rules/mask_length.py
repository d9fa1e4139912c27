"""A decoder's attention mask does not have a column for each cached and each new token.

You feed only the new tokens, but the mask covers the whole sequence so far. A generation loop must
therefore lengthen the mask in every call, as the cache grows. An empty cache in the first call is normal.
"""

from collections.abc import Iterator

from onnxscope.base.walks import way_from
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.decoder import (
    Fed,
    failures,
    feeds_behind,
    mask_advice,
    mask_against_tokens,
    mask_inputs,
)
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.inputs.decoder import GROUPED
from onnxscope.operators.terms import Conflict, Term
from onnxscope.trace.steps import Step


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for fed, step in failures(evidence, explained):
        if conflict := _refusal(evidence, fed, step):
            yield Symptom("mask-length", (fed, step, conflict), (step,))


def _refusal(evidence: Evidence, fed: Fed, step: Step) -> Conflict | None:
    """The mask has the wrong length, and the step fails on that length against that of the tokens."""
    if fed.lengths.mask in (None, fed.lengths.total):
        return None
    for conflict in evidence.conflicts(step):
        for side, other in ((conflict.left, conflict.right), (conflict.right, conflict.left)):
            if side and _measures_mask(evidence, fed, side) and _counts_keys(evidence, fed, step, other):
                return conflict
    return None


def _measures_mask(evidence: Evidence, fed: Fed, side: Term) -> bool:
    """Not so if the model itself lengthens the mask by the cache."""
    feeds = feeds_behind(evidence, side)
    is_lengthened = side.number != fed.lengths.mask and any(map(fed.is_past, feeds))
    return any(map(fed.is_columns, feeds)) and not is_lengthened


def _counts_keys(evidence: Evidence, fed: Fed, step: Step, side: Term | None) -> bool:
    feeds = feeds_behind(evidence, side)
    return any(map(fed.is_past, feeds)) or (step.spec.kind == GROUPED and any(map(fed.is_new, feeds)))


@rule(
    "shape-mismatch",
    "make the mask as long as the cache and the new tokens together",
    "13-decoding-loop.ipynb",
)
def word(self: Rule, evidence: Evidence, facts: tuple[Fed, Step, Conflict]) -> Finding:
    fed, step, conflict = facts
    numbers = [ref for side in (conflict.left, conflict.right) if side for ref in side.sources]
    ways = evidence.provenance.ways(numbers, lambda link: link.sources)
    columns = next(ref for ref in ways if ref.value.role == "input" and fed.is_columns(ref))
    way = way_from(columns, ways)
    return self.finding(
        mask_against_tokens(fed),
        help=mask_advice(evidence, fed),
        symptom=Place.at(step),
        inputs=mask_inputs(evidence, fed),
        cause=f"so {step.title} {conflict.text}",
        routes=(route_of(way),),
        roots=(columns,),
        marked=frozenset(ref for ref in way if ref.kind == "axis"),
    )
