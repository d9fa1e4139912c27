"""Find and read the bytes of a model's tensors, and never anything outside the model's folder."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, SparseTensorProto, TensorProto, numpy_helper

from onnxscope.base import tensors
from onnxscope.base.errors import ModelError
from onnxscope.base.files import is_among, is_hub_blob, real_path

EMBEDDED = "#embedded"  # the location of a tensor that lies in the model file itself
_CHUNK = 2**23  # bytes of a weight that are in memory at once; every element type divides it
_HASH = re.compile("[0-9a-f]{64}")


class UnreadableError(ModelError):
    """A tensor's data is missing or does not fit its shape."""

    def __init__(self, message: str, file: str = "") -> None:
        super().__init__(message)
        self.file = file  # the external data file at fault, if there is one


@dataclass(frozen=True)
class Extent:
    """A stretch of a file, or of bytes in memory."""

    source: Path | bytes
    offset: int
    length: int


Piece = bytes | Extent  # a part of a file that is being put together


def is_external(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == TensorProto.EXTERNAL)


def has_no_data_files(proto: ModelProto) -> bool:
    """Whether all of a loaded model's tensors stand in its own file."""
    return all(location(tensor) == EMBEDDED for tensor in filter(is_external, tensors_in(proto)))


def location(tensor: TensorProto) -> str:
    """The last one counts, because the loader adds its own after any stale one beside `raw_data`."""
    return next((str(entry.value) for entry in reversed(tensor.external_data) if entry.key == "location"), "")


def byte_length(tensor: TensorProto) -> int:
    return (int(math.prod(tensor.dims)) * tensors.bits_of(tensor.data_type) + 7) // 8


def set_location(tensor: TensorProto, where: str, offset: int) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in {"location": where, "offset": offset, "length": byte_length(tensor)}.items():
        tensor.external_data.add(key=key, value=str(value))


class Weights:
    """The model's own bytes and its folder. A file that changes afterwards is refused, never misread."""

    def __init__(self, embedded: Path | bytes, folder: Path | None, model_file: Path | None = None) -> None:
        self.embedded = embedded
        self.folder = folder
        self.model_file = model_file  # what the model was read from, in whatever format
        self._replaced_file: bytes | None = None  # the bytes of `embedded`, once a save was to replace it
        self._data_files: dict[str, Path] = {}  # where each external location led when the model was loaded
        self._stamps: dict[Path, tuple[int, int]] = {}
        if model_file:
            self.verify(model_file)

    def stamp_data_files(self, proto: ModelProto) -> None:
        """Note how every external data file is now, so that a later export is not mixed with this one."""
        if self.folder is None:
            return
        for where in {location(tensor) for tensor in tensors_in(proto) if is_external(tensor)} - {EMBEDDED}:
            with suppress(ModelError):  # it is raised again when the tensor is needed
                self._data_file(where)

    @property
    def locations(self) -> dict[str, Path]:
        """The data files that are there, by what the model calls them."""
        return {where: path for where, path in self._data_files.items() if os.path.isfile(path)}  # noqa: PTH113

    @property
    def data_files(self) -> list[Path]:
        return list(self._data_files.values())

    @property
    def files(self) -> list[Path]:
        """The model's own file, if it has one, and its external data."""
        return [self.model_file, *self.data_files] if self.model_file else self.data_files

    def locate(self, tensor: TensorProto) -> Extent | None:
        """Say where a tensor's bytes are; None if the proto holds them."""
        if not tensors.tensor_type(tensor.data_type) or min(tensor.dims, default=0) < 0:
            raise UnreadableError(f"The tensor {tensor.name!r} has no valid type and shape.")
        if not is_external(tensor):
            return None
        where, needed = location(tensor), byte_length(tensor)
        source = self.embedded if where == EMBEDDED else self._data_file(where)
        file = "" if where == EMBEDDED else where
        entries = {entry.key: entry.value for entry in tensor.external_data}
        try:
            offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0) or needed
        except ValueError:
            offset = length = -1
        if offset < 0 or length != needed or tensor.data_type == TensorProto.STRING:
            raise UnreadableError(f"The data of {tensor.name!r} does not fit its type and shape.", file)
        held = self.in_memory(source)
        available = self.verify(source) if held is None and isinstance(source, Path) else len(held or b"")
        if offset + length > available:
            message = f"{where} is cut off: it has {available:,} bytes, and {offset + length:,} are needed."
            raise UnreadableError(message, file)
        return Extent(source, offset, length)

    def read(self, extent: Extent) -> bytes:
        if (held := self.in_memory(extent.source)) is not None:
            return held[extent.offset : extent.offset + extent.length]
        assert isinstance(extent.source, Path)
        self.verify(extent.source)
        with extent.source.open("rb") as file:
            file.seek(extent.offset)
            data = file.read(extent.length)
        self.verify(extent.source)  # an export may have begun during the read
        return data

    def chunks(self, extent: Extent) -> Iterator[bytes]:
        """Read a weight bit by bit, for one can be larger than all else that this process holds."""
        for start in range(0, extent.length, _CHUNK):
            yield self.read(Extent(extent.source, extent.offset + start, min(_CHUNK, extent.length - start)))

    def refer(self, tensor: TensorProto, extent: Extent) -> None:
        """Make a tensor stand for bytes that `locate` has found."""
        files = (where for where, path in self._data_files.items() if path == extent.source)
        set_location(tensor, next(files, EMBEDDED), extent.offset)

    def data(self, tensor: TensorProto) -> tensors.Data:
        if extent := self.locate(tensor):
            return self.read(extent)
        raw: bytes = tensor.raw_data
        if raw and len(raw) == byte_length(tensor) and tensor.data_type != TensorProto.STRING:
            return raw
        try:
            return tensors.encode(numpy_helper.to_array(tensor))
        except (ValueError, TypeError, OverflowError, MemoryError) as error:
            raise UnreadableError(f"The data of {tensor.name!r} does not fit its type and shape.") from error

    def array(self, tensor: TensorProto) -> tensors.Array:
        data = self.data(tensor)
        try:
            return tensors.decode(tensor.data_type, tuple(tensor.dims), data)
        except ValueError as error:
            raise UnreadableError(f"The tensor {tensor.name!r} has no valid shape.") from error

    def dense(self, sparse: SparseTensorProto, most_bytes: int) -> TensorProto:
        values, indices = self.array(sparse.values), self.array(sparse.indices)
        try:
            if math.prod(sparse.dims) * values.itemsize > most_bytes:
                raise ValueError("it is above the limit for one tensor")
            array = np.full(tuple(sparse.dims), "" if values.dtype == object else 0, values.dtype)
            if indices.ndim == 1:
                array.reshape(-1)[indices] = values
            else:
                array[tuple(indices.T)] = values
        except (ValueError, IndexError, TypeError) as error:
            message = f"The sparse tensor {sparse.values.name!r} is not valid: {error}."
            raise UnreadableError(message) from error
        return numpy_helper.from_array(array)

    def embed(self, tensor: TensorProto) -> None:
        """Put the bytes of a referenced tensor into its proto."""
        if extent := self.locate(tensor):
            tensor.raw_data = self.read(extent)
            tensor.ClearField("external_data")
            tensor.ClearField("data_location")

    def in_memory(self, source: Path | bytes) -> bytes | None:
        """The bytes of a source, if they need not be read from a file."""
        if isinstance(source, bytes):
            return source
        return self._replaced_file if source == self.embedded else None

    def read_before_replacing(self, path: Path) -> None:
        """If the path is the model's own file, take that into memory, so that a save can replace it."""
        own = self.embedded
        if isinstance(own, Path) and self._replaced_file is None and is_among(path, [own]):
            self._replaced_file = self.read(Extent(own, 0, self.verify(own)))

    def unchanged(self, path: Path) -> bool:
        try:
            self.verify(path)
        except ModelError:
            return False
        return True

    def verify(self, path: Path) -> int:
        """The file's size. Raises if it has changed since it was first seen."""
        try:
            status = path.stat()
            stamp = (status.st_size, status.st_mtime_ns)
        except OSError:
            stamp = (-1, -1)
        if self._stamps.setdefault(path, stamp) != stamp:
            raise ModelError(f"{path} has changed since it was loaded. Open the model again.")
        return stamp[0]

    def _data_file(self, where: str) -> Path:
        """The file that an external location names, which must be as it was at the load."""
        if where not in self._data_files:
            self._data_files[where] = self._inside_folder(where)
        path = self._data_files[where]
        self.verify(path)
        if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            raise UnreadableError(f"{where} is not beside the model.", where)
        return path

    def _inside_folder(self, where: str) -> Path:
        if self.folder is None:
            message = f"{where} cannot be found, because the model was not given as a path."
            raise UnreadableError(message, where)
        outside = ModelError(f"The model asks for {where!r}, which is outside its folder. It was not read.")
        if "\0" in where or Path(where).is_absolute():
            raise outside
        path = real_path(self.folder / where)
        if not (path.is_relative_to(self.folder) or _in_hub_cache(self.folder, where, path)):
            raise outside
        return path


