"""Word the way of a zero from its origin to the harm that it does."""

from dataclasses import replace

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, route_of
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Rule
from onnxscope.diagnosis.symptoms.zeros import ZeroFault
from onnxscope.model.edit import SetAttribute
from onnxscope.operators.terms import Ref, Term
from onnxscope.provenance import story
from onnxscope.runtime.backend import INT32
from onnxscope.trace.steps import Step

RESHAPE_LESSON = "02-reshape-zero.ipynb"


def finding(rule: Rule, evidence: Evidence, fault: ZeroFault, advice: str = "") -> Finding:
    trail = fault.trail
    roots = [trail.origin] if trail else fault.link.sources
    made = rule.finding(
        fault.message,
        fault.severity,
        kind="zero-in-shape" if rule.kind == "zero-dim" and _arrives_as_number(fault) else rule.kind,
        help=advice,
        symptom=fault.symptom and Place.at(fault.symptom),
        origin=_origin(evidence, fault),
        inputs=_inputs(evidence, fault, roots),
        cause=_cause(evidence, fault),
        routes=((*route_of(trail.path if trail else []), *fault.onward),),
        roots=tuple(roots),
        births=frozenset(trail.births if trail else ()),
        fix=_allow_zero(evidence, fault),
    )
    return replace(made, lesson=_lesson(rule, evidence, fault))


def _arrives_as_number(fault: ZeroFault) -> bool:
    if not (fault.conflict and fault.trail):
        return False
    return fault.conflict.kind in ("target", "copied", "size") and fault.trail.path[-1].kind == "element"


def _origin(evidence: Evidence, fault: ZeroFault) -> Place | None:
    trail, step = fault.trail, fault.origin
    if step is None:
        return None
    if trail is None:  # the step failed, so its shape is the predicted one
        predicted = next(iter(evidence.provenance.predict(step).shapes), [])
        return Place.at(step, None, tuple(axis for axis, size in enumerate(predicted) if size is fault.link))
    value = trail.origin.value if trail.origin.value.step is step else None
    return Place.at(step, value, tuple(sorted({ref.at for ref in trail.births if ref.value is value})))


def _inputs(evidence: Evidence, fault: ZeroFault, roots: list[Ref]) -> tuple[str, ...]:
    deciding = evidence.inputs(roots)
    if fault.origin or not fault.trail:
        return deciding
    # Every empty feed that reaches the symptom is at fault, not only the first.
    empty = {ref.value.name for ref in fault.trail.births}
    return tuple(name for name in evidence.trace.feeds.values if name in deciding or name in empty)


def _what_happened(link: Term, ref: Ref | None) -> str:
    if ref is None:
        return f"the size would be {link.equation}"
    if ref.value.is_literal and ref.kind == "axis":
        return f"{ref.value.name} is the constant {ref.value.label}"
    if ref.value.is_literal:
        return f"the {words.number(link.number)} is a constant of the model"
    if ref.kind == "element":
        return f"it computed {link.equation}"
    return f"axis {ref.at} went from {link.before.number} to 0" if link.before else f"axis {ref.at} is 0"


def _cause(evidence: Evidence, fault: ZeroFault) -> tuple[str, ...]:
    provenance, link, step = evidence.provenance, fault.link, fault.origin
    ref = fault.trail.origin if fault.trail else None
    if step is None:
        assert ref
        if ref.kind == "axis":
            return (f"the input {ref.value.name} has the shape {words.brackets(ref.value.shape)}",)
        return (f"the input {ref.name} is {words.number(link.number)}",)
    head = f"{step.title}: {_what_happened(link, ref)}"
    if step.op == "Loop" and not step.inner and not link.named and step.operands[0]:
        link = Term(0, note="its body never ran", named=(("trip count", provenance.call(step).element(0)),))
    lines, mentioned = story.explain(provenance, link)
    if ref and ref.kind == "axis" and link.args and step.op != "Slice":
        lines.insert(0, link.equation)
    if ref and ref.kind == "element" and link.args:
        lines += story.explain(provenance, Term(0, named=((ref.name, link),)))[0]
        mentioned += story.spell(provenance, link)[1]
    earlier = link.before.operands if link.before else []
    return (head, *lines, *story.history(provenance, [*earlier, *mentioned]))


def _lesson(rule: Rule, evidence: Evidence, fault: ZeroFault) -> str:
    """Where the circumstances have a lesson of their own, it beats the rule's."""
    if evidence.trace.backend.runtime == INT32:
        return "08-other-runtimes.ipynb"
    if story.late_iteration(fault.origin) and rule.name != "nothing-selected":
        return "06-tables-and-loops.ipynb"
    if _has_zero_in_target(evidence, fault.symptom):
        return RESHAPE_LESSON
    return "" if rule.lesson == RESHAPE_LESSON else rule.lesson


def _has_zero_in_target(evidence: Evidence, step: Step | None) -> bool:
    if not (step and step.op == "Reshape" and len(step.inputs) == 2):
        return False
    return bool((evidence.provenance.read(step.inputs[1]) == 0).any())


def _allow_zero(evidence: Evidence, fault: ZeroFault) -> Fix | None:
    step, conflict = fault.symptom, fault.conflict
    if not (step and conflict and _has_zero_in_target(evidence, step)):
        return None
    if step.spec.opset < 14 or not step.inputs[0].is_empty:
        return None
    if step.spec.attribute("allowzero", 0) or conflict.code == "ambiguous-minus-one":
        return None
    return Fix(
        f"set allowzero=1 on {step.node}", (SetAttribute(step.spec.id, "allowzero", 1),), promise="guard"
    )
