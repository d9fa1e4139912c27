"""ONNX's reference evaluator: slow NumPy code that says what the specification means."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from onnxscope.runtime.adapters.messages import of_any_runtime
from onnxscope.runtime.values import ELEMENTS, Raw


class Evaluation:
    types: list[str] | None = None

    def __init__(self, model: onnx.ModelProto, names: list[str] | None) -> None:
        self.evaluator = ReferenceEvaluator(model)
        # The evaluator returns the result of Optional as a list of one.
        optional = {node.output[0] for node in model.graph.node if node.op_type == "Optional"}
        self.boxed = [made.name in optional for made in model.graph.output]
        self.inputs = [given.name for given in model.graph.input] if names is None else names

    def run(self, operands: list[Any]) -> list[Any]:
        feeds = {name: _given(operands[at]) for at, name in enumerate(self.inputs)}
        results = enumerate(self.evaluator.run(None, feeds))
        return [
            _made(result[0] if self.boxed[at] and isinstance(result, list) else result)
            for at, result in results
        ]


def _given(value: Any) -> Any:
    if isinstance(value, Raw):
        proto = onnx.TensorProto(data_type=value.element, dims=value.shape, raw_data=value.data.tobytes())
        return numpy_helper.to_array(proto)
    return value


def _made(result: Any) -> Any:
    if isinstance(result, list):
        return [_made(item) for item in result]
    if result is None or isinstance(result, dict):
        return result
    array = np.array(result, order="C")
    if array.dtype in ELEMENTS or array.dtype.kind in "US":
        return array
    proto = numpy_helper.from_array(array)
    return Raw(proto.data_type, array.shape, np.frombuffer(proto.raw_data, np.uint8))


def loaded(model: bytes | str) -> onnx.ModelProto:
    return onnx.load(model, format="protobuf") if isinstance(model, str) else onnx.load_from_string(model)


class Runtime:
    explain = staticmethod(of_any_runtime)

    def begin(self, settings: dict[str, Any]) -> str:
        return f"ONNX's reference evaluator {onnx.__version__}"

    def compile(self, model: bytes | str, options: dict[str, Any]) -> Evaluation:
        return Evaluation(loaded(model), options.get("inputs"))
