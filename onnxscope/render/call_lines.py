"""The calls of a block, as plain text."""

from onnxscope.base import words
from onnxscope.diagnosis.numerics import oddities
from onnxscope.watching.log import Log
from onnxscope.watching.records import Note, Port

_ENDS = 5  # calls that are shown at each end of a long table


def headline(log: Log) -> str:
    calls = words.count(log.count, "call")
    if note := log.first_failure:
        return (
            f"{calls}, of which {log.failures:,} failed. The first is call {note.index}, of {note.model.name}"
        )
    if note := log.first_oddity:
        return f"{calls}, and none failed. The first bad one is call {note.index}: {note.oddity}"
    if any(not port.dtype for note in log.notes() for port in note.outputs):
        return f"{calls}, and none failed. Some outputs could not be read, and may hold NaN"
    return f"{calls}, and none failed or gave NaN or an empty output" if log.count else "No call was made"


def table(log: Log) -> list[str]:
    notes, first = log.notes(), log.first_failure or log.first_oddity
    around = [note for note in notes if first and -1 <= note.index - first.index <= 0]
    shown = sorted({*notes[:_ENDS], *around, *notes[-_ENDS:]}, key=lambda note: note.index)
    lines, expected = [f"{headline(log)}."], 0
    for note in shown:
        lines += ["       …"] * (note.index > expected)
        shapes = " → ".join(_shapes(ports) for ports in (note.inputs, note.outputs) if ports)
        parts = [note.model.name, time_of(note), shapes, words.shorten(note.trouble, 120)]
        lines.append(f"{'✖' if note.trouble else ' '} {note.index:>6}  {'  '.join(filter(None, parts))}")
        expected = note.index + 1
    return lines


def details(note: Note) -> list[str]:
    what = f"loading {note.model.name}" if note.is_load else note.model.name
    lines = [f"Call {note.index}: {what}, {time_of(note)}" + (f". {note.trouble}" if note.trouble else "")]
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
