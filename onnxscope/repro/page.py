"""Make the files of a reproducer for the browser: a page that needs only onnxruntime-web."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

from onnx import AttributeProto, ModelProto, NodeProto, helper

from onnxscope.base import tensors, words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.tensors import Array
from onnxscope.inputs.feeds import as_npz
from onnxscope.model.graph import text
from onnxscope.model.save import Files, as_few_files, copy
from onnxscope.model.weights import graphs_in, tensors_in
from onnxscope.repro.cut import Cut
from onnxscope.runtime.web_setup import TYPES, WEBGPU
from onnxscope.trace.trace import Trace

PAGE, README = "index.html", "README.md"
FILE_NAMES = (
    "model.onnx", "inputs.npz", "case.json", "tensors.bin", "package.json", "repro.js", PAGE, README,
)  # fmt: skip
PACKAGE = "node_modules/onnxruntime-web/dist"
_MOST_NODES = 20
_VERSION = re.compile(r"onnxruntime-web (\d[\w.+-]*)")


@dataclass(frozen=True)
class Expected:
    array: Array
    tolerance: float  # the distance that rounding explains


@dataclass(frozen=True)
class Page:
    trace: Trace
    cut: Cut
    runtime: str  # its name, with the bundle, the browser and the adapter
    level: str  # of the optimizations, as onnxruntime-web calls it
    expected: Mapping[str, Expected]

    def contents(self, folder: Path, examined: Collection[Path]) -> Files:
        """All but the README. What comes from the model is in case.json alone, and is shown as text."""
        backend = self.trace.backend
        assert backend.web
        made = as_few_files(
            _without_notes(self.cut.proto), self.trace.model.weights, folder / "model.onnx", examined
        )
        blobs: list[bytes] = []
        case = {
            "bundle": backend.web.bundle.name,
            "options": {
                "executionProviders": ["webgpu" if backend.runtime == WEBGPU else "wasm"],
                "graphOptimizationLevel": self.level,
                "externalData": [{"path": path.name, "data": path.name} for path in list(made)[1:]],
            },
            "seen_with": self.runtime,
            "model": self._model_lines(),
            "inputs": [_stored(name, feed, blobs) for name, feed in self.cut.feeds.items()],
            "expected": [
                _stored(name, each.array, blobs) | {"tolerance": each.tolerance}
                for name, each in self.expected.items()
            ],
        }
        version = _VERSION.match(self.runtime)
        package = {"private": True, "dependencies": {"onnxruntime-web": version[1] if version else "*"}}
        others = {
            "inputs.npz": as_npz(self.cut.feeds),
            "case.json": _as_json(case),
            "tensors.bin": b"".join(blobs),
            "package.json": _as_json(package),
        } | {name: files(__package__).joinpath("static", name).read_bytes() for name in ("repro.js", PAGE)}
        return made | {folder / name: [content] for name, content in others.items()}

    def readme(self, status: str, said: str) -> bytes:
        template = Template(files(__package__).joinpath("README.md.txt").read_text("utf-8"))
        return template.substitute(
            status=f"{status}\n\n{_as_code(said.splitlines())}".rstrip(),
            seen_with=_as_code([self.runtime]),
            model=_as_code(self._model_lines()),
        ).encode(errors="backslashreplace")

    def _model_lines(self) -> list[str]:
        proto = self.cut.proto
        opsets = ", ".join(f"{text(each.domain) or 'ai.onnx'} {each.version}" for each in proto.opset_import)
        lines = [f"IR version {proto.ir_version}, opset {opsets}"]
        lines += [
            f"input {name}: {x.dtype.name}{words.brackets(x.shape)}" for name, x in self.cut.feeds.items()
        ]
        lines += map(_node_line, proto.graph.node[:_MOST_NODES])
        if (more := len(proto.graph.node) - _MOST_NODES) > 0:
            lines.append(f"and {words.count(more, 'more node')}")
        return list(map(words.plain, lines))


def _node_line(node: NodeProto) -> str:
    attributes = ", ".join(f"{text(each.name)} = {_attribute_text(each)}" for each in node.attribute)
    outputs, inputs = (", ".join(map(text, names)) for names in (node.output, node.input))
    return f"{outputs} = {text(node.op_type)}{attributes and f'<{attributes}>'}({inputs})"


def _attribute_text(attribute: AttributeProto) -> str:
    if attribute.type == AttributeProto.STRING:
        return words.shorten(text(attribute.s), 60)
    if attribute.type == AttributeProto.FLOAT:
        return words.number(attribute.f)
    is_short = attribute.type in (AttributeProto.INT, AttributeProto.INTS, AttributeProto.FLOATS)
    return words.shorten(str(helper.get_attribute_value(attribute)), 60) if is_short else "…"


def _as_code(lines: list[str]) -> str:
    """In an indented block, no text means anything to Markdown."""
    return "\n".join(f"    {words.plain(line)}" for line in lines)


def _as_json(content: object) -> bytes:
    return json.dumps(content, indent=1).encode() + b"\n"


def can_pass(array: Any) -> bool:
    element = tensors.element_for(array.dtype) if hasattr(array, "dtype") else 0
    return element in TYPES and not TYPES[element].endswith("int4")


def _stored(name: str, array: Array, blobs: list[bytes]) -> dict[str, Any]:
    if not can_pass(array):
        raise OnnxscopeError(f"A page cannot pass {name}, which is of the type {array.dtype}.")
    kind = TYPES[tensors.element_for(array.dtype)]
    described = {"name": name, "type": kind, "dims": array.shape}
    if kind == "string":
        return described | {"strings": [text(each) for each in array.ravel().tolist()]}
    start = sum(map(len, blobs))
    blobs.append(array.tobytes())
    return described | {"start": start, "bytes": array.nbytes}


def _without_notes(proto: ModelProto) -> ModelProto:
    """Exporters put stack traces there, with the paths of their machine."""
    proto = copy(proto)
    parts: list[Any] = [proto, *tensors_in(proto)]
    for holder in graphs_in(proto):
        ports = [port for port in (*holder.input, *holder.output) if not isinstance(port, str | bytes)]
        attributes = [attribute for node in holder.node for attribute in node.attribute]
        parts += [holder, *holder.node, *holder.value_info, *ports, *attributes]
    for part in parts:
        for field in {"doc_string", "metadata_props"}.intersection(part.DESCRIPTOR.fields_by_name):
            part.ClearField(field)
    return proto
