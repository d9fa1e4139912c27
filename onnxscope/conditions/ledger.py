"""Where the rules of one walk enter what they require and which way they went."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from onnxscope.conditions import expressions as ex
from onnxscope.conditions.checks import Check, Gap, Kind, Path
from onnxscope.conditions.evaluation import Point, Values
from onnxscope.conditions.expressions import Expr, Size
from onnxscope.conditions.symbolic import Symbolic
from onnxscope.model.graph import Node

DATA_DECIDES = "the data decides a size or an index there"


class FailsHereError(Exception):
    """The walk's own sizes fail, so what follows cannot be worked out from them."""


class CannotTellError(Exception):
    """A rule cannot give its node's shapes. The message says why."""


def relate(left: Size, relation: str, right: Size) -> Size:
    if relation == "multiple-of":
        return ex.equal(ex.modulo(left, right), 0)
    if relation in ("==", "!="):
        return ex.equal(left, right) if relation == "==" else ex.negate(ex.equal(left, right))
    low, high = (left, right) if relation in ("<", "<=") else (right, left)
    return ex.at_most(low, high) if relation.endswith("=") else ex.less(low, high)


class Ledger:
    def __init__(self, point: Point) -> None:
        self.path = Path(dict(point))
        self.value = Values(point)
        self.node: Node | None = None  # the one that is being walked
        self.operands: Sequence[Symbolic | None] = ()
        self._entered: set[tuple[Kind, Size]] = set()
        self._muted = False
        self.clock = 0

    def enter(self, check: Check) -> None:
        """A check that is always true, or that an earlier node has made, is left out."""
        self.clock += 1
        if check.holds == 1 or (check.kind, check.holds) in self._entered:
            return
        if self._muted or not ex.is_known(check.holds):
            if check.kind in ("fails", "doubt"):
                self.gap(DATA_DECIDES)
            return
        sizes = tuple(size for operand in self.operands if operand for size in operand.dims or ())
        self._entered.add((check.kind, check.holds))
        self.path.checks.append(replace(check, operands=sizes, clock=self.clock))
        if check.kind == "fails" and not self.value(check.holds):
            raise FailsHereError

    def require(self, left: Size, relation: str, right: Size, kind: Kind = "fails") -> None:
        self.enter(Check(kind, relate(left, relation, right), self.node, "", left, relation, right))

    def note(self, kind: Kind, holds: Size, text: str = "") -> None:
        self.enter(Check(kind, holds, self.node, text))

    def ask(self, truth: Size) -> bool:
        """The answer at this walk's sizes. What follows holds only where it is the same."""
        if not isinstance(truth, Expr):
            return bool(truth)
        if self._muted or not truth.is_known:
            raise CannotTellError(DATA_DECIDES)
        answer = bool(self.value(truth))
        self.note("branch", truth if answer else ex.negate(truth))
        return answer

    def pin(self, size: Size) -> int:
        """The plain number, for a rule that cannot carry an expression along."""
        number = self.value(size)
        self.ask(ex.equal(size, number))
        return int(number)

    def gap(self, reason: str) -> None:
        self.path.gaps.append(Gap(self.node, reason))

    @contextmanager
    def muted(self) -> Iterator[None]:
        """For a branch that the data may take or not."""
        outer, self._muted = self._muted, True
        try:
            yield
        finally:
            self._muted = outer
