"""Read the outputs that a model is expected to give."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.base.errors import InputsError
from onnxscope.base.limits import Limits
from onnxscope.base.tensors import Array
from onnxscope.inputs.convert import convert
from onnxscope.inputs.files import Positional, files_at, read_file, starting_at, test_data
from onnxscope.model.graph import Declared, Model


def read_expected(given: Any, model: Model, limits: Limits) -> dict[str, Array]:
    """From a file, a test data folder, a dict by name, or values in order. Some outputs may be left out."""
    outputs = model.graph.outputs
    names = [declared.name for declared in outputs]
    if isinstance(given, str | os.PathLike):
        given = _read(Path(given).expanduser(), outputs, limits)
    if not isinstance(given, Mapping):
        is_list = isinstance(given, list) and not is_one_value(given, outputs)
        is_several = is_list or isinstance(given, Positional | tuple)
        values = list(given) if is_several else [given]
        if len(values) > len(names):
            raise InputsError(
                f"There are {len(values)} expected values, and the model has {len(names)} outputs."
            )
        given = dict(zip(names, values, strict=False))
    if unknown := [str(name) for name in given if name not in names]:
        raise InputsError(
            f"The expected values have {words.listing(unknown)}, "
            f"and the model's outputs are {words.listing(names)}."
        )
    if not given:
        raise InputsError("There are no expected values.")
    return {name: np.asarray(convert(value, Declared(name))) for name, value in given.items()}


def is_one_value(items: list[Any], outputs: list[Declared]) -> bool:
    """Whether a list is one nested array of plain numbers, and not a value for each output."""
    depth, first = 0, items
    while isinstance(first, list) and first:
        depth, first = depth + 1, first[0]
    if not (items and outputs) or any(getattr(item, "ndim", 0) for item in (*items, first)):
        return False
    dims = outputs[0].dims
    if len(outputs) == 1:
        return not (len(items) == 1 and dims is not None and depth == len(dims) + 1)
    return len(items) > len(outputs) or (dims is not None and depth == len(dims))


def expected_files(path: Path) -> list[Path]:
    """The absolute paths of the files that `read_expected` reads for this path."""
    return list(_numbered_outputs(path.absolute()).values()) or files_at(path)


def _numbered_outputs(path: Path) -> dict[int, Path]:
    files = (test_data(path) or path).iterdir() if path.is_dir() else ()
    found = ((re.fullmatch(r"output_(\d+)\.pb", file.name.lower()), file) for file in files)
    return dict(sorted((int(match[1]), file) for match, file in found if match))


def _read(path: Path, outputs: list[Declared], limits: Limits) -> Any:
    files = _numbered_outputs(path)
    if not files:
        if path.is_dir() and not any(file.suffix == ".json" for file in files_at(path)):
            raise InputsError(f"The folder {test_data(path) or path} holds no output_0.pb.")
        return read_file(path, outputs, limits)
    found: dict[str, Any] = {}
    for at, file in files.items():
        if at >= len(outputs):
            raise InputsError(f"There is {file}, and the model has {words.count(len(outputs), 'output')}.")
        read = read_file(file, starting_at(outputs, at), limits)
        found |= read if isinstance(read, dict) else {outputs[at].name: read[0]}
    return found
