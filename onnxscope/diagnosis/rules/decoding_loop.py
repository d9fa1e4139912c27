"""A decoder's call runs, and does not give the logits of one call on all the tokens so far.

A cache only saves work, so the two must agree. `calls.check()` and `onnxscope run` put the text of a watched
loop together, make that one call, and name the first call that departs from it. A feed is blamed only if
the call agrees once that feed has its right value. The usual mistakes are positions that do not go on, a
mask that hides tokens, keys and values that are swapped, and a cache that is stale or in another order.
If every feed is right and a model that is not quantized still departs by far, no feed is named.
"""

from dataclasses import dataclass, replace

from onnxscope.base.claims import Claim
from onnxscope.comparing.records import Agreement, Reason
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule


@dataclass(frozen=True)
class Misfeeding(Reason):
    """`said` is what was seen to cure it."""

    rule: str = "decoding-loop"
    message: str = ""
    inputs: tuple[str, ...] = ()
    seen: tuple[str, ...] = ()  # how those feeds differ from their right values


def finding_of(found: Misfeeding) -> Finding:
    """It needs no trace, since the call's feeds may have been dropped."""
    cause = (*found.seen, found.said)
    return word.finding(found.message, "warning", cause=cause, help=found.help, inputs=found.inputs)


@rule("wrong-numbers")
def word(self: Rule, evidence: Evidence, agreement: Agreement) -> Finding:
    assert isinstance(agreement.slip, Misfeeding)
    finding, pair = finding_of(agreement.slip), agreement.differing[0]
    return replace(
        finding,
        symptom=pair.value.step and Place.at(pair.value.step, pair.value),
        causes=(*finding.causes, Claim(f"when the call is repeated, {pair.value.name} {pair.text}")),
    )
