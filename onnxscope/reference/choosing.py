"""Tell from what the user has passed which kind of reference it is."""

import sys
from typing import Any

from onnxscope.limits import Limits
from onnxscope.model.graph import Model
from onnxscope.reference.kinds import Expected, Function, Reference


def reference_of(given: Any, model: Model, limits: Limits) -> Reference | None:
    if given is None or isinstance(given, Reference):
        return given
    torch = sys.modules.get("torch")  # whoever has a module has imported it
    if torch and isinstance(given, torch.nn.Module):
        from onnxscope.reference.eager.module import Module

        return Module(given)
    return Function(given) if callable(given) else Expected(given, model, limits)
