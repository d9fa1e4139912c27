"""Turn a noted call into what `debug` and `check` take, with what earlier calls tell of its feeds."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.checking.examination import check
from onnxscope.diagnosis.numerics import NonFinite
from onnxscope.runtime.session import Earlier, InSession, Seen
from onnxscope.watching.lineage import kind_of, magnitude
from onnxscope.watching.records import UNNAMED, Note, Port, Trail
from onnxscope.watching.sessions import as_it_ran

Lookup = Callable[[int | None], Note | None]
_MOST_CHECKS = 4  # of earlier calls, to find where NaN or Inf was born
_TREND = 3  # changes in a row that are no chance


def why_not(note: Note) -> str:
    """Why a call cannot be opened; empty if it can."""
    if note.model.source is None:
        return note.model.lost
    if note.is_load or note.feeds is not None:
        return ""
    if note.unreadable:
        return f"The feeds of call {note.index} could not be had: {note.unreadable}."
    return f"The feeds of call {note.index} were dropped. To keep more, watch again with a larger memory=."


def reopened(note: Note, lookup: Lookup) -> tuple[InSession, dict[str, Any] | None]:
    """The model, with its session's settings and with what earlier calls tell; and the feeds."""
    if refusal := why_not(note):
        raise OnnxscopeError(refusal)
    history = _history_of(note, _Births(lookup).story)
    settings = replace(note.model.settings, raised=note.error or "", history=history)
    if note.outputs:
        settings = replace(settings, fed=_seen(note.inputs), gave=_seen(note.outputs))
    return InSession(as_it_ran(note.model), settings), note.feeds


def _seen(ports: tuple[Port, ...]) -> tuple[Seen, ...]:
    """Outputs that were bound before the block have no names."""
    known = (port for port in ports if port.dtype and not port.name.startswith(UNNAMED))
    return tuple(Seen(p.name, p.shape, p.summary) for p in known if p.dtype not in ("sequence", "map"))


def _history_of(note: Note, birth: Callable[[Trail], str]) -> tuple[Earlier, ...]:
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


class _Births:
    """Says that NaN or Inf was born in a call only if a check of that call shows it."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._checked: dict[int, tuple[NonFinite, ...]] = {}

    def story(self, trail: Trail) -> str:
        assert trail.source
        index, note = trail.source.born, self._lookup(trail.source.born)
        found = next((f for f in self._check(note) if f.output.name == trail.source.born_in), None)
        if note is None or found is None:
            return f"goes back to call {index} or earlier"
        if found.origin:
            return f"was born in call {index} at {found.origin.title}"
        return self._through_feed(note, found.route[0].name, kind_of(trail.port))

    def _through_feed(self, note: Note, name: str, kind: str) -> str:
        feed = next((trail for trail in note.trails if trail.port.name == name), None)
        if feed is None:
            return f"goes back to call {note.index} or earlier"
        if feed.source is None or feed.source.born is None:
            return f"goes back to call {note.index}, which was fed {kind_of(feed.port)} in {name}"
        if kind_of(feed.port) == kind:
            return self.story(feed)
        return f"arose in call {note.index} from the {kind_of(feed.port)} in {name}, which {self.story(feed)}"

    def _check(self, note: Note | None) -> tuple[NonFinite, ...]:
        if note is None or why_not(note):
            return ()
        if note.index not in self._checked and len(self._checked) < _MOST_CHECKS:
            self._checked[note.index] = ()
            with suppress(OnnxscopeError):
                report = check(*reopened(note, lambda _: None), tries=False)
                self._checked[note.index] = report.evidence.non_finite
        return self._checked.get(note.index, ())
