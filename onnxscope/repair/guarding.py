"""End NaN and Inf: guard a Log, a root, a division or a fully masked Softmax, and say what that changes."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Array
from onnxscope.base.walks import reached
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.model.edit import Edit
from onnxscope.model.rewiring import Follow, Splice
from onnxscope.repair import guards
from onnxscope.repair.additions import Additions
from onnxscope.repair.guards import Guard, guard_for, spliced
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace
from onnxscope.trials.case import Case, DeclinedError, same_bits

_MOST_ROUNDS = 24
_END_A_MASK = (*numerics.SOFTMAXES, "Conv", "Einsum", "Gemm", "MatMul")


def what_changes(case: Case, after: Report, edits: Sequence[Edit]) -> list[str]:
    lines = [_on_outputs(case.trace.outputs, after.evidence.trace.outputs)]
    if case.good:
        old, new = (list(case.outputs(made, case.good, "none").values()) for made in ((), edits))
        lines.append(_on_good_inputs(old, new) if old and new else "")
    return [*filter(None, lines)]


def finite_part(old: Sequence[Any], new: Sequence[Any]) -> tuple[Array, Array]:
    """The floats that were finite, and what they are now, each in one row."""
    before, after = _floats(old, new)
    return before[np.isfinite(before)], after[np.isfinite(before)]


def change(before: Array, after: Array) -> str:
    if np.array_equal(before, after):
        return "unchanged"
    return f"changed by up to {np.abs(after - before).max():.3g}"


def _floats(old: Sequence[Any], new: Sequence[Any]) -> tuple[Array, Array]:
    pairs = [
        (one, other)
        for one, other in zip(old, new, strict=True)
        if _is_float(one) and _is_float(other) and one.shape == other.shape
    ]
    before, after = (
        np.concatenate([np.zeros(0), *(tensors.as_numbers(pair[side]).ravel() for pair in pairs)])
        for side in (0, 1)
    )
    return before, after


def _is_float(output: Any) -> bool:
    return isinstance(output, np.ndarray) and tensors.is_float(tensors.element_for(output.dtype))


def _on_outputs(old: Sequence[Any], new: Sequence[Any]) -> str:
    before, after = _floats(old, new)
    was_finite, clauses = np.isfinite(before), []
    if was_finite.any():
        amount = words.count(int(was_finite.sum()), "finite value")
        clauses.append(f"{amount} of the outputs: {change(before[was_finite], after[was_finite])}")
    mended = after[~was_finite] + 0.0  # -0 becomes 0
    if left := int((~np.isfinite(mended)).sum()):
        kind = "NaN or Inf" if np.isnan(mended).any() else "Inf"
        clauses.append(
            f"the outputs had NaN or Inf in {words.count(mended.size, 'place')}, and now {kind} in {left:,}"
        )
    elif mended.size:
        low, high = f"{mended.min():.3g}", f"{mended.max():.3g}"
        span = f"is now {low}" if low == high else f"now runs from {low} to {high}"
        clauses.append(f"what was NaN or Inf in the outputs {span}")
    return "; ".join(clauses)


def _on_good_inputs(old: list[Any], new: list[Any]) -> str:
    if same_bits(old, new):
        return "on the good inputs, it gives the same bits as the original"
    before, after = finite_part(old, new)
    if np.array_equal(before, after):
        return "on the good inputs, the outputs differ from the original's"
    return f"on the good inputs, the outputs are {change(before, after)}"


def guard_operands(case: Case, finding: Finding) -> Fix | None:
    """NaN hides the births behind it, so the model is examined again after each round of guards."""
    evidence = case.report.evidence
    first = _first_guard(evidence, finding)
    if first is None:
        return None
    guards: dict[int, Guard] = {}  # by the stored node, which all calls of a function share
    new = [first, *_further_guards(evidence)]
    for _ in range(_MOST_ROUNDS):
        for guard in new:
            guards.setdefault(_stored(evidence, guard), guard)
        additions = Additions(evidence.model)
        edits = tuple(spliced(guard, additions) for guard in guards.values())
        after = case.examined(edits)
        new = [guard for guard in _further_guards(after.evidence) if _stored(evidence, guard) not in guards]
        if not new:
            break
    _decline_if_unchanged(first, after)
    seen = what_changes(case, after, edits)
    every = list(guards.values())
    others = f", and guard {words.count(len(every) - 1, 'more node')}" if every[1:] else ""
    return Fix(
        f"{first.instruction}{others}",
        edits,
        promise="guard",
        side_effect="this changes what the model computes",
        changes=tuple(guard.change for guard in every),
        seen=(_moved(every), *seen),
    )


def why_no_guard_fits(finding: Finding) -> str:
    where = f"what {finding.origin.spec} does" if finding.origin else "this"
    return (
        f"no guard fits {where}. A guard is for an operand outside an operator's range, "
        "as in Log(0) or 1/0, and not for a result that grows too large"
    )


def _stored(evidence: Evidence, guard: Guard) -> int:
    """The guard may come from the run of an edited model."""
    return id(evidence.model.node(guard.node.id).stored)


def _first_guard(evidence: Evidence, finding: Finding) -> Guard | None:
    step = finding.origin and finding.origin.step
    birth = finding.routes[0][0] if finding.routes and finding.routes[0] else None
    if birth and birth.role == "input":
        raise DeclinedError(f"that comes in with the input {birth.name}, and a guard would only hide it")
    return guard_for(evidence, step) if step else None


def _further_guards(evidence: Evidence) -> list[Guard]:
    """For all births that reach an output. One that is declined is left to its own finding."""
    guards = []
    for step in _births(evidence):
        with suppress(DeclinedError):
            guards.append(guard_for(evidence, step))
    return [guard for guard in guards if guard]


def _births(evidence: Evidence) -> list[Step]:
    """One step of each node."""
    steps = []
    for found in evidence.non_finite:
        steps += [found.origin] if found.origin else []
        if not numerics.is_finite(evidence.trace, found.output):
            steps += [birth.step for birth in numerics.births(evidence.trace, found.output) if birth.step]
    return sorted({step.spec: step for step in reversed(steps)}.values(), key=lambda step: step.index)


def _decline_if_unchanged(guard: Guard, after: Report) -> None:
    if any(found.origin and found.origin.spec.id == guard.node.id for found in after.evidence.non_finite):
        raise DeclinedError(f"with a guard ({guard.bounds}), {guard.node} still makes NaN or Inf")


def _moved(guards: list[Guard]) -> str:
    """How much the guards change results that were finite."""
    where = f"{guards[0].node}" if len(guards) == 1 else "the guarded nodes"
    moved = sum(guard.moved for guard in guards)
    if not moved:
        return f"at {where}, only operands that gave NaN or Inf are changed"
    return f"at {where}, the guard also moves {words.count(moved, 'operand')} whose result was finite"


def zero_masked_rows(case: Case, finding: Finding) -> Fix | None:
    """A masked entry has the weight 0 in every other row too, so no row has to be looked for."""
    evidence = case.report.evidence
    origin = finding.origin and finding.origin.step
    if origin is None:
        return None
    _decline_if_all_is_masked(evidence, origin)
    masked = [step for step in _softmaxes(evidence) if _is_masked(evidence.trace, step.inputs[0])]
    steps = list({id(step.spec.stored): step for step in masked}.values())  # calls share a function's nodes
    additions = Additions(evidence.model)
    edits = tuple(edit for step in steps for edit in _edits(step, additions))
    after = case.examined(edits)
    seen = what_changes(case, after, edits)
    where = str(origin.spec) if len(steps) == 1 else f"{len(steps):,} {origin.op} nodes"
    return Fix(
        f"give a fully masked row the weight 0 in {where}",
        edits,
        promise="guard",
        side_effect="this changes what the model computes: such a row now attends to nothing",
        changes=tuple(f"{step.spec}: gives {_nothing(step):g} wherever it gets -inf" for step in steps),
        seen=(*_on_finite_rows(evidence, after.evidence), *seen),
    )


def _softmaxes(evidence: Evidence) -> list[Step]:
    return [step for step in evidence.steps_of(" ".join(numerics.SOFTMAXES)) if step.outputs]


def _decline_if_all_is_masked(evidence: Evidence, origin: Step) -> None:
    steps = [step for step in _softmaxes(evidence) if step.spec is origin.spec]
    if all(evidence.trace.summary(step.inputs[0]).low is None for step in steps):
        raise DeclinedError("every row is fully masked, so the mask is wrong or the input is all padding")


def _is_masked(trace: Trace, scores: Value) -> bool:
    """In later layers, the first one's NaN can cover the -inf that is added to them."""

    def unfinite_sources(value: Value) -> list[Value]:
        step = value.step
        sources = value.sources or (step.inputs if step and step.op not in _END_A_MASK else ())
        return [source for source in sources if not numerics.is_finite(trace, source)]

    return any(trace.summary(value).neginf for value in reached([scores], unfinite_sources))


