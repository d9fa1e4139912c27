"""What a walk through the graph finds: things that must be true of the sizes, in running order."""

from dataclasses import dataclass, field
from typing import Literal

from onnxscope.model.graph import Graph, Node
from onnxscope.sizing.expressions import Size
from onnxscope.sizing.symbolic import Symbolic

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
    values: dict[tuple[Graph, str], Symbolic] = field(
        default_factory=dict
    )  # in a loop, of its last iteration
    is_whole: bool = False
    nodes: int = 0  # how many were walked
    clock: int = 0  # at its end
