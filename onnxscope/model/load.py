"""Load a model from whatever the user has, or say what a file is that is no ONNX model."""

import mmap
import os
import re
import warnings
import weakref
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto

from onnxscope.base import words
from onnxscope.base.errors import ModelError
from onnxscope.base.limits import Limits
from onnxscope.model.build import build
from onnxscope.model.graph import Model
from onnxscope.model.weights import Weights, has_no_data_files
from onnxscope.model.wire import CutOffError, without_weights

# A small file is read whole, so that exporting over it does not disturb an open debugger.
_READ_WHOLE = 16 * 2**20
_in_memory: "weakref.WeakSet[Weights]" = weakref.WeakSet()
_EXPORT = "Export it to ONNX first"
_ORDER = "The model comes first, and the inputs second."
_ZIP = rb"PK\x03\x04"
_TEXT = rb"(?i)(?:\xef\xbb\xbf)?\s*"  # in any case, after a byte order mark and white space

# How a file begins, and what it then is. The first that matches counts.
_SIGNATURES = {
    rb"\Z": "is empty. Export or download it again.",
    _TEXT + rb"version https://git-lfs": (
        "is a Git LFS pointer, not the model itself. Run `git lfs pull`, or download the file."
    ),
    _TEXT + rb"<(!doctype|html|head|body|\?xml|!--)": (
        "is a saved HTML page, not the model that it shows. Download the raw file instead."
    ),
    rb".{4}ORTM": (
        "is in ONNX Runtime's .ort format, which has no ONNX graph. Use the .onnx that it was made from."
    ),
    rb".{4}TFL3": f"is a TensorFlow Lite model. {_EXPORT}.",
    # Safetensors begins with its header's length, whose first bytes can look like any other signature.
    rb'GGUF|.{4}\x00{4}\{"': f"holds weights (GGUF or safetensors) and no ONNX graph. {_EXPORT}.",
    _ZIP + rb".{0,392}\.npy": f"is a NumPy archive. {_ORDER}",
    _ZIP + rb".*(data\.pkl|/data/|byteorder)": f"is a PyTorch checkpoint. {_EXPORT}, with torch.onnx.export.",
    _ZIP: "is a zip archive. Unpack it; if it is a PyTorch checkpoint, export it with torch.onnx.export.",
    rb"\x80[\x02-\x05]": (
        f"is a Python pickle, such as a PyTorch checkpoint. {_EXPORT}, with torch.onnx.export."
    ),
    rb"\x93NUMPY": f"is a NumPy array. {_ORDER}",
    rb"\x1f\x8b": "is compressed with gzip. Unpack it first.",
    rb"\x89HDF": f"is an HDF5 file, such as a Keras model. {_EXPORT}.",
}


def load(source: Any, limits: Limits, folder: Path | None = None) -> Model:
    """`folder` has the external data, if that is not beside the model."""
    if isinstance(source, Model):
        return source
    if isinstance(source, str | os.PathLike):
        model = _from_file(model_file(source), limits)
        if folder in (None, model.weights.folder) or has_no_data_files(model.proto):
            return model
        assert model.weights.model_file
        return _parse(model.weights.model_file.read_bytes(), model.name, None, limits, folder)
    if isinstance(source, bytes | bytearray | memoryview):
        return _parse(bytes(source), "model", None, limits, folder)
    if isinstance(source, ModelProto):
        return _parse(_serialized(source), "model", None, limits, folder)
    if hasattr(source, "_model_path") and hasattr(source, "_model_bytes"):  # an InferenceSession
        return load(source._model_path or source._model_bytes, limits, folder)
    package = type(source).__module__.partition(".")[0]
    if package == "torch" and hasattr(source, "model_proto"):  # an ONNXProgram
        return load(source.model_proto, limits)
    if package == "onnx_ir" and hasattr(source, "graph") and hasattr(source, "ir_version"):
        return _from_ir(source, limits)
    if hasattr(source, "read"):
        return load(source.read(), limits)
    hint = " Export it with torch.onnx.export first." if hasattr(source, "state_dict") else ""
    raise ModelError(
        "A model is a path, bytes, a ModelProto, an InferenceSession, an onnx_ir model or an ONNXProgram, "
        f"not {type(source).__name__}.{hint}"
    )