def _nothing(step: Step) -> float:
    return 0.0 if step.op == "Softmax" else -np.inf


def _edits(step: Step, additions: Additions) -> list[Edit]:
    node, element = step.spec, step.inputs[0].content.element
    if node.opset < 9:
        return _edits_without_where(step, additions)
    if node.opset >= 11:
        op, bound = "Equal", -np.inf
    else:  # Equal takes no floats yet
        op, bound = "Less", -guards.largest(element)
    limit = additions.constant(bound, element, f"{node.name}_masked")
    is_masked = additions.node(op, [node.inputs[0], limit], f"{node.name}_is_masked")
    nothing = additions.constant(_nothing(step), element, f"{node.name}_nothing")
    inner = additions.name(f"{node.outputs[0]}_unguarded")
    additions.node("Where", [is_masked, nothing, inner], f"{node.name}_guard", node.outputs[0])
    return [Follow(node.id, 0, inner, additions.take())]


def _edits_without_where(step: Step, additions: Additions) -> list[Edit]:
    """NaN cannot be multiplied away, so it is not let arise."""
    node, element = step.spec, step.inputs[0].content.element
    if node.op != "Softmax" or element == TensorProto.DOUBLE:
        raise DeclinedError(f"opset {node.opset} has no Where; convert the model to opset 9 or later")
    scores = node.inputs[0]
    raised = additions.node("Clip", [scores], f"{node.name}_raised", min=-guards.largest(element), max=np.inf)
    before = Splice(node.id, additions.take(), ((0, raised),))
    limit = additions.constant(-np.inf, element, f"{node.name}_masked")
    is_seen = additions.node("Greater", [scores, limit], f"{node.name}_is_seen")
    seen = additions.node("Cast", [is_seen], f"{node.name}_seen", to=element)
    inner = additions.name(f"{node.outputs[0]}_unguarded")
    additions.node("Mul", [inner, seen], f"{node.name}_guard", node.outputs[0])
    return [before, Follow(node.id, 0, inner, additions.take())]


def _on_finite_rows(before: Evidence, after: Evidence) -> list[str]:
    """Hold each Softmax's result against the value that now has its name."""
    changes = set()
    for step in _softmaxes(before):
        result = step.outputs[0]
        old, new = before.trace.named[result.name], after.trace.named.get(result.name, [])
        if len(old) != len(new):  # the run takes another way now
            return []
        twin = new[old.index(result)]
        kept = finite_part([before.trace.read(result)], [after.trace.read(twin)])
        changes.add(float(np.abs(kept[0] - kept[1]).max(initial=0)))
    if not any(changes):
        return ["every Softmax row that was finite keeps its bits"]
    return [f"Softmax rows that were finite change by up to {words.number(max(changes))}"]
