"""How a watched program hands its calls to `onnxscope run`, even if the runtime kills it.

Each call is written before it begins, to a private folder that only the program's processes use.
"""

import io
import os
import pickle
import sys
import time
import weakref
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from onnxscope.base import system
from onnxscope.base.interruptions import keeping_back
from onnxscope.model.remembered import RememberedFile
from onnxscope.runtime.session import SessionSettings
from onnxscope.watching.hooks import HOOKS
from onnxscope.watching.lineage import MOST_OUTPUTS, Trails, birth_of, kind_of
from onnxscope.watching.log import Log, Taken
from onnxscope.watching.records import Note, WatchedModel
from onnxscope.watching.sessions import Load, portable
from onnxscope.watching.turns import Turn, Turns

_MOST_BIRTHS = 8  # of NaN, and of Inf
_LARGEST_MODEL = 256 * 10**6  # that is copied, in case the program deletes it
_TURNS = 256 * 10**6  # bytes that a process writes down of its decoding loops
_READABLE = {*sys.stdlib_module_names, "ml_dtypes", "numpy", "onnxscope", "torch"}
_NO_MODEL = WatchedModel("", b"", SessionSettings())


def watch_into(folder: str) -> None:
    HOOKS.add(SpoolingLog(Path(folder)))


class SpoolingLog(Log):
    """It keeps next to nothing in memory, and in the folder only the models that may still be needed."""

    def __init__(self, folder: Path) -> None:
        super().__init__(memory=1, most=1)
        self._folder, self._trails = folder, Trails(MOST_OUTPUTS)
        self.turns = Turns(_TURNS)
        self._births: Counter[str] = Counter()
        self._process: tuple[str, ...] = ()
        self.after_fork()

    def after_fork(self) -> None:
        super().after_fork()
        self._process += (f"{os.getpid()}-{time.time_ns()}",)  # an id is used again, also by `exec`
        self._inherited = self.count, self.failures
        self._written: dict[Path, weakref.ref[WatchedModel]] = {}
        self._kept: dict[Path, WatchedModel] = {}  # those of the calls that are written down for good
        self._decoders: set[Path] = set()  # the models that have turns in the folder
        self._files: dict[object, Path] = {}  # of the calls and the loads that are running

    def begin(self, session: Any, feeds: Taken) -> Note:
        note = super().begin(session, feeds)
        self._write(f"running-{note.index}", note, note)
        return note

    def begin_load(self, load: Load) -> None:
        self._write(f"running-load{id(load)}", Note(self.count, load.model, (), None, is_load=True), load)

    def end_load(self, load: Load, error: Exception | None) -> None:
        self._take_back(load)
        super().end_load(load, error)

    def end(self, note: Note, seconds: float, outputs: Taken, error: BaseException | None) -> None:
        feeds, trails = note.feeds, note.trails
        births = {kind_of(port) for port in outputs.ports if birth_of(note, port)[0] == note.index}
        try:
            super().end(note, seconds, outputs, error)
            self._births.update(births - {""})
            is_early_birth = any(0 < self._births[kind] <= _MOST_BIRTHS for kind in births)
            if note in (self.first_failure, self.first_oddity) or is_early_birth:
                self._write(f"ended-{note.index}", replace(note, feeds=feeds, trails=trails))
            self._write_counts()
        finally:
            self._take_back(note)

    def _keep_turn(self, turn: Turn) -> None:
        """Each model has one file, to which its turns are added."""
        if self.turns.size > _TURNS:
            self._file("full").touch()
            return
        model = self._model_file(turn.model, for_good=False)
        content = pickle.dumps(replace(turn, model=_NO_MODEL), pickle.HIGHEST_PROTOCOL)
        self.turns.size += len(content) + (0 if model in self._decoders else model.stat().st_size // 8)
        self._decoders.add(model)
        with (self._folder / f"turns+{model.name}").open("ab") as file:
            file.write(content)

    def _write_counts(self) -> None:
        """Over the earlier ones, so that a process that is killed meanwhile leaves no empty file."""
        with self._lock:
            counts = f"{self.count - self._inherited[0]:20} {self.failures - self._inherited[1]:20}"
            descriptor = os.open(self._file("count"), os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.write(descriptor, counts.encode())
            finally:
                os.close(descriptor)

    def _take_back(self, running: object) -> None:
        if file := self._files.pop(running, None):
            file.unlink(missing_ok=True)

    def _write(self, name: str, note: Note, running: object = None) -> None:
        """A call still counts if its feeds cannot be pickled, or the disk has no room for them."""
        with keeping_back():
            model = self._model_file(note.model, for_good=running is None)
            path = self._folder / f"{name}+{model.name}"
            if running:
                self._files[running] = path
            note = replace(note, model=_NO_MODEL, process=self._process)
            with keeping_back() as kept:
                _write_whole(path, (time.time(), note))
            if kept.error:
                why = f"writing them down raised {type(kept.error).__name__}: {kept.error}"
                _write_whole(path, (time.time(), replace(note, feeds=None, unreadable=why)))

    def _model_file(self, model: WatchedModel, for_good: bool) -> Path:
        """A model is written once, and again with its file's content once a call on it has gone wrong."""
        file, source = self._file(f"model-{model.seen}-{id(model)}"), model.source
        with self._lock:
            if file in self._kept or (file in self._written and not for_good):
                return file
            self._remove_unused()
            if for_good and isinstance(source, RememberedFile):
                source = source.with_content(_LARGEST_MODEL)
            _write_whole(file, replace(model, source=source, added=portable(model.added), trails={}))
            self._written[file] = weakref.ref(model)
            if for_good:
                self._kept[file] = model
        return file

    def _remove_unused(self) -> None:
        """The models of the sessions that are gone, and of the workers that are."""
        for file, model in list(self._written.items()):
            if model() is None and file not in self._decoders:
                file.unlink(missing_ok=True)
                del self._written[file]
        names = os.listdir(self._folder)  # noqa: PTH208 (only names are needed)
        for name in {n for n in names if n.startswith("model-")} - {n.partition("+")[2] for n in names}:
            if not system.is_running(_process_id(name.partition(".")[2])):
                (self._folder / name).unlink(missing_ok=True)

    def _file(self, name: str) -> Path:
        return self._folder / f"{name}.{self._process[-1]}"


def _process_id(process: str) -> int:
    return int(process.partition("-")[0])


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
    unwatched: list[str] = field(default_factory=list)  # what it has started that could not be watched
    turns: dict[str, list[Turn]] = field(default_factory=dict)  # by process
    lacks_turns: bool = False  # whether there were too many to write down
    first: int = 0  # the id of the program's own process

    def is_in_first(self, note: Note) -> bool:
        return not note.process or _process_id(note.process[-1]) == self.first

    def beside(self, note: Note) -> Callable[[int | None], Note | None]:
        """Looks calls up by their index. Each process has its own count, and a fork goes on with it."""
        family = [other for other in self.ended if other.process == note.process[: len(other.process)]]
        return {other.index: other for other in sorted(family, key=lambda n: len(n.process))}.get  # type: ignore[return-value]


def read_spool(files: Mapping[str, bytes]) -> Spooled:
    calls = Spooled(running=_notes(files, "running-"), ended=_notes(files, "ended-"))
    for name, content in files.items():
        if name.startswith("count."):
            with suppress(ValueError):  # the process died before it had written any
                count, failures = map(int, content.split())
                calls.count, calls.failures = calls.count + count, calls.failures + failures
    calls.unwatched = list(dict.fromkeys(files.get("unwatched", b"").decode(errors="replace").splitlines()))
    calls.turns, calls.lacks_turns = _turns(files), any(name.startswith("full.") for name in files)
    calls.first = int(files.get("first") or 0)
    return calls


def _turns(files: Mapping[str, bytes]) -> dict[str, list[Turn]]:
    found: dict[str, list[Turn]] = {}
    for name, content in files.items():
        if name.startswith("turns+") and (written := files.get(name.partition("+")[2])):
            model, stream = pickle.loads(written), io.BytesIO(content)
            turns = found.setdefault(name.partition(".")[2], [])
            with suppress(EOFError, pickle.UnpicklingError):  # the last may be cut short
                while True:
                    turns.append(replace(pickle.load(stream), model=model))
    return found


def _notes(files: Mapping[str, bytes], start: str) -> list[Note]:
    entries = []
    for name, content in files.items():
        if name.startswith(start) and (model := files.get(name.partition("+")[2])):
            when, note = pickle.loads(content)
            note.model = pickle.loads(model)
            entries.append((when, note))
    # Windows' clock ticks only every 16 ms, so several calls may have one time.
    return [note for _, note in sorted(entries, key=lambda entry: (entry[0], entry[1].index))]
