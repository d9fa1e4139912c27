"""A blind case: the recipe of a faulty model, and the answer that was written down for it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx

Feeds = dict[str, np.ndarray]

# Advice to export again is false where the model is sound and a feed is wrong.
EXPORT_AGAIN = r"(?i)export (it |the model )?again|re-?export"
# Python's int() and len() freeze sizes only in a traced PyTorch graph.
TRACING = r"\b(int|len)\(\)"


@dataclass(frozen=True)
class Built:
    model: onnx.ModelProto
    inputs: Feeds
    good: Feeds | None = None


@dataclass(frozen=True, kw_only=True)
class Case:
    """`runtime` and `failing` are checked against ONNX Runtime. The other answers are labels."""

    name: str
    build: Callable[[], Built]
    title: str
    source: str | None = None
    exporter: str
    kind: str
    runtime: str
    failing: str | None = None
    origin: str | None = None
    other_origins: tuple[str | None, ...] = ()
    inputs: tuple[str, ...] = ()
    explanation: str
    says: tuple[str, ...]
    never_says: tuple[str, ...]


def number(value: int) -> str:
    """Match a whole number, but not as part of a name, a decimal or a negative number."""
    return rf"(?<![\w.-]){value}(?!\w|\.\d)"
