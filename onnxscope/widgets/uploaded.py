"""Receive uploaded files piece by piece, and tell which is the model, its external data and its inputs."""

import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath

from onnxscope.base import words
from onnxscope.base.errors import ModelError, OnnxscopeError
from onnxscope.base.limits import Limits
from onnxscope.inputs.files import described
from onnxscope.model.graph import Model
from onnxscope.model.load import load
from onnxscope.model.weights import EMBEDDED, is_external, location, tensors_in
from onnxscope.widgets import upload_inputs
from onnxscope.widgets.upload_inputs import Candidate, Choice, Content

LIMIT = 4 * 10**9  # bytes in one upload
_LONGEST_NAME = 255  # bytes, on common file systems
_ARRAYS = (".npz", ".npy", ".safetensors")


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
    """Files on their way into a folder of their own. `files` has those that are still wanted, by number."""

    def __init__(self, parent: Path, files: list[Announced]) -> None:
        _check_names(files)
        _check_room(parent, sum(file.size for file in files))
        self.folder, self.files = Path(tempfile.mkdtemp(dir=parent)), dict(enumerate(files))
        for file in files:
            (self.folder / file.name).touch()

    def write(self, index: int, offset: int, piece: bytes | memoryview) -> None:
        announced = self.files[index]
        with (self.folder / announced.name).open("ab") as file:
            if file.tell() != offset or offset + len(piece) > announced.size:
                raise OnnxscopeError(f"A piece of {announced.name} arrived out of place. Upload it again.")
            file.write(piece)

    def drop(self, name: str) -> None:
        for index, file in list(self.files.items()):
            if file.name == name:
                del self.files[index]
                (self.folder / name).unlink()

    def finish(self) -> list[Path]:
        """The files, if each is whole."""
        for file in self.files.values():
            if (self.folder / file.name).stat().st_size != file.size:
                raise OnnxscopeError(f"Only a part of {file.name} arrived. Upload it again.")
        return [self.folder / file.name for file in self.files.values()]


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


@dataclass(eq=False)
class Kept:
    """An uploaded file."""

    path: Path
    turn: int  # when it came, or when the user last chose it
    why_no_model: str
    description: str | None  # of a picture, a recording or a table
    meant_for: str = ""  # the name of the model that it came with, or that was in use then
    has_fitted: bool = False  # Its names were a model's inputs, so they are not just misspelled.
    content: Content | None = None  # for the model in use
    owners: list["Kept"] = field(default_factory=list)  # the models whose external data it can be


