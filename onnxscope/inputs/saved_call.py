"""The folder that `onnxscope run -o` writes: one call, in plain formats. docs/programs.md describes it."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, numpy_helper

from onnxscope.base.errors import InputsError, ModelError, OnnxscopeError
from onnxscope.base.files import SAVED_CALL, real_path, writing_together
from onnxscope.base.limits import Limits
from onnxscope.inputs.feeds import as_npz, fits_npz, read_feeds
from onnxscope.inputs.files import read_file
from onnxscope.model.graph import Model
from onnxscope.model.weights import has_no_data_files, is_external, location, tensors_in
from onnxscope.runtime.session import InSession, SessionSettings, settings_from_dict, settings_to_dict

MANIFEST, _MODEL, _ARRAYS = SAVED_CALL
_FORMAT, _VERSION = "onnxscope-call", 1
_LARGEST_COPIED = 500 * 10**6


def save_call(
    folder: Path, index: int, model: Model, settings: SessionSettings, feeds: Any, overwrite: bool
) -> bool:
    """Says whether the folder holds the model itself, with all its weights."""
    content, reference = _content(model), None
    if content is None:
        assert model.path
        reference = {"path": str(model.path), **_identity(model.path)}
    data = {} if content is not None and model.path is None and _is_small(model) else _data_files(model)
    given = {} if feeds is None else read_feeds(feeds, model, {}, 0, Limits()).given
    arrays = {name: feed for name, feed in given.items() if isinstance(feed, np.ndarray) and fits_npz(feed)}
    others = {name: f"input_{at}.pb" for at, name in enumerate(given) if name not in arrays}
    manifest = {
        "format": _FORMAT,
        "version": _VERSION,
        "call": index,
        "model": reference,
        "data": {where: _identity(file) for where, file in data.items()},
        "inputs": None if feeds is None else {name: others.get(name, _ARRAYS) for name in given},
        "session": settings_to_dict(settings),
    }
    files = {MANIFEST: json.dumps(manifest, indent=1).encode()}
    files |= {file: _as_proto(name, given[name]) for name, file in others.items()}
    files |= {_ARRAYS: as_npz(arrays)} if arrays else {}
    files |= {} if content is None else {_MODEL: content}
    with writing_together([folder / name for name in files], overwrite, model.weights.files) as opened:
        for file, written in zip(opened, files.values(), strict=True):
            file.write(written)
    return content is not None and not data


def _content(model: Model) -> bytes | None:
    """The model's own bytes, unless it is a file that is large or has its weights in other files."""
    source = model.weights.embedded
    is_whole = has_no_data_files(model.proto)
    if model.path is None and model.weights.data_files and _is_small(model):
        return _with_all_weights(model)
    if isinstance(source, bytes) and (is_whole or model.path is None):
        return source
    return (
        source.read_bytes()
        if isinstance(source, Path) and is_whole and source.stat().st_size <= _LARGEST_COPIED
        else None
    )


def _is_small(model: Model) -> bool:
    return sum(file.stat().st_size for file in model.weights.data_files if file.is_file()) <= _LARGEST_COPIED


def _with_all_weights(model: Model) -> bytes:
    proto = ModelProto()
    proto.CopyFrom(model.proto)
    for tensor in tensors_in(proto):
        with suppress(ModelError):  # that data is missing may be why the call failed
            model.weights.embed(tensor)
    return bytes(proto.SerializeToString())


def _data_files(model: Model) -> dict[str, Path]:
    """By their locations, as far as the model has found them."""
    folder, found = model.weights.folder, model.weights.data_files
    places = {location(tensor) for tensor in tensors_in(model.proto) if is_external(tensor)}
    files = {where: real_path(folder / where) for where in sorted(places) if folder and "\0" not in where}
    return {where: file for where, file in files.items() if file in found and file.is_file()}


def _identity(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        return {"size": path.stat().st_size, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def _is_same(path: Path, stored: Mapping[str, Any]) -> bool:
    return bool(path.stat().st_size == stored["size"] and _identity(path)["sha256"] == stored["sha256"])


def _as_proto(name: str, feed: Any) -> bytes:
    if isinstance(feed, np.ndarray):
        proto: Any = numpy_helper.from_array(feed, name)
    elif isinstance(feed, list):
        proto = numpy_helper.from_list(feed, name)
    elif isinstance(feed, dict):
        proto = numpy_helper.from_dict(feed, name)
    else:
        proto = numpy_helper.from_optional(None, name)
    return bytes(proto.SerializeToString())


def is_saved_call(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.isfile(Path(source) / MANIFEST)  # noqa: PTH113 (it never raises)


def saved_model(source: Any) -> Any:
    """The model of a saved call with its session's settings. Anything else stays as it is."""
    if not is_saved_call(source):
        return source
    folder = Path(source)
    manifest = _manifest(folder)
    try:
        reference, settings = manifest["model"], settings_from_dict(manifest["session"])
        path = folder / _MODEL if reference is None else _referred(folder, reference)
        for where, stored in manifest.get("data", {}).items():
            _check_data(path.parent, where, stored)
        return InSession(path, settings)
    except ModelError:
        raise
    except (
        KeyError,
        TypeError,
        ValueError,
        AttributeError,
        OSError,
        RecursionError,
        OnnxscopeError,
    ) as error:
        raise ModelError(f"{folder / MANIFEST} is damaged ({type(error).__name__}: {error}).") from None


def saved_feeds(source: Any, model: Model, limits: Limits) -> dict[str, Any] | None:
    """None for a session that failed to load. A value may be the path of its own file."""
    folder = Path(source)
    files = _manifest(folder).get("inputs", ())
    if files is None:
        return None
    if not (
        isinstance(files, Mapping) and all(isinstance(f, str) and Path(f).name == f for f in files.values())
    ):
        raise InputsError(f"{folder / MANIFEST} is damaged: its inputs must name files in that folder.")
    arrays = read_file(folder / _ARRAYS, model.required, limits) if _ARRAYS in files.values() else {}
    return {name: arrays[name] if name in arrays else folder / file for name, file in files.items()}


def _manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ModelError(f"Cannot read {path}: {error}.") from None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise ModelError(f"{path} was not written by onnxscope run. Give the path of the model.")
    if type(manifest.get("version")) is not int or manifest["version"] < 1:
        raise ModelError(f"{path} is damaged: its version must be a whole number of 1 or more.")
    if manifest["version"] != _VERSION:
        raise OnnxscopeError(
            f"{path} has the version {manifest.get('version')!r}. Open it with a newer onnxscope."
        )
    return manifest


def _check_data(folder: Path, where: str, stored: Mapping[str, Any]) -> None:
    if Path(where).anchor or ".." in Path(os.path.normpath(where)).parts:
        raise ValueError(f"{where} is outside the model's folder")
    if not (folder / where).is_file():
        raise ModelError(f"The call was made with the weights in {where}. Copy that file into {folder}.")
    if not _is_same(folder / where, stored):
        raise ModelError(
            f"{folder / where} has other weights now than when the call was made. Put the earlier ones there."
        )


def _referred(folder: Path, reference: Mapping[str, Any]) -> Path:
    """A copy in the folder counts before the place where the model was."""
    name = reference["path"].replace("\\", "/").rpartition("/")[2]
    places = [path for path in (folder / name, Path(reference["path"])) if path.is_file()]
    for path in places:
        if _is_same(path, reference):
            return path
    state = f"{places[0]} is another model now" if places else f"there is no {reference['path']}"
    raise ModelError(
        f"The call was made on {name}, and {state}. Copy that model, with its data, into {folder}."
    )
