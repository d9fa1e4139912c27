"""Write a user's files whole or not at all, and never over another unless asked."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from onnxscope.errors import OnnxscopeError


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise OnnxscopeError(f"{path} is a folder. Give the name of a file.")
    if os.path.lexists(path) and not overwrite:
        raise OnnxscopeError(f"{path} exists. Choose another name, or pass overwrite=True (--overwrite).")


@contextmanager
def writing(path: Path, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Open a file that appears under its name only once it is complete."""
    refuse_existing(path, overwrite)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                yield file
            if path.exists():
                shutil.copymode(path, partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise OnnxscopeError(f"Cannot write {path}: {error.strerror}.") from error
