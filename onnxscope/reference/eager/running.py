"""Call a module on a model's feeds."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from onnxscope.reference.calling import arguments_for, parameters_of
from onnxscope.reference.eager.arrays import as_array, as_tensor, tensors_in
from onnxscope.reference.eager.guard import is_plain, left_as_it_was
from onnxscope.reference.eager.operations import Made
from onnxscope.reference.eager.tape import Observer, Tape
from onnxscope.reference.kinds import RUNNING, ReferenceFailedError
from onnxscope.reference.outputs import leaves
from onnxscope.tensors import Array


class SeenEnoughError(BaseException):
    """An observer ends the run with this."""


@dataclass(frozen=True)
class Run:
    tape: Tape
    results: list[tuple[str, Array]]
    records: list[Made | None]  # of the results; None for a plain number


class Runner:
    """Each run starts from the same state of the module, and of the random numbers."""

    def __init__(self, module: torch.nn.Module, feeds: Mapping[str, Any], halt: threading.Event) -> None:
        self.module, self._feeds, self.halt = module, feeds, halt

    def run(self, observer: Observer) -> Run:
        """Raises ReferenceFailedError. A run that its observer has ended has no results."""
        tape = Tape(self.module, observer, self.halt)
        with RUNNING, left_as_it_was(self.module), torch.no_grad(), suppress(SeenEnoughError):
            found = list(leaves(self._call(tape)))
            records = [tape.record_of(leaf) if _is_followed(leaf) else None for _, leaf in found]
            arrays = [(key, np.array(as_array(leaf) if _is_followed(leaf) else leaf)) for key, leaf in found]
            return Run(tape, arrays, records)
        return Run(tape, [], [])

    def _call(self, tape: Tape) -> Any:
        feeds = {name: self._converted(feed) for name, feed in self._feeds.items()}
        args, kwargs = arguments_for(parameters_of(self.module.forward), feeds)
        try:
            with tape.recording(tensors_in(feeds)):
                return self.module(*args, **kwargs)
        except Exception as error:
            raise ReferenceFailedError("PyTorch", error) from error

    def _converted(self, feed: Any) -> Any:
        """Floats get the type of the module's weights, since a converter may have changed the file's."""
        if isinstance(feed, list):
            return list(map(self._converted, feed))
        if not isinstance(feed, np.ndarray) or feed.dtype.kind == "O":
            return feed
        tensor, weight = as_tensor(feed), first_weight(self.module)
        if weight is None:
            return tensor
        return tensor.to(weight.device, weight.dtype if tensor.is_floating_point() else tensor.dtype)


def first_weight(module: torch.nn.Module) -> torch.Tensor | None:
    return next((weight for weight in module.parameters() if weight.is_floating_point()), None)


def _is_followed(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and is_plain(leaf)
