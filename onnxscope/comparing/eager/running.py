"""Call a module on a model's feeds, and leave it as it was."""

import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from onnxscope.base.tensors import Array
from onnxscope.comparing.eager.guard import left_as_it_was
from onnxscope.comparing.eager.operations import Made, as_array, as_tensor, is_plain, with_tensors
from onnxscope.comparing.eager.tape import Observer, Tape
from onnxscope.comparing.kinds import RUNNING, ReferenceFailedError, arguments_for, parameters_of
from onnxscope.comparing.records import leaves


class SeenEnoughError(BaseException):
    """An observer ends the run with this."""


@dataclass(frozen=True)
class Run:
    tape: Tape
    results: list[tuple[str, Array]]
    records: list[Made | None]  # of the results; None for a plain number


class Stepper:
    """Each run starts from the same state of the module, and of the random numbers."""

    def __init__(self, module: torch.nn.Module, feeds: Mapping[str, Any], halt: threading.Event) -> None:
        self.module, self._feeds, self.halt = module, feeds, halt

    def run(self, observer: Observer) -> Run:
        """Raises ReferenceFailedError. A run that its observer has ended has no results."""
        tape = Tape(self.module, observer, self.halt)
        with self._guarded(), suppress(SeenEnoughError):
            feeds = with_tensors(self._converted_feeds(), tape.fed)
            found = list(leaves(self._call(feeds, tape.recording())))
            records = [tape.record_of(leaf) if _is_followed(leaf) else None for _, leaf in found]
            return Run(tape, [(key, _copied(leaf)) for key, leaf in found], records)
        return Run(tape, [], [])

    def untaped(self) -> list[tuple[str, Array]]:
        """The results of a call as the user would make it. Raises ReferenceFailedError."""
        with self._guarded():
            result = self._call(self._converted_feeds(), nullcontext())
            return [(key, _copied(leaf)) for key, leaf in leaves(result)]

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with RUNNING, left_as_it_was(self.module), torch.no_grad(), _uncompiled(self.module):
            yield

    def _call(self, feeds: Mapping[str, Any], recording: AbstractContextManager[None]) -> Any:
        args, kwargs = arguments_for(parameters_of(self.module.forward), feeds)
        try:
            with recording:
                return self.module(*args, **kwargs)
        except Exception as error:
            raise ReferenceFailedError("PyTorch", error) from error

    def _converted_feeds(self) -> dict[str, Any]:
        return {name: self._converted(feed) for name, feed in self._feeds.items()}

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


@contextmanager
def _uncompiled(module: torch.nn.Module) -> Iterator[None]:
    """Run what torch.compile has wrapped as plain Python. Otherwise it would compile the tape too."""
    if "torch._dynamo" not in sys.modules or not hasattr(torch.compiler, "set_stance"):
        yield
        return
    is_wrapped = any("_orig_mod" in part._modules for part in module.modules())
    with torch.compiler.set_stance("force_eager"), warnings.catch_warnings() if is_wrapped else nullcontext():
        if is_wrapped:
            warnings.filterwarnings("ignore", ".*when there are global hooks on modules")
        yield


def _copied(leaf: Any) -> Array:
    if not isinstance(leaf, torch.Tensor):
        return np.array(leaf)
    if leaf.is_nested:
        leaf = torch.nested.to_padded_tensor(leaf, 0)
    return np.array(as_array(leaf.dequantize() if leaf.is_quantized else leaf.to_dense()))


def _is_followed(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and is_plain(leaf)
