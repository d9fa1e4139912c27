"""Collect the source code that a user has offered: by name, as the reference, or by choosing a pitfall."""

import inspect
import linecache
import os
import sys
import tokenize
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.model.graph import Model
from onnxscope.model.listing import Text
from onnxscope.pitfalls.examples import Pitfall, sources_of

_LARGEST = 4 * 2**20  # bytes
_KINDS = "source= takes a Python file, a PyTorch module or its class, a pitfall, or a list of those"


def named_texts(source: Any) -> list[Text]:
    """Files are read now, so that later edits do not move their lines."""
    if source is None:
        return []
    if isinstance(source, list | tuple):
        return [text for each in source for text in named_texts(each)]
    if isinstance(source, str | os.PathLike):
        return [_read(Path(os.path.expanduser(source)))]  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    if isinstance(source, Pitfall):
        return [Text("faulty.py", source.source), Text("fixed.py", source.fixed_source)]
    if not callable(source):
        raise OnnxscopeError(f"{_KINDS}, not {type(source).__name__}.")
    return _texts_of(source, is_named=True)


def found_texts(model: Model, reference: Any) -> list[Text]:
    """Python knows where a reference was written. A path in the model is never followed."""
    data = model.weights.embedded
    course = sources_of(data) if isinstance(data, bytes) else {}
    return [Text(name, content) for name, content in course.items()] + _texts_of(reference, is_named=False)


def _read(path: Path) -> Text:
    shown = words.shorten(str(path), 200)
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a long name)
        raise OnnxscopeError(f"There is no file {shown}. Name the Python file with the model's forward.")
    try:
        if path.stat().st_size > _LARGEST:
            raise OnnxscopeError(f"{shown} is too large for Python source code.")
        with tokenize.open(path) as file:
            return Text(str(path.resolve()), file.read(), is_named=True)
    except OSError as error:
        raise OnnxscopeError(f"Cannot read {shown}: {error.strerror}.") from None
    except (SyntaxError, UnicodeError):
        raise OnnxscopeError(f"{shown} is not Python source code.") from None


def _texts_of(given: Any, is_named: bool) -> list[Text]:
    """linecache has the cells of a notebook too."""
    files = dict.fromkeys(function.__code__.co_filename for function in _functions(given))
    return [Text(file, "".join(lines), is_named) for file in files if (lines := linecache.getlines(file))]


def _functions(given: Any) -> Iterator[Any]:
    """Each forward, and the functions that it names."""
    torch = sys.modules.get("torch")  # whoever has a module has imported it
    owner = given.__self__ if inspect.ismethod(given) else given
    candidates = [given.__func__ if inspect.ismethod(given) else given]
    if torch:
        parts = owner.modules() if isinstance(owner, torch.nn.Module) else [owner]
        classes = dict.fromkeys(part if isinstance(part, type) else type(part) for part in parts)
        bases = (base for each in classes if issubclass(each, torch.nn.Module) for base in each.__mro__)
        candidates += [
            vars(base).get("forward") for base in bases if not base.__module__.startswith("torch.")
        ]
    for function in filter(inspect.isfunction, map(_unwrapped, candidates)):
        helpers = (_unwrapped(function.__globals__.get(name)) for name in function.__code__.co_names)
        yield from (function, *filter(inspect.isfunction, helpers))


def _unwrapped(function: Any) -> Any:
    return inspect.unwrap(function) if inspect.isfunction(function) else function
