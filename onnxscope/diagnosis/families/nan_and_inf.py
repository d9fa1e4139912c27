"""NaN and Inf in the outputs: which rule they fall under, how a node made them, and what to do."""

import math
from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Place
from onnxscope.diagnosis.rule import Explained, Symptom
from onnxscope.operators.terms import Ref
from onnxscope.provenance import meaning, story
from onnxscope.provenance.links import Provenance
from onnxscope.trace.steps import Step

_KNOWN = {
    "Div": ("it divides by 0", "add a small epsilon to the divisor, or clamp it"),
    "Reciprocal": ("it divides by 0", "add a small epsilon to the divisor, or clamp it"),
    "Log": (
        "the logarithm of 0 is -Inf, and that of a negative number NaN",
        "clamp the argument to a small positive number",
    ),
    "Sqrt": ("the root of a negative number is NaN", "clamp the argument to 0 or more"),
    "BatchNormalization": (
        "it takes the root of its variance",
        "check the running variance, which must be above 0",
    ),
    "Pow": (
        "a root of a negative number is NaN, and 0 to a negative power or too large a power is Inf",
        "clamp the base",
    ),
    "Exp": ("the exponential overflows", "subtract the largest value first, or clamp the argument"),
    **dict.fromkeys(
        ("Acos", "Asin", "Atanh"), ("the argument must lie between -1 and 1", "clamp the argument")
    ),
}


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    trace = evidence.trace
    for found in evidence.non_finite:
        steps, alike = (found.output.step,), Place.of_outputs(found.unfollowed)
        from_empty = found.origin and any(value.is_empty for value in found.origin.inputs)
        is_from_constant = found.route[0].is_literal and found.output.step in explained.steps
        if found.origin in explained.steps or is_from_constant:
            continue  # a step that already has a finding, such as one that returns unwritten memory
        if numerics.is_masked_softmax(trace, found):
            yield Symptom("masked-softmax", found, steps, unfollowed=alike)
        elif numerics.overflowed(trace, found.route[0]):
            yield Symptom("float16-overflow", found, steps, unfollowed=alike)
        elif not (from_empty and found.output.step in explained.steps):
            yield Symptom("non-finite", found, () if found.deliberate else steps, unfollowed=alike)


def cause_and_advice(evidence: Evidence, found: numerics.NonFinite) -> tuple[tuple[str, ...], str]:
    trace, birth, step = evidence.trace, found.route[0], found.origin
    held = numerics.oddities(trace.summary(birth))
    if birth.role == "input" and (imputer := _passed_imputer(evidence, found)):
        marker = words.number(imputer.spec.attribute("replaced_value_float", 0.0))
        passes = f"{imputer.title} replaces only {marker}, so NaN passes it"
        advice = (
            f"mark missing values in {birth.name} as {marker}, or fit the imputer with missing_values=np.nan"
        )
        return (f"the input {birth.name} already has {held}", passes), advice
    if birth.role == "input":
        advice = f"find what puts them into {birth.name}, or replace them with np.nan_to_num"
        return (f"the input {birth.name} already has {held}",), advice
    if birth.is_literal or not step:
        advice = f"unless {birth.name} is meant as a marker or a mask, give it finite numbers"
        return (f"the constant {birth.name} has {held}",), advice
    why, advice = _KNOWN.get(step.op, ("", ""))
    if any(not numerics.is_finite(trace, value) for value in step.inputs):
        why = "0 × Inf and Inf - Inf are NaN"
        advice = "use a large finite number in place of the infinity, or choose with Where"
    if birth.type == "tensor(float16)" and advice:
        advice += (
            "; float16 holds nothing beyond 65504 or below 6e-8, so use 1e4 for large and 1e-4 for small"
        )
    head = f"{step.title}: it made {held}" + (f"; {why}" if why else "")
    cause = [head, numerics.ranges(trace, step), *_zero(evidence, step)]
    if zero := zero_from_sizes(evidence, step):
        axes = evidence.provenance.feeds_behind([zero])
        free = [axis for axis in axes if not evidence.provenance.is_fixed(axis)]
        sizes = words.listing([story.describe(evidence.provenance, axis) for axis in free or axes])
        cause.append(f"a size decides the 0, and the values do not: {sizes}")
        advice = f"to take the given size, the model must keep {zero.value.name} above 0"
        if not free:
            advice = (
                f"the model declares that size, so export it with another, or keep {zero.value.name} above 0"
            )
    return tuple(filter(None, cause)), advice


