"""What an operator's rule records beside its formulas: requirements, branches and conflicts."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from onnxscope.operators.terms import Term

Relation = Literal["==", "!=", "<=", "<", ">=", ">", "multiple-of"]
ConflictKind = Literal["mismatch", "size", "target", "copied", "index", "division", "rank", "operand"]
ConflictCode = Literal["", "ambiguous-minus-one"]
BranchKind = Literal[
    "broadcast",  # which operand's axis the result takes
    "clamped",  # a number is cut to a limit, as a Slice's end is, or by max(0, …)
    "direction",  # the sign of a step or of a quotient
    "exact",  # a division or a rounding leaves nothing over
    "fits",  # a window or a chunk fits into its axis
    "from-end",  # a negative position counts from the end
    "inferred",  # a -1 in a Reshape's target
    "one",  # an axis of 1 is stretched, removed or left out of a product
    "open-end",  # a bound so large that it means "to the end"
    "pinned",  # the rule used a number as it is, so the formula does not follow it
    "regrouped",  # some axes of a Reshape hold the same elements before and after
    "side",  # the side that a Where, Min, Max or If took
    "zero",  # a number is 0, as in a Reshape's target
]


def multiple(size: Any, factor: Any) -> bool:
    """Only 0 is a multiple of 0."""
    return bool(size % factor == 0 if factor else size == 0)


RELATIONS: dict[Relation, Callable[[Any, Any], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "multiple-of": multiple,
}


@dataclass(frozen=True, slots=True)
class Condition:
    """A relation between two terms."""

    left: Term
    relation: Relation
    right: Term

    @property
    def met(self) -> bool:
        """Whether it holds for the recorded numbers."""
        return bool(RELATIONS[self.relation](self.left.number, self.right.number))


@dataclass(frozen=True, slots=True)
class Requirement(Condition):
    """Something that the operator demands of its operands, whether or not they meet it."""


@dataclass(frozen=True, slots=True)
class Branch(Condition):
    """A question that a rule asked about a size. `met` is the answer."""

    kind: BranchKind
    axis: int | None = None  # the one axis of the results that it concerns; negative from the end
    # False if the formulas hold on both sides: they spell out the min or max, or only requirements differ.
    binding: bool = True


@dataclass(frozen=True)
class Conflict:
    """An unmet requirement, with its wording and the numbers to follow back."""

    kind: ConflictKind
    text: str  # continues a sentence that begins with the node
    left: Term
    right: Term | None = None
    holds: Callable[[Any, Any], bool] = operator.eq  # what a mismatch requires of its two sides
    code: ConflictCode = ""  # tells apart conflicts of one kind
    why: str = ""  # for the kind "operand": the formula or the reason behind the requirement
    advice: str = ""  # and what to change
