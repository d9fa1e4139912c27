"""A tensor has more or fewer axes than a node needs.

The usual cause is `squeeze()` without an axis. It removes every axis that happens to have size 1, such as a
batch of one or a single detection. Naming the axis is not always enough. PyTorch may then export an If that
squeezes only when that axis has size 1, so the number of axes still depends on the input.
"""

from dataclasses import dataclass
from typing import Literal

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.families.failures import Broken
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.like_symptoms import MOST_FOLLOWED
from onnxscope.diagnosis.rule import Rule, rule
from onnxscope.model.graph import Graph
from onnxscope.model.mending import SetAxes
from onnxscope.operators.terms import Ref
from onnxscope.provenance import story
from onnxscope.trace.steps import Step, Value

_LONGEST_WAY = 10_000
_SETTING = ("Reshape", "Flatten", "Shape", "Expand", "ConstantOfShape")  # whatever rank they are given
_ADDING_OR_REMOVING = ("Squeeze", "Unsqueeze")
_NAME_THE_AXIS = "name the axis to remove, as in squeeze(-1), so that other axes of 1 stay"
_ONLY_IF_ONE = (
    "this Squeeze runs only if the axis happens to be 1: in the model, drop it, or index or pool the axis so "
    "that it always goes"
)
_MOST_CHANGES = 3


@dataclass(frozen=True)
class RankHistory:
    way: tuple[Value, ...]  # from the first value whose rank was not inherited to the one asked about
    why: Literal["squeezed", "skipped", "fed", ""]  # what happened at the first, if that may be a fault

    @property
    def changes(self) -> list[tuple[Step, Value, Value]]:
        """The steps on the way that changed the rank, each with its operand and its result."""
        pairs = zip(self.way, self.way[1:], strict=False)
        return [(new.step, old, new) for old, new in pairs if new.step and len(old.shape) != len(new.shape)]


def _rank_history(value: Value) -> RankHistory:
    way = [value]
    while len(way) < _LONGEST_WAY:
        last, step = way[-1], way[-1].step
        if step and _skips_a_squeeze(step, last):
            return RankHistory(tuple(way[::-1]), "skipped")
        if last.role == "alias":
            way.append(last.sources[0])
        elif not step or not step.inputs or step.op in _SETTING:
            break
        elif _squeezes_by_chance(step):
            return RankHistory(tuple(way[::-1]), "squeezed")
        else:
            way.append(max(step.inputs, key=lambda operand: (not operand.is_literal, len(operand.shape))))
    return RankHistory(tuple(way[::-1]), "fed" if way[-1].role == "input" else "")


def _squeezes_by_chance(step: Step) -> bool:
    """A Squeeze that was not told which axes to remove, or that runs only if an axis is 1."""
    if step.op != "Squeeze":
        return False
    owner = step.frame.graph.owner
    return bool(owner and owner.op == "If") or (len(step.inputs) == 1 and not step.spec.attribute("axes"))


def _skips_a_squeeze(step: Step, result: Value) -> bool:
    """Whether an If took the branch that keeps the rank, where its other branch changes it."""
    if step.op != "If" or result.role != "alias":
        return False
    taken = result.sources[0].frame.graph
    changing = [body for body in step.spec.bodies.values() if _changes_rank(body)]
    return len(changing) == 1 and changing[0] is not taken


def _changes_rank(body: Graph) -> bool:
    return any(node.op in _ADDING_OR_REMOVING for node in body.nodes)


def _history(broken: Broken) -> RankHistory | None:
    """Of the operands that the conflict is about, the one with a suspect on its way."""
    named = [ref.value for ref in broken.conflict.left.sources]
    histories = [_rank_history(value) for value in named or broken.step.inputs if not value.is_literal]
    suspect = (history for history in histories if history.why in ("squeezed", "skipped"))
    return next(suspect, next(iter(histories), None))


def _later_changes(history: RankHistory) -> list[str]:
    changes = history.changes[-_MOST_CHANGES:]
    return [f"{step.title} turned {old.label} into {new.label}" for step, old, new in changes]