def _passed_imputer(evidence: Evidence, found: numerics.NonFinite) -> Step | None:
    """An Imputer on the way of a NaN, which was fitted with another marker for missing values."""
    for value in found.route:
        step = value.step
        if step and step.spec.kind == "ai.onnx.ml::Imputer" and evidence.trace.summary(value).nan:
            return None if math.isnan(step.spec.attribute("replaced_value_float", 0.0)) else step
    return None


def zero_from_sizes(evidence: Evidence, step: Step) -> Ref | None:
    """The 0 at which a node is undefined, if it is computed from the feeds' sizes alone."""
    provenance, zero = evidence.provenance, _fatal_zero(evidence, step)
    behind = provenance.feeds_behind([zero]) if zero else []
    return zero if behind and all(ref.kind == "axis" for ref in behind) else None


def _fatal_zero(evidence: Evidence, step: Step) -> Ref | None:
    """Where the 0 comes from that a node divides by, or takes the logarithm or a negative power of."""
    provenance = evidence.provenance
    inverts = step.op == "Pow" and (evidence.trace.summary(step.inputs[1]).low or 0) < 0
    if not inverts and step.op not in ("Div", "Log", "Reciprocal"):
        return None
    operand = step.inputs[step.op == "Div"]
    zero = provenance.read(operand) == 0
    root = provenance.root(Ref("element", operand, int(zero.argmax()))) if zero.any() else None
    if root is None or root.value.role == "input" or root.value.is_literal:
        return None
    return _first_zero(provenance, root)


def _zero(evidence: Evidence, step: Step) -> tuple[str, ...]:
    provenance, first = evidence.provenance, _fatal_zero(evidence, step)
    if first is None:
        return ()
    lines = ["; ".join((entry.head, *entry.details)) for entry in story.tell(provenance, [first])[:2]]
    if provenance.link(first).kind == "data" and not meaning.of(provenance, first):
        lines += _zeros_in_feeds(provenance, first)[:2]
    return tuple(lines)


def _zeros_in_feeds(provenance: Provenance, ref: Ref) -> list[str]:
    """Digital silence and black borders are the usual source of an exact 0 in computed data."""
    lines = []
    for feed in provenance.feeds_behind([ref]):
        value = feed.value
        if feed.kind != "data" or not (value.is_tensor and numerics.holds_floats(value)):
            continue
        if zeros := int((provenance.read(value) == 0).sum()):
            among = words.count(value.content.count, "value")
            lines.append(f"the input {value.name} has {words.count(zeros, 'zero')} among its {among}")
    return lines


def _is_reduced(ref: Ref) -> bool:
    return bool(ref.value.step and ref.value.step.op.startswith("Reduce"))


def _first_zero(provenance: Provenance, ref: Ref) -> Ref:
    """Go back over the arithmetic that only hands a 0 on, such as 0 × 0 and 0 + 0."""
    while (link := provenance.link(ref)).kind == "computed" and not meaning.of(provenance, ref):
        roots = [provenance.root(carrier) for carrier in link.carriers()]
        if _is_reduced(ref):
            break  # a whole row is 0, and its first element would say too little
        variable = [root for root in roots if provenance.link(root).kind != "constant"]
        if not variable:
            break
        ref = variable[0]
    return ref
