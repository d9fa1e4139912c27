"""Find the harm that a zero does, follow each such zero to its origin, and word its way."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from onnxscope.base import words
from onnxscope.base.walks import way_from
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, Severity, route_of
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.like_symptoms import follow_the_first
from onnxscope.diagnosis.rule import Explained, Rule, Symptom
from onnxscope.inputs.decoder import CACHE_SLOTS, GROUPED
from onnxscope.model.edit import SetAttribute
from onnxscope.operators.terms import Conflict, Ref, Term, empty_axes
from onnxscope.provenance import story
from onnxscope.provenance.zeros import Trail
from onnxscope.runtime.backend import INT32
from onnxscope.trace.steps import Step, Value

# Operands that are empty on purpose, to mean "not given" or "a scalar".
_PLACEHOLDERS = {"Resize": (1, 2), "Reshape": (1,), "Expand": (1,), "ConstantOfShape": (0,), "Squeeze": (1,)}
# Caches, which are empty on the first step, and the keys of a layer that reads another layer's cache.
_MAY_BE_EMPTY = CACHE_SLOTS | {GROUPED: (1, 2, 3, 4)}
# What ONNX Runtime does, without any error, when an operand is empty and the result is not.
_MISHANDLED = {
    "Concat": "left that part of its result, {}, unwritten",
    "ConvInteger": "returns memory that was never written",
    "QLinearConv": "returns memory that was never written",
    "RoiAlign": "reads outside it",
    "ReduceMean": "gives 0 for a mean that is undefined",
}
_WINDOWS = {"AveragePool", "Conv", "ConvInteger", "ConvTranspose", "LpPool", "MaxPool", "QLinearConv", "STFT"}
RESHAPE_LESSON = "02-reshape-zero.ipynb"


@dataclass(frozen=True)
class ZeroFault:
    message: str
    severity: Severity
    symptom: Step | None
    trail: Trail | None  # None where the symptom itself computed a size that it then refused
    link: Term  # how the number was made at the origin
    conflict: Conflict | None = None
    onward: tuple[Value, ...] = ()  # from where the zero ends to the symptom
    unfollowed: tuple[Value, ...] = ()  # later outputs that look the same

    @property
    def origin(self) -> Step | None:
        """The node at fault. For a constant, that is the node that was given it."""
        if self.trail is None:
            return self.symptom
        value = self.trail.origin.value
        if value.role == "input" or (
            value.step and (self.trail.origin.kind == "axis" or not value.is_literal)
        ):
            return value.step
        later = (ref.value.step for ref in self.trail.path if ref.kind == "axis" and ref.value.step)
        return next(later, self.symptom)

    @property
    def op(self) -> str:
        return self.origin.op if self.origin else ""


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    misread = _misread_targets(evidence)
    faults = [
        *(_of_failure(evidence, step, misread) for step in explained.others(evidence.failures)),
        *misread.values(),
        *_misplaced_rows(evidence),
        *_mishandled(evidence),
        *_empty_outputs(evidence),
        *_reduced_to_infinity(evidence),
    ]
    for fault in filter(None, faults):
        yield Symptom(
            _rule_for(fault), fault, (fault.symptom,), unfollowed=Place.of_outputs(fault.unfollowed)
        )


def _rule_for(fault: ZeroFault) -> str:
    if fault.origin is None:
        return "empty-feed"
    if fault.conflict and fault.conflict.kind == "division":
        return "division-by-zero"
    if fault.op in ("Slice", "Split") and fault.trail:
        return "empty-slice"
    if fault.link.effect == "selected":
        return "nothing-selected"
    if fault.op in _WINDOWS and fault.link.before:
        return "input-too-short"
    return "zero-size"


def _following(
    evidence: Evidence, refs: list[Ref], message: str, severity: Severity, step: Step | None, **more: Any
) -> ZeroFault | None:
    trail = evidence.zeros.trail(refs)
    return trail and ZeroFault(message, severity, step, trail, evidence.provenance.link(trail.origin), **more)


def _empty_operands(step: Step) -> list[Value]:
    skipped = (1,) if step.op.startswith("Reduce") else _PLACEHOLDERS.get(step.op, ())
    return [v for slot, v in enumerate(step.operands) if v and v.is_empty and slot not in skipped]


def _suspect_operands(evidence: Evidence, step: Step) -> list[Value]:
    """The empty operands that may be why a step failed.

    A refusal is put down to one only if the operator's rule has looked at everything else. Without a rule,
    we cannot tell whether it may be empty, unless the runtime died.
    """
    if step.stage != "crash" and evidence.provenance.predict(step).outcome != "answered":
        return []
    slots = range(len(step.operands)) if step.op == "Concat" else _MAY_BE_EMPTY.get(step.spec.kind, ())
    legal = [value for slot, value in enumerate(step.operands) if slot in slots]
    return [value for value in _empty_operands(step) if value not in legal]


def _zeros_in(conflict: Conflict) -> list[Ref]:
    if conflict.kind == "size":
        return conflict.left.carriers() or [
            p.ref for p in conflict.left.parts() if p.ref and p.ref.kind == "axis" and not p.number
        ]
    sides = {"index": [conflict.right], "rank": [], "mismatch": [conflict.left, conflict.right]}
    return [ref for side in sides.get(conflict.kind, [conflict.left]) if side for ref in side.carriers()]


def _of_failure(evidence: Evidence, step: Step, misread: dict[Step, ZeroFault]) -> ZeroFault | None:
    """The zero that a step fails on, if it fails on one."""
    if step.stage == "compile" and evidence.trace.backend.is_onnxruntime:
        return None
    conflicts, empty = evidence.conflicts(step), _suspect_operands(evidence, step)
    got_empty = f"{step.title} got an empty input, {empty[0].label}" if empty else ""
    died = ", and the runtime died of it" if step.stage == "crash" else ""
    for conflict in conflicts:
        if refs := _zeros_in(conflict):
            is_too_short = empty and conflict.kind == "size" and refs[0].kind == "axis"
            message = got_empty if is_too_short else f"{step.title} {conflict.text}"
            return _following(evidence, refs, message + died, "error", step, conflict=conflict)
    for conflict in conflicts:
        if conflict.kind == "size":
            return _of_size_below_zero(evidence, step, conflict, f"{step.title} {conflict.text}{died}")
    if conflicts or not empty:
        return _after_misread_target(evidence, step, misread)
    refs = [ref for value in empty for ref in empty_axes(value)]
    return _following(evidence, refs, got_empty + died, "error", step)


def _of_size_below_zero(evidence: Evidence, step: Step, conflict: Conflict, message: str) -> ZeroFault:
    """No zero leads to such a size, so its origin is where the number was computed."""
    if conflict.left.ref is None:
        return ZeroFault(message, "error", step, None, conflict.left, conflict)
    way = [conflict.left.ref]
    while (link := evidence.provenance.link(way[0])).kind == "copied" and link.ref:
        way.insert(0, link.ref)
    return ZeroFault(message, "error", step, Trail(way[0], way, []), link, conflict)


def _misread_targets(evidence: Evidence) -> dict[Step, ZeroFault]:
    """Reshapes with a size that was computed as 0, which the operator reads as: copy this axis."""
    steps = [step for step in evidence.steps_of("Reshape") if _has_computed_zero(evidence, step)]
    faults = _of_first_steps(steps, partial(_of_misread_target, evidence))
    return {fault.symptom: fault for fault in faults if fault.symptom}


def _of_first_steps(steps: list[Step], follow: Callable[[Step], ZeroFault | None]) -> Iterator[ZeroFault]:
    for fault, later in follow_the_first(steps, lambda step: step.op, follow):
        if fault:
            yield replace(fault, unfollowed=tuple(step.outputs[0] for step in later))


def _has_computed_zero(evidence: Evidence, step: Step) -> bool:
    if not step.outputs or len(step.inputs) != 2 or step.inputs[1].is_literal or step.outputs[0].is_empty:
        return False
    return not evidence.provenance.read(step.inputs[1]).all()


def _of_misread_target(evidence: Evidence, step: Step) -> ZeroFault | None:
    target = evidence.provenance.read(step.inputs[1]).tolist()
    zeros = [Ref("element", step.inputs[1], at) for at, size in enumerate(target) if size == 0]
    zeros = [ref for ref in zeros if not evidence.zeros.is_static(ref)]
    message = (
        f"{step.title} got the target {words.brackets(target)}, silently took its 0 for "
        f"“copy this axis”, and made {step.outputs[0].label}"
    )
    return _following(evidence, zeros, message, "warning", step, onward=step.outputs)


def _after_misread_target(evidence: Evidence, step: Step, misread: dict[Step, ZeroFault]) -> ZeroFault | None:
    if not (misread and evidence.conflicts(step)):
        return None
    ways = evidence.provenance.ways(evidence.involved(step), lambda link: link.operands)
    for ref in ways:
        if ref.value.step and (fault := misread.get(ref.value.step)):
            message = f"{step.title} {evidence.conflicts(step)[0].text}, after {fault.message}"
            onward = route_of(way_from(ref, ways))
            return replace(fault, message=message, severity="error", symptom=step, onward=onward)
    return None


def _misplaced_rows(evidence: Evidence) -> Iterator[ZeroFault | None]:
    for step in evidence.steps_of("ConcatFromSequence"):
        if not step.error and any(0 in item.shape for item in step.inputs[0].content.items):
            for conflict in evidence.conflicts(step)[:1]:
                silently = "the runtime does not object, and puts data in the wrong rows"
                message = f"{step.title} {conflict.text}; {silently}"
                yield _following(evidence, _zeros_in(conflict), message, "error", step)


def _mishandled_operand(step: Step) -> Value | None:
    """The empty operand that the runtime takes in silence.

    That of a Concat is one for which the result has room: the runtime checks no empty operand.
    """
    if step.op != "Concat":
        return step.inputs[0] if step.inputs[0].is_empty else None
    axis = step.spec.attribute("axis", 1)
    skipped = (value for value in step.inputs if value.is_empty and value.shape[axis])
    return None if step.outputs[0].is_empty else next(skipped, None)


def _mishandled(evidence: Evidence) -> Iterator[ZeroFault]:
    steps = [step for step in evidence.steps_of(" ".join(_MISHANDLED)) if step.outputs]
    empty = {step: operand for step in steps if (operand := _mishandled_operand(step))}

    def follow(step: Step) -> ZeroFault | None:
        harm = _MISHANDLED[step.op].format(step.outputs[0].label)
        message = f"{step.title} got an empty input, {empty[step].label}, and silently {harm}"
        return _following(evidence, list(empty_axes(empty[step])), message, "warning", step)

    return _of_first_steps([step for step in empty if step.outputs[0] in evidence.reaching_outputs], follow)


def _empty_outputs(evidence: Evidence) -> Iterator[ZeroFault]:
    results = [value for value in evidence.trace.results if value]
    empty = [value for value in results if value.is_empty]
    follow = partial(_of_empty_output, evidence, beside_full=len(empty) < len(results))
    for fault, later in follow_the_first(empty, lambda value: value.step and value.step.op, follow):
        if fault:
            yield replace(fault, unfollowed=tuple(later))


def _of_empty_output(evidence: Evidence, value: Value, beside_full: bool) -> ZeroFault | None:
    message = f"The output “{value.name}” is empty, {value.label}"
    fault = _following(evidence, list(empty_axes(value)), message, "warning", value.step)
    return fault if fault and fault.trail and not (beside_full and _is_meant(fault.trail)) else None


def _is_meant(trail: Trail) -> bool:
    """Beside full outputs, an empty one that the model spells out, or a cache handed through, is no fault."""
    computed = [
        ref.value.step for ref in trail.path if ref.value.role == "result" and not ref.value.is_literal
    ]
    given = trail.origin.value.role == "input" or trail.origin.value.is_literal
    return given and all(step and step.op in ("Identity", "Cast") for step in computed)


def _reduced_to_infinity(evidence: Evidence) -> Iterator[ZeroFault | None]:
    for found in evidence.non_finite:
        step = found.origin
        if step and (empty := _empty_operands(step)):
            message = f"{found.message}, because {step.title} got an empty input, {empty[0].label}"
            fault = _following(evidence, list(empty_axes(empty[0])), message, "warning", found.output.step)
            yield fault and replace(fault, onward=found.route, unfollowed=found.unfollowed)


def finding(rule: Rule, evidence: Evidence, fault: ZeroFault, advice: str = "") -> Finding:
    trail = fault.trail
    roots = [trail.origin] if trail else fault.link.sources
    return rule.finding(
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
        lesson=_lesson(rule, evidence, fault),
    )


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
