"""The attention mask and the token ids seem to have changed places.

The input that is called a mask holds many different numbers, which would fit the embedding table. The input
that is looked up in that table holds only 0 and 1. No node raises an error, but the results are NaN or
meaningless.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule("bad-feed", "check the order in which the feeds are passed")
def word(self: Rule, evidence: Evidence, pair: tuple[str, str]) -> Finding:
    mask, ids = pair
    values = evidence.trace.feeds.values[mask]
    return self.finding(
        f"The feeds {mask} and {ids} seem to be swapped",
        "warning",
        inputs=pair,
        cause=(f"{mask} runs from {values.min()} to {values.max()}, and {ids} holds only 0 and 1",),
        also=tuple(found.message for found in evidence.non_finite[:1]),
    )
