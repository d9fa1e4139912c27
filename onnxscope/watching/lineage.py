"""Follow feeds from call to call: which output each is, and how it has been changing.

Each call needs only the one before it, so a story holds however many calls have been dropped.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterable

from onnxscope.watching.records import Note, Output, Port, Trail

MOST_OUTPUTS, OUTPUT_SIZE = 2000, 900  # that are remembered, and the bytes for each


class Trails:
    def __init__(self, most: int) -> None:
        self._most = most
        self._outputs: OrderedDict[Hashable, Output] = OrderedDict()  # by fingerprint; the latest used last

    def of_feeds(self, note: Note, fingerprints: Iterable[Hashable]) -> tuple[Trail, ...]:
        model, trails = note.model, {}
        for port, key in zip(note.inputs, fingerprints, strict=True):
            if source := self._outputs.get(key):
                self._outputs.move_to_end(key)
            trails[port.name] = _continued(model.trails.get(port.name), note, port, source)
        model.trails, model.latest = trails, note.index
        return tuple(trails.values())

    def add_outputs(self, note: Note, fingerprints: Iterable[Hashable]) -> None:
        for port, key in zip(note.outputs, fingerprints, strict=True):
            if key is not None:
                self._outputs[key] = Output(note.index, note.model.name, port.name, *birth_of(note, port))
                self._outputs.move_to_end(key)
        while len(self._outputs) > self._most:
            self._outputs.popitem(last=False)


def kind_of(port: Port) -> str:
    """The worst that it holds: "NaN", "Inf" or nothing."""
    if port.summary.nan:
        return "NaN"
    return "" if port.summary.finite else "Inf"


def birth_of(note: Note, output: Port) -> tuple[int | None, str]:
    """The call and the output in which its NaN or Inf began. A mask's Inf is not taken for a later NaN."""
    kind = kind_of(output)
    if not kind:
        return None, ""
    sources = [trail.source for trail in note.trails if kind_of(trail.port) == kind]
    births = {(source.born, source.born_in) if source else (None, "") for source in sources}
    calls = {call for call, _ in births}
    if len(calls) == 1 and None not in calls:  # Of several, only a check of this call can tell which.
        return min(births)
    return note.index, output.name


def _continued(before: Trail | None, note: Note, port: Port, source: Output | None) -> Trail:
    if before is None or len(before.port.shape) != len(port.shape):
        return Trail(port, (), 0, note.index, port, note.index, source)
    axes = (now - then for now, then in zip(port.shape, before.port.shape, strict=True))
    change = (*axes, _rise(before.port, port))
    shape_since = before.shape_since
    if any(change[:-1]):  # The numbers of a tensor that grows say little.
        change, shape_since = (*change[:-1], 0), note.index
    if change == before.change:
        return Trail(port, change, before.times + 1, before.since, before.start, shape_since, source)
    return Trail(port, change, 1, note.model.latest, before.port, shape_since, source)


def _rise(before: Port, now: Port) -> int:
    """By how much the largest integer has risen; for floats, whether the largest magnitude has."""
    then, high = before.summary.high, now.summary.high
    if isinstance(high, int) and isinstance(then, int):
        return high - then
    return int(magnitude(now) > magnitude(before))


def magnitude(port: Port) -> float:
    return max(abs(port.summary.low or 0), abs(port.summary.high or 0))
