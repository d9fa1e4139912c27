"""Remember the file behind a session, so that a later export to its path is not taken for it."""

import os
import time
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from onnxscope.base.errors import ModelError
from onnxscope.base.interruptions import keeping_back
from onnxscope.base.limits import Limits
from onnxscope.model.graph import Model
from onnxscope.model.load import load
from onnxscope.model.weights import has_no_data_files

_LARGEST_KEPT = 256 * 10**6

Stamp = tuple[int, int] | None

T = TypeVar("T")


class WhileAlive(Generic[T]):
    """A value for each of the program's objects, which it neither keeps alive nor hashes.

    It has no callbacks, for Python would discard an error that a signal handler raised inside one.
    """

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], T]] = {}

    def get(self, owner: Any) -> T | None:
        entry = self._entries.get(id(owner))
        return entry[1] if entry and entry[0]() is owner else None

    def __setitem__(self, owner: Any, value: T) -> None:
        self.sweep()
        self._entries[id(owner)] = weakref.ref(owner), value

    def sweep(self) -> list[T]:
        """Forget the values of the objects that are gone, and give them."""
        gone = [key for key, (owner, _) in self._entries.copy().items() if owner() is None]
        return [entry[1] for key in gone if (entry := self._entries.pop(key, None))]


@dataclass(frozen=True)
class RememberedFile:
    path: Path
    stamp: Stamp
    seen: int  # when, in nanoseconds
    content: bytes | None = None  # None if it is too large, or had already changed

    @property
    def has_changed(self) -> bool:
        return _stamp(self.path) != self.stamp

    def with_content(self, largest: int) -> "RememberedFile":
        """Read the file now, if it is still the same and no larger than that."""
        if self.stamp and self.stamp[0] <= largest and not self.has_changed:
            with keeping_back(OSError):
                return replace(self, content=self.path.read_bytes())
        return self

    def as_it_was(self, folder: Path | None = None) -> Path | Model:
        if not self.has_changed:
            with keeping_back(ModelError) as kept:  # whoever loads it next says what is wrong with it
                model = load(self.path, Limits(), folder)
            if not kept.error:
                refuse_newer(model.weights.data_files, self.seen)
            return self.path
        if self.content is not None:
            model = load(self.content, Limits())
            if has_no_data_files(model.proto):
                return replace(model, name=self.path.name)
        raise _gone(self.path)


# Each session's file, as it was when the session was first seen.
_first_seen: WhileAlive[RememberedFile] = WhileAlive()


def refuse_newer(files: Iterable[Path], seen: int) -> None:
    """Raise if one was written after that time. A date in the future comes from another machine's clock."""
    for file in files:
        if (stamp := _stamp(file)) and seen < stamp[1] <= time.time_ns():
            raise _gone(file)


def _gone(file: Path) -> ModelError:
    return ModelError(
        f"{file.name} has changed since the session read it, so the model of that call is gone. "
        "Make the session again, and run the failing call again."
    )


def note_sessions(objects: Iterable[Any]) -> None:
    """Note the files of those objects that are sessions, and that are seen for the first time."""
    for item in objects:
        if type(item).__name__ == "InferenceSession":
            _file_of(item)


def remember_file(model: Any, largest: int = _LARGEST_KEPT) -> RememberedFile | None:
    """For a session or a path; None if the model came from bytes."""
    found = _file_of(model)
    return found and found.with_content(largest)


def _file_of(model: Any) -> RememberedFile | None:
    if isinstance(model, str | os.PathLike):
        path = Path(model).absolute()
        return RememberedFile(path, _stamp(path), time.time_ns())
    if not getattr(model, "_model_path", None):
        return None
    if not _first_seen.get(model) and (found := _file_of(model._model_path)):
        _first_seen[model] = found
    return _first_seen.get(model)


def _stamp(path: Path) -> Stamp:
    with keeping_back(OSError, ValueError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None
