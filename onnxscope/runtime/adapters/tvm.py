"""Apache TVM on the CPU, through its Relax importer."""

from __future__ import annotations

from typing import Any

import numpy as np
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from onnxscope.runtime.adapters.messages import of_any_runtime
from onnxscope.runtime.adapters.reference import loaded


class Compiled:
    types: list[str] | None = None

    def __init__(self, machine: Any, order: list[int]) -> None:
        self.machine = machine
        self.order = order

    def run(self, operands: list[Any]) -> list[Any]:
        result = self.machine["main"](*(tvm.runtime.tensor(np.array(operands[at])) for at in self.order))
        several = not hasattr(result, "numpy") and any(
            hasattr(item, "__len__") or hasattr(item, "numpy") for item in _items(result)
        )
        return [_array(item) for item in (result if several else [result])]


def _items(result: Any) -> list[Any]:
    return list(result) if hasattr(result, "__len__") else []


def _array(result: Any) -> Any:
    """Relax returns shapes and plain numbers as objects of their own."""
    if hasattr(result, "numpy"):
        return result.numpy()
    return np.array(list(result), np.int64) if hasattr(result, "__len__") else np.array(result)


class Runtime:
    explain = staticmethod(of_any_runtime)

    def begin(self, settings: dict[str, Any]) -> str:
        return f"TVM {tvm.__version__}"

    def compile(self, model: bytes | str, options: dict[str, Any]) -> Compiled:
        proto = loaded(model)
        weights = {tensor.name for tensor in proto.graph.initializer}
        declared = [given.name for given in proto.graph.input if given.name not in weights]
        fed = options.get("inputs") or declared
        module = from_onnx(proto, shape_dict=options.get("shapes"), keep_params_in_input=False)
        module = relax.transform.DecomposeOpsForInference()(module)
        machine = relax.VirtualMachine(tvm.compile(module, target="llvm"), tvm.cpu())
        return Compiled(machine, [fed.index(name) for name in declared])
