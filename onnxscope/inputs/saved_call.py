"""The folder that `onnxscope run -o` writes: one call, in plain formats. docs/programs.md describes it."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from onnx import numpy_helper

from onnxscope.base.errors import InputsError, ModelError, OnnxscopeError
from onnxscope.base.files import writing_together
from onnxscope.base.limits import Limits
from onnxscope.inputs.feeds import as_npz, fits_npz, read_feeds
from onnxscope.inputs.files import read_file
from onnxscope.model.graph import Model
from onnxscope.model.weights import has_no_data_files
from onnxscope.runtime.session import InSession, SessionSettings, settings_from_dict, settings_to_dict

MANIFEST, _MODEL, _ARRAYS = "call.json", "model.onnx", "inputs.npz"
FILES = (MANIFEST, _MODEL, _ARRAYS)
_FORMAT, _VERSION = "onnxscope-call", 1
_LARGEST_COPIED = 500 * 10**6


def save_call(
    folder: Path, index: int, model: Model, settings: SessionSettings, feeds: Any, overwrite: bool
) -> bool:
    """Says whether the folder holds the model itself."""
    content, reference = _content(model), None
    if content is None:
        assert model.path
        reference = {
            "path": str(model.path),
            "size": model.path.stat().st_size,
            "sha256": _digest(model.path),
        }
    given = {} if feeds is None else read_feeds(feeds, model, {}, 0, Limits()).given
    arrays = {name: feed for name, feed in given.items() if isinstance(feed, np.ndarray) and fits_npz(feed)}
    others = {name: f"input_{at}.pb" for at, name in enumerate(given) if name not in arrays}
    manifest = {
        "format": _FORMAT,
        "version": _VERSION,
        "call": index,
        "model": reference,
        "inputs": None if feeds is None else {name: others.get(name, _ARRAYS) for name in given},
        "session": settings_to_dict(settings),
    }
    files = {MANIFEST: json.dumps(manifest, indent=1).encode()}
    files |= {file: _as_proto(name, given[name]) for name, file in others.items()}
    files |= {_ARRAYS: as_npz(arrays)} if arrays else {}
    files |= {} if content is None else {_MODEL: content}
    with writing_together([folder / name for name in files], overwrite, model.weights.files) as opened:
        for file, data in zip(opened, files.values(), strict=True):
            file.write(data)
    return content is not None


def _content(model: Model) -> bytes | None:
    """The model's own bytes, unless it is large or has its weights in other files."""
    source = model.weights.embedded
    is_whole = has_no_data_files(model.proto)
    if isinstance(source, bytes) and (is_whole or model.path is None):
        return source
    return (
        source.read_bytes()
        if isinstance(source, Path) and is_whole and source.stat().st_size <= _LARGEST_COPIED
        else None
    )


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
        return InSession(folder / _MODEL if reference is None else _referred(folder, reference), settings)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"{folder / MANIFEST} is damaged ({type(error).__name__}: {error}).") from None


def saved_feeds(source: Any, model: Model, limits: Limits) -> dict[str, Any] | None:
    """None for a session that failed to load. A value may be the path of its own file."""
    folder = Path(source)
    files = _manifest(folder).get("inputs")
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
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {path}: {error}.") from None
    if not isinstance(manifest, dict) or manifest.get("format") != _FORMAT:
        raise ModelError(f"{path} was not written by onnxscope run. Give the path of the model.")
    if manifest.get("version") != _VERSION:
        raise OnnxscopeError(
            f"{path} has the version {manifest.get('version')!r}. Open it with a newer onnxscope."
        )
    return manifest


def _referred(folder: Path, reference: Mapping[str, Any]) -> Path:
    """A copy in the folder counts before the place where the model was."""
    name = reference["path"].replace("\\", "/").rpartition("/")[2]
    places = [path for path in (folder / name, Path(reference["path"])) if path.is_file()]
    for path in places:
        if path.stat().st_size == reference["size"] and _digest(path) == reference["sha256"]:
            return path
    state = f"{places[0]} is another model now" if places else f"there is no {reference['path']}"
    raise ModelError(
        f"The call was made on {name}, and {state}. Copy that model, with its data, into {folder}."
    )