class Uploaded:
    """The files, and which of them are in use. Only the user, or a file of the same name, removes one."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._aside = folder.with_name(f"{folder.name}-aside")  # where no model finds its external data
        self.files: list[Kept] = []
        self.model: Kept | None = None
        self.choice = Choice()
        self._loaded: Model | None = None
        self._locations: set[str] = set()  # where the model looks for external data
        self._turn = 0

    def named(self, name: str) -> Kept | None:
        """Some file systems know no case."""
        return next((file for file in self.files if file.path.name.casefold() == name.casefold()), None)

    def add(self, arrived: list[Path]) -> list[Kept]:
        """Move files in. The first model among them is used."""
        self._turn += 1
        added = []
        for path in arrived:
            if earlier := self.named(path.name):
                self._delete(earlier)
            path = self._moved_in(path)
            with path.open("rb") as opened:
                description = described(path, opened.read(64))
            added.append(Kept(path, self._turn, self._why_no_model(path), description))
            self.files.append(added[-1])
        models = sorted((file for file in added if not file.why_no_model), key=lambda f: not _is_onnx(f.path))
        for file in added:
            file.owners = list(models)
        if models:
            self._take(models[0])
        self._assign()
        return added

    def use(self, file: Kept) -> None:
        """Treat a file as if it had just come."""
        self._turn += 1
        file.turn, file.meant_for, file.has_fitted = self._turn, "", False
        if not file.why_no_model:
            self._take(file)
        elif self.model and self._is_anothers(file):
            file.owners.append(self.model)
            file.path = self._moved_in(file.path)
        self._assign()

    def remove(self, file: Kept) -> None:
        """Without the model in use, the one before it is used."""
        was_model = file is self.model
        self._delete(file)
        if was_model:
            models = (other for other in self.files if not other.why_no_model)
            self._take(max(models, key=lambda other: other.turn, default=None))
        self._assign()

    def set_aside(self) -> None:
        """Use none of the files."""
        self._take(None)
        self._assign()

    def clear(self) -> None:
        self.set_aside()
        self.files = []
        for folder in (self.folder, self._aside):
            shutil.rmtree(folder, ignore_errors=True)

    def role(self, file: Kept) -> str:
        if file is self.model:
            return "model"
        if self._location_of(file.path.name) and not self._is_anothers(file):
            return "external data"
        return "inputs" if file.path in self.choice.feeds else "not used"

    @property
    def in_use(self) -> list[Kept]:
        return [file for file in self.files if self.role(file) != "not used"]

    def can_be_chosen(self, file: Kept) -> bool:
        is_spare = not file.why_no_model or (file.content is not None and not file.content.trouble)
        return (is_spare or self._is_anothers(file)) and self.role(file) == "not used"

    def why_unused(self, file: Kept) -> str:
        """Empty for a file in use, for another model, and for what may be inputs of a model to come."""
        if self.role(file) != "not used" or not file.why_no_model:
            return ""
        if self.model and self._is_anothers(file):
            owner, name = file.owners[0].path.name, self.model.path.name
            owner = f"an earlier {owner}" if owner == name else owner
            return f"It was uploaded for {owner}. Upload the data of {name}, or press Use if they share it."
        if _may_be_inputs(file.path):
            return self.choice.reasons.get(file.path, "")
        if file.description:
            return f"{file.path} {file.description}"
        if _is_onnx(file.path):
            return file.why_no_model
        if self.model:
            return f"{file.why_no_model} Nor does {self.model.path.name} ask for it as external data."
        return f"{file.why_no_model} If it is external data, add its model now."

    def _delete(self, file: Kept) -> None:
        if file is self.model:
            self._take(None)
        file.path.unlink(missing_ok=True)
        self.files.remove(file)

    def _take(self, model: Kept | None) -> None:
        self._loaded = load(model.path, Limits()) if model else None
        self.model = model
        external = filter(is_external, tensors_in(self._loaded.proto)) if self._loaded else ()
        self._locations = {location(tensor) for tensor in external} - {EMBEDDED}
        for file in self.files:
            move = self._moved_aside if self._is_anothers(file) else self._moved_in
            file.path, file.content = move(file.path), None

    def _is_anothers(self, file: Kept) -> bool:
        """Many exports give their external data the same name, and the wrong one loads without a sign."""
        is_asked_for = self._location_of(file.path.name) is not None
        return is_asked_for and bool(file.owners) and self.model not in file.owners

    def _moved_aside(self, path: Path) -> Path:
        self._aside.mkdir(exist_ok=True)
        return path.replace(self._aside / path.name)

    def _assign(self) -> None:
        self.choice = Choice()
        if self.model is None or self._loaded is None:
            return
        name, candidates = self.model.path.name, []
        for file in self.files:
            file.meant_for = file.meant_for or name
            if self._location_of(file.path.name):
                file.owners = file.owners or [self.model]
                continue
            if file.why_no_model and self.role(file) == "not used" and _may_be_inputs(file.path):
                file.content = file.content or upload_inputs.content_of(file.path, self._loaded)
                is_meant = file.meant_for == name and not file.has_fitted
                file.has_fitted |= not self._loaded.feedable.keys().isdisjoint(file.content.names)
                candidates.append(Candidate(file.path, file.content, file.turn, is_meant))
        self.choice = upload_inputs.choose(candidates, self._loaded)

    def _location_of(self, name: str) -> str | None:
        """A browser sends no folders, so a file is known by the last part of its location."""
        return min((where for where in self._locations if PurePosixPath(where).name == name), default=None)

    def _moved_in(self, path: Path) -> Path:
        target = (self.folder / (self._location_of(path.name) or path.name)).resolve()
        if not target.is_relative_to(self.folder):  # the report says that the model asks for it
            target = self.folder / path.name
        target.parent.mkdir(parents=True, exist_ok=True)
        return path if path == target else path.replace(target)

    def _why_no_model(self, path: Path) -> str:
        if path.suffix.lower() in _ARRAYS or self._location_of(path.name):
            return f"{path} is no model."
        try:
            load(path, Limits())
        except ModelError as error:
            return str(error)
        return ""


def _is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def _may_be_inputs(path: Path) -> bool:
    return path.suffix.lower() in upload_inputs.SUFFIXES
