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
from onnxscope.widgets.uploaded import Announced, Kept, Transfer, Uploaded
from onnxscope.widgets.view import es_module, static

_ROLES = ("model", "external data", "inputs", "not used")  # in the order of the list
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
        self._folder = Path(self._temporary.name).resolve()
        self._uploaded = Uploaded(self._folder / "files")
        self._transfers: dict[object, Transfer] = {}  # by the id that the page gave each
        self._examined: tuple[list[Kept], list[str]] = ([], [])  # the files and the inputs of the debugger
        self._opened: list[Listed] = []  # what a cell has given to `debug`
        self._error = ""
        self._reports: list[tuple[Any, str]] = []  # each output of `show_report`, and what will replace it
        self._zone = DropZone(frame=markup.frame(uploaded.LIMIT))
        self._zone.on_msg(self._receive)
        self._outputs = CoveredOutputs(self, self._zone, self._note)
        super().__init__([self._zone])
        self._zone.key = self.model_id

    def _ipython_display_(self) -> None:
        self._outputs.display()

    def _note(self) -> dict[str, str]:
        return {"text/plain": markup.NEEDS_KERNEL, "text/html": markup.saved_output(self.model_id)}

    @property
    def is_empty(self) -> bool:
        """Whether the form has no file, no upload under way, no debugger and no error to show."""
        return not (self._uploaded.files or self._transfers or self.debugger or self._error)

    def debug(self, model: Any, inputs: Any = None, **options: Any) -> None:
        """As `onnxscope.debug`, but the debugger appears in the form. Uploaded files are kept, unused."""
        self._withdraw()
        self._uploaded.set_aside()
        self._error = ""
        try:
            self._show(self._debug(model, inputs, **options))
            given = {"model": model, "inputs": inputs}
            self._opened = [Listed(role, _name_of(item)) for role, item in given.items() if item is not None]
        finally:
            self._list()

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
            self._end_transfer(message.get("transfer"))
            self._error = self._in_words(error)
        finally:
            if message["do"] != "piece" or not going_on:
                self._list()
            self._zone.send({"answer": message["id"], "ok": going_on})

    def _obey(self, message: dict[str, Any], buffers: list[memoryview]) -> bool:
        action = message["do"]
        if action in ("piece", "unreadable", "finish"):
            return self._go_on(message, buffers)
        self._error = ""
        if action == "begin":
            self._begin(message["transfer"], message["files"])
        elif action == "clear":
            self._clear()
        elif action == "cancel":
            self._cancel(message["name"])
        elif file := self._uploaded.named(message["name"]):
            if action == "remove":
                self._release(file)
                self._uploaded.remove(file)
            else:
                self._uploaded.use(file)
                self._error = self._uploaded.why_unused(file)
            self._examine()
        return True

    def _begin(self, transfer_id: object, announced: list[dict[str, Any]]) -> None:
        coming = [Announced(uploaded.file_name(file["name"]), file["size"]) for file in announced]
        for file in coming:  # A page that was closed in the middle of an upload never ends it.
            self._cancel(file.name)
        self._transfers[transfer_id] = Transfer(self._folder, coming)

    def _go_on(self, message: dict[str, Any], buffers: list[memoryview]) -> bool:
        """False if the user has taken the file, or its whole transfer, away."""
        transfer = self._transfers.get(message["transfer"])
        if transfer and message["do"] == "finish":
            self._add(transfer.finish())
            self._end_transfer(message["transfer"])
            return True
        if not transfer or message["file"] not in transfer.files:
            return False
        if message["do"] == "piece":
            transfer.write(message["file"], message["offset"], buffers[0])
            return True
        name = transfer.files[message["file"]].name
        self._cancel(name)
        self._error = f"The browser cannot read {name}. If it is a folder, choose the files in it."
        return False

    def _add(self, arrived: list[Path]) -> None:
        for path in arrived:
            self._release(self._uploaded.named(path.name))
        added = self._uploaded.add(arrived)
        if not any(file in self._uploaded.in_use for file in added):
            self._error = next(filter(None, map(self._uploaded.why_unused, added)), self._error)
        self._examine()

    def _release(self, file: Kept | None) -> None:
        """Close the debugger before one of its files goes."""
        if file in self._examined[0]:
            self._withdraw()

    def _examine(self) -> None:
        """The debugger stays, with its cursor and its edits, unless it needs other files."""
        model, inputs = self._uploaded.model, self._uploaded.choice.arguments
        wanted = self._uploaded.in_use, inputs
        if wanted == self._examined:
            return
        self._withdraw()
        if model:
            self._show(self._debug(model.path, inputs or None))
            self._examined = wanted

    def _show(self, debugger: Any) -> None:
        self.debugger = debugger
        self.children = [self._zone, debugger.widget]
        self._outputs.keep_picture_of(debugger.widget)

    def _withdraw(self) -> None:
        """Take away all that tells of the files so far."""
        for handle, afterwards in self._reports:
            handle.update({"text/plain": afterwards}, raw=True)
        self._reports = []
        self.children = [self._zone]
        self._outputs.keep_picture_of(None)
        if self.debugger:
            self.debugger.close()
        self.debugger, self._examined, self._opened = None, ([], []), []

    def _cancel(self, name: str) -> None:
        for transfer_id, transfer in list(self._transfers.items()):
            transfer.drop(name)
            if not transfer.files:
                self._end_transfer(transfer_id)

    def _end_transfer(self, transfer_id: object) -> None:
        if transfer := self._transfers.pop(transfer_id, None):
            shutil.rmtree(transfer.folder, ignore_errors=True)

    def _clear(self) -> None:
        self._withdraw()
        for transfer_id in list(self._transfers):
            self._end_transfer(transfer_id)
        self._uploaded.clear()

    def _list(self) -> None:
        files = sorted(self._uploaded.files, key=lambda file: _ROLES.index(self._uploaded.role(file)))
        coming = [file for transfer in self._transfers.values() for file in transfer.files.values()]
        arriving = [Listed("arriving", file.name, file.size, actions=("cancel",)) for file in coming]
        listed = [*self._opened, *map(self._listed, files), *arriving]
        self._zone.held = markup.held(listed, self._hint(), self._without_folder(self._error))

    def _listed(self, file: Kept) -> Listed:
        kept, path = self._uploaded, file.path
        note = words.listing(kept.choice.feeds.get(path, []), 6) or self._without_folder(
            kept.why_unused(file)
        )
        actions = ("use", "remove") if kept.can_be_chosen(file) else ("remove",)
        return Listed(kept.role(file), path.name, path.stat().st_size, note, actions)

    def _hint(self) -> str:
        if self._opened:
            return "The debugger shows what a cell has opened, and no uploaded file."
        if self._transfers:
            return ""
        if self.debugger and not self._examined[1]:
            return "No file gives inputs, so these are generated. You can add yours now."
        has_no_model = all(file.why_no_model for file in self._uploaded.files)
        return "Now add the model." if self._uploaded.files and has_no_model else ""

    def _without_folder(self, text: str) -> str:
        """The user knows the files by their names, not by where they were put."""
        folder = f"{self._uploaded.folder}{os.sep}"
        return text.replace(folder, "").replace(words.plain(folder), "")

    def _in_words(self, error: OnnxscopeError | OSError) -> str:
        if isinstance(error, OnnxscopeError):
            return str(error)
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return "The kernel's disk is full, so the upload was dropped. Make room, and upload it again."
        return f"The upload cannot be saved: {error.strerror}."


def _name_of(given: object) -> str:
    return Path(given).name if isinstance(given, str | os.PathLike) else f"({type(given).__name__})"
