"""The activations that one side often ends with, and the other does not."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from onnxscope.base.tensors import Array


@dataclass(frozen=True)
class Activation:
    label: str
    apply: Callable[[Array], Array]
    could_give: Callable[[Array], bool]  # whether numbers look like its result


def activations_for(array: Array) -> Iterator[Activation]:
    yield Activation("a sigmoid", lambda x: 1 / (1 + np.exp(-x)), _are_shares)
    for axis in reversed(range(array.ndim)):
        if array.shape[axis] > 1:
            yield from _along(axis)


def _along(axis: int) -> Iterator[Activation]:
    def log_softmax(array: Array) -> Array:
        shifted = array - array.max(axis, keepdims=True)
        return np.asarray(shifted - np.log(np.exp(shifted).sum(axis, keepdims=True)))

    def adds_up(array: Array) -> bool:
        return _are_shares(array) and np.allclose(array.sum(axis), 1, atol=0.02)

    def exp_adds_up(array: Array) -> bool:
        return bool(array.max() <= 0) and adds_up(np.exp(array))

    yield Activation(f"a softmax over axis {axis}", lambda x: np.exp(log_softmax(x)), adds_up)
    yield Activation(f"a log-softmax over axis {axis}", log_softmax, exp_adds_up)


def _are_shares(array: Array) -> bool:
    return bool(array.min() >= 0 and array.max() <= 1)
