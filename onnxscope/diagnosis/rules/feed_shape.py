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
from onnxscope.inputs.validate import EXPORT_AGAIN


@rule("bad-feed", "feed the declared shape, or export again with dynamic axes", frozen.REPAIR_LESSON)
def word(self: Rule, evidence: Evidence, bad: BadFeeds) -> Finding:
    # A wrong rank is a slip of the caller, and a size that a layer refuses belongs to its weights.
    is_other_size = all(fault.problem == "shape" and not fault.repair for fault in bad.faults)
    is_static_export = is_other_size and not (bad.unchecked or any(map(frozen.is_layer, bad.failures)))
    if is_static_export:
        return feeds.finding(self, evidence, bad)
    faults = bad.faults
    if is_other_size:
        faults = [replace(f, advice=f.advice.removesuffix(f"; or {EXPORT_AGAIN}")) for f in faults]
    return replace(feeds.finding(self, evidence, replace(bad, faults=faults)), lesson="")
