"""What is added to any finding: that declared sizes make it certain, and what earlier calls tell of it."""

from dataclasses import replace

from onnxscope.base import words
from onnxscope.base.claims import Claim, possible
from onnxscope.base.walks import reached
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rules import RULES
from onnxscope.operators.terms import Ref
from onnxscope.provenance.links import Provenance
from onnxscope.runtime.session import Earlier
from onnxscope.trace.steps import Step

_MOST_LINES = 2  # of one kind; a decoder has dozens of caches that tell the same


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


def with_history(evidence: Evidence, finding: Finding) -> Finding:
    session = evidence.trace.backend.session
    if session is None or finding.severity == "note":
        return finding
    own = [line for line in session.history if line.feed in finding.inputs]
    if RULES[finding.rule].kind == "non-finite":
        lines = _first(own, "non-finite") + _first(own, "source")[:1]
    else:
        lines = _on_sizes(own, list(session.history))
    return replace(finding, causes=(*finding.causes, *map(Claim, lines)))


def _on_sizes(own: list[Earlier], every: list[Earlier]) -> list[str]:
    """That a feed has stayed as it was matters only if another has grown."""
    growing = [line for line in own if line.about == "grows"]
    names = {line.feed for line in growing}
    staying = [line.text for line in own if line.about == "stays" and line.feed not in names]
    if not growing:
        return _first(own, "source")
    story = ", and ".join([growing[0].text, *staying[:1]])
    others = [f"{words.listing([line.feed for line in growing[1:]], 3)} changed from call to call too"]
    return [
        story,
        *_first([line for line in every if line.feed == growing[0].feed], "source"),
        *others[: len(growing) - 1],
    ]


def _first(lines: list[Earlier], about: str) -> list[str]:
    return [line.text for line in lines if line.about == about][:_MOST_LINES]
