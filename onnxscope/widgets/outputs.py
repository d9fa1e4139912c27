"""The debugger's outputs in a notebook, which are all that a saved notebook keeps of it.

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
from onnxscope.render import banner, static_pages
from onnxscope.render.picture import Picture
from onnxscope.session.session import DebugSession

WIDGET = "application/vnd.jupyter.widget-view+json"


Still = dict[str, str]  # what an output shows without a kernel, by its media type


def metadata_of(widget: Any) -> dict[str, Any]:
    """What anywidget sends beside a widget. Colab needs it to load the manager of custom widgets."""
    bundle = widget._repr_mimebundle_()
    return bundle[1] if isinstance(bundle, tuple) else {}


def _reference_to(model_id: str) -> dict[str, Any]:
    return {WIDGET: {"version_major": 2, "version_minor": 0, "model_id": model_id}}


class CoveredOutputs:
    """The outputs of another widget, `box`. They save a note, and the picture of a debugger in the box.

    `page` is the anywidget that covers the note.
    """

    def __init__(self, box: Any, page: Any, note: Callable[[], Still]) -> None:
        self._box, self._page, self._note = box, page, note
        self._handles: list[Any] = []
        self._page_places_itself = False
        self._cell_context = contextvars.copy_context()
        self._debugger: Any = None
        self._picture: Still = {}
        self._noted: Still = {}
        self._lock = threading.Lock()  # The page's messages may come while a cell runs.

    def display(self) -> None:
        """Add an output to the running cell."""
        with self._lock:
            self._noted = self._note()
            reference = {} if self._page_places_itself else _reference_to(self._box.model_id)
            bundle, metadata = reference | self._still(), metadata_of(self._page)
            if handle := display(bundle, raw=True, display_id=True, metadata=metadata):  # type: ignore[no-untyped-call]
                self._handles.append(handle)
            self._cell_context = contextvars.copy_context()

    def drop_references(self) -> None:
        with self._lock:
            self._page_places_itself = True
            self._noted = self._note()
            self._update()

    def keep_picture_of(self, debugger: Any) -> None:
        """`debugger` is the DebuggerView that the box shows from now on, or None."""
        if self._debugger:
            self._debugger.send_stills_to(None)
        self._debugger, self._noted = debugger, self._note()
        if debugger:
            debugger.send_stills_to(self._keep)
        elif self._picture:
            self._keep({})

    def _keep(self, picture: Still) -> None:
        with self._lock:
            self._picture = picture
            self._update()

    def _still(self) -> Still:
        return {kind: f"{note}\n{self._picture.get(kind, '')}".rstrip() for kind, note in self._noted.items()}

    def _update(self) -> None:
        """Elsewhere than in JupyterLab an update would draw the widget anew."""
        for handle in self._handles if self._page_places_itself else ():
            self._cell_context.run(handle.update, self._still(), raw=True)


class Outputs:
    """The caller of each method holds the session's lock."""

    def __init__(self, session: DebugSession, model_id: str) -> None:
        self.key = secrets.token_hex(8)  # by which the page finds the outputs
        self._session = session
        self._reference = _reference_to(model_id)
        self._metadata: dict[str, Any] = {}
        self._handles: list[DisplayHandle] = []
        self._without_report: list[DisplayHandle] = []
        # ipykernel 7.0 can send an update only in a cell's context, which a new thread lacks.
        self._cell_context = contextvars.copy_context()
        self._page_places_itself = False
        self._unedited: Report | None = None
        self._subject: tuple[object, ...] = ()  # what `_still` shows
        self._still: Still = {}
        self._listener: Callable[[Still], None] | None = None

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
        self._metadata, self._cell_context = metadata, contextvars.copy_context()
        if self._session.shown_report is None:
            self._without_report.append(handle)

    def drop_references(self, shown: Picture) -> None:
        """The page needs no reference to the widget."""
        self._page_places_itself = True
        self._update(self._handles, self._drawn(shown))

    def send_stills_to(self, listener: Callable[[Still], None] | None, shown: Picture) -> None:
        """For a debugger inside another widget: tell that one what to save, now and whenever it changes."""
        self._listener = None
        if listener:
            self._drawn(shown)
            listener(self._still)
        self._listener = listener

    def follow(self, shown: Picture) -> None:
        """Bring the outputs up to date.

        Elsewhere than in JupyterLab an update draws the widget anew, so only a missing report is sent there.
        """
        session = self._session
        if not session.edits:
            self._unedited = session.shown_report
        if self._page_places_itself:
            if self._is_stale(shown):
                self._update(self._handles, self._drawn(shown))
        elif self._without_report and session.shown_report:
            self._update(self._without_report, self._reference | self._drawn(shown))
            self._without_report = []
        if self._listener:
            self._drawn(shown)

    def _subject_of(self, shown: Picture) -> tuple[object, ...]:
        session = self._session
        return session.trace, session.shown_report, session.is_hidden, session.error, shown.comparison

    def _is_stale(self, shown: Picture) -> bool:
        return list(map(id, self._subject)) != list(map(id, self._subject_of(shown)))

    def _drawn(self, shown: Picture) -> Still:
        if self._is_stale(shown):
            self._subject, self._still = self._subject_of(shown), self._draw(shown)
            if self._listener:
                self._listener(self._still)
        return self._still | {"text/html": static_pages.place(self.key, self._still["text/html"])}

    def _draw(self, shown: Picture) -> Still:
        session, report = self._session, self._session.report
        name = session.trace.model.name
        if session.is_hidden:
            text = words.plain(banner.is_hidden(name))
            return {"text/plain": text, "text/html": static_pages.no_verdict(text)}
        edited = static_pages.edit_note(session.edits, session.model_edited, self._unedited)
        if report is None:
            why = f"stopped: {session.error}" if session.error else "had not ended when this was written."
            text = words.plain(f"No verdict on {name}: the recording {why} {edited}".strip())
            return {"text/plain": text, "text/html": static_pages.no_verdict(text)}
        picture = Picture.of(report, shown.comparison)
        return {
            "text/plain": f"{words.plain(edited)}\n{report}".lstrip(),
            "image/svg+xml": static_pages.snapshot(picture, report, None, edited).svg,
            "text/html": static_pages.saved_output(picture, report, edited),
        }

    def _update(self, handles: list[DisplayHandle], bundle: dict[str, Any]) -> None:
        for handle in handles:
            self._cell_context.run(handle.update, bundle, raw=True, metadata=self._metadata)
