"""Tell from what the user has passed which kind of reference it is."""

import os
import sys
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.limits import Limits
from onnxscope.comparing.kinds import Expected, Function, Reference
from onnxscope.model.graph import Model

_OUTPUTS = (str, os.PathLike, Mapping, list, tuple, int, float)
_THE_INSTANCE = "Pass the module itself: the instance that was exported."
_TWO_MODELS = "To hold two ONNX models against each other, use compare."


def reference_of(given: Any, model: Model, limits: Limits) -> Reference | None:
    if given is None or isinstance(given, Reference):
        return given
    torch = sys.modules.get("torch")  # whoever has a module has imported it
    if torch and isinstance(given, torch.nn.Module):
        from onnxscope.comparing.eager.module import Module

        return Module(given)
    if torch and isinstance(given, type) and issubclass(given, torch.nn.Module):
        raise OnnxscopeError(f"reference= got the class {given.__name__}. {_THE_INSTANCE}")
    if torch and isinstance(given, OrderedDict) and hasattr(given, "_metadata"):  # how PyTorch marks one
        raise OnnxscopeError(f"reference= got a state_dict, which holds only weights. {_THE_INSTANCE}")
    if callable(given):
        return Function(given, model)
    if isinstance(given, str | os.PathLike) and Path(given).suffix.lower() in (".onnx", ".ort"):
        raise OnnxscopeError(f"{given} is a model, not its outputs. {_TWO_MODELS}")
    if not isinstance(given, _OUTPUTS) and not hasattr(given, "__array__") and not hasattr(given, "numpy"):
        raise OnnxscopeError(
            "reference= takes a PyTorch module, a callable, or expected outputs as a dict, a list or a file, "
            f"and not this {type(given).__name__}. {_TWO_MODELS}"
        )
    return Expected(given, model, limits)
