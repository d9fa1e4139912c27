"""The inputs have a size at which the model runs, and its shapes show that the result is wrong.

Two axes that agree at other sizes differ here, and one of them is 1, so it is broadcast where any other
size would fail. Or an output has another batch size than the inputs, although the file declares the two as
equal. These are the sizes that `onnxscope.sizes` calls silent.

One row that serves all is assumed to be intended, and is not reported: one timestep for a batch, one sample
against the rows of a constant, one mask for all heads, or an axis that has size 1 for every input. It is
reported after all if an output declares the stretched axis by the input's name.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.feeds import broadcast_axes
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.inputs.resizing import Axis, free_axes, size_of
from onnxscope.sizing.dimensions import Dimensions
from onnxscope.sizing.evaluation import Values, in_words
from onnxscope.sizing.expressions import dimensions_in
from onnxscope.sizing.ledger import Check
from onnxscope.sizing.rules.shapes import BROADCASTING
from onnxscope.sizing.space import Space
from onnxscope.trace.steps import Step


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """Any other fault says more, so this is told only of a run that has none."""
    trace = evidence.trace
    if explained.steps or evidence.refusal or trace.feeds.faults or trace.model.flaws or not trace.complete:
        return
    free = free_axes(trace.model, trace.feeds.values)
    if not (free and (_changes_the_batch(evidence, free) or _stretches_a_free_axis(evidence))):
        return  # so a usual run costs no formulas
    dimensions = Dimensions(trace.model, trace.feeds.values, trace.feeds.generated)
    check = Space(dimensions).outcome(dimensions.given).first("silent")
    steps = evidence.steps_of(check.node.op) if check and check.node else ()
    if check and (step := next((step for step in steps if step.spec is check.node), None)):
        yield Symptom("silent-size", (step, check, dimensions), (step,))


def _changes_the_batch(evidence: Evidence, free: dict[Axis, str | None]) -> bool:
    trace = evidence.trace
    fed = {name: size_of(trace.feeds.values, axis) for axis, name in free.items() if name and not axis.at}
    outputs = zip(trace.model.graph.outputs, trace.results, strict=True)
    firsts = (
        (declared.dims[0], value.shape[0])
        for declared, value in outputs
        if declared.dims and value and value.shape
    )
    return any(fed.get(str(name), size) != size for name, size in firsts)


def _stretches_a_free_axis(evidence: Evidence) -> bool:
    provenance, steps = evidence.provenance, evidence.steps_of(f"{BROADCASTING} Div Expand MatMul Mod")
    stretched = [
        axis
        for step in steps
        for axis, size in broadcast_axes(step)
        if size > 1 and not axis.value.is_literal
    ]
    return any(
        feed.kind == "axis" and not provenance.is_fixed(feed) for feed in provenance.feeds_behind(stretched)
    )


@rule("shape-mismatch", "feed sizes that meet the conditions which onnxscope.sizes lists")
def word(self: Rule, evidence: Evidence, facts: tuple[Step, Check, Dimensions]) -> Finding:
    step, check, dimensions = facts
    at, deciding = Values(dimensions.given), dimensions_in(check.holds)
    names = [name for name in dimensions.axes if name in deciding]
    sizes = words.listing([str(at(check.left)), str(at(check.right))])
    where = f"at {in_words(dimensions.given, names)}, " if names else ""
    return self.finding(
        f"{step.title} silently {check.text}",
        "warning",
        symptom=Place.at(step),
        inputs=tuple(dict.fromkeys(axis.feed for name in names for axis in dimensions.axes[name])),
        cause=(f"{where}two sizes that should be equal are {sizes}",),
    )
