"""Between PyTorch's tensors and NumPy's arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from onnxscope.base import tensors
from onnxscope.base.tensors import Array
from onnxscope.comparing.measure import is_float


def as_array(tensor: torch.Tensor) -> Array:
    """It may share the tensor's memory. Complex numbers get a last axis of 2, as in an export."""
    tensor = tensor.detach().cpu()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if tensor.is_floating_point() and tensor.element_size() < 4:
        tensor = tensor.float()
    return tensor.resolve_neg().numpy()


def as_tensor(array: Array) -> torch.Tensor:
    """A copy, which the module may change."""
    is_narrow = is_float(array) and array.dtype.kind != "f"
    return torch.from_numpy(np.array(tensors.as_numbers(array) if is_narrow else array, order="C"))


def like(array: Array, tensor: torch.Tensor) -> torch.Tensor:
    """The array's numbers, with the tensor's type and device."""
    made = as_tensor(array)
    if tensor.is_complex():
        made = torch.view_as_complex(made.double())
    return made.to(tensor.device, tensor.dtype)


def tensors_in(item: Any) -> list[torch.Tensor]:
    """Those among the arguments or the results of one of PyTorch's functions."""
    if isinstance(item, torch.Tensor):
        return [item]
    if isinstance(item, dict):
        item = list(item.values())
    return [tensor for part in item for tensor in tensors_in(part)] if isinstance(item, list | tuple) else []


def with_tensors(item: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    """The same arguments or results, with each tensor changed, in the order of `tensors_in`."""
    if isinstance(item, torch.Tensor):
        return change(item)
    if not tensors_in(item):
        return item
    if isinstance(item, dict):
        return {name: with_tensors(part, change) for name, part in item.items()}
    parts = [with_tensors(part, change) for part in item]
    return type(item)(*parts) if hasattr(item, "_fields") else type(item)(parts)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is an array of numbers, as NumPy has them."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        return False
    return not torch._C._functorch.is_functorch_wrapped_tensor(tensor)  # as inside vmap
