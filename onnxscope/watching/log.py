"""The calls of one block. Any thread may add to it."""

import itertools
import threading
import time
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from onnxscope.base.interruptions import is_the_programs, keeping_back
from onnxscope.model.remembered import RememberedFile, WhileAlive
from onnxscope.runtime.adapters.messages import of_onnxruntime
from onnxscope.watching import sessions, values
from onnxscope.watching.lineage import MOST_OUTPUTS, OUTPUT_SIZE, Trails
from onnxscope.watching.records import Note, Port, WatchedModel
from onnxscope.watching.retention import Retired, Shelf
from onnxscope.watching.sessions import Load
from onnxscope.watching.turns import Turn, Turns


@dataclass(frozen=True)
class Taken:
    """The feeds or the outputs of a call, looked at once for all the blocks that watch."""

    values: dict[str, Any] | None
    unreadable: str = ""
    ports: tuple[Port, ...] = ()
    fingerprints: tuple[Hashable, ...] = ()

    @staticmethod
    def of(found: Mapping[str, Any]) -> "Taken":
        ports = tuple(values.port_of(str(name), value) for name, value in found.items())
        return Taken(dict(found), "", ports, tuple(map(values.fingerprint, ports, found.values())))


class Log:
    def __init__(self, memory: int, most: int) -> None:
        self.count = self.failures = 0
        self.nans = self.last_nan = 0  # how many calls gave NaN, and the index of the last
        self.first_failure: Note | None = None
        self.first_oddity: Note | None = None
        self.first_nan: Note | None = None
        self.first_departure: Note | None = None  # these two are known only after a check of the loops
        self.on_loops: list[str] = []
        self.memory, self.most = memory, most
        self.turns = Turns(memory // 4)
        outputs = min(MOST_OUTPUTS, memory // 8 // OUTPUT_SIZE)
        self._shelf, self._trails = Shelf(memory, most), Trails(outputs)
        self._shelf.reserved = outputs * OUTPUT_SIZE
        self._lock = threading.RLock()
        self._running: dict[int, Note] = {}
        self._models: WhileAlive[WatchedModel] = WhileAlive()  # by compiled session
        self._retired = Retired(memory // 4, most)
        self._names: dict[str, object] = {}  # what each name stands for
        self._firsts: set[str] = set()

    def get(self, index: int | None) -> Note | None:
        with self._lock:
            return self._shelf.get(index) or (None if index is None else self._running.get(index))

    def notes(self) -> list[Note]:
        """Those that have ended and are kept, in order."""
        with self._lock:
            return self._shelf.notes()

    @property
    def bad(self) -> list[Note]:
        """The first call of each kind of trouble, in order. An empty output counts only by itself."""
        found = {self.first_failure, self.first_nan, self.first_departure}
        notes = [note for note in found if note]
        if self.first_oddity and not notes:
            notes = [note for note in (self.first_oddity, *self.notes()) if note.oddity][:1]
        return sorted(notes, key=lambda note: note.index)

    @property
    def first_bad(self) -> Note | None:
        """The first call that failed, or else the first that is bad."""
        return self.first_failure or next(iter(self.bad), None)

    def turns_so_far(self) -> tuple[int, list[Turn]]:
        """With the number of calls that have ended."""
        with self._lock:
            return self.count - len(self._running), list(self.turns.kept)

    def mark(self, departing: Note | None, sound: list[int], remarks: list[str]) -> None:
        """Note what a check of the decoding loops has shown."""
        with self._lock:
            for note in filter(None, map(self.get, sound)):
                note.is_sound = True
            if self.first_departure and self.first_departure is not departing:
                self.first_departure.departs = ""
            self.first_departure, self.on_loops = departing, remarks
            self._shelf.pin(departing.index if departing else None)

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def begin(self, session: Any, feeds: Taken) -> Note:
        with self._lock:
            model = self._model_of(session)
            note = self._new_note(model, feeds)
            note.good, note.trails = model.last_good, self._trails.of_feeds(note, feeds.fingerprints)
            return note

    def end(self, note: Note, seconds: float, outputs: Taken, error: BaseException | None) -> None:
        with self._lock:
            if isinstance(error, Exception) and not is_the_programs(error):
                note.error = of_onnxruntime(error, "run").message or type(error).__name__
            note.seconds = seconds if error is None or note.error else None
            note.outputs = outputs.ports
            self._trails.add_outputs(note, outputs.fingerprints)
            with keeping_back():
                if outputs.values and (turn := self.turns.of(note, outputs.values)):
                    self._keep_turn(turn)
            self._shelf.add(self._running.pop(note.index))
            self._judge(note)
            self._shelf.trim()

    def _keep_turn(self, turn: Turn) -> None:
        before = self.turns.size
        self.turns.add(turn)
        self._shelf.reserved += self.turns.size - before

    def begin_load(self, load: Load) -> None:
        """A load is no call unless it fails."""

    def end_load(self, load: Load, error: Exception | None) -> None:
        if error is None:
            return
        with self._lock:
            self._retire([load.model])
            note = self._new_note(load.model, Taken(None))
            note.is_load = True
            self.end(note, time.perf_counter() - load.started, Taken(None), error)

    def _new_note(self, model: WatchedModel, feeds: Taken) -> Note:
        note = Note(self.count, model, feeds.ports, feeds.values, unreadable=feeds.unreadable)
        self._running[note.index] = note
        self.count += 1
        return note

    def _judge(self, note: Note) -> None:
        """Pin each call that fails, and the first with each oddity, with the calls before them."""
        firsts = _oddities(note) - self._firsts
        if note.error or firsts:
            self._firsts |= firsts
            for index in (note.index, note.good, note.index - 1):
                self._shelf.pin(index)
            self._remember_file(note.model)
            note.model.has_trouble = True
        if note.error:
            self.failures += 1
            self.first_failure = self.first_failure or note
        elif note.oddity:
            self.first_oddity = self.first_oddity or note
            if note.has_nan:
                self.first_nan = self.first_nan or note
                self.nans, self.last_nan = self.nans + 1, max(self.last_nan, note.index)
        elif note.seconds is not None:
            note.model.last_good = note.index

    def _remember_file(self, model: WatchedModel) -> None:
        """A program may write its model anew, or delete it, before anybody looks at the call."""
        file = model.source
        if isinstance(file, RememberedFile) and file.content is None:
            model.source = file.with_content(self.memory // 4 - self._shelf.reserved + self.turns.size)
            self._shelf.reserved += len(model.source.content or b"")

    def _model_of(self, session: Any) -> WatchedModel:
        """A change of providers gives a session a new inside."""
        inside = getattr(session, "_sess", session)
        if (model := self._models.get(inside)) is None:
            model = sessions.of_session(session)
            model.name = self._own_name(model)
            self._retire(self._models.sweep())
            self._models[inside] = model
        return model

    def _retire(self, gone: list[WatchedModel]) -> None:
        for model in gone:
            self._retired.add(model, [note.model for note in (*self.bad, self.first_oddity) if note])

    def _own_name(self, model: WatchedModel) -> str:
        """Many models are called model.onnx."""
        source = model.source
        if isinstance(source, RememberedFile):
            identity: object = source.path
            names: Iterable[str] = [model.name, f"{source.path.parent.name}/{model.name}", str(source.path)]
        else:
            identity = hash(source)
            names = itertools.chain([model.name], (f"{model.name} ({n})" for n in itertools.count(2)))
        return next(name for name in names if self._names.setdefault(name, identity) == identity)


def _oddities(note: Note) -> set[str]:
    """An Inf is no trouble by itself, but a later NaN may come from it."""
    found = set()
    for port in note.outputs:
        if not port.summary.finite:
            found.add("NaN" if port.summary.nan else "Inf")
        if 0 in port.shape:
            found.add("empty")
    return found
