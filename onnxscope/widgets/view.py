"""The widgets themselves: a few synced traits, and requests that get an answer or an error."""

import base64
import contextvars
import re
import threading
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

import anywidget
import traitlets

from onnxscope.base.errors import OnnxscopeError
from onnxscope.render import static_pages
from onnxscope.render.annotated import with_shapes, without_weights
from onnxscope.render.assets import asset, styles
from onnxscope.session.session import DebugSession
from onnxscope.trace.trace import Trace
from onnxscope.widgets import commands
from onnxscope.widgets.commands.saving import piece_of
from onnxscope.widgets.commands.sizes import is_behind
from onnxscope.widgets.outputs import CoveredOutputs, Outputs, Still, metadata_of
from onnxscope.widgets.presenter import Presenter
from onnxscope.widgets.state import ViewState


def static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text("utf-8")


@cache
def es_module(name: str) -> str:
    """An ES module with its imports inlined as data URLs, because anywidget serves only one file."""
    source = asset(name.rpartition("/")[2]) if "/render/" in name else static(name)

    def inline(found: re.Match[str]) -> str:
        return f'from "data:text/javascript;base64,{base64.b64encode(es_module(found[1]).encode()).decode()}"'

    return re.sub(r'from "(\.[^"]+)"', inline, source)


class Answering(anywidget.AnyWidget):
    """A widget whose page can ask for Plotly's script, and for whatever `requests` name."""

    _css = str(styles())

    def __init__(self, **requests: Callable[..., bytes]) -> None:
        self._requests: dict[str, Callable[..., bytes]] = {
            "plotly": lambda: files("plotly").joinpath("package_data", "plotly.min.js").read_bytes(),
            **requests,
        }
        super().__init__()
        self.on_msg(self._receive)

    def display_metadata(self) -> dict[str, Any]:
        return metadata_of(self)

    def _receive(self, _: object, message: dict[str, Any], buffers: object) -> None:
        if "ask" not in message:
            self._obey(message)
            return
        try:
            self.send({"answer": message["id"]}, [self._requests[message["ask"]](**message.get("about", {}))])
        except (OnnxscopeError, OSError) as error:
            self.send({"answer": message["id"], "error": str(error)})

    def _obey(self, message: dict[str, Any]) -> None:
        """Not every widget takes commands."""


def _for_netron(trace: Trace) -> bytes:
    return without_weights(with_shapes(trace))


class NetronView(Answering):
    _esm = es_module("netron-view.js")
    key = traitlets.Unicode().tag(sync=True)

    def __init__(self, trace: Trace) -> None:
        super().__init__(netron=lambda: _for_netron(trace))
        self._outputs = CoveredOutputs(self, self, cache(lambda: static_pages.for_netron(trace, self.key)))
        self.key = self.model_id

    def _ipython_display_(self) -> None:
        self._outputs.display()

    def _obey(self, message: dict[str, Any]) -> None:
        if message["do"] == "drop_references":
            self._outputs.drop_references()


class DebuggerView(Answering):
    _esm = es_module("debugger.js")
    key = traitlets.Unicode().tag(sync=True)
    # From the rarely changed to the often changed. A step sends only the last two.
    scene = traitlets.Dict().tag(sync=True)
    figure = traitlets.Dict().tag(sync=True)
    banner = traitlets.Unicode().tag(sync=True)
    labels = traitlets.Dict().tag(sync=True)
    forecast = traitlets.Dict().tag(sync=True)
    sliders = traitlets.Dict().tag(sync=True)
    matches = traitlets.Unicode().tag(sync=True)
    source = traitlets.Dict().tag(sync=True)
    panel = traitlets.Dict().tag(sync=True)
    jobs: traitlets.List[dict[str, Any]] = traitlets.List().tag(sync=True)
    cursor = traitlets.Dict().tag(sync=True)

    def __init__(self, session: DebugSession) -> None:
        super().__init__(
            netron=lambda: _for_netron(session.trace), file=lambda **at: piece_of(self._state, **at)
        )
        self._session = session
        self._cell_context = contextvars.copy_context()
        with session.lock:
            self._state = ViewState(session)
        self._presenter = Presenter(self._state)
        self._compared_run = 0  # the run that was last compared with the good inputs
        self._outputs = Outputs(session, self.model_id)
        self.key = self._outputs.key
        session.watch(self.repaint, lambda: self._presenter.repaint_interval)

    def _obey(self, message: dict[str, Any]) -> None:
        if message["do"] == "drop_references":
            with self._session.lock:
                self._outputs.drop_references(self._state.picture)
        else:
            commands.obey(self._state, message, self.repaint)

    def bundle(self) -> dict[str, Any]:
        """The widget as an output, with the verdict and the picture for readers without a kernel."""
        with self._session.lock:
            return self._outputs.bundle(self._state.picture)

    def display(self) -> None:
        """Show the widget in the running cell, in an output that a saved notebook keeps."""
        with self._session.lock:
            self._outputs.display(self._state.picture, self.display_metadata())

    def send_stills_to(self, listener: Callable[[Still], None] | None) -> None:
        with self._session.lock:
            self._outputs.send_stills_to(listener, self._state.picture)

    def repaint(self) -> None:
        """Send the page what has changed. Any thread may call it."""
        if threading.current_thread() is threading.main_thread():
            self._repaint()
        else:  # ipykernel 7.0 sends a message only in a cell's context, which a new thread lacks.
            self._cell_context.copy().run(self._repaint)

    def _repaint(self) -> None:
        state = self._state
        with self._session.lock:
            with self.hold_sync():
                for name, value in self._presenter.traits().items():
                    setattr(self, name, value)
            self._outputs.follow(state.picture)
            if self._session.has_good and state.picture.report and self._compared_run != state.runs:
                self._compared_run = state.runs
                self._obey({"do": "compare_good"})
            if is_behind(state):
                self._obey({"do": "work_out"})
