"""What the worker is asked to compute, and how to compute it again."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnxscope.model.weights import Piece
from onnxscope.runtime.protocol import Tagged
from onnxscope.trace.content import Content


@dataclass(eq=False, slots=True)
class Program:
    """A serialized model of one node; for a plain run, the whole model or its path."""

    model: list[Piece] | str
    random: bool = False
    options: dict[str, Any] = field(default_factory=dict)
    types: list[str] | None = None  # of its outputs, once a runtime has said


class Earlier(NamedTuple):
    """A result of another task of the same request."""

    task: int
    output: int


Action = Program | Tagged  # or one of the protocol's actions that need no program
Task = tuple[Action, list[Content | Earlier]]


@dataclass(eq=False, slots=True)
class Recipe:
    """How to compute large tensors again after they were dropped."""

    action: Action
    operands: list[Content]
    results: list[Content]
    order: int  # rises with time, so operands' recipes have a lower one
