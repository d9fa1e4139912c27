"""The three kinds of reference: a PyTorch module, a callable, and expected outputs."""

import inspect
import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope import words
from onnxscope.errors import OnnxscopeError
from onnxscope.inputs.convert import convert
from onnxscope.inputs.expected import read_expected
from onnxscope.inputs.files import files_at
from onnxscope.limits import Limits
from onnxscope.model.graph import Declared, Model
from onnxscope.reference.outputs import leaves
from onnxscope.reference.records import Agreement
from onnxscope.tensors import Array
from onnxscope.trace.trace import Trace

# A reference is the user's own object, so only one thread at a time may run any.
RUNNING = threading.RLock()


class ReferenceFailedError(OnnxscopeError):
    """The reference raised an exception on these feeds."""

    def __init__(self, who: str, error: BaseException) -> None:
        said = f"{type(error).__name__}: {words.shorten(str(error), 400)}"
        super().__init__(f"{who[0].upper()}{who[1:]} fails on these inputs: {said}")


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
    ) -> Agreement:
        """Add what its inner values show. `positions` says which result each output stands for."""
        return agreement


class Expected(Reference):
    takes_other_feeds = False

    def __init__(self, given: Any, model: Model, limits: Limits) -> None:
        self._arrays = read_expected(given, model, limits)
        if isinstance(given, str | os.PathLike):
            self.files = tuple(files_at(Path(given).expanduser()))

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        return list(self._arrays.items())


class Function(Reference):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        copies = {name: feed.copy() if hasattr(feed, "copy") else feed for name, feed in feeds.items()}
        try:
            with RUNNING:
                args, kwargs = self._arguments(copies)
                result = self._function(*args, **kwargs)
        except Exception as error:
            raise ReferenceFailedError(self.who, error) from error
        return [(key, np.array(convert(leaf, Declared(key)))) for key, leaf in leaves(result)]

    def _arguments(self, feeds: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """A function of one parameter gets the whole dict, if it has to or if it calls that `feeds`."""
        parameters = parameters_of(self._function)
        required = [one for one in parameters if one.default is one.empty and one.kind < one.VAR_POSITIONAL]
        is_one = len(required) == 1 and required[0].name not in feeds
        if is_one and (len(feeds) > len(parameters) or required[0].name in ("feed", "feeds")):
            return [feeds], {}
        return arguments_for(parameters, feeds)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # a function that is written in C
        return [inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL)]


def arguments_for(
    parameters: list[inspect.Parameter], feeds: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Feeds go to the parameters of their names, and the other feeds to the other parameters in order."""
    kinds = {one.kind for one in parameters}
    named = [one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    kwargs = {name: feed for name, feed in feeds.items() if name in named}
    others = {name: feed for name, feed in feeds.items() if name not in named}
    takes_any_name = inspect.Parameter.VAR_KEYWORD in kinds
    if not kwargs and not (takes_any_name and len(kinds) == 1):
        return list(others.values()), {}
    free = [one for one in parameters if one.name in named and one.name not in kwargs]
    if takes_any_name:
        free = [one for one in free if one.default is one.empty]
    for one, name in zip(free, list(others), strict=False):
        kwargs[one.name] = others.pop(name)
    return [], kwargs | others
