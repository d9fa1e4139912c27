"""Read what exporters leave behind: who wrote a model, and each node's module and line of source."""

import ast
import re
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Literal

from onnxscope.model.graph import Model, Node, text

_SCRIPT_FRAME = re.compile(r"^(.+?)\((\d+)\): \S+", re.MULTILINE)
_PYTHON_FRAME = re.compile(r'File "(.+?)", line (\d+)[^\n]*(?:\n +(?!File ")([^\n]+))?')
_LIBRARY = re.compile(r"(^|[/\\])torch[/\\]|^<")
Exporter = Literal["torchscript", "dynamo", ""]


@dataclass(frozen=True)
class Source:
    """Where a node was written. The file is a name from the model's metadata, and is never opened."""

    module: str = ""
    file: str = ""
    line: int = 0
    code: str = ""

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.file else ""

    def __str__(self) -> str:
        parts = (self.place, self.module and f"in module {self.module}")
        return " ".join(filter(None, parts)) + (f": {self.code}" if self.code else "")


def _metadata(node: Node, key: str) -> str:
    return next((text(entry.value)[:20_000] for entry in node.proto.metadata_props if entry.key == key), "")


def scope(node: Node) -> tuple[str, ...]:
    """The modules around a node, outermost first."""
    if scopes := _metadata(node, "pkg.torch.onnx.name_scopes"):
        try:
            names = [str(name) for name in ast.literal_eval(scopes)[:-1] if name]
        except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
            return ()
        return tuple(name.removeprefix(f"{outer}.") for outer, name in zip(["", *names], names, strict=False))
    return tuple(part for part in node.name.split("/")[:-1] if part)


def source(node: Node) -> Source:
    notes = _metadata(node, "pkg.torch.onnx.stack_trace") or text(node.proto.doc_string)[:20_000]
    frames = _PYTHON_FRAME.findall(notes)[::-1]
    layers = re.findall(r"'torch\.nn\.modules\.(\w+)\.", _metadata(node, "pkg.torch.onnx.class_hierarchy"))
    frames = [frame for frame in frames if PureWindowsPath(frame[0]).stem not in layers]  # PyTorch's own
    frames = frames or [(file, line, "") for file, line in _SCRIPT_FRAME.findall(notes)]
    module = "/".join(scope(node))
    for file, line, code in frames:
        if not _LIBRARY.search(file):
            shown = "" if "<--- HERE" in notes else code.strip()
            return Source(module, PureWindowsPath(file).name, int(line[:9]), shown)
    return Source(module)


def exporter_of(model: Model) -> Exporter:
    """One of PyTorch's two; empty for any other tool, and after a tool that has put its own name there."""
    entries = (entry for node in model.nodes[:100] for entry in node.proto.metadata_props)
    if any(str(entry.key).startswith("pkg.torch.") for entry in entries):
        return "dynamo"
    if model.proto.producer_name != "pytorch":
        return ""
    return "dynamo" if any(node.name.startswith("node_") for node in model.nodes[:100]) else "torchscript"
