"""A form that takes a model and its inputs from the user's computer, and shows the debugger on them."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

import ipywidgets

from onnxscope.errors import OnnxscopeError
from onnxscope.render import notices

_HINT = (
    "Choose the model (with its external data, if it has any), then its inputs as .npz, .npy, .json or .pb. "
    "Without inputs, some are generated. Jupyter silently drops more than 10 MB at once: drag such files "
    "into JupyterLab's file browser and call onnxscope.debug(path, inputs) instead."
)


class UploadForm(ipywidgets.VBox):  # type: ignore[misc]
    """`debugger` is the debugger on the latest upload, or None."""

    def __init__(self, debug: Callable[..., Any]) -> None:
        self.debugger: Any = None
        self._debug = debug
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._model = ipywidgets.FileUpload(description="Model", multiple=True)
        self._inputs = ipywidgets.FileUpload(description="Inputs", multiple=True)
        self._top = [ipywidgets.HBox([self._model, self._inputs]), ipywidgets.HTML(notices.paragraph(_HINT))]
        super().__init__(self._top)
        for picker in (self._model, self._inputs):
            picker.observe(self._examine, "value")

    def _examine(self, _: object) -> None:
        if not self._model.value:
            return
        if self.debugger:
            self.debugger.close()
        if self._folder:
            self._folder.cleanup()
        self.debugger, self._folder = None, tempfile.TemporaryDirectory(prefix="onnxscope-")
        model_folder, inputs_folder = (
            Path(self._folder.name).resolve() / name for name in ("model", "inputs")
        )
        try:
            models, inputs = self._write(self._model, model_folder), self._write(self._inputs, inputs_folder)
            model = next((path for path in models if path.suffix.lower() == ".onnx"), models[0])
            self.debugger = self._debug(model, sorted(inputs) or None)
            shown = self.debugger.widget
        except (OnnxscopeError, OSError) as error:
            # The user knows the files by their names, not by where they were put.
            message = (
                str(error).replace(f"{model_folder}{os.sep}", "").replace(f"{inputs_folder}{os.sep}", "")
            )
            shown = ipywidgets.HTML(notices.alert(message))
        self.children = [*self._top, shown]

    @staticmethod
    def _write(picker: Any, folder: Path) -> list[Path]:
        folder.mkdir()
        paths = [
            folder / (PureWindowsPath(upload["name"]).name.strip(".") or "upload") for upload in picker.value
        ]
        for path, upload in zip(paths, picker.value, strict=True):
            path.write_bytes(upload["content"])
        return paths
