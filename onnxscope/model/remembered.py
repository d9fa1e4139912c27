"""Remember the file behind a session, so that a later export to its path is not taken for it."""

import os
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from onnxscope.base.errors import ModelError
from onnxscope.base.limits import Limits
from onnxscope.model.graph import Model
from onnxscope.model.load import load
from onnxscope.model.weights import has_no_data_files

_LARGEST_KEPT = 256 * 10**6

Stamp = tuple[int, int] | None

# Each session's file, as it was when the session was first seen.
_first_seen: "weakref.WeakKeyDictionary[Any, tuple[Path, Stamp]]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class RememberedFile:
    path: Path
    stamp: Stamp
    content: bytes | None  # None if it is too large, or had already changed

    @property
    def has_changed(self) -> bool:
        return _stamp(self.path) != self.stamp

    def with_content(self, largest: int) -> "RememberedFile":
        """Read the file now, if it is still the same and no larger than that."""
        if self.stamp and self.stamp[0] <= largest and not self.has_changed:
            with suppress(OSError):
                return replace(self, content=self.path.read_bytes())
        return self

    def as_it_was(self) -> Path | Model:
        if not self.has_changed:
            return self.path
        if self.content is not None:
            model = load(self.content, Limits())
            if has_no_data_files(model.proto):
                return replace(model, name=self.path.name)
        raise ModelError(
            f"{self.path.name} has changed since the session read it, so the model that raised is gone. "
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
    return found and RememberedFile(*found, None).with_content(largest)


def _file_of(model: Any) -> tuple[Path, Stamp] | None:
    if isinstance(model, str | os.PathLike):
        path = Path(model).absolute()
        return path, _stamp(path)
    if not getattr(model, "_model_path", None):
        return None
    if model not in _first_seen and (found := _file_of(model._model_path)):
        _first_seen[model] = found
    return _first_seen.get(model)


def _stamp(path: Path) -> Stamp:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns
