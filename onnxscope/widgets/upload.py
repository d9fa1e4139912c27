"""A form that takes a model and its inputs from the user's computer, and shows the debugger on them."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython.display import display

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.render import upload as markup
from onnxscope.render.assets import styles
from onnxscope.render.upload import Listed
from onnxscope.widgets import uploaded
from onnxscope.widgets.outputs import CoveredOutputs
from onnxscope.widgets.uploaded import Announced, Transfer, Uploaded
from onnxscope.widgets.view import es_module, static

_OUTDATED = "The form's files have changed. Run this cell again for their report."


class DropZone(anywidget.AnyWidget):
    """The browser's side: it sends the files, and waits for the answer to each piece."""

    _esm = es_module("upload.js")
    _css = str(styles()) + static("upload.css")
    key = traitlets.Unicode().tag(sync=True)
    frame = traitlets.Unicode().tag(sync=True)
    held = traitlets.Unicode().tag(sync=True)


class UploadForm(ipywidgets.VBox):  # type: ignore[misc]
    """`debugger` is the debugger on the files that the form lists, or None."""

    def __init__(self, debug: Callable[..., Any]) -> None:
        self.debugger: Any = None
        self._debug = debug
        self._temporary = tempfile.TemporaryDirectory(prefix="onnxscope-")
        folder = Path(self._temporary.name).resolve()
        self._incoming = folder / "incoming"
        self._uploaded = Uploaded(folder / "files")
        self._transfer: Transfer | None = None
        self._transfer_id: object = None
        self._reports: list[tuple[Any, str]] = []  # each output of `show_report`, and what will replace it
        self._zone = DropZone(frame=markup.frame(uploaded.LIMIT))
        self._zone.on_msg(self._receive)
        self._outputs = CoveredOutputs(self, self._note)
        super().__init__([self._zone])
        self._zone.key = self.model_id

    def _ipython_display_(self) -> None:
        self._outputs.display()

    def _note(self) -> dict[str, str]:
        return {"text/plain": markup.NEEDS_KERNEL, "text/html": markup.saved_output(self.model_id)}

    def debug(self, model: Any, inputs: Any = None, **options: Any) -> None:
        """As `onnxscope.debug`, but the debugger appears in the form, in place of any upload."""
        self._clear()
        self._show(self._debug(model, inputs, **options))
        given = {"model": model, "inputs": inputs}
        listed = [Listed(role, _name_of(item)) for role, item in given.items() if item is not None]
        self._zone.held = markup.held(listed, "This was opened by a cell, and not uploaded.", "")

    def show_report(self) -> None:
        """Display the report and its picture, until the form gets other files."""
        if self.debugger is None:
            print("The form holds no model that can be examined.")
            return
        for shown, afterwards in ((self.debugger.report, _OUTDATED), (self.debugger.snapshot(), "")):
            if handle := display(shown, display_id=True):  # type: ignore[no-untyped-call]
                self._reports.append((handle, afterwards))

    def _receive(self, _: object, message: dict[str, Any], buffers: list[memoryview]) -> None:
        """Every message about files gets an answer, which says whether to go on."""
        if message["do"] == "drop_references":
            self._outputs.drop_references()
            return
        going_on = False
        try:
            going_on = self._obey(message, buffers)
        except (OnnxscopeError, OSError) as error:
            self._end_transfer()
            self._list(error=self._in_words(error))
        finally:
            self._zone.send({"answer": message["id"], "ok": going_on})

    def _obey(self, message: dict[str, Any], buffers: list[memoryview]) -> bool:
        action = message["do"]
        if action == "clear":
            self._clear()
        elif action == "begin":
            self._begin(message["transfer"], message["files"])
        elif self._transfer is None or message["transfer"] != self._transfer_id:
            return False  # it was cleared, or another has taken its place
        elif action == "piece":
            self._transfer.write(message["file"], message["offset"], buffers[0])
        elif action == "unreadable":
            name = self._transfer.files[message["file"]].name
            raise OnnxscopeError(
                f"The browser cannot read {name}. If it is a folder, choose the files in it."
            )
        else:
            self._uploaded.add(self._transfer.finish())
            self._end_transfer()
            self._examine()
        return True

    def _begin(self, transfer_id: object, announced: list[dict[str, Any]]) -> None:
        self._withdraw()
        self._end_transfer()
        self._uploaded.expect([file["name"] for file in announced])
        coming = [Announced(uploaded.file_name(file["name"]), file["size"]) for file in announced]
        self._transfer, self._transfer_id = Transfer(self._incoming, coming), transfer_id
        self._list()

    def _examine(self) -> None:
        model, inputs = self._uploaded.model, self._uploaded.inputs()
        if model is None:
            self._list("Now add the model.")
            return
        self._show(self._debug(model, inputs or None))
        self._list("" if inputs else "No inputs were given, so these are generated. You can add yours now.")

    def _show(self, debugger: Any) -> None:
        self.debugger = debugger
        self.children = [self._zone, debugger.widget]

    def _withdraw(self) -> None:
        """Take away all that tells of the files so far."""
        for handle, afterwards in self._reports:
            handle.update({"text/plain": afterwards}, raw=True)
        self._reports = []
        self.children = [self._zone]
        if self.debugger:
            self.debugger.close()
        self.debugger = None

    def _end_transfer(self) -> None:
        self._transfer = None
        shutil.rmtree(self._incoming, ignore_errors=True)

    def _clear(self) -> None:
        self._withdraw()
        self._end_transfer()
        self._uploaded.clear()
        self._list()

    def _list(self, hint: str = "", error: str = "") -> None:
        uploaded = self._uploaded
        listed = [Listed(uploaded.role(path), path.name, path.stat().st_size) for path in uploaded.paths]
        if self._transfer:
            listed += [Listed("arriving", file.name, file.size) for file in self._transfer.files]
        self._zone.held = markup.held(listed, hint, error)

    def _in_words(self, error: OnnxscopeError | OSError) -> str:
        if isinstance(error, OnnxscopeError):
            # The user knows the files by their names, not by where they were put.
            return str(error).replace(words.plain(f"{self._uploaded.folder}{os.sep}"), "")
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return "The kernel's disk is full, so the upload was dropped. Make room, and upload it again."
        return f"The upload cannot be saved: {error.strerror}."


def _name_of(given: object) -> str:
    return Path(given).name if isinstance(given, str | os.PathLike) else f"({type(given).__name__})"
