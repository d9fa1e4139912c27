"""The three kinds of reference: a PyTorch module, a callable, and expected outputs."""

import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.limits import Limits
from onnxscope.base.tensors import Array
from onnxscope.comparing.calling import Caller
from onnxscope.comparing.outputs import leaves
from onnxscope.comparing.records import Agreement
from onnxscope.inputs.convert import convert
from onnxscope.inputs.expected import expected_files, is_one_value, read_expected
from onnxscope.model.graph import Declared, Model
from onnxscope.trace.trace import Trace

# A reference is the user's own object, so only one thread at a time may run any.
RUNNING = threading.RLock()

# How much is found out: only the module in which they part, also why, or also each value if they agree.
Detail = Literal["module", "cause", "values"]


class ReferenceFailedError(OnnxscopeError):
    """The reference raised an exception on these feeds."""

    def __init__(self, who: str, error: BaseException) -> None:
        self.said = f"{type(error).__name__}: {words.shorten(str(error), 400)}"
        super().__init__(f"{who[0].upper()}{who[1:]} fails on these inputs: {self.said}")


class HaltedError(BaseException):
    """The work was paused. It passes through a module's own `except Exception`."""


class Reference:
    who = "the reference"
    precision = "float32"
    takes_other_feeds = True
    files: tuple[Path, ...] = ()  # those that were read

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        """Its tensors in order, each with a name or an empty one. Raises ReferenceFailedError."""
        raise NotImplementedError

    def looked_into(
        self,
        agreement: Agreement,
        trace: Trace,
        positions: Mapping[str, int],
        memory: int,
        halt: threading.Event,
        detail: Detail,
    ) -> Agreement:
        """Add what its inner values show. `positions` says which result each output stands for."""
        return agreement


class Expected(Reference):
    takes_other_feeds = False

    def __init__(self, given: Any, model: Model, limits: Limits) -> None:
        self._arrays = read_expected(given, model, limits)
        if isinstance(given, str | os.PathLike):
            self.files = tuple(expected_files(Path(given).expanduser()))

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        return list(self._arrays.items())


class Function(Reference):
    def __init__(self, function: Callable[..., Any], model: Model) -> None:
        self._caller, self._outputs = Caller(function), model.graph.outputs

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        with RUNNING:  # until the results are copied, since the next call may write into them
            try:
                found = list(leaves(self._with_arrays(self._caller.call(feeds))))
                return [(key, np.array(convert(leaf, Declared(key or "result")))) for key, leaf in found]
            except Exception as error:
                raise ReferenceFailedError(self.who, error) from error

    def _with_arrays(self, result: Any) -> Any:
        """Lists of plain numbers or texts, as tolist() gives them, stand for tensors."""
        if isinstance(result, Mapping):
            return {name: _as_array(item) for name, item in result.items()}
        if type(result) not in (list, tuple):
            return result
        if isinstance(result, list) and is_one_value(result, self._outputs):
            return _as_array(result)
        return list(map(_as_array, result))


def _as_array(item: Any) -> Any:
    first = item
    while isinstance(first, list) and first:
        first = first[0]
    is_plain = isinstance(item, list) and isinstance(first, int | float | str)
    return convert(item, Declared("result")) if is_plain else item
