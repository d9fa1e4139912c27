"""A PyTorch module as a reference."""

import threading
from collections.abc import Mapping
from typing import Any

import torch

from onnxscope.reference.eager.inquiry import Inquiry
from onnxscope.reference.eager.running import Runner
from onnxscope.reference.eager.tape import Observer
from onnxscope.reference.kinds import Detail, Reference
from onnxscope.reference.records import Agreement
from onnxscope.tensors import Array
from onnxscope.trace.trace import Trace


class Module(Reference):
    who = "PyTorch"

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = getattr(module, "_orig_mod", module)  # torch.compile wraps it
        types = {weight.dtype for weight in module.parameters()}
        if torch.bfloat16 in types or torch.float16 in types:
            self.precision = "bfloat16" if torch.bfloat16 in types else "float16"

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        """Every run is taped, since some layers take a fused path otherwise, which no export does."""
        return Runner(self._module, feeds, threading.Event()).run(Observer()).results

    def looked_into(
        self,
        agreement: Agreement,
        trace: Trace,
        positions: Mapping[str, int],
        memory: int,
        halt: threading.Event,
        detail: Detail,
    ) -> Agreement:
        return Inquiry(
            Runner(self._module, trace.feeds.values, halt), agreement, trace, positions, memory
        ).run(only_module=detail == "module")
