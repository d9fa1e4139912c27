"""The model runs on a batch of a new size, but mixes up the rows of the batch.

A Reshape whose target has the export's batch size and a -1 accepts any batch, and then moves elements from
one row to another. Each row gets other numbers than it would get alone.

onnxscope takes the export's batch size from the `good=` inputs, or else from such a Reshape. It splits your
batch into parts of that size, and runs the model on each. The fault is reported only if the results differ
from those of the whole batch, and if they agree once the frozen sizes have been repaired.
"""

from onnxscope.base.claims import observed
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families import frozen
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Rule, rule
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
        cause=(*cause, observed(fix.seen[0], fix.judgement)),
        fix=fix,
    )
