"""The calls of a block as a table and a timeline, with the debugger on one of them below."""

import threading
from collections.abc import Callable
from typing import Any

import ipywidgets
import traitlets

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.render import call_figure, call_listing, call_table
from onnxscope.render.assets import styles
from onnxscope.render.call_listing import PortName, listing_of
from onnxscope.watching.log import Log
from onnxscope.watching.records import Note
from onnxscope.watching.reopening import why_not
from onnxscope.widgets.outputs import CoveredOutputs
from onnxscope.widgets.view import Answering, es_module, static


class CallsPage(Answering):
    """The browser's side. It has one page of the table, and a figure that is cut down."""

    _esm = es_module("calls.js")
    _css = str(styles()) + static("calls.css")
    key = traitlets.Unicode().tag(sync=True)
    frame = traitlets.Unicode(call_table.frame()).tag(sync=True)
    figure = traitlets.Unicode().tag(sync=True)
    banner = traitlets.Unicode().tag(sync=True)
    controls = traitlets.Unicode().tag(sync=True)
    table = traitlets.Unicode().tag(sync=True)
    pager = traitlets.Unicode().tag(sync=True)
    status = traitlets.Unicode().tag(sync=True)
    chosen = traitlets.Int(None, allow_none=True).tag(sync=True)

    def __init__(self, obey: Callable[[dict[str, Any]], None]) -> None:
        super().__init__()
        self._on_command = obey

    def _obey(self, message: dict[str, Any]) -> None:
        self.send({"heard": True})
        self._on_command(message)


class CallsView(ipywidgets.VBox):  # type: ignore[misc]
    """`debugger` is the debugger on the chosen call, or None."""

    def __init__(self, log: Log, debug: Callable[[Note], Any], check_loops: Callable[[], object]) -> None:
        self.debugger: Any = None
        self.page = CallsPage(self._obey)
        super().__init__([self.page])
        self._calls, self._debug, self._check_loops = log, debug, check_loops
        self._lock = threading.RLock()  # The page's messages may come while a cell runs.
        check_loops()
        self._listing = listing_of(log)
        self._rows = self._listing.first_page
        self._measure = "time"
        self._port: PortName | None = None
        self._chosen: int | None = None
        self._unfolded: int | None = None
        self._status = ""
        self._edited: dict[int, Any] = {}  # the debuggers that were left with edits, by call
        self._plotted: tuple[object, ...] = ()
        self._outputs = CoveredOutputs(self, self.page, self._still)
        self._repaint()
        self.page.key = self.model_id

    def _ipython_display_(self) -> None:
        with self._lock:
            self._catch_up()
            self._repaint()
            self._outputs.display()

    def _still(self) -> dict[str, str]:
        below = [f"Below is call {self._chosen}."] if self.debugger else []
        return {
            "text/plain": "\n".join(map(words.plain, [*call_listing.table(self._calls), *below])),
            "text/html": call_table.saved_output(self._listing, self.model_id, below),
        }

    def _obey(self, message: dict[str, Any]) -> None:
        commands: dict[str, Callable[..., None]] = {
            "drop_references": self._drop_references,
            "refresh": self._catch_up,
            "measure": self._set_measure,
            "port": self._set_port,
            "turn": self._turn,
            "find": self._find,
            "unfold": self._unfold,
            "open": self._open,
            "close": self._close_debugger,
        }
        arguments = dict(message)
        with self._lock:
            commands[arguments.pop("do")](**arguments)
            self._catch_up()
            self._repaint()

    def _catch_up(self) -> None:
        """The block may not have ended. The table stays on its calls, unless the first bad one is new."""
        old = self._listing
        if not old.is_behind(self._calls):
            return
        self._check_loops()
        self._listing = new = listing_of(self._calls)
        if new.first_bad is old.first_bad and self._rows:
            self._rows = new.page(new.position(old.notes[self._rows.start].index))
        else:
            self._rows = new.first_page

    def _repaint(self) -> None:
        listing, page = self._listing, self.page
        with page.hold_sync():
            if self._plotted != (subject := (listing, self._measure, self._port)):
                self._plotted = subject
                page.figure = call_figure.timeline(*subject).to_json() if listing.notes else ""
                page.controls = call_table.controls(*subject) if listing.notes else ""
            page.banner = call_table.banner(listing)
            page.table = call_table.table(listing, self._rows, self._chosen, self._unfolded)
            page.pager = call_table.pager(listing, self._rows)
            page.status, page.chosen = self._status + call_table.kept(list(self._edited)), self._chosen

    def _drop_references(self) -> None:
        self._catch_up()
        self._outputs.drop_references()

    def _set_measure(self, name: str) -> None:
        self._measure = name
        self._port = self._port or next(iter(self._listing.ports), None)

    def _set_port(self, text: str) -> None:
        self._port = self._listing.ports[int(text)]

    def _turn(self, to: str) -> None:
        self._rows = self._listing.turned(self._rows, to)

    def _find(self, text: str) -> None:
        if text.isdecimal():
            self._rows = self._listing.page_around(int(text))

    def _unfold(self, index: int) -> None:
        self._unfolded = None if index == self._unfolded else index

    def _open(self, index: int) -> None:
        note = self._listing.get(index)
        if note is None or (index == self._chosen and self.debugger):
            return
        self._close_debugger()
        self._chosen = index
        if self._listing.position(index) not in self._rows:
            self._rows = self._listing.page_around(index)
        if not note.departs and (reason := why_not(note)):
            self._status = call_table.refused(reason)
            return
        self._status = call_table.opening(note)
        self._repaint()
        self._status = self._show_debugger(note)

    def _show_debugger(self, note: Note) -> str:
        """Returns the status. There is no cell to show an error in, so that tells of any."""
        try:
            self.debugger = self._edited.pop(note.index, None) or self._debug(note)
            self.children = [self.page, self.debugger.widget]
            self._outputs.keep_picture_of(self.debugger.widget)
        except (Exception, KeyboardInterrupt) as error:
            self._close_debugger()
            self._chosen = note.index
            reason = str(error) if isinstance(error, OnnxscopeError) else repr(error)
            return call_table.refused(f"Call {note.index} cannot be opened. {reason}")
        return call_table.opened(note, self._calls.get(note.good))

    def _close_debugger(self) -> None:
        shown, self.children = self.children[1:], [self.page]
        if self.debugger:
            self.debugger.close()
        if self.debugger and self.debugger.edits and self._chosen is not None:
            self._edited[self._chosen], shown = self.debugger, []
        for widget in shown:
            widget.close()  # or ipywidgets would keep each trace for good
        self.debugger, self._chosen, self._status = None, None, ""
        self._outputs.keep_picture_of(None)
