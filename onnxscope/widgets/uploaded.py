"""Receive uploaded files piece by piece, and tell which is the model, its external data and its inputs."""

import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from onnxscope.base import words
from onnxscope.base.errors import ModelError, OnnxscopeError
from onnxscope.base.limits import Limits
from onnxscope.inputs.files import in_counting_order
from onnxscope.model.load import load
from onnxscope.model.weights import EMBEDDED, is_external, location, tensors_in

LIMIT = 4 * 10**9  # bytes in one upload
_LONGEST_NAME = 255  # bytes, on common file systems
_ARRAYS = (".npz", ".npy")
_INPUTS = (*_ARRAYS, ".json", ".pb")


@dataclass(frozen=True)
class Announced:
    """A file that the browser is about to send."""

    name: str
    size: int


def file_name(given: str) -> str:
    """The last part of a name from the browser, so that it cannot choose a folder."""
    name = PureWindowsPath(given).name
    if not name.strip(". ") or "\0" in name or len(name.encode(errors="replace")) > _LONGEST_NAME:
        raise OnnxscopeError(f"No file can be saved as {words.shorten(given, 60)!r}. Rename it.")
    return name


class Transfer:
    """Files on their way into a folder of their own."""

    def __init__(self, folder: Path, files: list[Announced]) -> None:
        self.folder, self.files = folder, files
        _check_names(files)
        _check_room(folder.parent, sum(file.size for file in files))
        folder.mkdir()
        for file in files:
            (folder / file.name).touch()

    def write(self, index: int, offset: int, piece: bytes | memoryview) -> None:
        announced = self.files[index]
        with (self.folder / announced.name).open("ab") as file:
            if file.tell() != offset or offset + len(piece) > announced.size:
                raise OnnxscopeError(f"A piece of {announced.name} arrived out of place. Upload it again.")
            file.write(piece)

    def finish(self) -> list[Path]:
        """The files, if each is whole."""
        for file in self.files:
            if (self.folder / file.name).stat().st_size != file.size:
                raise OnnxscopeError(f"Only a part of {file.name} arrived. Upload it again.")
        return [self.folder / file.name for file in self.files]


def _check_names(files: list[Announced]) -> None:
    seen = set()
    for file in files:
        if file.name.casefold() in seen:
            raise OnnxscopeError(f"Two of the files are called {file.name}. Choose one of them.")
        seen.add(file.name.casefold())


def _check_room(folder: Path, size: int) -> None:
    if size > LIMIT:
        raise OnnxscopeError(
            f"This upload has {words.size(size)}, which is over the limit of {words.size(LIMIT)}. "
            "Copy the files to where the kernel runs, and open them by their paths."
        )
    free = shutil.disk_usage(folder).free
    if size > free:
        raise OnnxscopeError(
            f"This upload needs {words.size(size)}, and the kernel's disk has only {words.size(free)} free. "
            "Make room, or set TMPDIR to a folder on another disk before you start Jupyter."
        )


class Uploaded:
    """The files of one model. A second model starts afresh, and new inputs replace the old ones."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model: Path | None = None
        self._files: list[Path] = []  # all but the model
        self._locations: set[str] = set()  # where the model looks for external data
        self._input_names: set[str] = set()

    def clear(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        self.model, self._files = None, []
        self._locations, self._input_names = set(), set()

    def expect(self, names: list[str]) -> None:
        """Give up a model as soon as another is announced, whether or not that one arrives."""
        models = [name for name in names if _is_named_as_model(name)]
        if models and self.model:
            self.clear()
        if len(models) > 1:
            raise OnnxscopeError(f"{words.listing(models)} are all models. Upload one at a time.")

    def add(self, arrived: list[Path]) -> None:
        """Move files in. If none of them is of any use, raise: the user has meant one to be a model."""
        model = _model_among([path for path in arrived if self.role(path) != "external data"])
        others = [path for path in arrived if path != model]
        if model:
            self._take_model(model)
        if any(self.role(path) == "inputs" for path in others):
            self._remove([path for path in self._files if self.role(path) == "inputs"])
        names = {path.name for path in others}
        self._remove([path for path in self._files if path.name in names])
        self._files = [self._move_in(path) for path in [*self._files, *others]]
        if not model and all(self.role(path) == "not used" for path in others):
            raise self._of_no_use(self._files[-1])

    def role(self, path: Path) -> str:
        if path == self.model:
            return "model"
        if self._location_of(path.name):
            return "external data"
        return "inputs" if path.suffix.lower() in _INPUTS else "not used"

    @property
    def paths(self) -> list[Path]:
        return [self.model, *self._files] if self.model else self._files

    def inputs(self) -> list[str]:
        """As `debug` takes them. An array that is named after an input goes to that input."""
        paths = sorted((path for path in self._files if self.role(path) == "inputs"), key=in_counting_order)
        named = [path for path in paths if path.suffix.lower() == ".npy" and path.stem in self._input_names]
        return [f"{path.stem}={path}" if path in named else str(path) for path in paths]

    def _take_model(self, path: Path) -> None:
        if self.model:
            self.clear()
        self.model = self._move_in(path)
        with suppress(ModelError):  # `debug` raises it again
            model = load(self.model, Limits())
            self._input_names = set(model.feedable)
            external = filter(is_external, tensors_in(model.proto))
            self._locations = {location(tensor) for tensor in external} - {EMBEDDED}

    def _location_of(self, name: str) -> str | None:
        """A browser sends no folders, so a file is known by the last part of its location."""
        return min((where for where in self._locations if PurePosixPath(where).name == name), default=None)

    def _move_in(self, path: Path) -> Path:
        target = (self.folder / (self._location_of(path.name) or path.name)).resolve()
        if not target.is_relative_to(self.folder):  # the report says that the model asks for it
            target = self.folder / path.name
        target.parent.mkdir(parents=True, exist_ok=True)
        return path.replace(target)

    def _remove(self, paths: Iterable[Path]) -> None:
        for path in paths:
            path.unlink(missing_ok=True)
            self._files.remove(path)

    def _of_no_use(self, path: Path) -> OnnxscopeError:
        if self.model:
            otherwise = f"Nor does {self.model.name} ask for it as external data."
        else:
            otherwise = "If it is external data, add its model now."
        return OnnxscopeError(f"{_why_no_model(path)} {otherwise}")


def _is_named_as_model(name: str) -> bool:
    return name.lower().endswith(".onnx")


def _model_among(paths: list[Path]) -> Path | None:
    named = next((path for path in paths if _is_named_as_model(path.name)), None)
    candidates = (path for path in paths if path.suffix.lower() not in _ARRAYS)
    return named or next((path for path in candidates if not _why_no_model(path)), None)


def _why_no_model(path: Path) -> str:
    try:
        load(path, Limits())
    except ModelError as error:
        return str(error)
    return ""
