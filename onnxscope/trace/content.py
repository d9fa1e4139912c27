"""What a value holds, and the record of one plain run. Several values can share one content."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any, Literal

from onnxscope.base import tensors
from onnxscope.base.summary import Summary, summarize_numbers
from onnxscope.base.tensors import Data, Shape
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.protocol import is_small
from onnxscope.runtime.providers import ProviderUse

# How a further plain run differs from the first: not at all, by getting bytes for a path, by having no
# dimension name that the feeds disagree on, by having no annotations, or by its level of optimization.
Rerun = Literal["again", "from-memory", "renamed", "unannotated", "none", "basic", "extended"]


@dataclass(eq=False, slots=True, repr=False)
class Content:
    kind: Literal["tensor", "sequence", "map", "none"]
    element: int = 0
    shape: Shape = ()  # of a sequence: its length
    data: Any = None  # a tensor's Data if the kernel holds it; a sequence's items; a map
    source: object = None  # how a large tensor is had again; only the store that set it looks inside
    summary: Summary | None = None
    large: bool = False

    def __post_init__(self) -> None:
        if self.kind == "map":
            self.summary = summarize_numbers(self.data.values())

    @staticmethod
    def tensor(element: int, shape: Shape, data: Data | None, source: object = None) -> Content:
        return Content("tensor", element, shape, data, source, None, not is_small(element, math.prod(shape)))

    @staticmethod
    def sequence(items: list[Content]) -> Content:
        return Content("sequence", 0, (len(items),), items)

    @staticmethod
    def of(value: Any) -> Content:
        """From an array, a list of arrays, a dict or None."""
        if value is None:
            return Content("none")
        if isinstance(value, list):
            return Content.sequence([Content.of(item) for item in value])
        if isinstance(value, dict):
            return Content("map", data=value)
        return Content.tensor(tensors.element_for(value.dtype), value.shape, tensors.encode(value))

    @property
    def items(self) -> list[Content]:
        return list(self.data[: self.shape[0]]) if self.kind == "sequence" else []

    def appended(self, item: Content) -> Content:
        """A longer sequence. It shares its list with this one, so a Loop that appends stays linear."""
        (length,) = self.shape
        shared = self.data if len(self.data) == length else self.items
        shared.append(item)
        return Content("sequence", 0, (length + 1,), shared)

    @property
    def count(self) -> int:
        """How many elements it holds, those of a sequence's items and a map's values included."""
        if self.kind == "tensor":
            return math.prod(self.shape)
        return len(self.data) if self.kind == "map" else sum(item.count for item in self.items)

    @property
    def nbytes(self) -> int:
        return (math.prod(self.shape) * tensors.bits_of(self.element) + 7) // 8 if self.element else 0

    @property
    def identity(self) -> object:
        """Equal for contents that are known to be the same."""
        if self.kind == "tensor" and not self.large and isinstance(self.data, bytes):
            return self.element, self.shape, self.data
        return self


def large_tensors(contents: list[Content]) -> list[Content]:
    """The large tensors among these, inside sequences too."""
    found = []
    for content in contents:
        if content.large:
            found.append(content)
        elif content.kind == "sequence":
            found += large_tensors(content.items)
    return found


def type_of(content: Content, declared: str = "") -> str:
    """The type of a content, made optional if that is what its place declares."""
    if content.kind == "tensor":
        type_ = tensors.tensor_type(content.element)
    elif content.kind == "sequence" and content.shape[0] and content.data[0].element:
        type_ = f"seq({tensors.tensor_type(content.data[0].element)})"
    else:
        return declared or "seq(tensor(float))"
    return f"optional({type_})" if declared.startswith("optional") else type_


@dataclass(frozen=True)
class Outcome:
    failure: Failure | None = None
    outputs: list[Content] = field(default_factory=list)  # each with its summary
    runtime: str = ""
    providers: ProviderUse = field(default_factory=ProviderUse)

    @property
    def failed(self) -> bool:
        return self.failure is not None

    @property
    def stage(self) -> str:
        return self.failure.stage if self.failure else ""

    @property
    def message(self) -> str:
        return self.failure.message if self.failure else ""

    @property
    def is_inconclusive(self) -> bool:
        return bool(self.failure and self.failure.is_inconclusive)

    @property
    def is_finite(self) -> bool:
        return all(content.summary is None or content.summary.finite for content in self.outputs)
