"""Make a Softmax give zeros for a row in which everything is masked."""

import numpy as np
from onnx import TensorProto

from onnxscope.base import words
from onnxscope.base.walks import reached
from onnxscope.diagnosis import numerics
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.model.edit import Edit
from onnxscope.model.retyping import Follow
from onnxscope.model.rewiring import Splice
from onnxscope.repair import effects, floats
from onnxscope.repair.additions import Additions
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace
from onnxscope.trials.case import Case, DeclinedError

_END_A_MASK = (*numerics.SOFTMAXES, "Conv", "Einsum", "Gemm", "MatMul")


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
    seen = effects.seen(case, after, edits)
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
        op, bound = "Less", -floats.largest(element)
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
    raised = additions.node("Clip", [scores], f"{node.name}_raised", min=-floats.largest(element), max=np.inf)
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
        kept = effects.finite_part([before.trace.read(result)], [after.trace.read(twin)])
        changes.add(float(np.abs(kept[0] - kept[1]).max(initial=0)))
    if not any(changes):
        return ["every Softmax row that was finite keeps its bits"]
    return [f"Softmax rows that were finite change by up to {words.number(max(changes))}"]
