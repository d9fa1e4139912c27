"""Work out a repair of types, and say what it costs."""

from typing import Any

import numpy as np
from onnx import TensorProto

from onnxscope.base import words
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix, Opinion
from onnxscope.diagnosis.report import Report
from onnxscope.model.edit import Edit, SortNodes
from onnxscope.repair.retyping.operands import FLOATS, label
from onnxscope.repair.retyping.plan import Plan
from onnxscope.repair.retyping.walk import Kernel, Walk
from onnxscope.repair.widening.pieces import Pieces
from onnxscope.repair.widening.proposal import in_float32, run_in_float32
from onnxscope.trials.case import Case


def mend_types(case: Case, finding: Finding) -> Fix | None:
    """Only a run shows which kernels are missing, so the walk is repeated for each kind that one finds."""
    trace = case.report.evidence.trace
    missing = _missing_kernels(case.report)
    while True:
        walk = Walk(trace.model, missing)
        walk.run()
        if not walk.plan.edits:
            return None
        edits = walk.plan.edits
        if any(node.graph.early_read for node in trace.model.nodes):  # converters append their Casts
            edits = (*edits, SortNodes())
        outputs = case.outputs(edits, trace.feeds.values)
        more = _missing_kernels(case.examined(edits)) - missing if not outputs else set()
        if not more:
            break
        missing |= more
    plan = walk.plan
    loses_digits = bool(plan.at_risk or plan.narrowed.keys() - {TensorProto.FLOAT})
    return Fix(
        _description(walk, missing, finding),
        edits,
        promise="numbers" if loses_digits else "form",
        side_effect=_side_effect(plan),
        changes=_changes(walk),
        seen=tuple(_finiteness(outputs)),
        opinions=_in_float32(case, edits, plan) if outputs and loses_digits else (),
    )


def _in_float32(case: Case, edits: tuple[Edit, ...], plan: Plan) -> tuple[Opinion, ...]:
    """The original does not load, so the repaired model's own weights must show what the rounding does."""
    _, report = run_in_float32(case, Pieces(case.examined(edits).evidence.trace))
    gap = "a constant was cut off" if plan.at_risk else ""
    return in_float32(report.evidence.trace, gap)


def _missing_kernels(report: Report) -> set[Kernel]:
    """An operator that lacks even float32 cannot be helped by a type."""
    failed = [step for step in report.evidence.failures if step.reason == "no-kernel"]
    found = {(step.spec.kind, value.content.element) for step in failed for value in step.inputs}
    return {(kind, element) for kind, element in found if element in FLOATS and element != TensorProto.FLOAT}


def _description(walk: Walk, missing: set[Kernel], finding: Finding) -> str:
    if missing:
        return f"compute {words.listing(sorted({kind for kind, _ in missing}))} in float32"
    if len(walk.plan.changes) == 1 and finding.symptom:
        return f"make the types agree at {finding.symptom.spec}"
    if walk.plan.changes:
        return f"make the types agree in {words.count(len(walk.plan.changes), 'place')}"
    return f"correct the declared type of {words.listing(list(walk.misdeclared))}"


def _changes(walk: Walk) -> tuple[str, ...]:
    names = list(walk.misdeclared)
    declared = [f"the declared type of {words.listing(names, 3)}"] if names else []
    return (*walk.plan.changes, *declared)


def _side_effect(plan: Plan) -> str:
    clauses = list(plan.new_outputs)
    for element, names in plan.narrowed.items():
        what = f"{len(names):,} values are" if len(names) > 1 else f"{min(names)} is"
        clauses.append(f"{what} rounded to {label(element)}, which keeps fewer digits")
    if plan.at_risk:
        risky = words.listing(list(dict.fromkeys(plan.at_risk)))
        clauses.append(f"{risky} may become Inf, since a constant there is too large for the new type")
    return ", and ".join(clauses)


def _finiteness(outputs: dict[str, Any]) -> list[str]:
    arrays = [each for each in outputs.values() if isinstance(each, np.ndarray) and each.dtype.kind == "f"]
    if arrays and all(np.isfinite(array).all() for array in arrays):
        return ["a plain run gives finite outputs"]
    return []
