"""What the worker needs of a runtime. Each module here has a class `Runtime` that is an `Adapter`."""

from __future__ import annotations

from typing import Any, Protocol

from onnxscope.runtime.failure import Failure, Stage


class Program(Protocol):
    types: list[str] | None  # of the outputs, such as "tensor(float)", where the runtime says

    def run(self, operands: list[Any]) -> list[Any]:
        """Take and give values in the order of the model's inputs and outputs."""


class Adapter(Protocol):
    def begin(self, settings: dict[str, Any]) -> str:
        """Take the user's settings, raise if they cannot be met, and return the name and version."""

    def compile(self, model: bytes | str, options: dict[str, Any]) -> Program:
        """Prepare a serialized model or a path. `options["whole"]` marks a plain run of a whole model."""

    def explain(self, error: Exception, stage: Stage) -> Failure:
        """Say what something that the runtime raised means."""
