"""A PyTorch module as a reference."""

import threading
from collections.abc import Mapping
from typing import Any

import torch

from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.tensors import Array
from onnxscope.comparing.eager.inquiry import Inquiry
from onnxscope.comparing.eager.running import Stepper
from onnxscope.comparing.eager.tape import Observer
from onnxscope.comparing.kinds import Detail, Reference, ReferenceFailedError
from onnxscope.comparing.records import Agreement, Reason
from onnxscope.trace.trace import Trace


class Module(Reference):
    who = "PyTorch"
    unplaced = Reason(
        "no module could be seen to part from the file",
        "check that the module is the one that was exported, with nothing done around it",
    )

    def __init__(self, module: torch.nn.Module) -> None:
        _require_weights(module)
        self._module = getattr(module, "_orig_mod", module)  # torch.compile wraps it
        types = {weight.dtype for weight in module.parameters()}
        if torch.bfloat16 in types or torch.float16 in types:
            self.precision = "bfloat16" if torch.bfloat16 in types else "float16"

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        """Every run is taped, since some layers take a fused path otherwise, which no export does."""
        stepper = Stepper(self._module, feeds, threading.Event())
        try:
            return stepper.run(Observer()).results
        except ReferenceFailedError:  # the tape itself may be what the module cannot bear
            return stepper.untaped()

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
            Stepper(self._module, trace.feeds.values, halt), agreement, trace, positions, memory
        ).run(only_module=detail == "module")


def _require_weights(module: torch.nn.Module) -> None:
    """A run would fill a lazy module with random weights, for good."""
    for name, weight in (*module.named_parameters(), *module.named_buffers()):
        if torch.nn.parameter.is_lazy(weight):
            raise OnnxscopeError(
                f"The reference's {name} is lazy, and has no numbers yet. "
                "Load the weights that the file was exported with."
            )
        if weight.is_meta:
            raise OnnxscopeError(
                f"The reference's {name} is on the meta device, and has no numbers. "
                "Load the weights that the file was exported with, on a real device."
            )
