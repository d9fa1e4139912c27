"""An output declares the same dimension as an input, but its size does not follow that input.

For example, the input and the output both have an axis named `batch`, and the output's axis has the same
size whatever batch you feed. The origin is the node after which no axis follows the input's any more. This
is a warning if the lost axis is the first one, or if it is left with size 1. Otherwise it is only a note,
because exporters often give such a name to the wrong axis.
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
