"""A decoder's cache has a different head size or number of heads than its attention.

The cache holds the keys and values of earlier tokens. Some exporters declare its head axes as dynamic,
under a name such as kv_cache_dim, but the weights still allow only one size. The empty cache of the first
call must have those sizes too.
"""

import operator
from collections.abc import Iterator

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.decoder import Fed, failures, feeds_behind
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.operators.terms import Conflict, Ref
from onnxscope.trace.steps import Step


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for fed, step in failures(evidence, explained):
        if unfit := _unfit_axis(evidence, fed, step):
            yield Symptom("cache-shape", (step, *unfit), (step,))


def _unfit_axis(evidence: Evidence, fed: Fed, step: Step) -> tuple[Conflict, Ref] | None:
    """An axis of a cache that is declared free, although the attention's heads decide it."""
    provenance = evidence.provenance
    for conflict in evidence.conflicts(step)[:1]:
        if not (conflict.left.ref and conflict.right and conflict.holds is operator.eq):
            continue
        axis = provenance.root(conflict.left.ref)
        is_cache = any(c.reader is step.spec and c.input.name == axis.value.name for c in fed.decoder.caches)
        is_free = is_cache and axis.kind == "axis" and not (provenance.is_fixed(axis) or fed.is_past(axis))
        if is_free and all(map(provenance.is_fixed, feeds_behind(evidence, conflict.right))):
            return conflict, axis
    return None


@rule("shape-mismatch", "give the cache the heads and the head size that the attention has")
def word(self: Rule, evidence: Evidence, facts: tuple[Step, Conflict, Ref]) -> Finding:
    step, conflict, axis = facts
    assert conflict.right
    name = evidence.dimension_of(axis) or f"axis {axis.at}"
    return self.finding(
        f"{step.title} {conflict.text}",
        help=f"feed the cache with {name} as {int(conflict.right.number)}",
        symptom=Place.at(step),
        inputs=(axis.value.name,),
        cause=f"the input {axis.value.name} is {axis.value.label}; {name} is declared free, but is not",
        routes=((axis.value,),),
        roots=(axis,),
        marked=frozenset([axis]),
    )
