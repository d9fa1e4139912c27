"""Keep the operand of a Log, a root or a division where the operator is defined."""

from contextlib import suppress

from onnxscope.base import words
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.repair import effects
from onnxscope.repair.additions import Additions
from onnxscope.repair.guards import Guard, guard_for, spliced
from onnxscope.trace.steps import Step
from onnxscope.trials.case import Case, DeclinedError

_MOST_ROUNDS = 24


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
    seen = effects.seen(case, after, edits)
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
