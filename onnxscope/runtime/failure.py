"""Why a command to a runtime failed, as data. Only adapters read a runtime's message; the rest reads this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

# "compile" and "run" are refusals. In a "crash" the process died, and at a "limit" we stopped it.
Stage = Literal["compile", "run", "crash", "limit"]

Reason = Literal[
    "",  # the message says nothing that we know
    "no-kernel",
    "unknown-operator",
    "mixed-types",  # operands that must share a type do not
    "wrong-type",
    "inference",  # shape or type inference objects, before anything runs
    "opset-too-new",
    "ir-too-new",
    "external-constant",  # a shape or an axis lies in external data
    "duplicate-node-name",
    "duplicate-value-name",
    "undeclared-rank",  # of an output of a Scan's body
    "missing-module",  # the runtime is not installed
    "no-memory",
    "size-overflow",
    "wasm-memory",  # this and the next three are a browser's. Its limit is fixed, so another run is no use
    "no-shader-f16",
    "unpassable",  # an input or an output that a page cannot pass
    "data-not-passed",
    "killed",  # by a signal that no runtime raises, so from outside
    "lost",  # onnxscope itself broke down while it waited
    "seconds",  # this and the next are limits, by their names in Limits
    "tensor",
]


@dataclass(frozen=True)
class Failure:
    stage: Stage
    message: str  # for people, without status codes and C++ locations
    reason: Reason = ""
    nodes: tuple[str, ...] = ()  # the names that the runtime gives, the most specific first
    inlined: bool = False  # whether those are names of nodes that it took out of a function
    subject: str = ""  # the tensor or the domain that it is about
    versions: tuple[int, int] | None = None  # of an opset or the IR: the model's, and the runtime's

    @property
    def is_inconclusive(self) -> bool:
        """Whether the same run might well finish another time, or in the user's own program."""
        return self.reason in ("killed", "lost", "no-memory")


class RefusedError(Exception):
    """A command failed."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure
