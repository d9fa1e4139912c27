"""Find the symptoms that a zero causes, and follow each to its origin. The zero rules share this."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from onnxscope import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Fix, Place, Severity, route_of
from onnxscope.diagnosis.numerics import non_finite_outputs
from onnxscope.diagnosis.rule import Rule
from onnxscope.model.edit import SetAttribute
from onnxscope.provenance import story
from onnxscope.provenance.call import Conflict, multiple
from onnxscope.provenance.solve import Formula
from onnxscope.provenance.terms import Ref, Term, empty_axes
from onnxscope.provenance.tracer import way_from
from onnxscope.provenance.zeros import Trail
from onnxscope.runtime.backend import INT32
from onnxscope.trace.steps import Step, Value

# Operands that are empty on purpose, to mean "not given" or "a scalar".
_PLACEHOLDERS = {"Resize": (1, 2), "Reshape": (1,), "Expand": (1,), "ConstantOfShape": (0,), "Squeeze": (1,)}
# What ONNX Runtime does, without any error, when the first operand is empty and the result is not.
_MISHANDLED = {
    "ConvInteger": "returns memory that was never written",
    "QLinearConv": "returns memory that was never written",
    "RoiAlign": "reads outside it",
    "ReduceMean": "gives 0 for a mean that is undefined",
}


@dataclass(frozen=True)
class ZeroFault:
    message: str
    severity: Severity
    symptom: Step | None
    trail: Trail | None  # None where the symptom itself computed a size that it then refused
    link: Term  # how the number was made at the origin
    conflict: Conflict | None = None
    onward: tuple[Value, ...] = ()  # from where the zero ends to the symptom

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


def zero_faults(evidence: Evidence) -> list[ZeroFault]:
    failed = (_of_failure(evidence, step) for step in evidence.failures if step.stage != "limit")
    return [
        *filter(None, failed),
        *_mishandled(evidence),
        *_empty_outputs(evidence),
        *_reduced_to_infinity(evidence),
    ]


def _following(
    evidence: Evidence, refs: list[Ref], message: str, severity: Severity, step: Step | None, **more: Any
) -> ZeroFault | None:
    trail = evidence.zeros.trail(refs)
    return trail and ZeroFault(message, severity, step, trail, evidence.tracer.link(trail.origin), **more)


def _empty_operands(step: Step) -> list[Value]:
    skipped = (1,) if step.op.startswith("Reduce") else _PLACEHOLDERS.get(step.op, ())
    return [v for slot, v in enumerate(step.operands) if v and v.is_empty and slot not in skipped]


def _zeros_in(conflict: Conflict) -> list[Ref]:
    if conflict.kind == "size":
        return conflict.left.carriers() or [
            p.ref for p in conflict.left.parts() if p.ref and p.ref.kind == "axis" and not p.number
        ]
    sides = {"index": [conflict.right], "rank": [], "mismatch": [conflict.left, conflict.right]}
    return [ref for side in sides.get(conflict.kind, [conflict.left]) if side for ref in side.carriers()]


def _of_failure(evidence: Evidence, step: Step) -> ZeroFault | None:
    conflicts, empty = evidence.conflicts(step), _empty_operands(step)
    if step.stage == "compile" and evidence.trace.backend.is_onnxruntime:
        return None
    got_empty = f"{step.title} got an empty input, {empty[0].label}" if empty else ""
    died = ", and the runtime died of it" if step.stage == "crash" else ""
    for conflict in conflicts:
        if refs := _zeros_in(conflict):
            message = (
                got_empty
                if empty and conflict.kind == "size" and refs[0].kind == "axis"
                else f"{step.title} {conflict.text}"
            )
            return _following(evidence, refs, message + died, "error", step, conflict=conflict)
    for conflict in conflicts:
        if conflict.kind == "size":
            message, ref = f"{step.title} {conflict.text}{died}", conflict.left.ref
            if ref is None:
                return ZeroFault(message, "error", step, None, conflict.left, conflict)
            way = [ref]
            while (link := evidence.tracer.link(way[0])).kind == "copied" and link.ref:
                way.insert(0, link.ref)
            return ZeroFault(message, "error", step, Trail(way[0], way, []), link, conflict)
    if conflicts or not empty:
        return _after_misread_target(evidence, step)
    return _following(
        evidence, [ref for value in empty for ref in empty_axes(value)], got_empty + died, "error", step
    )


def _misread_targets(evidence: Evidence) -> dict[Step, ZeroFault]:
    """Reshapes with a size that was computed as 0, which the operator reads as: copy this axis."""
    found = {}
    for step in evidence.steps_of("Reshape"):
        if (
            step.outputs
            and len(step.inputs) == 2
            and not step.inputs[1].is_literal
            and not step.outputs[0].is_empty
        ):
            target = evidence.tracer.read(step.inputs[1]).tolist()
            zeros = [Ref("element", step.inputs[1], at) for at, size in enumerate(target) if size == 0]
            zeros = [ref for ref in zeros if not evidence.zeros.is_static(ref)]
            message = (
                f"{step.title} got the target {words.brackets(target)}, silently took its 0 for “copy "
                "this axis”, "
                f"and made {step.outputs[0].label}"
            )
            if fault := _following(evidence, zeros, message, "warning", step, onward=step.outputs):
                found[step] = fault
    return found


def _after_misread_target(evidence: Evidence, step: Step) -> ZeroFault | None:
    misread = evidence.shared(_misread_targets)
    if not (misread and evidence.conflicts(step)):
        return None
    ways = evidence.tracer.ways(evidence.involved(step), lambda link: link.operands)
    for ref in ways:
        if ref.value.step and (fault := misread.get(ref.value.step)):
            message = f"{step.title} {evidence.conflicts(step)[0].text}, after {fault.message}"
            onward = route_of(way_from(ref, ways))
            return replace(fault, message=message, severity="error", symptom=step, onward=onward)
    return None


def _mishandled(evidence: Evidence) -> Iterator[ZeroFault]:
    found: list[ZeroFault | None] = [*evidence.shared(_misread_targets).values()]
    for step in evidence.steps_of("ConcatFromSequence"):
        if not step.error and any(0 in item.shape for item in step.inputs[0].content.items):
            for conflict in evidence.conflicts(step)[:1]:
                message = (
                    f"{step.title} {conflict.text}; the runtime does not object, and puts data in the "
                    "wrong rows"
                )
                found.append(_following(evidence, _zeros_in(conflict), message, "error", step))
    for step in evidence.steps_of(" ".join(_MISHANDLED)):
        if step.outputs and step.inputs[0].is_empty and step.outputs[0] in evidence.reaching_outputs:
            message = (
                f"{step.title} got an empty input, {step.inputs[0].label}, and silently "
                f"{_MISHANDLED[step.op]}"
            )
            found.append(_following(evidence, list(empty_axes(step.inputs[0])), message, "warning", step))
    return filter(None, found)


def _empty_outputs(evidence: Evidence) -> Iterator[ZeroFault]:
    results = [value for value in evidence.trace.results if value]
    for value in results:
        if not value.is_empty:
            continue
        fault = _following(
            evidence,
            list(empty_axes(value)),
            f"The output “{value.name}” is empty, {value.label}",
            "warning",
            value.step,
        )
        beside_full = any(not other.is_empty for other in results)
        if fault and fault.trail and not (beside_full and _is_meant(fault.trail)):
            yield fault


def _is_meant(trail: Trail) -> bool:
    """Beside full outputs, an empty one that the model spells out, or a cache handed through, is no fault."""
    computed = [
        ref.value.step for ref in trail.path if ref.value.role == "result" and not ref.value.is_literal
    ]
    given = trail.origin.value.role == "input" or trail.origin.value.is_literal
    return given and all(step and step.op in ("Identity", "Cast") for step in computed)


def _reduced_to_infinity(evidence: Evidence) -> Iterator[ZeroFault]:
    for spoiled in evidence.shared(non_finite_outputs):
        step = spoiled.origin
        if step and (empty := _empty_operands(step)):
            message = f"{spoiled.message}, because {step.title} got an empty input, {empty[0].label}"
            refs = list(empty_axes(empty[0]))
            if fault := _following(
                evidence, refs, message, "warning", spoiled.output.step, onward=spoiled.route
            ):
                yield fault


def least_needed(evidence: Evidence, fault: ZeroFault) -> int:
    """The size at the origin that gets past the symptom. A window, for one, needs more than 1."""
    conflict, trail = fault.conflict, fault.trail
    if not (conflict and trail) or len(trail.path) > 200:
        return 1
    if conflict.kind == "size":
        return (
            Formula.of(evidence.tracer, [conflict.left], trail.origin).nearest(lambda size: size > 0, 1) or 1
        )
    if conflict.kind == "mismatch" and conflict.right and conflict.holds not in (operator.eq, multiple):
        sides = [conflict.left, conflict.right]
        return Formula.of(evidence.tracer, sides, trail.origin).nearest(conflict.holds, 1) or 1
    return 1


def findings(
    rule: Rule,
    evidence: Evidence,
    applies: Callable[[ZeroFault], object],
    advice: Callable[[Evidence, ZeroFault], str],
) -> Iterator[Finding]:
    """A rule's findings for the zeros that it takes and that no earlier rule has taken."""
    remaining = evidence.shared(zero_faults)
    for fault in [fault for fault in remaining if applies(fault)]:
        remaining.remove(fault)
        if not (fault.symptom and fault.symptom.error and fault.symptom in evidence.explained):
            yield _finding(rule, evidence, fault, advice(evidence, fault))


