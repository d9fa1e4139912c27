"""Run one operation of a module again, on other operands or with another setting."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from onnxscope.base.tensors import Array
from onnxscope.comparing.eager.operations import Operation, as_array, is_plain, like, tensors_in, with_tensors

Setting = int | str  # the position or the name of an argument


class Kept:
    """An operation with copies of its arguments. Parameters are shared, and never changed."""

    def __init__(self, operation: Operation, function: Callable[..., Any], arguments: Any) -> None:
        self.operation, self.function = operation, function
        names = {id(tensor): name for name, tensor in operation.weights.items()}
        indices = (operand.index for operand in operation.operands)
        # For each tensor, the name of the weight or the index of the record.
        self._keys: list[str | int | None] = [
            (names.get(id(tensor)) or next(indices)) if is_plain(tensor) else None
            for tensor in tensors_in(arguments)
        ]
        self.args, self.kwargs = with_tensors(arguments, _copy)

    @property
    def settings(self) -> dict[Setting, Any]:
        every: dict[Setting, Any] = {**dict(enumerate(self.args)), **self.kwargs}
        return {key: item for key, item in every.items() if not tensors_in(item)}

    def again(
        self,
        operands: Mapping[int, Array],
        settings: Mapping[Setting, Any] | None = None,
        function: Callable[..., Any] | None = None,
        weights: Mapping[str, Array] | None = None,
    ) -> list[Array]:
        """Its results, with these arrays for some operands and weights. Empty if PyTorch refuses that."""
        keys = iter(self._keys)
        others: dict[Any, Array] = {**operands}
        others |= weights or {}

        def argument(tensor: torch.Tensor) -> torch.Tensor:
            key = next(keys)
            return like(others[key], tensor) if key in others else _copy(tensor)

        args, kwargs = with_tensors((self.args, self.kwargs), argument)
        args = [(settings or {}).get(at, item) for at, item in enumerate(args)]
        kwargs = kwargs | {key: item for key, item in (settings or {}).items() if isinstance(key, str)}
        try:
            with torch.no_grad(), torch.random.fork_rng([]), torch._C._DisableAutocast():
                result = (function or self.function)(*args, **kwargs)
        except Exception:  # each function has its own ways to refuse
            return []
        return [as_array(tensor) for tensor in tensors_in(result) or tensors_in(args)[:1]]


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if isinstance(tensor, torch.nn.Parameter) else tensor.clone()
