"""OpenVINO on the CPU."""

from __future__ import annotations

import io
import sys
from typing import Any

import numpy as np

from onnxscope.runtime.adapters.messages import of_any_runtime

# Importing openvino starts its telemetry, unless that package cannot be imported. Then it uses a stub.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
import openvino as ov  # noqa: E402


class Compiled:
    types: list[str] | None = None

    def __init__(self, compiled: Any, names: list[str] | None) -> None:
        self.compiled = compiled
        self.names = names

    def run(self, operands: list[Any]) -> list[Any]:
        used = {name for port in self.compiled.inputs for name in port.get_names()}
        names = (
            self.names if self.names is not None else [port.get_any_name() for port in self.compiled.inputs]
        )
        results = self.compiled(
            {name: np.array(operands[at]) for at, name in enumerate(names) if name in used}
        )
        return [np.array(results[port]) for port in self.compiled.outputs]


class Runtime:
    explain = staticmethod(of_any_runtime)

    def __init__(self) -> None:
        self.core = ov.Core()

    def begin(self, settings: dict[str, Any]) -> str:
        return f"OpenVINO {ov.get_version().partition('-')[0]}"

    def compile(self, model: bytes | str, options: dict[str, Any]) -> Compiled:
        read = self.core.read_model(model if isinstance(model, str) else io.BytesIO(model))
        # By default it computes in bfloat16 on processors that have it.
        compiled = self.core.compile_model(read, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        return Compiled(compiled, options.get("inputs"))
