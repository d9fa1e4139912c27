"""An output has lost a dimension that it shares by name with an input.

The output's axis has a constant size, whatever the feed has under that name. The origin is the node after
which no axis follows the feed's. A lost first axis, or one that is left at 1, is a warning. Any other is a
note, since exporters often give such a name to the wrong axis.
"""

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.diagnosis.symptoms.dimensions import Dropped


@rule("shape-mismatch", "make the node keep the axis; if the size is meant, correct the output's declaration")
def word(self: Rule, evidence: Evidence, found: Dropped) -> Finding:
    step, output, result = found.step, found.axis.value, found.route[0]
    assert step
    is_suspect = found.axis.at == 0 or output.shape[found.axis.at] == 1
    return self.finding(
        f"The {found.text}",
        "warning" if is_suspect else "note",
        help=f"make {step.node} keep {found.name}; if the size is meant, correct the shape that is declared "
        f"for {output.name}",
        symptom=output.step and Place.at(output.step, output),
        origin=Place.at(step, result),
        inputs=evidence.inputs([found.feed]),
        cause=(
            f"{step.title}: it made {result.label} of {found.operand.name} {found.operand.label}, "
            f"and no axis of that follows {found.feed.name}",
        ),
        routes=(found.route,),
        roots=(found.feed,),
    )
