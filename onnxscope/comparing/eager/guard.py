"""Leave the user's module, and the random state, as they were."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def left_as_it_was(module: torch.nn.Module) -> Iterator[None]:
    """Put back attributes, the lists and dicts among them, and the numbers in all tensors but parameters."""
    parts = list(module.modules())
    attributes = [dict(vars(part)) for part in parts]
    holders = [item for found in attributes for item in found.values() if isinstance(item, list | dict | set)]
    contents = list(map(copy.copy, holders))
    changeable = {id(tensor): tensor for part in parts for tensor in _changeable(part)}.values()
    numbers = [tensor.detach().clone() for tensor in changeable]
    states = random.getstate(), np.random.get_state()
    devices = sorted({tensor.get_device() for tensor in module.parameters() if tensor.is_cuda})
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        for tensor, saved in zip(changeable, numbers, strict=True):
            _restore(tensor, saved)
        for holder, content in zip([*map(vars, parts), *holders], [*attributes, *contents], strict=True):
            _refill(holder, content)


def _changeable(part: torch.nn.Module) -> list[torch.Tensor]:
    """An Embedding with `max_norm` rewrites its own weight."""
    kept = [*part.buffers(recurse=False), *vars(part).values()]
    kept += part.parameters(recurse=False) if getattr(part, "max_norm", None) else ()
    return [item for item in kept if isinstance(item, torch.Tensor) and is_plain(item)]


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is an array of numbers, as NumPy has them."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        return False
    return not torch._C._functorch.is_functorch_wrapped_tensor(tensor)  # as inside vmap


def _restore(tensor: torch.Tensor, saved: torch.Tensor) -> None:
    if tensor.shape != saved.shape:
        tensor.data = saved
    elif not torch.equal(tensor, saved):
        tensor.data.copy_(saved)


def _refill(holder: Any, content: Any) -> None:
    """What both have is never missing, since another thread may be reading it."""
    if isinstance(holder, list):
        holder[:] = content
        return
    for key in [key for key in holder if key not in content]:
        holder.remove(key) if isinstance(holder, set) else holder.pop(key)
    holder.update(content)
