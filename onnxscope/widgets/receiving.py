"""Write the files of one upload to disk, piece by piece."""

import shutil
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError

LIMIT = 4 * 10**9  # bytes in one upload
_LONGEST_NAME = 255  # bytes, on common file systems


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
