"""An input has a different number of axes, or a different size, than the model declares.

An axis that was not marked as dynamic at export keeps the size that it had in the example. If only a batch
axis is missing or doubled, onnxscope corrects that and goes on. It steps through the model with any other
input as it is, which shows whether the nodes themselves could handle that shape.
"""

from dataclasses import replace

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import feeds, frozen
from onnxscope.diagnosis.families.feeds import BadFeeds
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Rule, rule


@rule("bad-feed", "feed the declared shape, or export again with dynamic axes", frozen.REPAIR_LESSON)
def word(self: Rule, evidence: Evidence, bad: BadFeeds) -> Finding:
    finding = feeds.finding(self, evidence, bad)
    # A wrong rank is a slip of the caller, and a size that a layer refuses belongs to its weights.
    is_other_size = all(fault.problem == "shape" and not fault.repair for fault in bad.faults)
    is_static_export = is_other_size and not any(map(frozen.is_layer, bad.failures))
    return finding if is_static_export else replace(finding, lesson="")
