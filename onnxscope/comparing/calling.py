"""Call a function of the user's on the feeds, in whichever form it takes them."""

import copy
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

# What a function raises if it gets an array for a dict or for a tensor, or the other way round.
_WRONG_FORM = (TypeError, AttributeError, IndexError, KeyError)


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
    if takes_any_name:
        free = [one for one in free if one.default is one.empty]
    for one, name in zip(free, list(others), strict=False):
        kwargs[one.name] = others.pop(name)
    return [], kwargs | others
