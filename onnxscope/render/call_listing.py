"""The calls of a block at one moment, which the table, the timeline and the plain text all show."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from onnxscope.base import words
from onnxscope.diagnosis.numerics import oddities
from onnxscope.watching.log import Log
from onnxscope.watching.records import Note, Port

_ENDS = 5  # calls that are shown at each end of a long table
PAGE = 8  # rows
Side = Literal["inputs", "outputs"]
SIDES: tuple[Side, ...] = ("inputs", "outputs")


def headline(log: Log) -> str:
    calls = words.count(log.count, "call")
    if note := log.first_failure:
        first = f"call {note.index}, of {note.model.name}"
        earlier = log.bad[0]
        before = f". Before that, call {earlier.index} was bad: {earlier.trouble}" * (earlier is not note)
        return f"{calls}, of which {log.failures:,} failed. The first is {first}{before}"
    if note := log.first_bad:
        return f"{calls}, and none failed. The first bad one is call {note.index}: {note.trouble}"
    if log.first_oddity:
        return f"{calls}, and none failed or gave NaN"
    if any(not port.dtype for note in log.notes() for port in note.outputs):
        return f"{calls}, and none failed. Some outputs could not be read, and may hold NaN"
    return f"{calls}, and none failed or gave NaN or an empty output" if log.count else "No call was made"


def on_nans(log: Log) -> list[str]:
    """The headline names only the first."""
    if log.first_nan is None or log.nans < 2:
        return []
    return [f"{log.nans:,} calls gave NaN, from call {log.first_nan.index} to call {log.last_nan}"]


def table(log: Log) -> list[str]:
    notes, first = log.notes(), log.first_bad
    around = [note for note in notes if first and -1 <= note.index - first.index <= 0]
    shown = sorted({*notes[:_ENDS], *around, *log.bad, *notes[-_ENDS:]}, key=lambda note: note.index)
    lines, expected = [f"{headline(log)}."], 0
    for note in shown:
        lines += ["       …"] * (note.index > expected)
        shapes = " → ".join(_shapes(ports) for ports in (note.inputs, note.outputs) if ports)
        parts = [note.model.name, time_of(note), shapes, words.shorten(note.trouble, 120)]
        lines.append(f"{'✖' if note.trouble else ' '} {note.index:>6}  {'  '.join(filter(None, parts))}")
        expected = note.index + 1
    return [*lines, *on_nans(log), *log.on_loops]


def details(note: Note) -> list[str]:
    trouble = f". {note.trouble}" if note.trouble else ""
    lines = [f"Call {note.index}: {model_of(note)}, {time_of(note)}{trouble}"]
    for label, ports in (("in", note.inputs), ("out", note.outputs)):
        lines += [f"  {label:<4}{port.name}: {label_of(port)} {range_of(port)}".rstrip() for port in ports]
    return lines


def time_of(note: Note) -> str:
    return "not finished" if note.seconds is None else f"{note.seconds * 1000:,.2f} ms"


def label_of(port: Port) -> str:
    return port.dtype + words.brackets(port.shape) if port.dtype else "not readable"


def range_of(port: Port) -> str:
    low, high = port.summary.low, port.summary.high
    span = "" if low is None or high is None else " to ".join(dict.fromkeys(map(words.number, (low, high))))
    return ", ".join(filter(None, [span, oddities(port.summary)]))


def _shapes(ports: tuple[Port, ...]) -> str:
    shown = [f"{words.shorten(port.name, 24)}{words.brackets(port.shape)}" for port in ports[:3]]
    return " ".join(shown) + (f" +{len(ports) - 3}" if ports[3:] else "")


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
    bad: tuple[Note, ...] = ()  # the first of each kind of trouble
    remarks: tuple[str, ...] = ()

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

    def turned(self, page: range, to: str) -> range:
        """The page that a button of the pager leads to."""
        starts = {
            "first": 0,
            "earlier": page.start - PAGE,
            "later": page.start + PAGE,
            "last": len(self.notes),
        }
        return self.first_page if to == "bad" else self.page(starts[to])

    def dropped_before(self, row: int) -> range:
        return range(self.notes[row - 1].index + 1 if row else 0, self.notes[row].index)

    def time_of(self, note: Note) -> str:
        return "still running" if note.index in self.running else time_of(note)

    def is_behind(self, log: Log) -> bool:
        return log.count != self.count or bool(self.running)


def listing_of(log: Log) -> Listing:
    """Another thread may add to the log meanwhile. Calls after `count` are left for the next listing."""
    count, title = log.count, headline(log)
    bad = tuple(note for note in log.bad if note.index < count)
    first = next((note for note in bad if note.error), bad[0] if bad else None)
    ended = {note.index: note for note in [*log.notes(), *bad] if note.index < count}
    # The log finds a running call by its index, but does not list it.
    gaps = (range(before + 1, after) for before, after in pairwise([-1, *sorted(ended), count]))
    running = {index: note for gap in gaps for index in gap if (note := log.get(index))}
    notes = [note for _, note in sorted((ended | running).items())]
    earlier = (note for note in (*bad, log.first_oddity) if note and first and note.index < first.index)
    follows_oddity = first and first.error and any(earlier)
    label = "first failure" if follows_oddity else "first bad call"
    remarks = (*on_nans(log), *log.on_loops)
    return Listing(title, count, notes, frozenset(running), first, label, bad, remarks)


def model_of(note: Note) -> str:
    return f"loading {note.model.name}" if note.is_load else note.model.name
