"""The record of one case: what to export, what to feed it, and the answer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from torch import Tensor, nn

Feeds = dict[str, Tensor]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A model and its feeds. It is exported on `good`, and `inputs` show the fault."""

    model: nn.Module
    inputs: Feeds
    good: Feeds
    dynamic: dict[str, dict[int, str]] = field(default_factory=dict)
    functions: frozenset[type[nn.Module]] = frozenset()
    # Export with fixed sizes and rename the input axes afterwards, as people do to get a dynamic model.
    relabel_axes: bool = False


@dataclass(frozen=True, kw_only=True)
class Case:
    """A recipe and its labels. What ONNX Runtime does with it is measured, not labelled."""

    name: str
    make: Callable[[], Recipe]
    exporter: Literal["torch-script", "torch-dynamo"]
    kind: str
    title: str
    explanation: str
    origin: str | None = None
    also: tuple[str, ...] = ()
    deciding: tuple[str, ...] = ()
