"""The debugger's outputs in a notebook, which are all that a saved notebook keeps of it.

As with the debugger (see outputs.py), JupyterLab saves the note, and no reference to the widget.
An output starts as a reference to the widget, with a still picture beside it. JupyterLab shows an error for
such a reference once its kernel is gone. So when the page reports that it can place itself over the still
picture (see static/places.js), the reference is taken out, and the picture follows each report and edit.
"""

import contextvars
import secrets
import threading
from collections.abc import Callable
from typing import Any

from IPython.display import DisplayHandle, display

from onnxscope.base import words
from onnxscope.diagnosis.report import Report
from onnxscope.render import static_pages
from onnxscope.render.picture import Picture
from onnxscope.session.session import DebugSession

WIDGET = "application/vnd.jupyter.widget-view+json"


class CoveredOutputs:
    def __init__(self, box: Any, note: Callable[[], dict[str, str]]) -> None:
        self._box, self._note = box, note
        self._referring: list[Any] = []  # the outputs that refer to the widget
        self._page_places_itself = False
        self._lock = threading.Lock()  # The page's messages may come while a cell runs.

    def display(self, metadata: dict[str, Any] | None = None) -> None:
        """Add an output to the running cell."""
        with self._lock:
            reference = {} if self._page_places_itself else self._box._repr_mimebundle_()
            handle = display(reference | self._note(), raw=True, display_id=True, metadata=metadata)  # type: ignore[no-untyped-call]
            if reference and handle:
                self._referring.append(handle)

    def drop_references(self) -> None:
        with self._lock:
            self._page_places_itself = True
            while self._referring:
                self._referring.pop().update(self._note(), raw=True)


class Outputs:
    """The caller of each method holds the session's lock."""

    def __init__(self, session: DebugSession, model_id: str) -> None:
        self.key = secrets.token_hex(8)  # by which the page finds the outputs
        self._session = session
        self._reference = {WIDGET: {"version_major": 2, "version_minor": 0, "model_id": model_id}}
        self._handles: list[DisplayHandle] = []
        self._without_report: list[DisplayHandle] = []
        # ipykernel 7.0 can send an update only in a cell's context, which a new thread lacks.
        self._cell_context = contextvars.copy_context()
        self._page_places_itself = False
        self._unedited: Report | None = None
        self._subject: tuple[object, ...] = ()  # what `_still` shows
        self._still: dict[str, str] = {}

    def bundle(self, shown: Picture) -> dict[str, Any]:
        """A new output. `shown` is the widget's own picture."""
        self.follow(shown)
        return self._reference | self._drawn(shown)

    def display(self, shown: Picture, metadata: dict[str, Any]) -> None:
        """Add an output to the running cell."""
        handle = DisplayHandle()  # type: ignore[no-untyped-call]
        bundle = self.bundle(shown)
        if self._page_places_itself:
            del bundle[WIDGET]
        handle.display(bundle, raw=True, metadata=metadata)  # type: ignore[no-untyped-call]
        self._handles.append(handle)
        self._cell_context = contextvars.copy_context()
        if self._session.report is None:
            self._without_report.append(handle)

    def drop_references(self, shown: Picture) -> None:
        """The page needs no reference to the widget."""
        self._page_places_itself = True
        self._update(self._handles, self._drawn(shown))

    def follow(self, shown: Picture) -> None:
        """Bring the outputs up to date.

        Elsewhere than in JupyterLab an update draws the widget anew, so only a missing report is sent there.
        """
        session = self._session
        if not session.edits:
            self._unedited = session.report
        if self._page_places_itself:
            if self._is_stale(shown):
                self._update(self._handles, self._drawn(shown))
        elif self._without_report and session.report:
            self._update(self._without_report, self._reference | self._drawn(shown))
            self._without_report = []

    def _subject_of(self, shown: Picture) -> tuple[object, ...]:
        return self._session.trace, self._session.report, self._session.error, shown.comparison

    def _is_stale(self, shown: Picture) -> bool:
        return list(map(id, self._subject)) != list(map(id, self._subject_of(shown)))

    def _drawn(self, shown: Picture) -> dict[str, str]:
        if self._is_stale(shown):
            self._subject, self._still = self._subject_of(shown), self._draw(shown)
        return self._still

    def _draw(self, shown: Picture) -> dict[str, str]:
        session, report = self._session, self._session.report
        name = session.trace.model.name
        edited = static_pages.edit_note(session.edits, session.model_edited, self._unedited)
        if report is None:
            why = f"stopped: {session.error}" if session.error else "had not ended when this was written."
            text = words.plain(f"No verdict on {name}: the recording {why} {edited}".strip())
            return {"text/plain": text, "text/html": static_pages.no_verdict(text, self.key)}
        picture = Picture.of(report, shown.comparison)
        return {
            "text/plain": f"{words.plain(edited)}\n{report}".lstrip(),
            "image/svg+xml": static_pages.snapshot(picture, report, None, edited).svg,
            "text/html": static_pages.saved_output(picture, report, edited, self.key),
        }

    def _update(self, handles: list[DisplayHandle], bundle: dict[str, Any]) -> None:
        for handle in handles:
            self._cell_context.run(handle.update, bundle, raw=True)
