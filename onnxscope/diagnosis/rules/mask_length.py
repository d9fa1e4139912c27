"""A decoder's attention mask does not have a column for each cached and each new token.

You feed only the new tokens, but the mask covers the whole sequence so far. A generation loop must
therefore lengthen the mask in every call, as the cache grows. An empty cache in the first call is normal.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.decoder import WrongMask
from onnxscope.diagnosis.wording import decoder
from onnxscope.provenance.links import way_from


@rule(
    "shape-mismatch",
    "make the mask as long as the cache and the new tokens together",
    "13-decoding-loop.ipynb",
)
def word(self: Rule, evidence: Evidence, wrong: WrongMask) -> Finding:
    fed, step, conflict = wrong.fed, wrong.step, wrong.conflict
    assert conflict
    numbers = [ref for side in (conflict.left, conflict.right) if side for ref in side.sources]
    ways = evidence.provenance.ways(numbers, lambda link: link.sources)
    columns = next(ref for ref in ways if ref.value.role == "input" and fed.is_columns(ref))
    way = way_from(columns, ways)
    return self.finding(
        decoder.mask_against_tokens(fed),
        help=decoder.mask_advice(evidence, fed),
        symptom=Place.at(step),
        inputs=decoder.mask_inputs(evidence, fed),
        cause=(f"so {step.title} {conflict.text}",),
        routes=(route_of(way),),
        roots=(columns,),
        marked=frozenset(ref for ref in way if ref.kind == "axis"),
    )
