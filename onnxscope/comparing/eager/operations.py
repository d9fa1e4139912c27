"""The record of one eager run: its calls of modules, their operations, and their tensors as arrays."""

from __future__ import annotations

import inspect
import linecache
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from onnxscope.base import tensors
from onnxscope.base.tensors import Array, Shape
from onnxscope.comparing.measure import is_float
from onnxscope.model.source import Source

FROM_OUTSIDE = "a tensor from outside"  # the name of the operation that stands for its unseen making


def as_array(tensor: torch.Tensor) -> Array:
    """It may share the tensor's memory. Complex numbers get a last axis of 2, as in an export."""
    tensor = tensor.detach().cpu()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    return tensor.resolve_neg().numpy()


def as_tensor(array: Array) -> torch.Tensor:
    """A copy, which the module may change."""
    is_narrow = is_float(array) and array.dtype.kind != "f"
    return torch.from_numpy(np.array(tensors.as_numbers(array) if is_narrow else array, order="C"))


def like(array: Array, tensor: torch.Tensor) -> torch.Tensor:
    """The array's numbers, with the tensor's type and device."""
    made = as_tensor(array)
    if tensor.is_complex():
        made = torch.view_as_complex(made.double())
    return made.to(tensor.device, tensor.dtype)


def tensors_in(item: Any) -> list[torch.Tensor]:
    """Those among the arguments or the results of one of PyTorch's functions."""
    if isinstance(item, torch.Tensor):
        return [item]
    if isinstance(item, dict):
        item = list(item.values())
    return [tensor for part in item for tensor in tensors_in(part)] if isinstance(item, list | tuple) else []


def with_tensors(item: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    """The same arguments or results, with each tensor changed, in the order of `tensors_in`."""
    if isinstance(item, torch.Tensor):
        return change(item)
    if not tensors_in(item):
        return item
    if isinstance(item, dict):
        return {name: with_tensors(part, change) for name, part in item.items()}
    parts = [with_tensors(part, change) for part in item]
    return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is an array of numbers, as NumPy has them."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        return False
    return not torch._C._functorch.is_functorch_wrapped_tensor(tensor)  # as inside vmap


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

    def by_index(self, arrays: list[Array]) -> dict[int, Array]:
        """Other numbers for its results, by the indices of their records."""
        return {made.index: array for made, array in zip(self.results, arrays, strict=False)}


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
