"""Work out a repair of types, and say what it costs."""

from typing import Any

import numpy as np
from onnx import TensorProto

from onnxscope.base import words
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.model.edit import SortNodes
from onnxscope.repair.retyping.plan import Plan
from onnxscope.repair.retyping.typed import FLOATS, label
from onnxscope.repair.retyping.walk import Kernel, Walk
from onnxscope.trials.output_checks import against_expected
from onnxscope.trials.workshop import References, Workshop


def mend_types(workshop: Workshop, finding: Finding, references: References) -> Fix | None:
    """Only a run shows which kernels are missing, so the walk is repeated for each kind that one finds."""
    trace = workshop.report.evidence.trace
    missing = _missing_kernels(workshop.report)
    while True:
        walk = Walk(trace.model, missing)
        walk.run()
        if not walk.plan.edits:
            return None
        edits = walk.plan.edits
        if any(node.graph.early_read for node in trace.model.nodes):  # converters append their Casts
            edits = (*edits, SortNodes())
        outputs = workshop.outputs(edits, trace.feeds.values)
        more = _missing_kernels(workshop.examined(edits)) - missing if outputs is None else set()
        if not more:
            break
        missing |= more
    checks, verified = against_expected(trace.model, outputs, references.expected)
    return Fix(
        _description(walk, missing, finding),
        edits,
        caveat=_caveat(walk.plan),
        changes=_changes(walk),
        checks=(*_finiteness(outputs), *checks),
        verified=verified,
    )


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


def _caveat(plan: Plan) -> str:
    clauses = list(plan.new_outputs)
    for element, names in plan.narrowed.items():
        what = f"{len(names):,} values are" if len(names) > 1 else f"{min(names)} is"
        clauses.append(f"{what} rounded to {label(element)}, which keeps fewer digits")
    if plan.at_risk:
        names_at_risk = words.listing(list(dict.fromkeys(plan.at_risk)))
        clauses.append(
            f"{names_at_risk} may become Inf, since a constant there is too large for the new type"
        )
    return ", and ".join(clauses)


def _finiteness(outputs: list[Any] | None) -> list[str]:
    arrays = [
        output for output in outputs or () if isinstance(output, np.ndarray) and output.dtype.kind == "f"
    ]
    if arrays and all(np.isfinite(array).all() for array in arrays):
        return ["a plain run gives finite outputs"]
    return []
