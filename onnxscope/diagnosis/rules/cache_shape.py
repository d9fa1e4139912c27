"""A decoder's cache has a different head size or number of heads than its attention.

The cache holds the keys and values of earlier tokens. Some exporters declare its head axes as dynamic,
under a name such as kv_cache_dim, but the weights still allow only one size. The empty cache of the first
call must have those sizes too.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.decoder import UnfitCache


@rule("shape-mismatch", "give the cache the heads and the head size that the attention has")
def word(self: Rule, evidence: Evidence, unfit: UnfitCache) -> Finding:
    axis = unfit.axis
    name = evidence.dimension_of(axis) or f"axis {axis.at}"
    return self.finding(
        f"{unfit.step.title} {unfit.conflict.text}",
        help=f"feed the cache with {name} as {unfit.wanted}",
        symptom=Place.at(unfit.step),
        inputs=(axis.value.name,),
        cause=(f"the input {axis.value.name} is {axis.value.label}; {name} is declared free, but is not",),
        routes=((axis.value,),),
        roots=(axis,),
        marked=frozenset([axis]),
    )
