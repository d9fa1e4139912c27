"""The calls of a block at one moment, which the table and the timeline both show."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from onnxscope.render import call_lines
from onnxscope.watching.log import Log
from onnxscope.watching.records import Note, Port

PAGE = 8  # rows
Side = Literal["inputs", "outputs"]
SIDES: tuple[Side, ...] = ("inputs", "outputs")


class PortName(NamedTuple):
    """An input or an output, of whichever models have one of that name."""

    side: Side
    name: str

    def of(self, note: Note) -> Port | None:
        return next((port for port in getattr(note, self.side) if port.name == self.name), None)


@dataclass(frozen=True, eq=False)
class Listing:
    headline: str
    count: int  # with the calls that were dropped
    notes: list[Note]  # in order, with gaps in their indices
    running: frozenset[int]
    first_bad: Note | None
    first_label: str

    @cached_property
    def ports(self) -> list[PortName]:
        found: list[PortName] = []
        for side in SIDES:
            names = dict.fromkeys(port.name for note in self.notes for port in getattr(note, side))
            found += [PortName(side, name) for name in names]
        return found

    def position(self, index: int) -> int:
        """The row of that call, or else of the next that is kept."""
        return bisect_left(self.notes, index, key=lambda note: note.index)

    def get(self, index: int) -> Note | None:
        at = self.position(index)
        return self.notes[at] if at < len(self.notes) and self.notes[at].index == index else None

    def page(self, start: int) -> range:
        """The rows from `start` on, moved so that the page is full."""
        start = max(0, min(start, len(self.notes) - PAGE))
        return range(start, min(start + PAGE, len(self.notes)))

    def page_around(self, index: int) -> range:
        return self.page(self.position(index) - PAGE // 2)

    @property
    def first_page(self) -> range:
        return self.page_around(self.first_bad.index if self.first_bad else 0)

    def dropped_before(self, row: int) -> range:
        return range(self.notes[row - 1].index + 1 if row else 0, self.notes[row].index)

    def time_of(self, note: Note) -> str:
        return "still running" if note.index in self.running else call_lines.time_of(note)

    def is_behind(self, log: Log) -> bool:
        return log.count != self.count or bool(self.running)


def listing_of(log: Log) -> Listing:
    """Another thread may add to the log meanwhile. Calls after `count` are left for the next listing."""
    count, headline = log.count, call_lines.headline(log)
    failure, oddity = log.first_failure, log.first_oddity
    first = next((note for note in (failure, oddity) if note and note.index < count), None)
    ended = {note.index: note for note in [*log.notes(), first] if note and note.index < count}
    # The log finds a running call by its index, but does not list it.
    gaps = (range(before + 1, after) for before, after in pairwise([-1, *sorted(ended), count]))
    running = {index: note for gap in gaps for index in gap if (note := log.get(index))}
    notes = [note for _, note in sorted((ended | running).items())]
    follows_oddity = first is failure and failure and oddity and oddity.index < failure.index
    label = "first failure" if follows_oddity else "first bad call"
    return Listing(headline, count, notes, frozenset(running), first, label)


def sign_of(note: Note) -> str:
    if note.error:
        return "✖"
    return "▲" if note.oddity else ""


def model_of(note: Note) -> str:
    return f"loading {note.model.name}" if note.is_load else note.model.name
