"""Turn a noted call into what `debug` and `check` take."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from onnxscope.base.errors import OnnxscopeError
from onnxscope.checking.examination import check
from onnxscope.diagnosis.numerics import NonFinite
from onnxscope.runtime.session import InSession
from onnxscope.watching.history import history_of
from onnxscope.watching.lineage import kind_of
from onnxscope.watching.records import Note, Trail

Lookup = Callable[[int | None], Note | None]
_MOST_CHECKS = 4  # of earlier calls, to find where NaN or Inf was born


def why_not(note: Note) -> str:
    """Why a call cannot be opened; empty if it can."""
    if note.is_load:
        return note.unreadable
    if note.feeds is not None:
        return ""
    if note.unreadable:
        return f"The feeds of call {note.index} could not be had: {note.unreadable}."
    return f"The feeds of call {note.index} were dropped. To keep more, watch again with a larger memory=."


def reopened(note: Note, lookup: Lookup) -> tuple[InSession, dict[str, Any] | None]:
    """The model, with its session's settings and with what earlier calls tell; and the feeds."""
    feeds, source = note.feeds, note.model.source
    if refusal := why_not(note):
        raise OnnxscopeError(refusal)
    history = history_of(note, _Births(lookup).story)
    settings = replace(note.model.settings, raised=note.error or "", history=history)
    return InSession(source if isinstance(source, bytes) else source.as_it_was(), settings), feeds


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
