"""The record of one eager run: the calls of modules, their operations, and the tensors that those made."""

from __future__ import annotations

import inspect
import linecache
from dataclasses import dataclass, field
from pathlib import PurePath

import torch

from onnxscope.base.tensors import Shape
from onnxscope.model.source import Source

FROM_OUTSIDE = "a tensor from outside"  # the name of the operation that stands for its unseen making


@dataclass(eq=False, repr=False)
class Call:
    """One call of a module."""

    module: torch.nn.Module
    path: str
    parent: Call | None
    start: int  # the index of its first operation
    end: int = 0
    line: tuple[str, int] = ("", 0)  # where it was called
    children: list[Call] = field(default_factory=list)
    decisions: list[Operation] = field(default_factory=list)  # where its own code took numbers into Python
    is_in_hook: bool = False  # while it is recorded: whether the module's own hooks are running

    @property
    def lineage(self) -> list[Call]:
        """From the root down to this call."""
        return [*self.parent.lineage, self] if self.parent else [self]

    @property
    def name(self) -> str:
        return self.path or "the root module"

    @property
    def is_builtin(self) -> bool:
        return type(self.module).__module__.startswith("torch.nn.modules")

    @property
    def is_training(self) -> bool:
        return bool(getattr(self.module, "training", False))  # a frozen script has no mode

    @property
    def is_repeat(self) -> bool:
        """Whether its parent's call has called the same module before."""
        siblings = self.parent.children if self.parent else [self]
        return next(other for other in siblings if other.module is self.module) is not self

    @property
    def own_line(self) -> tuple[str, int]:
        """Its last decision, or else the start of its `forward`. For one of PyTorch's layers, the caller."""
        code = getattr(inspect.unwrap(self.module.forward), "__code__", None)
        if self.decisions:
            return self.decisions[-1].line
        return self.line if self.is_builtin or code is None else (code.co_filename, code.co_firstlineno)

    def contains(self, path: str) -> bool:
        """Whether a module is this one, or lies inside it."""
        return not self.path or f"{path}.".startswith(f"{self.path}.")

    def holds(self, operation: Operation) -> bool:
        return self.start <= operation.index < self.end


@dataclass(eq=False, repr=False)
class Operation:
    """One call of a function of PyTorch, or a stretch of work that could not be looked into."""

    index: int
    name: str
    call: Call
    line: tuple[str, int]  # the innermost outside PyTorch
    operands: list[Made]
    weights: dict[str, torch.Tensor] = field(default_factory=dict)  # the parameters and buffers that it read
    results: list[Made] = field(default_factory=list)
    is_opaque: bool = False
    is_in_hook: bool = False  # one that is registered on the module of its call

    @property
    def label(self) -> str:
        return f"{self.name} in {self.call.name}"


@dataclass(eq=False, repr=False)
class Made:
    """A tensor at one moment. One that is changed in place gets a new record."""

    index: int
    operation: Operation | None  # None for a feed
    shape: Shape  # as an array
    is_view: bool = False
    from_feeds: bool = False


def source_at(line: tuple[str, int]) -> Source:
    file, number = line
    return Source("", PurePath(file).name, number, linecache.getline(file, number).strip())


def common_call(calls: list[Call]) -> Call:
    """The innermost call that holds them all."""
    levels = zip(*(call.lineage for call in calls), strict=False)
    shared: list[Call] = [level[0] for level in levels if len(set(level)) == 1]
    return shared[-1]
