"""A mechanical change that a finding suggests, and what the judge has said of it."""

from dataclasses import dataclass, field
from typing import Literal, final

from onnxscope.base import words
from onnxscope.model.edit import Edit

Promise = Literal["form", "types", "guard", "numbers"]
FixOutcome = Literal["cures", "hides", "untried"]

_OUTCOMES = {
    "cures": "tried, and it cures this; apply it with dbg.try_fix() or onnxscope fix",
    "hides": "tried: the model then runs, but that only hides the fault",
    "untried": "not tried; try it with dbg.try_fix() or onnxscope fix",
}
_LEFTOVER_CASTS = "a converter may leave Casts between these nodes, which overflow again: check its result"


@final
@dataclass(frozen=True)
class Fix:
    """A mechanical change, and what trying it showed. One that was seen to fail is not offered."""

    description: str
    edits: tuple[Edit, ...] = field(default=(), repr=False)
    repair_feeds: bool = field(default=False, repr=False)
    outcome: FixOutcome = "untried"
    caveat: str = ""  # a clause that must be said with it, such as "this changes what the model computes"
    changes: tuple[str, ...] = field(default=(), repr=False)  # to the model, a line each
    checks: tuple[str, ...] = field(default=(), repr=False)  # what its numbers were seen to agree with
    doubts: tuple[str, ...] = field(default=(), repr=False)  # constants that might depend on a size
    verified: bool = field(default=False, repr=False)  # whether its numbers on these inputs were checked
    node_block_list: tuple[str, ...] = field(default=(), repr=False)  # the nodes that it keeps in float32
    promise: Promise = field(default="numbers", repr=False)

    @property
    def is_worked_out(self) -> bool:
        """A repair that the tries had no time for is only an aim, which `try_fix` works out."""
        return bool(self.edits or self.repair_feeds)

    @property
    def offer(self) -> str:
        return "; ".join(filter(None, [f"{self.description} ({_OUTCOMES[self.outcome]})", self.caveat]))

    def account(self, most_changes: int = 12) -> list[tuple[str, str]]:
        """Labelled lines on what it changes and on how that was checked."""
        changes = list(self.changes[:most_changes])
        if more := len(self.changes) - len(changes):
            changes.append(f"and {more:,} more")
        names = list(self.node_block_list)
        blocked = [f"node_block_list={names!r}", _LEFTOVER_CASTS] if names else []
        return words.labelled(
            {"changed": changes, "checked": self.checks, "doubt": self.doubts, "convert": blocked}
        )
