"""The bounds that keep a runaway or hostile model from taking the machine."""

import re
from dataclasses import dataclass, field, fields

from onnxscope.base import system
from onnxscope.base.errors import OnnxscopeError

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


def parse_size(size: float | str, what: str) -> int:
    """Read a number of bytes, or a text such as `512MB` or `1.5 GiB`."""
    found = re.fullmatch(r"\s*(\d[\d_]*\.?\d*(?:e\+?\d\d?)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    if not found or "__" in found[1] or re.search(r"_(\D|$)", found[1]):
        raise OnnxscopeError(
            f"{what} must be a number such as 1000, or a size such as '512MB', not {size!r}."
        )
    return int(float(found[1]) * (1024 if found[3] else 1000) ** _UNITS[found[2] or ""])


def _most_of_the_memory() -> int:
    return system.total_memory() * 3 // 4


def _largest_inputs() -> int:
    """Inputs are copied on their way to the runtime, and again for the plain run."""
    return min(2 * 10**9, _most_of_the_memory() // 6)


@dataclass(frozen=True)
class Limits:
    """Upper bounds on what a model may ask for. Sizes are in bytes."""

    nodes: int = 1_000_000
    nesting: int = 64
    steps: int = 500_000
    seconds: int = 600
    tensor: int = 8 * 10**9
    inputs_file: int = field(default_factory=_largest_inputs)
    worker_memory: int = field(default_factory=_most_of_the_memory)
    tries: int = 400  # runs that are made for one report, beyond those that its verdict needs
    try_seconds: int = 60  # after which the clock stops them
    repair_seconds: int = 600  # the same, for a repair that was asked for
    work: int = 15_000  # of those runs, estimated from their sizes. A unit is about a millisecond

    def __post_init__(self) -> None:
        for limit in fields(self):
            amount = parse_size(getattr(self, limit.name), f"The limit {limit.name}")
            if amount < 1:
                raise OnnxscopeError(f"The limit {limit.name} must be 1 or more.")
            object.__setattr__(self, limit.name, amount)


def how_to_raise(limit: str) -> str:
    return f"raise it with limits=onnxscope.Limits({limit}=...) or --limit {limit}=..."
