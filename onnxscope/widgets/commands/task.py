"""What a command is, and how it reads typed text. It returns whatever may wait, to run outside the lock."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from onnxscope.base.errors import OnnxscopeError


@dataclass(frozen=True)
class Task:
    """Work for a background thread, which runs without the lock.

    `doing` is shown while it runs, and only one task that has it runs at a time.
    """

    work: Callable[[], object]
    doing: str = ""


Command = Callable[..., Task | None]  # It takes the `ViewState`, and the message's other keys by name.


def by_name(*commands: Command, **renamed: Command) -> dict[str, Command]:
    """The page calls a command by its function's name, unless it is given another."""
    return {command.__name__: command for command in commands} | renamed


def whole_number(text: str | int, what: str) -> int:
    try:
        return int(text)
    except ValueError:
        typed = f"not “{text}”" if str(text).strip() else "and it is empty"
        raise OnnxscopeError(f"{what} must be a whole number, {typed}.") from None


def any_value(text: str) -> Any:
    """As JSON or as a list without its brackets, or else as text."""
    for attempt in (text, f"[{text.strip('() ')}]"):
        with suppress(ValueError):
            return json.loads(attempt)
    return text
