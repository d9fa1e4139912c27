"""Follow a tensor back to the nodes that gave it its number of axes."""

from dataclasses import dataclass
from typing import Literal

from onnxscope.model.graph import Graph
from onnxscope.trace.steps import Step, Value

_LONGEST_WAY = 10_000
_SETTING = ("Reshape", "Flatten", "Shape", "Expand", "ConstantOfShape")  # whatever rank they are given
_ADDING_OR_REMOVING = ("Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class RankHistory:
    way: tuple[Value, ...]  # from the first value whose rank was not inherited to the one asked about
    why: Literal["squeezed", "skipped", "fed", ""]  # what happened at the first, if that may be a fault

    @property
    def changes(self) -> list[tuple[Step, Value, Value]]:
        """The steps on the way that changed the rank, each with its operand and its result."""
        pairs = zip(self.way, self.way[1:], strict=False)
        return [(new.step, old, new) for old, new in pairs if new.step and len(old.shape) != len(new.shape)]


def rank_history(value: Value) -> RankHistory:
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
