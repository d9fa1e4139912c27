"""From what the user passes as inputs to named, validated feeds, and from those to an .npz archive."""

import io
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto

from onnxscope.base import tensors, words
from onnxscope.base.errors import InputsError
from onnxscope.base.limits import Limits
from onnxscope.inputs.convert import as_given, input_name
from onnxscope.inputs.files import Positional, files_at, read_file, starting_at
from onnxscope.inputs.generate import generate, resize
from onnxscope.inputs.validate import FeedFault, validate
from onnxscope.model.graph import Declared, Model

_SMALL = 2**22  # characters


@dataclass(frozen=True)
class Feeds:
    given: dict[str, Any]  # what a plain run gets
    values: dict[str, Any]  # what stepping gets: the same, after the repairs that are certain
    faults: list[FeedFault]
    generated: bool = False
    files: tuple[Path, ...] = ()  # those that were read, which no save may replace

    @staticmethod
    def of(given: dict[str, Any], model: Model, generated: bool = False) -> "Feeds":
        return Feeds(given, *validate(given, model), generated)


def read_feeds(inputs: Any, model: Model, dims: Mapping[str, int], seed: int, limits: Limits) -> Feeds:
    if inputs is None:
        return Feeds.of(generate(model, dims, seed, limits), model, bool(model.required))
    declared = model.feedable
    given = {}
    files: list[Path] = []
    for name, value in _named(inputs, model, limits, files).items():
        if not isinstance(name, str):
            raise InputsError(f"The inputs are named by strings, not by {name!r}.")
        wanted = declared.get(name, Declared(name))
        if isinstance(value, os.PathLike):
            path = Path(value)
            value = _one(path, wanted, limits)
            files += files_at(path)
        given[name] = as_given(value, wanted)
    feeds = Feeds.of(resize(given, model, dims, limits) if dims else given, model)
    return replace(feeds, files=tuple(files))


def _one(path: os.PathLike[str], wanted: Declared, limits: Limits) -> Any:
    """The value for one input, from a file of its own."""
    value = read_file(Path(path), [wanted], limits)
    if isinstance(value, dict) and isinstance(value.get(wanted.name), dict):  # a map under its input's name
        return value[wanted.name]
    if isinstance(value, dict) and not wanted.type.startswith("map"):
        if wanted.name in value:
            return value[wanted.name]
        value = Positional(value.values())
    if isinstance(value, Positional):
        if len(value) != 1:
            raise InputsError(f"{path} holds {len(value)} arrays, and none is named {wanted.name!r}.")
        return value[0]
    return value


def _named(inputs: Any, model: Model, limits: Limits, files: list[Path]) -> Mapping[Any, Any]:
    wanted = model.required
    if isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    if _are_paths(inputs, wanted):
        return _from_files(inputs, model, limits, files)
    return _by_position(inputs, wanted)


def _are_paths(inputs: Any, wanted: list[Declared]) -> bool:
    if not isinstance(inputs, list | tuple) or not inputs:
        return False
    if not all(isinstance(item, str | os.PathLike) for item in inputs):
        return False
    takes_text = any("string" in declared.type for declared in wanted)
    return not takes_text or all(_is_path(item) for item in inputs)


def _is_path(item: str | os.PathLike[str]) -> bool:
    exists = os.path.exists(item)  # noqa: PTH110 (Path.exists raises on a long name)
    return exists or Path(item).suffix in (".npz", ".npy", ".pb", ".json")


def _from_files(items: list[Any], model: Model, limits: Limits, files: list[Path]) -> dict[str, Any]:
    """Read files, some of which may be given as `name=file`. Those that are read are added to `files`."""
    named: dict[str, Any] = {}
    unnamed = Positional()
    for position, item in enumerate(map(os.fspath, items)):
        if "=" in item and not os.path.exists(item):  # noqa: PTH110 (Path.exists raises on a long name)
            name = next((n for n in model.feedable if item.startswith(f"{n}=")), item.partition("=")[0])
            found: Any = {name: Path(os.path.expanduser(item[len(name) + 1 :]))}  # noqa: PTH111
        else:
            path = Path(os.path.expanduser(item))  # noqa: PTH111
            found = read_file(path, starting_at(model.required, position), limits)
            files += files_at(path)
        if isinstance(found, dict):
            for name in found.keys() & named.keys():
                raise InputsError(f"The input {name!r} is given twice.")
            named |= found
        elif len(items) == 1:
            return dict(_by_position(found, model.required))
        else:
            unnamed += found if isinstance(found, Positional) else [found]
    rest = [declared for declared in model.required if declared.name not in named]
    return named | dict(_by_position(unnamed, rest) if unnamed else {})


