"""The model runs on a batch of another size, and gives each row other numbers than it gives that row alone.

A Reshape with the export's batch size and a -1 takes any batch, and then mixes its rows. The export's size is
that of `good=`, or else the one that such a Reshape holds. This is reported only if the model disagrees with
its own runs on parts of that size, and agrees with them once the frozen sizes are freed.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Fix, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.wording import frozen
from onnxscope.model.rewiring import Splice


@rule("shape-mismatch", "feed the batch size of the export, or free it in the model", frozen.LESSON)
def word(self: Rule, evidence: Evidence, fix: Fix) -> Finding:
    changed = {edit.node for edit in fix.edits if isinstance(edit, Splice)}
    step = next((step for step in evidence.trace.steps if step.spec.id in changed), None)
    cause = [f"{step.title}: it is the first node that holds the export's batch size"] if step else []
    return self.finding(
        "The model runs on this batch, and mixes up its rows",
        "warning",
        origin=step and Place.at(step),
        symptom=step and Place.at(step),
        cause=(*cause, fix.checks[0]),
        fix=fix,
    )
