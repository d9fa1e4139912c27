"""The records of a trace: steps, their values, and the bodies that they ran in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, final

from onnxscope.base import tensors, words
from onnxscope.base.tensors import Shape
from onnxscope.model.graph import Graph, Node
from onnxscope.runtime.failure import Failure, Reason, Stage
from onnxscope.trace.content import Content

Iteration = int | tuple[int, ...]  # of the innermost Loop or Scan, or of several, outermost first
Role = Literal["input", "weight", "result", "alias", "counter", "slice", "stack", "item", "narrowed"]


class Enclosing(NamedTuple):
    """One entry of a path: an If, Loop, Scan or function call, and its iteration if it has any."""

    node: str
    iteration: int | None


@final
@dataclass(eq=False, slots=True, repr=False)
class Frame:
    """One run through a graph: the main graph, a branch, an iteration or a call."""

    graph: Graph
    parent: Frame | None = None
    iteration: int | None = None
    depth: int = 0
    start: int = 0  # the index of its first step
    trips: float = 0  # of an iteration of a Loop: how many there may be

    @property
    def chain(self) -> list[Frame]:
        """The bodies from the outermost down to this one."""
        frames, frame = [], self
        while frame.parent:
            frames.append(frame)
            frame = frame.parent
        return frames[::-1]

    @property
    def path(self) -> tuple[Enclosing, ...]:
        return tuple(Enclosing(f.graph.owner.name, f.iteration) for f in self.chain if f.graph.owner)

    def is_in(self, iteration: Iteration | None) -> bool:
        if iteration is None:
            return True
        wanted = list(iteration) if isinstance(iteration, tuple | list) else [iteration]
        return [f.iteration for f in self.chain if f.iteration is not None][-len(wanted) :] == wanted


class Repetition(NamedTuple):
    """The proof that a Loop never ends: an iteration would begin with the values that an earlier one had."""

    earlier: Frame
    iteration: int


@final
@dataclass(eq=False, slots=True, repr=False)
class Value:
    """A named tensor (or sequence, map or optional) at one moment. `name`, `dtype` and `shape` are public."""

    name: str
    type: str
    content: Content
    role: Role
    frame: Frame
    at: int  # the index of the step from which it exists; -1 for feeds and weights
    step: Step | None = None  # the step that made it
    slot: int = 0  # which of that step's outputs it is; for a slice, the axis
    sources: tuple[Value, ...] = ()  # what it stands for across a border, or was cut or stacked from

    @property
    def dtype(self) -> Any:
        """A NumPy dtype for a tensor, and a text such as `sequence(float32)` for anything else."""
        return tensors.dtype_of(self.content.element) if self.is_tensor else tensors.type_label(self.type)

    @property
    def shape(self) -> Shape:
        return self.content.shape

    @property
    def is_tensor(self) -> bool:
        return self.content.kind == "tensor"

    @property
    def is_empty(self) -> bool:
        return 0 in self.content.shape

    @property
    def is_literal(self) -> bool:
        return self.role == "weight" or bool(self.step and self.step.spec.is_constant)

    @property
    def label(self) -> str:
        """Such as `float32[1,2,0,157]`."""
        shape = words.brackets(self.shape) if self.content.kind in ("tensor", "sequence") else ""
        return tensors.type_label(self.type) + shape

    def __repr__(self) -> str:
        return words.plain(f"{self.name}: {self.label}")


@final
@dataclass(eq=False, slots=True, repr=False)
class Step:
    """One run of one node. The step of an If, Loop, Scan or call follows the steps of its body."""

    index: int
    spec: Node
    frame: Frame
    operands: tuple[Value | None, ...]  # by position, with None for an optional input that is left out
    results: tuple[Value | None, ...] = ()
    seconds: float = 0.0
    failure: Failure | None = None
    inner: tuple[Frame, ...] = ()  # the runs of its bodies
    related: tuple[Value, ...] = ()  # what else decided it: captures, a Loop's conditions, unstackable parts

    @property
    def error(self) -> str | None:
        """The runtime's message, if the step failed."""
        return self.failure.message if self.failure else None

    @property
    def stage(self) -> Stage | None:
        return self.failure.stage if self.failure else None

    @property
    def reason(self) -> Reason:
        return self.failure.reason if self.failure else ""

    @property
    def node(self) -> str:
        return self.spec.name

    @property
    def op(self) -> str:
        return self.spec.op

    @property
    def path(self) -> tuple[Enclosing, ...]:
        return self.frame.path

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(value for value in self.operands if value)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(value for value in self.results if value)

    @property
    def title(self) -> str:
        """Such as `Tile /Tile (in /Loop, iteration 2)`."""
        inside = [node if at is None else f"{node}, iteration {at}" for node, at in self.path]
        return f"{self.op} {self.node}" + (f" (in {' › '.join(inside)})" if inside else "")

    def __repr__(self) -> str:
        outcome = f"failed: {self.error}" if self.error else ", ".join(value.label for value in self.outputs)
        return words.plain(f"<step {self.index}: {self.title} → {outcome or 'nothing'}>")
