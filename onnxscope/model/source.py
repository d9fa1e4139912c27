"""Read what exporters leave behind: who wrote a model, and each node's module and line of source."""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PureWindowsPath
from typing import Literal, NamedTuple

from onnxscope.model.graph import Model, Node, text

_SCRIPT_FRAME = re.compile(r"^(.+?)\((\d+)\): (\S+)", re.MULTILINE)
_PYTHON_FRAME = re.compile(r'File "(.+?)", line (\d+)(?:, in (\S+))?[^\n]*(?:\n +(?!File ")([^\n]+))?')
_UNDERLINED = re.compile(r"^(.*)\n *~+(?: <--- HERE)?$", re.MULTILINE)  # how torch.jit.script quotes a line
_TRACER = re.compile(r"(^|[/\\])torch[/\\](jit[/\\]_trace\.py|onnx[/\\])")
_LIBRARY = re.compile(r"(^|[/\\])torch[/\\]|^<(?!ipython-input)")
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


class Site(NamedTuple):
    """One entry of a node's call stack. The file is a name from the model's metadata, and is never opened."""

    file: str
    line: int
    function: str
    code: str  # the line's text, if the exporter has kept it
    is_pytorchs: bool = False
    modules: tuple[str, ...] = ()  # those that were entered on the way here, outermost first
    is_counted: bool = False  # whether the stack has one forward for each module, so that `modules` is sure


def _notes(node: Node) -> tuple[str, str]:
    notes = _metadata(node, "pkg.torch.onnx.stack_trace") or text(node.proto.doc_string)[:20_000]
    return notes, _metadata(node, "pkg.torch.onnx.class_hierarchy")


def _sites(notes: str, classes: str) -> list[Site]:
    """All that the notes name, outermost first."""
    layers = re.findall(r"'torch\.nn\.modules\.(\w+)\.", classes)
    frames = _PYTHON_FRAME.findall(notes)
    if "<--- HERE" in notes:
        quoted = _UNDERLINED.search(notes) if len(frames) == 1 else None
        frames = [(*frame[:3], quoted[1] if quoted else "") for frame in frames]
    frames = frames or [(*frame, "") for frame in _SCRIPT_FRAME.findall(notes)[::-1]]
    return [
        Site(file, int(line[:9]), function, code.strip(), _is_pytorchs(file, layers))
        for file, line, function, code in frames
    ]


def _is_pytorchs(file: str, layers: list[str]) -> bool:
    return bool(_LIBRARY.search(file) or (layers and PureWindowsPath(file).stem in layers))


def source(node: Node) -> Source:
    module = "/".join(scope(node))
    for site in reversed(_sites(*_notes(node))):
        if not site.is_pytorchs:
            return Source(module, PureWindowsPath(site.file).name, site.line, site.code)
    return Source(module)


def stack(node: Node) -> tuple[Site, ...]:
    """The lines that led to a node, outermost first, without PyTorch's own and the script that exported."""
    notes, classes = _notes(node)
    return _stack(notes, classes, scope(node)) if notes else ()


@lru_cache(64)  # The nodes of one operation follow each other.
def _stack(notes: str, classes: str, modules: tuple[str, ...]) -> tuple[Site, ...]:
    sites = _sites(notes, classes)
    outside = [at for at, site in enumerate(sites) if _TRACER.search(site.file)]
    sites = sites[outside[-1] + 1 :] if outside else sites
    entered, depth = [], -1
    for at, site in enumerate(sites):
        depth += _enters_a_module(sites, at)
        if not (site.is_pytorchs or _only_passes_on(sites, at)):
            entered.append(site._replace(modules=modules[: max(depth, 0)]))
    return tuple(site._replace(is_counted=depth == len(modules)) for site in entered)


def _enters_a_module(sites: list[Site], at: int) -> bool:
    if any(site.function == "_slow_forward" for site in sites):  # Tracing calls each module through it.
        return sites[at].function == "_slow_forward"
    return sites[at].function == "forward" and not (at and ".forward(" in sites[at - 1].code)


def _only_passes_on(sites: list[Site], at: int) -> bool:
    """A decorator of a forward, or a module's own `__call__`."""
    if sites[at].function == "__call__":
        return any(site.is_pytorchs for site in sites[at + 1 : at + 2])
    for earlier in reversed(sites[: at + 1]):
        if earlier.function == "forward":
            return False
        if earlier.function == "_slow_forward":
            later = (site.function for site in sites[at:] if site.function in ("forward", "_slow_forward"))
            return next(later, "") == "forward"
    return False


def is_two_in_one(node: Node) -> bool:
    """Whether the exporter has made it of two that move elements, such as TransposeTranspose."""
    rules = _metadata(node, "pkg.onnxscript.rewriter.rule_name")
    return node.op * 2 in rules


def exporter_of(model: Model) -> Exporter:
    """One of PyTorch's two; empty for any other tool, and after a tool that has put its own name there."""
    entries = (entry for node in model.nodes[:100] for entry in node.proto.metadata_props)
    if any(str(entry.key).startswith("pkg.torch.") for entry in entries):
        return "dynamo"
    if model.proto.producer_name != "pytorch":
        return ""
    return "dynamo" if any(node.name.startswith("node_") for node in model.nodes[:100]) else "torchscript"
