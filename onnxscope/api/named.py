"""Load the reference that a command line names, as FILE.py:NAME, MODULE:NAME or OTHER.onnx."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError, not_found
from onnxscope.comparing.estimators import is_estimator

_FORMS = "--reference takes FILE.py:NAME, MODULE:NAME or OTHER.onnx"
_KINDS = "NAME is a PyTorch module or an estimator, or a function without arguments that returns one"
_GUARD = 'Put what the script does under if __name__ == "__main__".'
_PICKLES = (".pkl", ".pickle", ".joblib", ".pt", ".pth", ".ckpt")


def is_model(text: str) -> bool:
    return text.lower().endswith((".onnx", ".ort"))


def load_reference(text: str) -> Any:
    """What `reference=` takes. This runs the named code, whose folder stays on `sys.path`."""
    if is_model(text):
        return text
    place, name = _split(text)
    with as_its_own_program(place):
        module = _from_file(Path(place).expanduser()) if _is_file(place) else _imported(place)
        with _also_as_main(module):
            return _made(_looked_up(module, name, place), text)


@contextmanager
def as_its_own_program(place: str) -> Iterator[None]:
    """The user's code sees none of our arguments, leaves no `__pycache__`, and cannot end the command."""
    before = sys.argv, sys.dont_write_bytecode
    sys.argv, sys.dont_write_bytecode = [place], True
    try:
        yield
    except SystemExit as ended:
        raise OnnxscopeError(f"{place} calls sys.exit({ended.code!r}){_where(ended)}. {_GUARD}") from None
    finally:
        sys.argv, sys.dont_write_bytecode = before


def _is_file(place: str) -> bool:
    return place.lower().endswith(".py") or "/" in place or "\\" in place


def _split(text: str) -> tuple[str, str]:
    """At the last colon, since a drive letter has one too."""
    place, _, name = text.rpartition(":")
    if text.lower().endswith(".py"):
        raise OnnxscopeError(f"Say what to take from that file, as in {text}:model. {_KINDS}.")
    if text.lower().endswith(_PICKLES) and not _is_file(place) and len(place) < 2:
        raise OnnxscopeError(f"{_FORMS}, and never unpickles a file. Name a function that loads {text}.")
    if len(place) < 2 or not all(part.isidentifier() for part in name.split(".")):
        hint = " Give saved outputs as --expected." if os.path.exists(text) else ""  # noqa: PTH110 (long names)
        raise OnnxscopeError(f"{_FORMS}, not {words.shorten(text, 200)!r}.{hint}")
    return place, name


@contextmanager
def _running(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        said = words.shorten(" ".join(str(error).split()), 400)
        raise OnnxscopeError(f"{what} raises {type(error).__name__}{_where(error)}: {said}") from error


def _where(error: BaseException) -> str:
    """The first line of the user's own code on the way to an error."""
    for frame in traceback.extract_tb(error.__traceback__):
        path = Path(frame.filename)
        is_pythons = frame.filename.startswith("<") or path.name == "contextlib.py"
        if not (is_pythons or frame.filename in (__file__, importlib.__file__)):
            return f" at {path.name}:{frame.lineno}"
    return ""


def _look_in(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()


def _imported(name: str) -> ModuleType:
    _look_in(Path.cwd())
    try:
        with _running(f"Importing {name}"):
            return importlib.import_module(name)
    except OnnxscopeError as error:
        missing = error.__cause__.name if isinstance(error.__cause__, ModuleNotFoundError) else None
        if missing and f"{name}.".startswith(f"{missing}."):
            raise OnnxscopeError(f"There is no module {name}, in this folder or installed.") from None
        raise


def _from_file(given: Path) -> ModuleType:
    """Under its own name, as `import` would load it, so that dataclasses and pickles find it."""
    if not os.path.isfile(given):  # noqa: PTH113 (Path.is_file raises on a long name)
        raise OnnxscopeError(f"There is no file {words.shorten(str(given), 200)}.")
    path = given.resolve()
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    for folder in (Path.cwd(), path.parent, root):
        _look_in(folder)
    if parts[1:] and path.stem.isidentifier() and parts[0] not in sys.modules:  # for its relative imports
        with _running(f"Loading {given}"):
            return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    name = path.stem.replace(".", "_")
    while name in sys.modules and getattr(sys.modules[name], "__file__", None) != str(path):
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if not (spec and spec.loader):
        raise OnnxscopeError(f"{given} is not a Python file. {_FORMS}.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    with _also_as_main(module), _running(f"Loading {given}"):
        spec.loader.exec_module(module)
    return module


@contextmanager
def _also_as_main(module: ModuleType) -> Iterator[None]:
    """A pickle that the file has written as a script looks for its classes in `__main__`."""
    main = vars(sys.modules["__main__"])
    is_free = "__getattr__" not in main
    main.setdefault("__getattr__", partial(getattr, module))
    try:
        yield
    finally:
        if is_free:
            del main["__getattr__"]


def _looked_up(module: ModuleType, name: str, place: str) -> Any:
    found: Any = module
    for part in name.split("."):
        with _running(f"Reading {name}"):
            if hasattr(found, part):
                found = getattr(found, part)
                continue
        missing = not_found(f"name in {place} called", part, (n for n in dir(found) if n[:2] != "__"))
        guarded = " What stands under its __main__ guard is not run." * _has_a_guard(module)
        raise OnnxscopeError(f"{missing}{guarded}")
    return found


def _has_a_guard(module: ModuleType) -> bool:
    try:
        return "__main__" in inspect.getsource(module)
    except (OSError, TypeError):
        return False


def _made(found: Any, text: str) -> Any:
    verb = "is"
    if _is_function(found):
        try:
            inspect.signature(found).bind()
        except (TypeError, ValueError):
            raise OnnxscopeError(f"{text} needs arguments. {_KINDS}.") from None
        with _running(f"Calling {text}"):
            verb, found = "returns", found()
    if isinstance(found, type):
        raise OnnxscopeError(
            f"{text} {verb} a class. Name the trained instance, or a function that returns it."
        )
    if not (callable(found) or is_estimator(found)):
        what = "None" if found is None else f"an object of the type {type(found).__name__}"
        raise OnnxscopeError(f"{text} {verb} {what}. {_KINDS}.")
    return found


def _is_function(found: Any) -> bool:
    """Also behind a decorator. A module is callable too, and is not to be called here."""
    is_wrapped = callable(found) and "__wrapped__" in getattr(found, "__dict__", ())
    is_plain = inspect.isfunction(found) or inspect.ismethod(found) or isinstance(found, partial)
    return is_plain or (is_wrapped and not hasattr(found, "forward"))
