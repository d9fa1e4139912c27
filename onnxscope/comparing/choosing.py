"""Tell from what the user has passed which kind of reference it is."""

import inspect
import os
import sys
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.limits import Limits
from onnxscope.comparing.estimators import is_estimator
from onnxscope.comparing.files.reference import file_reference, is_a_model
from onnxscope.comparing.kinds import Expected, Function, Reference
from onnxscope.model.graph import Model
from onnxscope.runtime.backend import Backend

_OUTPUTS = (str, os.PathLike, Mapping, list, tuple, int, float)
_CONVERTERS = ("skl2onnx", "OnnxMLTools")
_THE_INSTANCE = "Pass the module itself: the instance that was exported."


def reference_of(
    given: Any, model: Model, limits: Limits, backend: Backend | None = None
) -> Reference | None:
    if given is None or isinstance(given, Reference):
        return given
    if is_a_model(given):
        return file_reference(given, backend or Backend(limits=limits), model)
    if is_estimator(given):
        from onnxscope.comparing.estimators.estimator import Estimator

        return Estimator(given, model)
    reference = _of_its_kind(given, model, limits)
    if model.proto.producer_name in _CONVERTERS or any(node.domain == "ai.onnx.ml" for node in model.nodes):
        reference.lesson = ""  # which is about PyTorch
    return reference


def _of_its_kind(given: Any, model: Model, limits: Limits) -> Reference:
    if isinstance(given, type) and hasattr(given, "get_params"):
        raise OnnxscopeError(f"reference= got the class {given.__name__}. Pass the fitted estimator itself.")
    torch = sys.modules.get("torch")  # whoever has a module has imported it
    if torch and (reference := _of_pytorch(given, model, torch)):
        return reference
    if callable(given):
        return Function(given, model)
    if not isinstance(given, _OUTPUTS) and not hasattr(given, "__array__") and not hasattr(given, "numpy"):
        raise OnnxscopeError(
            "reference= takes a PyTorch module, another ONNX model, an estimator, a callable, "
            f"or expected outputs as a dict, a list or a file, and not this {type(given).__name__}."
        )
    return Expected(given, model, limits)


def _of_pytorch(given: Any, model: Model, torch: Any) -> Reference | None:
    if "torch.export" in sys.modules and isinstance(given, torch.export.ExportedProgram):
        given = given.module()
    if isinstance(given, torch.nn.Module):
        from onnxscope.comparing.eager.module import Module

        return Module(given, model)
    if isinstance(given, type) and issubclass(given, torch.nn.Module):
        raise OnnxscopeError(f"reference= got the class {given.__name__}. {_THE_INSTANCE}")
    if isinstance(given, OrderedDict) and hasattr(given, "_metadata"):  # how PyTorch marks one
        raise OnnxscopeError(f"reference= got a state_dict, which holds only weights. {_THE_INSTANCE}")
    if callable(given) and (modules := _modules_in(given, torch.nn.Module)):
        from onnxscope.comparing.eager.module import Holding

        return Holding(given, model, modules)
    return None


def _modules_in(function: Any, kind: type) -> list[Any]:
    """The PyTorch modules that a callable is bound to, holds, or names."""
    if isinstance(function, partial):
        given = [*function.args, *function.keywords.values()]
        return [*(item for item in given if isinstance(item, kind)), *_modules_in(function.func, kind)]
    owner = getattr(function, "__self__", function)
    held = [owner, *getattr(owner, "__dict__", {}).values()]
    with suppress(
        TypeError, ValueError, AttributeError
    ):  # it is not written in Python, or names what is not yet assigned
        names = inspect.getclosurevars(inspect.unwrap(function))
        held += [*names.nonlocals.values(), *names.globals.values(), *(function.__defaults__ or ())]
    return [item for item in held if issubclass(type(item), kind)]