def _in_hub_cache(folder: Path, where: str, target: Path) -> bool:
    """Hugging Face keeps `models--*/snapshots/<revision>/name` as a link to `models--*/blobs/<hash>`.

    That may in turn be a link into the store that all repositories share, `blobs/<2 digits>/<hash>`.
    """
    link = folder / where
    if ".." in Path(where).parts or not os.path.islink(link):  # noqa: PTH114 (is_symlink raises on a long name)
        return False
    first = link.parent / link.readlink()
    blob = real_path(first.parent) / first.name
    repository = blob.parent.parent
    if not (is_hub_blob(blob) and folder.is_relative_to(repository / "snapshots")):
        return False
    shared = repository.parent / "blobs" / target.name[:2] / target.name
    return target.parent == blob.parent or (target == shared and bool(_HASH.fullmatch(target.name)))


def graphs_in(proto: ModelProto) -> Iterator[Any]:
    """Every GraphProto and FunctionProto of a model."""
    for holder in (proto.graph, *proto.functions):
        yield from _with_bodies(holder)


def _with_bodies(holder: Any) -> Iterator[Any]:
    yield holder
    for node in holder.node:
        for attribute in node.attribute:
            if attribute.HasField("g") or attribute.graphs:
                for graph in attribute.graphs or (attribute.g,):
                    yield from _with_bodies(graph)


def tensors_in(proto: ModelProto) -> Iterator[TensorProto]:
    """Every tensor of a model, at any depth."""
    for holder in graphs_in(proto):
        yield from getattr(holder, "initializer", ())
        sparse = list(getattr(holder, "sparse_initializer", ()))
        attributes: list[AttributeProto] = [attribute for node in holder.node for attribute in node.attribute]
        for attribute in (*attributes, *getattr(holder, "attribute_proto", ())):
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.HasField("sparse_tensor"):
                sparse.append(attribute.sparse_tensor)
            elif attribute.type in (AttributeProto.TENSORS, AttributeProto.SPARSE_TENSORS):
                yield from attribute.tensors
                sparse += attribute.sparse_tensors
        for tensor in sparse:
            yield from (tensor.values, tensor.indices)
