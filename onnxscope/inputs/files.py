"""Read feeds from files. The format is told from the content, and nothing is ever unpickled."""

import base64
import io
import json
import math
import os
import re
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors
from google.protobuf.message import DecodeError
from numpy.lib import format as npy
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, numpy_helper

from onnxscope.base import tensors, words
from onnxscope.base.errors import InputsError
from onnxscope.base.limits import Limits, how_to_raise
from onnxscope.base.tensors import Array
from onnxscope.inputs import recipes
from onnxscope.model.graph import Declared, text

_DAMAGE = (
    ValueError, EOFError, TypeError, KeyError, IndexError, OverflowError, RuntimeError, SyntaxError,
    zipfile.BadZipFile, zlib.error, tokenize.TokenError, DecodeError,
)  # fmt: skip
_SAFETENSORS = rb'.{4}\x00{4}\{["}]'  # the length of its header, and the header's start
_SAFETENSORS_TYPES = {
    "BOOL": "bool", "BF16": "bfloat16", "F16": "float16", "F32": "float", "F64": "double", "C64": "complex64",
    "F8_E4M3": "float8e4m3fn", "F8_E5M2": "float8e5m2",
    **{f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
}  # fmt: skip
_KINDS: dict[str, Any] = {"optional": OptionalProto, "seq": SequenceProto, "map": MapProto}
_MISREAD = (DecodeError, ValueError, TypeError, KeyError)
_SAVE = 'np.savez("inputs.npz", name=array)'
_IMAGE = (
    "is an image. Load it, for example with Pillow, resize and scale it as the model was trained, "
    f"and save the array with {_SAVE}."
)
_COLUMNS = f"pick the model's columns, and save them with {_SAVE}."
_TABLE = f"is a table of text, such as CSV. Read it with pandas.read_csv, {_COLUMNS}"
_SHEET = f"is a spreadsheet. Read it with pandas.read_excel, {_COLUMNS}"
_SOUND = f"is a recording. Load it at the model's sampling rate, and save the samples with {_SAVE}."

_TEXT = "is text, and the model takes token ids. Make them with the model's tokenizer."
_SENTENCE = "If it is a sentence, make token ids of it with the model's tokenizer."
_RECIPES = {_IMAGE: recipes.for_photo, _SOUND: recipes.for_recording}

_SIGNATURES = {
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|II\*\x00|MM\x00\*|BM....\x00{4}": _IMAGE,
    rb"RIFF....WAVE|fLaC|OggS|ID3[\x02-\x04]": _SOUND,
    rb"PK.*(\[Content_Types\]\.xml|xl/|docProps/|_rels/|opendocument\.spreadsheet)|\xd0\xcf\x11\xe0": _SHEET,
}


class Positional(list[Any]):
    """Feeds in the order of the model's inputs. A plain list may also be one nested array."""


def test_data(folder: Path) -> Path | None:
    """The first `test_data_set_N` in a folder."""
    return min((p for p in folder.glob("test_data_set_*") if p.is_dir()), key=in_counting_order, default=None)


def read_file(path: Path, wanted: list[Declared], limits: Limits) -> Any:
    """Give a dict of feeds, a Positional, or one value."""
    _refuse_a_sentence(str(path), wanted)
    try:
        if path.is_dir():
            return _folder(path, wanted, limits)
        if path.exists() and not path.is_file():
            raise InputsError(f"{path} is a pipe or a device. Save the inputs to a file first.")
        if not path.is_file():
            raise InputsError(f"There is no file {path}.")
        _within(path.stat().st_size, path, limits)
        with path.open("rb") as file:
            head = file.read(64)
            file.seek(0)
            if what := described(path, head):
                recipe = _RECIPES[what](path, wanted) if what in _RECIPES else []
                raise InputsError(f"{path} {what}", *recipe)
            if re.match(_SAFETENSORS, head, re.DOTALL):
                return _safetensors(file.read(), path)
            if head.startswith(b"PK"):
                return _archive(file, path, limits)
            if head.startswith(b"\x93NUMPY"):
                return _npy(file, path, limits)
            return _other(file.read(), path, wanted, limits)
    except OSError as error:
        reason = error.strerror or error
        raise InputsError(f"Cannot read {words.shorten(str(path), 200)}: {reason}.") from None
    except (*_DAMAGE, safetensors.SafetensorError) as error:
        detail = words.shorten(" ".join(str(error).split()), 120)
        raise InputsError(f"{path} is damaged or cut off ({detail}). Save the inputs again.") from None


def _within(size: int, path: Path, limits: Limits) -> None:
    if size > limits.inputs_file:
        raise InputsError(
            f"{path} unpacks to {words.size(size)}, above the limit of {words.size(limits.inputs_file)}; "
            + how_to_raise("inputs_file")
        )


def in_counting_order(path: Path) -> list[object]:
    """input_2.pb comes before input_10.pb."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def files_at(path: Path) -> list[Path]:
    """The absolute paths of the files that `read_file` reads for this path."""
    path = path.absolute()
    if not path.is_dir():
        return [path]
    return _numbered_inputs(test_data(path) or path) or _polygraphy_sets(path)


def starting_at(wanted: list[Declared], position: int) -> list[Declared]:
    """The inputs that the file at a position may be for, the likeliest first."""
    return wanted[position:] + wanted[:position]


def _polygraphy_sets(folder: Path) -> list[Path]:
    """Given a folder, `polygraphy run --save-inputs` writes one numbered file for each set of inputs."""
    numbered = (file for file in folder.iterdir() if re.fullmatch(r"\d+\.json", file.name))
    return sorted(filter(Path.is_file, numbered))


def _numbered_inputs(folder: Path) -> list[Path]:
    files = (file for file in folder.iterdir() if re.fullmatch(r"input_\d+\.pb", file.name.lower()))
    return sorted(files, key=in_counting_order)


def _folder(folder: Path, wanted: list[Declared], limits: Limits) -> Any:
    folder = test_data(folder) or folder
    files = _numbered_inputs(folder)
    if not files and (sets := _polygraphy_sets(folder)):
        if len(sets) > 1:
            raise InputsError(
                f"The folder {folder} holds {len(sets)} sets of inputs. Give one, such as {sets[0]}."
            )
        return read_file(sets[0], wanted, limits)
    if not files:
        raise InputsError(f"The folder {folder} holds no input_0.pb and no test_data_set_0.")
    _within(sum(file.stat().st_size for file in files), folder, limits)
    read = [read_proto(file.read_bytes(), file, starting_at(wanted, at)) for at, file in enumerate(files)]
    names = [name for name, _ in read]
    if len(set(names)) == len(names) and set(names) <= {declared.name for declared in wanted}:
        return dict(read)
    return Positional(value for _, value in read)


def _npy(file: IO[bytes], path: Path, limits: Limits) -> Array:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read(file)
    if dtype.hasobject:
        raise InputsError(
            f"{path} holds pickled Python objects, which are never loaded. "
            "Save plain arrays instead. For strings, that is array.astype(str)."
        )
    _within(math.prod(shape) * dtype.itemsize, path, limits)
    file.seek(0)
    return np.asarray(npy.read_array(file, allow_pickle=False))


def _archive(file: IO[bytes], path: Path, limits: Limits) -> Any:
    with zipfile.ZipFile(file) as archive:
        members = [m for m in archive.infolist() if not m.is_dir() and not m.filename.startswith("__MACOSX")]
        if any(member.filename.endswith(".pkl") for member in members):
            raise InputsError(
                f"{path} was saved by PyTorch as a pickle, which is never loaded. Use np.savez."
            )
        _within(sum(member.file_size for member in members), path, limits)
        arrays = {}
        for member in members:
            with archive.open(member) as inner:
                arrays[member.filename.removesuffix(".npy")] = _npy(inner, path, limits)
    if arrays and set(arrays) == {f"arr_{index}" for index in range(len(arrays))}:
        return Positional(arrays[f"arr_{index}"] for index in range(len(arrays)))
    return arrays


def _safetensors(data: bytes, path: Path) -> dict[str, Array]:
    """The library's own reader for NumPy knows no bfloat16."""
    arrays = {}
    for name, stored in safetensors.deserialize(data):  # type: ignore[no-untyped-call]
        if stored["dtype"] not in _SAFETENSORS_TYPES:
            raise InputsError(f"{path} holds {name!r} as {stored['dtype']}, which cannot be fed.")
        element = tensors.element_of(f"tensor({_SAFETENSORS_TYPES[stored['dtype']]})")
        arrays[name] = tensors.decode(element, tuple(stored["shape"]), bytes(stored["data"]))
    return arrays


def _other(data: bytes, path: Path, wanted: list[Declared], limits: Limits) -> Any:
    if not data.strip():
        raise InputsError(f"{path} is empty.")
    if data.startswith(b"version https://git-lfs"):
        raise InputsError(f"{path} is a Git LFS pointer, not the inputs. Run `git lfs pull`.")
    if data[:1] == b"\x80":
        raise InputsError(f"{path} is a Python pickle, which is never loaded. Use np.savez(path, **feeds).")
    start = data[:64].decode(json.detect_encoding(data), errors="ignore").lstrip()
    if path.suffix.lower() != ".pb" and (path.suffix.lower() == ".json" or start[:1] in ("{", "[")):
        return _json(data, path, limits)
    try:
        name, value = read_proto(data, path, wanted)
    except _DAMAGE:
        if _is_text(data) and (recipe := recipes.for_text(path, wanted)):
            raise InputsError(f"{path} {_TEXT}", *recipe) from None
        raise InputsError(
            f"{path} is not .npz, .npy, .safetensors, JSON or an ONNX tensor (.pb), or is damaged."
        ) from None
    return {name: value} if any(declared.name == name for declared in wanted) else Positional([value])


def _refuse_a_sentence(name: str, wanted: list[Declared]) -> None:
    # Path.exists would raise for a sentence that is too long to be a name.
    if " " not in name or re.search(r"[/\\]|\.\w+$", name) or os.path.lexists(name):
        return
    if recipe := recipes.for_text(name, wanted):
        raise InputsError(f"There is no file “{words.shorten(name, 60)}”. {_SENTENCE}", *recipe)


def _is_text(data: bytes) -> bool:
    start = data[:1024].decode(errors="replace")[:256]
    return "\ufffd" not in start and "".join(start.split()).isprintable() and any(map(str.isalpha, start))


def _json(data: bytes, path: Path, limits: Limits) -> Any:
    def record(pairs: list[tuple[str, Any]]) -> Any:
        made = dict(pairs)
        if len(made) < len(pairs):
            twice = next(key for key, _ in pairs if sum(key == other for other, _ in pairs) > 1)
            raise InputsError(f"{path} gives {twice!r} twice. Keep one.")
        if "polygraphy_class" in made and isinstance(made.get("array"), str):
            return _polygraphy(made["array"], path, limits)
        return made.get("dct", made) if "polygraphy_class" in made else made

    try:
        value = json.loads(data, object_pairs_hook=record)
    except json.JSONDecodeError as error:
        before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
        reason = f"{error.msg}, at {words.shorten(after[:20], 20)!r}"
        if after.startswith(("//", "/*", "#", "```")):
            reason = "remove the comment or the code fence"
        elif "trailing comma" in error.msg or (before.endswith(",") and after.startswith(("}", "]"))):
            reason = "remove the comma before the closing bracket"
        raise InputsError(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno}: {reason}."
        ) from None
    except UnicodeDecodeError:
        raise InputsError(f"{path} is not in UTF-8 or UTF-16. Save it as UTF-8.") from None
    if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
        if len(value) > 1:
            raise InputsError(
                f"{path} holds {len(value)} sets of inputs. Save the one that you want to examine."
            )
        return value[0]
    return value


