"""Say what earlier calls have to do with a call's feeds."""

from collections.abc import Callable, Iterator

from onnxscope.base import words
from onnxscope.runtime.session import Earlier
from onnxscope.watching.lineage import kind_of, magnitude
from onnxscope.watching.records import Note, Trail

_TREND = 3  # changes in a row that are no chance


def history_of(note: Note, birth: Callable[[Trail], str]) -> tuple[Earlier, ...]:
    """`birth` tells where a feed's NaN or Inf began, as in "was born in call 3 at Div D"."""
    lines = [line for trail in note.trails for line in _lines(note, trail, birth)]
    return (*lines, note.remark) if note.remark else tuple(lines)


def _lines(note: Note, trail: Trail, birth: Callable[[Trail], str]) -> Iterator[Earlier]:
    name, source = trail.port.name, trail.source
    if source:
        model = "" if source.model == note.model.name else f" ({source.model})"
        yield Earlier(name, "source", f"{name} is the output {source.name} of call {source.call}{model}")
    if source and source.born is not None:
        yield Earlier(
            name, "non-finite", f"this {kind_of(trail.port)} came in with {name}, and {birth(trail)}"
        )
    if trail.times >= (1 if source else 2) and (growth := _growth(trail)):
        yield Earlier(name, "grows", growth)
    elif trail.times >= _TREND and trail.change[-1] and not any(trail.change[:-1]):
        yield from _rise(trail)
    if trail.times and not any(trail.change[:-1]):
        shape = words.brackets(trail.port.shape)
        yield Earlier(name, "stays", f"{name} has stayed at {shape} since call {trail.shape_since}")


def _growth(trail: Trail) -> str:
    axis = next((at for at, step in enumerate(trail.change[:-1]) if step), None)
    if axis is None:
        return ""
    step, size = trail.change[axis], trail.port.shape[axis]
    how = f"{'grown' if step > 0 else 'shrunk'} by {abs(step)}{' in each call' * (trail.times > 1)}"
    start = f"since call {trail.since}, where it was {trail.start.shape[axis]}"
    return f"{trail.port.name}.shape[{axis}] is {size} because it has {how} {start}"


def _rise(trail: Trail) -> Iterator[Earlier]:
    port, step, since = trail.port, trail.change[-1], f"in each call since call {trail.since}"
    if isinstance(port.summary.high, int):
        how = f"{'risen' if step > 0 else 'fallen'} by {abs(step)} {since}"
        yield Earlier(port.name, "grows", f"{port.name} reaches {port.summary.high} because it has {how}")
    elif trail.source:
        span = f"from {words.number(magnitude(trail.start))} to {words.number(magnitude(port))}"
        yield Earlier(port.name, "non-finite", f"the numbers in {port.name} have grown {since}, {span}")