def _beginning(evidence: Evidence, history: RankHistory) -> tuple[list[str], list[Ref]]:
    """Lines on the first value of the way, and the numbers that decided its rank."""
    first, step = history.way[0], history.way[0].step
    axes = words.count(len(first.shape), "axis", "axes")
    if history.why == "fed":
        return [f"the input {first.name} has {axes}, {first.label}"], [Ref("data", first)]
    if step is None:
        return [], []
    if history.why == "skipped":
        head = f"{step.title}: it took the branch that does not squeeze, so {first.label} kept its {axes}"
        lines, deciding = _condition(evidence, step)
        return [head, *lines], deciding
    sizes = (
        [Ref("axis", step.inputs[0], at) for at in range(len(step.inputs[0].shape))] if step.inputs else []
    )
    if history.why == "squeezed":
        ones = [ref for ref in sizes if ref.value.shape[ref.at] == 1]
        return [f"{step.title}: it turned {step.inputs[0].label} into {first.label}"], ones
    return [f"{step.title} made {first.label}"], sizes


def _condition(evidence: Evidence, step: Step) -> tuple[list[str], list[Ref]]:
    provenance = evidence.provenance
    condition = provenance.call(step).element(0)
    text, leaves = story.spell(provenance, condition)
    line = f"the squeeze needs {text}{story.where(provenance, leaves)}"
    return [line, *story.history(provenance, leaves)], condition.operands


def _advice(history: RankHistory, origin: Step) -> str:
    if history.why == "squeezed" and not origin.frame.depth:
        return _NAME_THE_AXIS
    return _ONLY_IF_ONE if history.why in ("squeezed", "skipped") else ""


def _lasting_axes(evidence: Evidence, squeeze: Step) -> list[int]:
    """The axes of 1 that are 1 for every input, if the Squeeze also took one that is 1 by chance."""
    provenance, operand = evidence.provenance, squeeze.inputs[0]
    ones = [at for at, size in enumerate(operand.shape) if size == 1]
    lasting = [
        at
        for at in ones
        if all(map(provenance.is_fixed, provenance.feeds_behind([Ref("axis", operand, at)])))
    ]
    return lasting if lasting != ones else []


def _naming_the_axes(evidence: Evidence, origin: Step) -> Fix | None:
    """For this Squeeze, and for every other that makes a node fail."""
    conflicts = ((step, c) for step in evidence.failures[:MOST_FOLLOWED] for c in evidence.conflicts(step))
    histories = (_history(Broken(step, conflict)) for step, conflict in conflicts if conflict.kind == "rank")
    squeezes = [origin, *(h.way[0].step for h in histories if h and h.why == "squeezed")]
    axes = {step: _lasting_axes(evidence, step) for step in squeezes if step and not step.frame.depth}
    if not axes.get(origin):
        return None
    told = [f"{step.node} the axes {words.brackets(own)}" for step, own in axes.items() if own]
    edits = tuple(SetAxes(step.spec.id, tuple(own)) for step, own in axes.items() if own)
    return Fix(f"give {words.listing(told)}", edits)


@rule("shape-mismatch")
def word(self: Rule, evidence: Evidence, broken: Broken) -> Finding:
    step, history = broken.step, _history(broken)
    message, here = f"{step.title} {broken.conflict.text}", Place.at(step)
    if history is None:
        return self.finding(message, place=here)
    origin = (history.way[0].step if history.why else None) or step
    lines, deciding = _beginning(evidence, history)
    return self.finding(
        message,
        help=_advice(history, origin),
        fix=_naming_the_axes(evidence, origin) if history.why == "squeezed" else None,
        symptom=here,
        origin=Place.at(origin),
        inputs=evidence.inputs(deciding) or evidence.inputs([Ref("data", history.way[0])]),
        cause=(*lines, *_later_changes(history)),
        routes=(history.way,),
        roots=tuple(deciding),
    )