def model_file(source: str | os.PathLike[str]) -> Path:
    """The file that a path stands for: itself, or the model in that folder."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    try:
        if path.is_dir():
            found = sorted(file for file in path.iterdir() if file.suffix.lower() == ".onnx")
            found = [file for file in found if file.name.lower() == "model.onnx"] or found
            if len(found) != 1:
                held = words.listing([file.name for file in found]) or "no .onnx file"
                raise ModelError(f"The folder {path} holds {held}. Give the path of one model.")
            path = found[0]
        if path.exists() and not path.is_file():
            raise ModelError(f"{path} is a pipe or a device. Save the model to a file first.")
        if not path.is_file():
            raise ModelError(f"There is no file {words.shorten(str(path), 200)}.")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise ModelError(f"Cannot open {words.shorten(str(path), 200)}: {reason}.") from None
    return path.parent.resolve() / path.name  # the file may be a link; its data lies beside the link


def _from_file(path: Path, limits: Limits) -> Model:
    try:
        with path.open("rb") as file:
            if path.stat().st_size < _READ_WHOLE:
                return _parse(file.read(), path.name, path, limits)
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                return _parse(mapped, path.name, path, limits)
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None


def _from_ir(source: Any, limits: Limits) -> Model:
    import onnx_ir

    weights = (value.const_value for graph in source.graphs() for value in graph.initializers.values())
    external = [weight for weight in weights if isinstance(weight, onnx_ir.ExternalTensor)]
    folder = Path(external[0].base_dir).resolve() if external else None
    return _parse(_serialized(onnx_ir.to_proto(source)), "model", None, limits, folder)


def _serialized(proto: Any) -> bytes:
    try:
        return bytes(proto.SerializeToString())
    except (ValueError, EncodeError):
        raise ModelError("The model is over 2 GB. Save it with external data and pass the path.") from None


def _parse(
    data: bytes | mmap.mmap, name: str, file: Path | None, limits: Limits, folder: Path | None = None
) -> Model:
    """Make a model of the content of `file`, or of bytes whose external data is in `folder`."""
    subject = str(file) if file else "What was given as the model"
    if what := recognize(data[:4096]):
        raise ModelError(f"{subject} {what}")
    loadable = file
    if (written := _from_text(data, subject)) is not None:
        data, loadable = _serialized(written), None  # no runtime reads text
    proto = _from_binary(data, subject)
    embedded = _shared(data) if isinstance(data, bytes) else file
    assert embedded, "only a file is mapped"
    weights = Weights(embedded, file.parent if file else folder, file)
    weights.stamp_data_files(proto)
    _in_memory.add(weights)
    return build(proto, weights, name, loadable, limits)


def _shared(data: bytes) -> Path | bytes:
    """A notebook keeps every debugger that it has shown: let those of one model share its bytes."""
    return next((weights.embedded for weights in list(_in_memory) if weights.embedded == data), data)


def _from_binary(data: bytes | mmap.mmap, subject: str) -> ModelProto:
    """Parse a model, with references in place of its large tensors."""
    try:
        proto: ModelProto = ModelProto.FromString(without_weights(data))
    except (ValueError, DecodeError) as error:
        if data[:1] != b"\x08":  # every exporter writes ir_version first
            raise ModelError(f"{subject} is not an ONNX model.") from None
        state = f"is cut off after {len(data):,} bytes" if isinstance(error, CutOffError) else "is damaged"
        raise ModelError(f"{subject} {state}. Export or download it again.") from None
    if not (proto.graph.output or proto.graph.node):
        lacks = "its graph is empty" if proto.HasField("graph") else "it has no graph"
        raise ModelError(f"{subject} is not an ONNX model, or is cut off: {lacks}.")
    return proto


def _text_format(source: str) -> str:
    """Which of the three text formats this is, by its first line that is no comment."""
    start = next((line.strip() for line in source.splitlines() if line.strip()[:1] not in ("", "#")), "")
    if start.startswith("{"):
        return "json"
    if start.startswith("<") or "=>" in source:
        return "onnxtxt"
    return "textproto"


def _from_text(data: bytes | mmap.mmap, subject: str) -> ModelProto | None:
    """Parse ONNX's own text, protobuf's text or JSON, told apart by content; None for binary data."""
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    start = data[:256].decode(encoding, errors="ignore").lstrip()
    if not start or not all(character.isprintable() or character.isspace() for character in start):
        return None
    source = data[:].decode(encoding, errors="replace")
    try:
        with warnings.catch_warnings(action="ignore"):
            return onnx.load_model_from_string(source, format=_text_format(source))
    except Exception as error:  # each of the three parsers has errors of its own
        detail = words.shorten(" ".join(str(error).split()), 160)
        raise ModelError(f"{subject} is text, but not an ONNX model ({detail}).") from None


def recognize(head: bytes) -> str | None:
    """Describe a file by its first bytes; None if it may be a model."""
    for signature, description in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return description
    return None
