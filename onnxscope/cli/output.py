"""How the commands write to a terminal, a file or a pipe."""

import codecs
import io
import json
import sys
import warnings
from collections.abc import Iterable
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