def _polygraphy(text: str, path: Path, limits: Limits) -> Any:
    data = io.BytesIO(base64.b64decode(text))
    return _archive(data, path, limits)[0] if data.getvalue().startswith(b"PK") else _npy(data, path, limits)


def read_proto(data: bytes, path: Path, wanted: list[Declared]) -> tuple[str, Any]:
    """The name and the value in a file for one of the `wanted` inputs, the likeliest of which is first."""
    kinds = list(dict.fromkeys(map(_kind, wanted))) or [TensorProto]
    parsed = [proto for kind in kinds if (proto := _parsed_exactly(kind, data)) is not None]
    named = [
        proto for proto in parsed if any(d.name == proto.name and _kind(d) is type(proto) for d in wanted)
    ]
    for proto in named or parsed:
        try:
            return proto.name, _unpack(proto, path)
        except _MISREAD:  # an empty sequence also parses as a tensor without data
            continue
    proto = kinds[0].FromString(data)  # a newer onnx may have written fields that this one does not know
    return proto.name, _unpack(proto, path)


def _kind(declared: Declared) -> Any:
    return _KINDS.get(declared.type.partition("(")[0], TensorProto)


def _parsed_exactly(kind: Any, data: bytes) -> Any:
    """The message, if the data has no field that this kind lacks; otherwise None."""
    try:
        proto = kind.FromString(data)
    except DecodeError:
        return None
    size = proto.ByteSize()
    proto.DiscardUnknownFields()
    return proto if proto.ByteSize() == size else None


def _unpack(proto: Any, path: Path) -> Any:
    if isinstance(proto, OptionalProto):
        held = [name for name in ("tensor_value", "sequence_value", "map_value") if proto.HasField(name)]
        return _unpack(getattr(proto, held[0]), path) if held else None
    if isinstance(proto, SequenceProto):
        items = (*proto.tensor_values, *proto.sequence_values, *proto.map_values)
        return [_unpack(item, path) for item in items]
    if isinstance(proto, MapProto):
        keys = [*proto.keys, *map(text, proto.string_keys)]
        return dict(zip(keys, (value.item() for value in _unpack(proto.values, path)), strict=True))
    if proto.data_location == TensorProto.EXTERNAL:
        raise InputsError(f"{path} points at another file for its data. Save the tensor whole.")
    return numpy_helper.to_array(proto)


def described(path: Path, head: bytes) -> str | None:
    """From a file's first bytes; None if it may hold feeds."""
    for signature, description in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return description
    is_table = path.suffix.lower() in (".csv", ".tsv") and not head.startswith((b"PK", b"\x93"))
    return _TABLE if is_table else None
