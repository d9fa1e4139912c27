"""How a watched program hands its calls to `onnxscope run`, even if the runtime kills it.

Each call is written before it begins, to a private folder that only these two processes use.
"""

import os
import pickle
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnxscope.capture.log import Log, Taken
from onnxscope.capture.records import Note, WatchedModel
from onnxscope.capture.sessions import Load
from onnxscope.capture.trails import MOST_OUTPUTS, Trails
from onnxscope.model.remembered import RememberedFile
from onnxscope.runtime.session import SessionSettings

_MOST_BIRTHS = 8
_LARGEST_MODEL = 256 * 10**6  # that is copied, in case the program deletes it
_NO_MODEL = WatchedModel("", b"", SessionSettings())


class SpoolingLog(Log):
    """It keeps next to nothing in memory."""

    def __init__(self, folder: Path) -> None:
        super().__init__(memory=1, most=1)
        self._folder, self._trails = folder, Trails(MOST_OUTPUTS)
        self._written: dict[tuple[int, int], WatchedModel] = {}
        self._births = 0

    def begin(self, session: Any, feeds: Taken) -> Note:
        note = super().begin(session, feeds)
        self._write(self._running_file(), note)
        return note

    def begin_load(self, load: Load) -> None:
        note = Note(self.count, load.model, 0, (), None, is_load=True)
        _write_whole(self._running_file(), (time.time(), note, ""))

    def end_load(self, load: Load, session: Any, error: Exception | None) -> None:
        self._running_file().unlink(missing_ok=True)
        super().end_load(load, session, error)

    def end(self, note: Note, seconds: float, outputs: Taken, error: BaseException | None) -> None:
        self._running_file().unlink(missing_ok=True)
        feeds, trails, born = note.feeds, note.trails, note.born
        super().end(note, seconds, outputs, error)
        is_birth = born is None and not all(port.summary.finite for port in note.outputs)
        self._births += is_birth
        if note in (self.first_failure, self.first_oddity) or (is_birth and self._births <= _MOST_BIRTHS):
            self._write(self._file(f"ended-{note.index}"), replace(note, feeds=feeds, trails=trails), True)
        self._file(f"count-{threading.get_ident()}").write_text(f"{self.count} {self.failures}")

    def _write(self, path: Path, note: Note, with_content: bool = False) -> None:
        """A model is written once, and again with its file's content once a call on it has gone wrong."""
        model, key = note.model, (os.getpid(), id(note.model))
        file = self._file(f"model-{id(model)}")
        with self._lock:
            if with_content or key not in self._written:
                self._written[key], source = model, model.source
                if with_content and isinstance(source, RememberedFile):
                    source = source.with_content(_LARGEST_MODEL)
                _write_whole(file, replace(model, source=source, trails={}))
        _write_whole(path, (time.time(), replace(note, model=_NO_MODEL), file.name))

    def _running_file(self) -> Path:
        return self._file(f"running-{threading.get_ident()}")

    def _file(self, name: str) -> Path:
        return self._folder / f"{name}.{os.getpid()}"  # a forked process goes on watching


def _write_whole(path: Path, content: object) -> None:
    partial = path.with_name(f"partial-{path.name}")
    with partial.open("wb") as file:
        pickle.dump(content, file, pickle.HIGHEST_PROTOCOL)
    partial.replace(path)


@dataclass
class Spooled:
    """What a program has left, each list in the order of time."""

    count: int = 0
    failures: int = 0
    running: list[Note] = field(default_factory=list)
    ended: list[Note] = field(default_factory=list)

    def get(self, index: int | None) -> Note | None:
        return next((note for note in self.ended if note.index == index), None)


def read_spool(folder: Path) -> Spooled:
    counts = [(0, 0)]
    for path in folder.glob("count-*"):
        with suppress(ValueError):  # the program died while it wrote this
            calls, failures = map(int, path.read_text().split())
            counts.append((calls, failures))
    return Spooled(*max(counts), _notes(folder, "running-*"), _notes(folder, "ended-*"))


def _notes(folder: Path, pattern: str) -> list[Note]:
    notes = []
    entries = [pickle.loads(path.read_bytes()) for path in folder.glob(pattern)]
    for _, note, model_file in sorted(entries, key=lambda entry: entry[0]):
        if model_file:
            note.model = pickle.loads((folder / model_file).read_bytes())
        notes.append(note)
    return notes
