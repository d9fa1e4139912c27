"""What a command is. It runs under the session's lock, so it returns whatever may wait as a task."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Task:
    """Work for a background thread, which runs without the lock.

    `doing` is shown while it runs, and only one task that has it runs at a time.
    """

    work: Callable[[], object]
    doing: str = ""


Command = Callable[..., Task | None]  # It takes the `ViewState`, and the message's other keys by name.
