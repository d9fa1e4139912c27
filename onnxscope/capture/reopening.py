"""Turn a noted call into what `debug` and `check` take."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from onnxscope.capture.history import history_of
from onnxscope.capture.records import Note
from onnxscope.errors import OnnxscopeError
from onnxscope.examination.examination import check
from onnxscope.runtime.session import InSession

Lookup = Callable[[int | None], Note | None]


def why_not(note: Note) -> str:
    """Why a call cannot be opened; empty if it can."""
    if note.feeds is not None or note.is_load:
        return ""
    if note.unreadable:
        return f"The feeds of call {note.index} could not be had: {note.unreadable}."
    return f"The feeds of call {note.index} were dropped. To keep more, watch again with a larger memory=."


def reopened(note: Note, lookup: Lookup) -> tuple[InSession, dict[str, Any] | None]:
    """The model, with its session's settings and with what earlier calls tell; and the feeds."""
    feeds, source = note.feeds, note.model.source
    if refusal := why_not(note):
        raise OnnxscopeError(refusal)
    history = history_of(note, _birthplace(lookup(note.born)))
    settings = replace(note.model.settings, raised=note.error or "", history=history)
    return InSession(source if isinstance(source, bytes) else source.as_it_was(), settings), feeds


def _birthplace(note: Note | None) -> str:
    """The node at which that call first makes NaN or Inf from finite numbers, as a check of it finds."""
    if note is None or why_not(note):
        return ""
    try:
        report = check(*reopened(note, lambda _: None), tries=False)
    except OnnxscopeError:
        return ""
    for found in report.evidence.non_finite:
        return found.origin.title if found.origin else f"its input {found.route[0].name}"
    return ""
