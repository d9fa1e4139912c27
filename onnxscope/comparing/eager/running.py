"""Call a module on a model's feeds, and leave it as it was."""

import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from onnxscope.base.tensors import Array
from onnxscope.comparing.eager.arithmetic import Arithmetic, narrow_types
from onnxscope.comparing.eager.forms import Form
from onnxscope.comparing.eager.guard import left_as_it_was
from onnxscope.comparing.eager.operations import Made, as_array, as_tensor, is_plain, source_at, with_tensors
from onnxscope.comparing.eager.tape import NOT_THE_USERS, Observer, Tape
from onnxscope.comparing.kinds import RUNNING, ReferenceFailedError, Results
from onnxscope.comparing.records import Refusal


class SeenEnoughError(BaseException):
    """An observer ends the run with this."""


class RaisedError(ReferenceFailedError):
    """The module has raised. The tape, if there was one, tells how far it had come."""

    def __init__(self, error: Exception, form: Form, tape: Tape | None) -> None:
        super().__init__("PyTorch", error)
        self.tape, self.progress = tape, sum(len(each.results) for each in tape.operations) if tape else 0
        lines = [
            (frame.f_code.co_filename, number) for frame, number in traceback.walk_tb(error.__traceback__)
        ]
        own = [line for line in lines if not line[0].startswith((*NOT_THE_USERS, "<"))]
        is_misfit = isinstance(error, TypeError) and not (own or (tape and tape.operations))
        call = tape.open_call if tape else None
        title = f"{call.name} ({type(call.module).__name__})" if call else type(form.called).__name__
        source = source_at(own[-1] if own else ("", 0))
        self.refusal = Refusal(self.said, str(form), "" if is_misfit else title, source, not form.is_plain)


@dataclass(frozen=True)
class Run:
    tape: Tape
    results: Results
    records: list[Made | None]  # of the results; None for a plain number
    narrow: frozenset[str] = frozenset()  # the types of the results that have 16 bits


@dataclass(frozen=True)
class Stepper:
    """Each run starts from the same state of the module, and of the random numbers."""

    module: torch.nn.Module
    form: Form
    feeds: Mapping[str, Any]
    halt: threading.Event
    arithmetic: Arithmetic

    def run(self, observer: Observer) -> Run:
        """Raises RaisedError. A run that its observer has ended has no results."""
        tape = Tape(self.module, observer, self.halt)
        with self._guarded(), suppress(SeenEnoughError):
            converted = self._converted_feeds().items()
            feeds = {name: with_tensors(feed, partial(tape.fed, name)) for name, feed in converted}
            found = self._call(feeds, tape)
            records = [tape.record_of(leaf) if _is_followed(leaf) else None for _, leaf in found]
            narrow = frozenset(narrow_types(leaf for _, leaf in found))
            return Run(tape, [(key, _copied(leaf)) for key, leaf in found], records, narrow)
        return Run(tape, [], [])

    def untaped(self) -> Results:
        """The results of a call as the user would make it. Raises RaisedError."""
        with self._guarded():
            return [(key, _copied(leaf)) for key, leaf in self._call(self._converted_feeds(), None)]

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with RUNNING, left_as_it_was(self.module), torch.no_grad(), uncompiled(self.module):
            yield

    def _call(self, feeds: Mapping[str, Any], tape: Tape | None) -> list[tuple[str, Any]]:
        try:
            with self.arithmetic.applied(), tape.recording() if tape else nullcontext():
                return list(self.form.leaves(self.form.call(feeds)))
        except Exception as error:
            raise RaisedError(error, self.form, tape) from error

    def _converted_feeds(self) -> dict[str, Any]:
        return {name: self._converted(feed) for name, feed in self.feeds.items()}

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
def uncompiled(module: torch.nn.Module) -> Iterator[None]:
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
