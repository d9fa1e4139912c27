"""How a watched program hands its calls to `onnxscope run`, even if the runtime kills it.

Each call is written before it begins, to a private folder that only these two processes use.
"""

import os
import pickle
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnxscope.model.remembered import RememberedFile
from onnxscope.runtime.session import SessionSettings
from onnxscope.watching.lineage import MOST_OUTPUTS, Trails, birth_of, kind_of
from onnxscope.watching.log import Log, Taken
from onnxscope.watching.records import Note, WatchedModel
from onnxscope.watching.sessions import Load

_MOST_BIRTHS = 8  # of NaN, and of Inf
_LARGEST_MODEL = 256 * 10**6  # that is copied, in case the program deletes it
_READABLE = {*sys.stdlib_module_names, "ml_dtypes", "numpy", "onnxscope", "torch"}
_NO_MODEL = WatchedModel("", b"", SessionSettings())


class SpoolingLog(Log):
    """It keeps next to nothing in memory."""

    def __init__(self, folder: Path) -> None:
        super().__init__(memory=1, most=1)
        self._folder, self._trails = folder, Trails(MOST_OUTPUTS)
        self._written: dict[tuple[int, int], WatchedModel] = {}
        self._births: Counter[str] = Counter()
        self._inherited = 0, 0  # the calls and failures of the process that this was forked from

    def after_fork(self) -> None:
        super().after_fork()
        self._inherited = self.count, self.failures

    def begin(self, session: Any, feeds: Taken) -> Note:
        note = super().begin(session, feeds)
        self._write(self._running_file(), note)
        return note

    def begin_load(self, load: Load) -> None:
        note = Note(self.count, load.model, (), None, is_load=True)
        _write_whole(self._running_file(), (time.time(), note, ""))

    def end_load(self, load: Load, session: Any, error: Exception | None) -> None:
        self._running_file().unlink(missing_ok=True)
        super().end_load(load, session, error)

    def end(self, note: Note, seconds: float, outputs: Taken, error: BaseException | None) -> None:
        self._running_file().unlink(missing_ok=True)
        feeds, trails = note.feeds, note.trails
        births = {kind_of(port) for port in outputs.ports if birth_of(note, port)[0] == note.index}
        super().end(note, seconds, outputs, error)
        self._births.update(births)
        is_early_birth = any(self._births[kind] <= _MOST_BIRTHS for kind in births)
        counts = f"{self.count - self._inherited[0]} {self.failures - self._inherited[1]}"
        self._file(f"count-{threading.get_ident()}").write_text(counts)
        if note in (self.first_failure, self.first_oddity) or is_early_birth:
            self._write(self._file(f"ended-{note.index}"), replace(note, feeds=feeds, trails=trails), True)

    def _write(self, path: Path, note: Note, with_content: bool = False) -> None:
        """A call still counts if its feeds cannot be pickled, or the disk has no room for them."""
        try:
            self._write_with_model(path, note, with_content)
        except Exception as error:
            why = f"writing them down raised {type(error).__name__}: {error}"
            with suppress(OSError):
                self._write_with_model(path, replace(note, feeds=None, unreadable=why), False)

    def _write_with_model(self, path: Path, note: Note, with_content: bool) -> None:
        """A model is written once, and again with its file's content once a call on it has gone wrong."""
        model, key = note.model, (os.getpid(), id(note.model))
        file = self._file(f"model-{id(model)}")
        with self._lock:
            if with_content or key not in self._written:
                source = model.source
                if with_content and isinstance(source, RememberedFile):
                    source = source.with_content(_LARGEST_MODEL)
                _write_whole(file, replace(model, source=source, trails={}))
                self._written[key] = model
        _write_whole(path, (time.time(), replace(note, model=_NO_MODEL), file.name))

    def _running_file(self) -> Path:
        return self._file(f"running-{threading.get_ident()}")

    def _file(self, name: str) -> Path:
        return self._folder / f"{name}.{os.getpid()}"  # a forked process goes on watching


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        """The reader could not import a class of the program's own."""
        if isinstance(item, type) and item.__module__.partition(".")[0] not in _READABLE:
            raise pickle.PicklingError(f"one is of the class {item.__module__}.{item.__name__}")
        return NotImplemented


def _write_whole(path: Path, content: object) -> None:
    partial = path.with_name(f"partial-{path.name}")
    with partial.open("wb") as file:
        _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(content)
    partial.replace(path)


@dataclass
class Spooled:
    """What a program has left, each list in the order of time."""

    count: int = 0
    failures: int = 0
    running: list[Note] = field(default_factory=list)
    ended: list[Note] = field(default_factory=list)
    unwatched: str = ""  # the error that kept the calls from being watched

    def get(self, index: int | None) -> Note | None:
        """Forked processes use the same indexes for different calls."""
        found = [note for note in self.ended if note.index == index]
        return found[0] if len(found) == 1 else None


def read_spool(folder: Path) -> Spooled:
    counts: dict[str, tuple[int, int]] = {}  # by process
    for path in folder.glob("count-*"):
        with suppress(ValueError):  # the program died while it wrote this
            calls, failures = map(int, path.read_text().split())
            counts[path.suffix] = max((calls, failures), counts.get(path.suffix, (0, 0)))
    unwatched = folder / "unwatched"
    return Spooled(
        sum(calls for calls, _ in counts.values()),
        sum(failures for _, failures in counts.values()),
        _notes(folder, "running-*"),
        _notes(folder, "ended-*"),
        unwatched.read_text("utf-8") if unwatched.exists() else "",
    )


def _notes(folder: Path, pattern: str) -> list[Note]:
    notes = []
    entries = [pickle.loads(path.read_bytes()) for path in folder.glob(pattern)]
    # Windows' clock ticks only every 16 ms, so several calls may have one time.
    for _, note, model_file in sorted(entries, key=lambda entry: (entry[0], entry[1].index)):
        if model_file:
            note.model = pickle.loads((folder / model_file).read_bytes())
        notes.append(note)
    return notes
