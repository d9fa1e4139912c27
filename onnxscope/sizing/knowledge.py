"""What the formulas say of some sizes, corrected by what real runs have shown."""

from collections.abc import Hashable
from typing import Literal

from onnxscope.sizing.expressions import is_part_of
from onnxscope.sizing.ledger import Check
from onnxscope.sizing.rules.rewrites import is_rewrite, may_be_removed
from onnxscope.sizing.site import SHAPES
from onnxscope.sizing.space import Foreseen

Effect = Literal["fails", "empty", "silent"]

# Like those with a rule of their own, these refuse a wrong size of 0 as they refuse any other.
_STRICT = ("Squeeze", "TopK", "Split")


class Knowledge:
    """Kernels differ on empty operands, so one run decides for all sizes with the same empty axes."""

    def __init__(self) -> None:
        self.loads = True
        self.finishes_at_all = True  # False once a run has failed that the formulas let through
        self._finished: dict[Hashable, bool | None] = {}  # None where two runs have differed
        self._refuted: set[Hashable] = set()  # checks that a run with no empty axis has got past

    def learn(self, outcome: Foreseen, finished: bool) -> None:
        if finished and outcome.failure and outcome.failure.holds != 0 and not outcome.first("zero"):
            self._refuted.add(outcome.failure.identity)
        key = _kind_of(outcome)
        self._finished[key] = finished if self._finished.get(key, finished) == finished else None
        if not (finished or outcome.first("fails", "zero", "claim", "doubt", "huge") or outcome.gap):
            self.finishes_at_all = False

    def has_seen(self, outcome: Foreseen) -> bool:
        return _kind_of(outcome) in self._finished

    def was_seen_to_finish(self, outcome: Foreseen) -> bool:
        return self._finished.get(_kind_of(outcome), False) is not False

    def finishes(self, outcome: Foreseen) -> bool | None:
        """Whether a plain run would finish; None for "cannot tell"."""
        if not self.loads:
            return False
        if not outcome.is_covered:
            return None
        if outcome.failure:
            node = outcome.failure.node
            is_reached = self.has_seen(outcome) or not (node and may_be_removed(node))
            return False if is_reached and self._is_sure(outcome) else None
        if outcome.gap or outcome.first("doubt", "huge") or not self.finishes_at_all:
            return None
        return self._finished.get(_kind_of(outcome)) if outcome.first("zero", "claim") else True

    def _is_sure(self, outcome: Foreseen) -> bool:
        if self.has_seen(outcome):
            return self._finished[_kind_of(outcome)] is False
        failure = outcome.failure
        assert failure
        if failure.identity in self._refuted:
            return False
        zeros = [check.left for check in outcome.broken if check.kind == "zero"]
        empty = {zero for zero in zeros if zero in failure.operands}
        is_strict = bool(failure.node and (failure.node.kind in SHAPES or failure.node.kind in _STRICT))
        # A kernel may give up early on an operand that is empty on another axis.
        return not empty or (
            is_strict and all(is_part_of(zero, (failure.left, failure.right)) for zero in empty)
        )

    def effect(self, outcome: Foreseen) -> tuple[Effect, Check] | None:
        """What is known to go wrong, and the check to name for it."""
        zero = next((check for check in outcome.broken if check.kind == "zero" and check.node), None)
        rewrite = next(filter(is_rewrite, outcome.broken), None)
        if self.loads and rewrite and not zero and not self.was_seen_to_finish(outcome):
            return "fails", rewrite
        is_refused = outcome.failure and self._is_sure(outcome)
        if self.loads and (is_refused or self.finishes(outcome) is False):
            blamed = zero if zero and _follows_from_a_zero(outcome) else outcome.failure
            blamed = blamed or rewrite or outcome.first("zero", "claim")
            return ("fails", blamed) if blamed else None
        if outcome.failure or not outcome.is_covered:
            return None
        if empty := outcome.first("empty"):
            return "empty", empty
        silent = outcome.first("silent")
        return ("silent", silent) if silent else None


def _follows_from_a_zero(outcome: Foreseen) -> bool:
    failure = outcome.failure
    if failure is None:
        return True
    zeros = (check.left for check in reversed(outcome.broken) if check.kind == "zero")
    return any(is_part_of(zero, (failure.left, failure.right)) for zero in zeros)


def _kind_of(outcome: Foreseen) -> Hashable:
    return tuple(check.identity for check in outcome.broken if check.kind in ("zero", "claim", "fails"))
