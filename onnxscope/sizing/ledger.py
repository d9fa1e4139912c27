"""What a walk through the graph finds: what must be true of the sizes, and which way each rule went."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from onnxscope.model.graph import Graph, Node
from onnxscope.sizing import expressions as ex
from onnxscope.sizing.evaluation import Point, Values
from onnxscope.sizing.expressions import Expr, Size
from onnxscope.sizing.symbolic import Dims, Symbolic

# What it means if a check is not true.
Kind = Literal[
    "fails",  # the node refuses its operands
    "zero",  # an axis is empty, which kernels treat in their own ways
    "empty",  # an output of the model is empty
    "silent",  # the model runs, and something is wrong
    "claim",  # a shape is not what the file claims, which the runtime may mind or not
    "doubt",  # the node may fail or not
    "huge",  # a tensor may not fit into memory
    "branch",  # the graph goes another way than on this walk, so the later checks do not hold
]
STRETCHES = "stretches an axis of 1"
DATA_DECIDES = "the data decides a size or an index there"


@dataclass(frozen=True, eq=False)
class Check:
    kind: Kind
    holds: Size
    node: Node | None  # None for an input
    text: str = ""  # what happens otherwise, if the kind does not say it all
    # The two sides of the relation that is meant. `holds` may let more through, as a broadcast does.
    left: Size = 0
    relation: str = ""
    right: Size = 0
    operands: tuple[Size, ...] = ()  # the axes of the node's operands
    clock: int = 0  # rises along a walk, and is the same at the same place of another

    @property
    def identity(self) -> tuple[object, ...]:
        """Equal for the same check of two walks."""
        return self.kind, self.holds


@dataclass(frozen=True)
class Gap:
    """A place from which on it is not known whether the model runs."""

    node: Node | None
    reason: str


@dataclass(eq=False)
class Path:
    """One way through the graph's branches. It ends early at a node that fails at its `point`."""

    point: dict[str, int]
    checks: list[Check] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    values: dict[tuple[Graph, str], Symbolic] = field(default_factory=dict)  # in a loop, the last iteration's
    is_whole: bool = False
    nodes: int = 0  # how many were walked
    clock: int = 0  # at its end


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
        self.makers: dict[Size, Node | None] = {}  # the node that first gave an axis each size
        self.shapes: dict[Dims, None] = {}  # those that have been examined
        self.named: dict[str, Size] = {}  # what each of the file's dimension names stands for
        self.broadcasts: dict[Size, tuple[Size, ...]] = {}  # for the size that one gives, those that went in
        self._entered: dict[object, None] = {}
        self._muted = False
        self.is_astray = False  # past a node that gets along at these sizes only if it is rewritten
        self.clock = 0

    def enter(self, check: Check) -> None:
        """A check that is always true, or that an earlier node has made, is left out."""
        self.clock += 1
        if check.holds == 1 or check.identity in self._entered:
            return
        if not ex.is_known(check.holds):
            if check.kind in ("fails", "doubt"):
                self.gap(DATA_DECIDES)
            return
        if self.is_astray and check.kind in ("fails", "silent") and not self._muted:
            self._follow(check)
        elif not self._muted or check.kind in ("branch", "huge"):
            self._keep(check)
        elif check.kind != "silent":
            self._keep(replace(check, kind="doubt", text="the data decides whether it is reached"))
        if check.kind == "fails" and not self.value(check.holds):
            raise CannotTellError(DATA_DECIDES) if self._muted else FailsHereError

    def _follow(self, check: Check) -> None:
        """What comes of an earlier fault decides whether the run ends, and is no condition of its own."""
        if check.kind == "fails" and not self.ask(check.holds):
            self._keep(replace(check, holds=0))

    def _keep(self, check: Check) -> None:
        if check.identity not in self._entered:
            sizes = tuple(size for operand in self.operands if operand for size in operand.dims or ())
            self._entered[check.identity] = None
            self.path.checks.append(replace(check, operands=sizes, clock=self.clock))

    def require(self, left: Size, relation: str, right: Size, kind: Kind = "fails") -> None:
        self.enter(Check(kind, relate(left, relation, right), self.node, "", left, relation, right))

    def note(self, kind: Kind, holds: Size, text: str = "") -> None:
        self.enter(Check(kind, holds, self.node, text))

    def ask(self, truth: Size) -> bool:
        """The answer at this walk's sizes. What follows holds only where it is the same."""
        if not isinstance(truth, Expr):
            return bool(truth)
        if not truth.is_known:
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

    def bookmark(self) -> Callable[[], None]:
        """A function that takes back whatever is entered from now on."""
        lists: list[list[Any]] = [self.path.checks, self.path.gaps]
        tables: list[dict[Any, Any]] = [self.makers, self.shapes, self.named, self._entered]
        was_astray = self.is_astray
        list_lengths, table_lengths = list(map(len, lists)), list(map(len, tables))

        def take_back() -> None:
            self.is_astray = was_astray
            for entries, length in zip(lists, list_lengths, strict=True):
                del entries[length:]
            for table, length in zip(tables, table_lengths, strict=True):
                while len(table) > length:
                    table.popitem()

        return take_back

    @contextmanager
    def muted(self) -> Iterator[None]:
        """For a branch that the data may take or not. What would fail in it is only in doubt."""
        outer, self._muted = self._muted, True
        try:
            yield
        finally:
            self._muted = outer
