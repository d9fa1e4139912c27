"""Write a user's files whole or not at all, and never over another unless asked."""

import os
import re
import secrets
import shutil
import stat
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from onnxscope.base import system, words
from onnxscope.base.errors import OnnxscopeError

SAVED_CALL = ("call.json", "model.onnx", "inputs.npz")  # the files of one


def real_path(path: Path) -> Path:
    """The absolute path with every link followed. Unlike `Path.resolve`, it never raises on a loop."""
    return Path(os.path.realpath(path))


def is_among(path: Path, files: Collection[Path]) -> bool:
    """Whether the path leads to one of the files, by whatever link or spelling."""
    for file in files:
        with suppress(OSError):
            if real_path(path) == real_path(file) or path.samefile(file):
                return True
    return False


def is_hub_blob(path: Path) -> bool:
    """Hugging Face keeps each file once, as `models--*/blobs/<hash>`, and its revisions link to it.

    That may in turn be a link into the store that all repositories share, `blobs/<2 digits>/<hash>`.
    """
    if path.parent.parent.name == "blobs" and path.parent.name == path.name[:2]:
        return bool(re.fullmatch(r"[0-9a-f]{64}", path.name))
    return path.parent.name == "blobs" and path.parent.parent.name.startswith(("models--", "datasets--"))


def check_writable(path: Path, overwrite: bool, examined: Collection[Path] = ()) -> None:
    """Raise unless a file may be written there. The `examined` files are kept even with `overwrite`."""
    if is_among(path, examined):
        raise OnnxscopeError(f"{path} is being examined, so it is never replaced. Choose another name.")
    try:
        _check_replaceable(path)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise OnnxscopeError(f"Cannot write {path}: {error.strerror}.") from error
    if os.path.lexists(path) and not overwrite:
        raise OnnxscopeError(f"{path} exists. Choose another name, or pass overwrite=True (--overwrite).")


def _check_replaceable(path: Path) -> None:
    """Refuse what is no plain file, and a file that others share through links."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise OnnxscopeError(f"{path} is a folder. Give the name of a file.")
    if not stat.S_ISREG(mode):
        raise OnnxscopeError(f"{path} is a pipe or a device. Give the name of a file.")
    if is_hub_blob(real_path(path)):
        raise OnnxscopeError(
            f"{path} is in Hugging Face's cache, where revisions share their files. Choose another name."
        )
    if path.is_symlink() and not mode & stat.S_IWUSR:  # as in the stores of DVC and git-annex
        raise OnnxscopeError(f"{path} is a link to a read-only file. Choose another name.")


@contextmanager
def writing(path: Path, overwrite: bool = False, examined: Collection[Path] = ()) -> Iterator[BinaryIO]:
    """Open a file that appears under its name only once it is complete."""
    with writing_together([path], overwrite, examined) as (file,):
        yield file


@contextmanager
def writing_together(
    paths: Sequence[Path], overwrite: bool = False, examined: Collection[Path] = ()
) -> Iterator[list[BinaryIO]]:
    """Open files that all appear once all are complete. A failure or an interrupt changes nothing.

    A link stays, and the file that it points to is written. Give first the file that refers to the others:
    even if the process is killed, that one never stands beside files of another save.
    """
    for path in paths:
        check_writable(path, overwrite, examined)
    staged = [_Staged.for_path(path) for path in paths]
    if len({file.target for file in staged}) < len(staged):
        raise OnnxscopeError(f"Two of the files beside {paths[0]} are links to one. Choose another name.")
    new_folders = _missing_folders([file.target for file in staged])
    try:
        with ExitStack() as stack:
            yield [stack.enter_context(file.open()) for file in staged]
        for path in paths:  # writing may have taken minutes
            check_writable(path, overwrite, examined)
        _commit(staged)
    except OSError as error:
        raise OnnxscopeError(f"Cannot write {paths[0]}: {error.strerror}.") from error
    finally:
        _tidy(staged, new_folders)


@dataclass(frozen=True)
class _Staged:
    """One file of a save, with the hidden names of its new and its old content."""

    target: Path
    partial: Path
    backup: Path

    @staticmethod
    def for_path(path: Path) -> "_Staged":
        target = real_path(path)
        hidden = f".{target.name[:40]}.{secrets.token_hex(6)}"
        return _Staged(target, target.with_name(f"{hidden}.partial"), target.with_name(f"{hidden}.old"))

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        self.target.parent.mkdir(parents=True, exist_ok=True)
        with self.partial.open("xb") as file:
            if self.target.exists():
                shutil.copymode(self.target, self.partial)
            yield file
            file.flush()
            os.fsync(file.fileno())  # some file systems report a full disk only now


def _commit(staged: list[_Staged]) -> None:
    """Move the new files into place. The first file leaves first and arrives last."""
    if len(staged) == 1:
        system.move(staged[0].partial, staged[0].target)
        return
    try:
        for file in staged:
            if file.target.exists():
                system.move(file.target, file.backup)
        for file in reversed(staged):
            system.move(file.partial, file.target)
    except BaseException:
        _roll_back(staged)
        raise
    for file in staged:
        _remove_backup(file)


def _remove_backup(file: _Staged) -> None:
    """Windows lets a file that a session has mapped be renamed, and not deleted. It may take gigabytes."""
    with suppress(OSError):
        system.remove(file.backup)
    if file.backup.exists():
        notice = (
            f"The old {file.target.name} could not be deleted, as when a program has it mapped. "
            f"It is now {file.backup}: delete it once that program has closed it."
        )
        warnings.warn(words.plain(notice), stacklevel=2)


def _roll_back(staged: list[_Staged]) -> None:
    """Undo `_commit`, however far it came, and go on through further interrupts."""
    while True:
        try:
            with suppress(KeyboardInterrupt):
                _restore(staged)
                return
        except OSError as error:
            kept = ", ".join(f"{old.target.name} as {old.backup}" for old in staged if old.backup.exists())
            raise OnnxscopeError(
                f"A save failed and could not be undone: {error.strerror}. Old files kept: {kept or 'none'}."
            ) from error


def _restore(staged: list[_Staged]) -> None:
    """Make the renames of `_commit` backwards. It goes by what is on disk, so it can be repeated."""
    for file in staged:
        if not file.partial.exists():
            system.move(file.target, file.partial)
    for file in reversed(staged):
        if file.backup.exists():
            system.move(file.backup, file.target)


def _missing_folders(targets: list[Path]) -> list[Path]:
    """The folders that writing these files will make, innermost first."""
    missing = {folder for target in targets for folder in target.parents if not os.path.lexists(folder)}
    return sorted(missing, reverse=True)


def _tidy(staged: list[_Staged], new_folders: list[Path]) -> None:
    """Remove unfinished files, and the new folders that stayed empty."""
    for file in staged:
        with suppress(OSError):
            system.remove(file.partial)
    for folder in new_folders:
        with suppress(OSError):
            folder.rmdir()
