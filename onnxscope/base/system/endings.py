"""How a process ended, in words that mean the same on every system."""

from __future__ import annotations

from typing import Literal, NamedTuple


class Ending(NamedTuple):
    """An end that the process did not choose. Its `cause` completes "it died of"."""

    cause: str
    kind: Literal["crash", "killed", "no-memory"]  # "killed" is from outside: no runtime does that