def _finding(rule: Rule, evidence: Evidence, fault: ZeroFault, advice: str) -> Finding:
    trail, step, conflict = fault.trail, fault.origin, fault.conflict
    roots = [trail.origin] if trail else fault.link.sources
    births = frozenset(trail.births if trail else ())
    origin = None
    if step:
        value = trail.origin.value if trail and trail.origin.value.step is step else None
        axes = [ref.at for ref in sorted(births, key=lambda ref: ref.at) if ref.value is value]
        predicted = evidence.tracer.predict(step).shapes[:1] if trail is None else ()
        axes += [axis for dims in predicted for axis, size in enumerate(dims) if size is fault.link]
        origin = Place.at(step, value, tuple(axes))
    as_number = (
        conflict
        and conflict.kind in ("target", "copied", "size")
        and trail
        and trail.path[-1].kind == "element"
    )
    inputs = evidence.inputs(roots)
    if (
        step is None
    ):  # every empty feed that reaches the symptom is at fault, and those that are empty with it
        inputs = tuple(
            name
            for name, feed in evidence.trace.feeds.values.items()
            if name in inputs or any(ref.value.name == name for ref in births)
        )
    return rule.finding(
        fault.message,
        fault.severity,
        kind="zero-in-shape" if as_number and rule.kind == "zero-dim" else rule.kind,
        help=advice,
        symptom=fault.symptom and Place.at(fault.symptom),
        origin=origin,
        inputs=inputs,
        cause=_cause(evidence, fault),
        routes=((*route_of(trail.path if trail else []), *fault.onward),),
        roots=tuple(roots),
        births=births,
        fix=_allow_zero(fault),
        lesson=_lesson(evidence, fault),
    )


