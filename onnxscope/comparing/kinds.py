"""The kinds of reference: a PyTorch module, a callable, and expected outputs."""

import copy
import inspect
import os
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.limits import Limits
from onnxscope.base.tensors import Array
from onnxscope.comparing.measure import Tolerance
from onnxscope.comparing.records import Agreement, Reason, Refusal, Unused, leaves
from onnxscope.inputs.convert import convert
from onnxscope.inputs.expected import expected_files, is_one_value, read_expected
from onnxscope.model.graph import Declared, Model
from onnxscope.trace.trace import Trace

# What a function raises if it gets an array for a dict or for a tensor, or the other way round.
_WRONG_FORM = (TypeError, AttributeError, IndexError, KeyError)
# A reference is the user's own object, so only one thread at a time may run any.
RUNNING = threading.RLock()

# How much is found out: only the module in which they part, also why, or also each value if they agree.
Detail = Literal["module", "cause", "values"]


Results = list[tuple[str, Array]]  # in order, each with a name or an empty one
Agrees = Callable[[Results], bool]


class Question(NamedTuple):
    """A run of the file, for a reference to answer."""

    trace: Trace
    outputs: Mapping[str, Any]
    tolerance: Tolerance
    agrees: Agrees  # with those outputs
    halt: threading.Event


class Answer(NamedTuple):
    results: Results
    precision: str
    remarks: tuple[str, ...] = ()  # on how the reference was run
    unused: Unused | None = None


class Form(NamedTuple):
    as_dict: bool
    as_tensors: bool


class Caller:
    """It keeps to the first form in which a call has succeeded. Each call gets its own copy of the feeds."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._parameters = function, parameters_of(function)
        self._form: Form | None = None

    def call(self, feeds: Mapping[str, Any]) -> Any:
        """Raises what the function raised for the likeliest form."""
        errors: list[Exception] = []
        for form in [self._form] if self._form else self._forms(feeds):
            try:
                result = self._call_in(form, feeds)
            except Exception as error:
                is_pytorchs = form.as_tensors and isinstance(error, RuntimeError)  # so tensors were right
                if is_pytorchs or not (errors or isinstance(error, _WRONG_FORM)):
                    raise
                errors.append(error)
            else:
                self._form = form
                return result
        raise errors[0]

    def _forms(self, feeds: Mapping[str, Any]) -> list[Form]:
        positional = [one for one in self._parameters if one.kind < one.VAR_POSITIONAL]
        required = [one.name for one in positional if one.default is one.empty]
        as_dict = [False]
        if len(required) == 1:
            has_no_room = len(feeds) > len(self._parameters)
            is_dict = required[0] not in feeds and (has_no_room or required[0] in ("feed", "feeds"))
            as_dict = [is_dict, not is_dict]
        as_tensors = [False, True] if "torch" in sys.modules else [False]
        return [Form(whole, tensors) for tensors in as_tensors for whole in as_dict]

    def _call_in(self, form: Form, feeds: Mapping[str, Any]) -> Any:
        copies = copy.deepcopy(dict(feeds))
        if form.as_tensors:
            copies = {name: _as_tensor(feed) for name, feed in copies.items()}
        args, kwargs = ([copies], {}) if form.as_dict else arguments_for(self._parameters, copies)
        return self._function(*args, **kwargs)


def _as_tensor(feed: Any) -> Any:
    is_numbers = isinstance(feed, np.ndarray) and feed.dtype.kind in "biufc"
    return sys.modules["torch"].from_numpy(feed) if is_numbers else feed


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (ValueError, TypeError):  # a function that is written in C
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
    if inspect.Parameter.VAR_POSITIONAL in kinds and not takes_any_name and len(others) > len(free):
        rest, first = iter(others.values()), [one.name for one in parameters if one.kind < one.VAR_POSITIONAL]
        return [*(kwargs.pop(name) if name in kwargs else next(rest) for name in first), *rest], kwargs
    if takes_any_name:
        free = [one for one in free if one.default is one.empty]
    for one, name in zip(free, list(others), strict=False):
        kwargs[one.name] = others.pop(name)
    return [], kwargs | others


class ReferenceFailedError(OnnxscopeError):
    """The reference raised an exception on these feeds."""

    refusal: Refusal | None = None  # if that is a finding, and no mistake in the user's call

    def __init__(self, who: str, error: BaseException) -> None:
        self.said = f"{type(error).__name__}: {words.shorten(str(error), 400)}"
        super().__init__(f"{who[0].upper()}{who[1:]} fails on these inputs: {self.said}")


class HaltedError(BaseException):
    """The work was paused. It passes through a module's own `except Exception`."""


class Reference:
    who = "the reference"
    precision = "float32"
    takes_other_feeds = True
    takes_wider_feeds = False  # such as float64 for a float32 input, which only stepping rounds
    tells_what_matches = False  # so it is looked into even if the outputs agree
    files: tuple[Path, ...] = ()  # those that were read
    lesson = "11-differs-from-pytorch.ipynb"
    unplaced = Reason(
        "",
        "pass what the file was made from, or an earlier file, as reference=, "
        "and the report names where they first differ",
    )

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        """Its tensors in order, each with a name or an empty one. Raises ReferenceFailedError."""
        raise NotImplementedError

    def is_given_wider_feeds(self, trace: Trace) -> bool:
        """Whether it takes feeds as they were given, whose types alone keep the model from running."""
        faults = trace.feeds.faults
        are_cast = all(fault.problem == "dtype" and fault.repair for fault in faults)
        return self.takes_wider_feeds and bool(faults) and are_cast and trace.complete and not trace.failures

    def answer(self, question: Question) -> Answer:
        """Its results on the run's own feeds. One that can be run in several ways chooses here."""
        return Answer(self.results(question.trace.feeds.values), self.precision)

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
    def __init__(
        self,
        function: Callable[..., Any],
        model: Model,
        guarded: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        self._caller, self._outputs, self._guarded = Caller(function), model.graph.outputs, guarded

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        with (
            RUNNING,
            self._guarded(),
        ):  # until the results are copied, since the next call may write into them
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
