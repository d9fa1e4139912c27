"""What a command is, and how it reads typed text. It returns whatever may wait, to run outside the lock."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from onnxscope.base.errors import OnnxscopeError
from onnxscope.widgets.state import RUN


@dataclass(frozen=True)
class Task:
    """Work for a background thread, which runs without the lock.

    `doing` is shown while it runs, with its progress and Stop. Of the tasks that have it, one at a time
    runs in each `lane`. Those that move the cursor or replace the run share one.
    """

    work: Callable[[], object]
    doing: str = ""
    lane: str = RUN
    takes_over: bool = False  # it stops the task in its lane, where another would be refused
    is_quiet: bool = False  # it is shown only if it turns out to be long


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