def _by_position(inputs: Any, wanted: list[Declared]) -> Mapping[Any, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    if hasattr(inputs, "attention_mask") and hasattr(inputs, "type_ids"):  # an Encoding of `tokenizers`
        fields = {
            "input_ids": inputs.ids,
            "attention_mask": inputs.attention_mask,
            "token_type_ids": inputs.type_ids,
        }
        return {declared.name: [fields[declared.name]] for declared in wanted if declared.name in fields}
    if by_column := _by_column(inputs, wanted):
        return by_column
    if not isinstance(inputs, list | tuple) or (len(wanted) == 1 and _is_one_value(inputs, wanted[0])):
        inputs = [inputs]
    if len(inputs) != len(wanted):
        takes = words.listing([declared.name for declared in wanted], 6) or "none"
        raise InputsError(
            f"{words.count(len(inputs), 'unnamed value')} cannot be matched to the model's "
            f"{words.count(len(wanted), 'input')} ({takes}). Name them, as a dict or as name=file."
        )
    return {declared.name: value for declared, value in zip(wanted, inputs, strict=True)}


def _by_column(table: Any, wanted: list[Declared]) -> dict[str, Any]:
    """For a DataFrame that has a column for each input; empty for anything else."""
    if len(wanted) == 1 and not _takes_one_column(wanted[0]):  # it takes the table, whatever it is called
        return {}
    columns = {name: each for each in getattr(table, "columns", ()) for name in (input_name(each), each)}
    if not all(declared.name in columns for declared in wanted):
        return {}
    arrays = {declared: np.asarray(table[columns[declared.name]]) for declared in wanted}
    return {
        each.name: array[:, None] if len(each.dims or ()) == 2 else array for each, array in arrays.items()
    }


def _takes_one_column(declared: Declared) -> bool:
    return bool(declared.dims) and tuple(declared.dims or ())[1:] in ((), (1,))


def _is_one_value(items: list[Any] | tuple[Any, ...], wanted: Declared) -> bool:
    """For a model of one input, tell `[[1, 2]]` the array from `[array]` the list of feeds."""
    if isinstance(items, Positional):
        return False
    if "seq(" in wanted.type:
        return not (len(items) == 1 and isinstance(items[0], list))
    if any(hasattr(item, "shape") and not isinstance(item, np.generic) for item in items):
        return False
    depth = 0
    inner: Any = items
    while isinstance(inner, list | tuple) and depth < 64:
        depth, inner = depth + 1, inner[0] if inner else None
    return len(items) != 1 or wanted.dims is None or depth != len(wanted.dims) + 1


def as_npz(feeds: dict[str, Any]) -> bytes:
    """As np.savez, which cannot take every name."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in feeds.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array, allow_pickle=False)
    return data.getvalue()


def require_npz(feeds: dict[str, Any]) -> None:
    for name, feed in feeds.items():
        if not (isinstance(feed, np.ndarray) and fits_npz(feed)):
            raise InputsError(f"An .npz cannot hold the input {name}, so nothing was written.")


def fits_npz(array: tensors.Array) -> bool:
    """NumPy has none of the element types that ONNX numbers after complex128, such as bfloat16.

    It also pads each string to the longest, which can take thousands of times their size.
    """
    if array.dtype == object:
        if any(isinstance(text, bytes) or "\0" in str(text) for text in array.flat):
            return False  # as an array of NumPy's strings, a runtime would read it in another way
        lengths = [len(str(text)) for text in array.flat]
        return max(lengths, default=0) * array.size <= 10 * sum(lengths) + _SMALL
    return bool(tensors.element_for(array.dtype) <= TensorProto.COMPLEX128)
