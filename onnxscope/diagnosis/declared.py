"""Faults that no feed can avoid, because the sizes behind them are declared as fixed."""

from dataclasses import replace

from onnxscope.base import words
from onnxscope.base.claims import Claim, possible
from onnxscope.base.walks import reached
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.operators.terms import Ref
from onnxscope.provenance.links import Provenance
from onnxscope.trace.steps import Step


def fixed_sizes(evidence: Evidence, finding: Finding) -> list[Ref]:
    """The declared sizes that decide a fault; none if anything that a feed may change plays a part."""
    provenance, step = evidence.provenance, finding.symptom and finding.symptom.step
    if step is None or evidence.trace.feeds.faults or _may_be_skipped(step):
        return []
    if step.failure and evidence.refusal and evidence.conflicts(step):
        numbers = [*evidence.involved(step), *finding.roots, *_axes_before_a_constant_target(step)]
    elif finding.rule == "unchecked-operand":
        numbers = list(finding.roots)
    else:
        return []
    behind = list(reached(numbers, lambda ref: _deciding(provenance, ref)))
    if any(provenance.link(ref).kind in ("data", "guess") for ref in behind):
        return []
    fed = [ref for ref in behind if ref.value.name in evidence.model.feedable]
    if not all(ref.value.role == "input" and provenance.is_fixed(ref) for ref in fed):
        return []
    return provenance.feeds_behind(numbers)


def _axes_before_a_constant_target(step: Step) -> list[Ref]:
    """Any axis can make up a Reshape's count of elements, not only the one that is blamed."""
    if step.op != "Reshape" or not step.inputs[-1].is_literal:
        return []
    data = step.inputs[0]
    return [Ref("axis", data, at) for at in range(len(data.shape))]


def _may_be_skipped(step: Step) -> bool:
    """Other feeds may lead around a node in a branch or a loop."""
    owner = step.spec.graph.owner
    while owner and owner.op not in ("If", "Loop", "Scan"):
        owner = owner.graph.owner
    return owner is not None


def _deciding(provenance: Provenance, ref: Ref) -> list[Ref]:
    """What a number is made of, with the sizes that chose its formula."""
    sides = [side for branch in provenance.branches(ref) for side in (branch.left, branch.right)]
    return [source for term in (provenance.link(ref), *sides) for source in term.sources]


def with_declaration(evidence: Evidence, finding: Finding) -> Finding:
    """The finding, which sends the user to the model if the feeds cannot help."""
    sizes = fixed_sizes(evidence, finding)
    if not (sizes and finding.symptom):
        return finding
    declared = words.listing([f"{ref.name} as {ref.value.shape[ref.at]}" for ref in sizes])
    names = words.listing(list(dict.fromkeys(ref.value.name for ref in sizes)))
    where = " (initial_types)" if evidence.model.proto.producer_name in ("skl2onnx", "OnnxMLTools") else ""
    node = (finding.origin or finding.symptom).node
    return replace(
        finding,
        causes=(*finding.causes, Claim(f"the model declares {declared}, so no feed can avoid this")),
        advice=(
            possible(
                f"change the model: export or convert it with a shape for {names} that fits{where}, "
                f"or correct {node}"
            ),
            *finding.advice,
        ),
    )
