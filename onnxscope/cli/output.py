"""How the commands write to a terminal, a file or a pipe."""

import codecs
import io
import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rich.text import Text

_ASCII = {
    "×": "*", "−": "-", "≤": "<=", "≥": ">=", "≠": "!=", "∞": "inf", "·": "-", "→": "->",
    "…": "...", "“": '"', "”": '"', "›": ">", "│": "|",
}  # fmt: skip


def prepare_streams() -> None:
    """Let no sign fail to print, and print a warning as one line."""
    codecs.register_error("onnxscope", _in_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="onnxscope")
    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)


def _in_ascii(error: Any) -> tuple[str, int]:
    """For an encoding that lacks a sign, as a pipe's does on Windows. A name's letters become escapes."""
    signs = error.object[error.start : error.end]
    return "".join(_ASCII.get(sign) or ascii(sign)[1:-1] for sign in signs), error.end


@contextmanager
def printing_aside() -> Iterator[None]:
    """Send to standard error what Python, a library or a child process prints."""
    stdout = sys.stdout
    stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        stdout.flush()
        os.dup2(kept, 1)
        os.close(kept)


def show(lines: "Iterable[Text | str]", stderr: bool = False) -> None:
    from rich.console import Console

    console = Console(stderr=stderr, soft_wrap=True, highlight=False, markup=False, emoji=False)
    for line in lines:
        if console.is_terminal:
            console.print(line)
        else:
            print(line, file=sys.stderr if stderr else sys.stdout)


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, allow_nan=False))