def _cause(evidence: Evidence, fault: ZeroFault) -> tuple[str, ...]:
    link, step, ref = fault.link, fault.origin, fault.trail and fault.trail.origin
    number = words.number(link.number)
    if step is None and ref:
        what = f"has the shape {words.brackets(ref.value.shape)}" if ref.kind == "axis" else f"is {number}"
        return (f"the input {ref.value.name if ref.kind == 'axis' else ref.name} {what}",)
    assert step
    if ref is None:
        head = f"the size would be {link.equation}"
    elif ref.value.is_literal:
        head = (
            f"{ref.value.name} is the constant {ref.value.label}"
            if ref.kind == "axis"
            else f"the {number} is a constant of the model"
        )
    elif ref.kind == "element":
        head = f"it computed {link.equation}"
    elif link.before:
        head = f"axis {ref.at} went from {link.before.number} to 0"
    else:
        head = f"axis {ref.at} is 0"
    if step.op == "Loop" and not step.inner and not link.named and step.operands[0]:
        link = Term(
            0, note="its body never ran", named=(("trip count", evidence.tracer.call(step).element(0)),)
        )
    lines, mentioned = story.explain(evidence.tracer, link)
    if ref and ref.kind == "axis" and link.args and step.op != "Slice":
        lines.insert(0, link.equation)
    if ref and ref.kind == "element" and link.args:
        lines += story.explain(evidence.tracer, Term(0, named=((ref.name, link),)))[0]
        mentioned += story.spell(evidence.tracer, link)[1]
    return (
        f"{step.title}: {head}",
        *lines,
        *story.history(evidence.tracer, [*(link.before.operands if link.before else ()), *mentioned]),
    )


def _lesson(evidence: Evidence, fault: ZeroFault) -> str:
    """Where the circumstances have a lesson of their own, it beats the rule's."""
    if evidence.trace.backend.runtime == INT32:
        return "08-other-runtimes.ipynb"
    if story.late_iteration(fault.origin):
        return "06-tables-and-loops.ipynb"
    return (
        "02-reshape-zero.ipynb"
        if fault.symptom and fault.symptom.error and fault.symptom.op == "Reshape"
        else ""
    )


def _allow_zero(fault: ZeroFault) -> Fix | None:
    step, conflict = fault.symptom, fault.conflict
    if not (step and conflict and step.op == "Reshape" and step.spec.opset >= 14 and step.inputs[0].is_empty):
        return None
    if step.spec.attribute("allowzero", 0) or "-1 could be anything" in conflict.text:
        return None
    return Fix(f"set allowzero=1 on {step.node}", (SetAttribute(step.spec.id, "allowzero", 1),))
