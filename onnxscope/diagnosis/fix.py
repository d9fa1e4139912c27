"""A mechanical change that a finding suggests, and what the judge has said of it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, final

from onnxscope.base import claims, words
from onnxscope.base.claims import Claim
from onnxscope.model.edit import Edit

# What a fix is judged by: that it leaves every output as it is; that it leaves those as they are that were
# finite, since its purpose is to change the others; or that it gives the right numbers. A spelling was
# seen to change nothing on the CPU, and promises those numbers in the browser.
Promise = Literal["form", "guard", "numbers", "spelling"]
FixOutcome = Literal["cures", "hides", "fails"]
_HOW = "it with dbg.try_fix() or onnxscope fix"
_LEFTOVER_CASTS = "a converter may leave Casts between these nodes, which overflow again: check its result"


@dataclass(frozen=True, eq=False)
class Opinion:
    """What the outputs should be, according to some other source than the changed model."""

    who: str  # such as "the original's runs on the parts of the batch"
    outputs: Mapping[str, Any]
    gap: str = ""  # why agreeing with it verifies nothing; empty if it does
    is_stepped: bool = False  # whether it is held against the stepped outputs, and not a plain run's


@dataclass(frozen=True, eq=False)
class Judgement:
    """Only the judge makes one."""

    outcome: FixOutcome
    message: str
    observation: object = field(repr=False)
    covered: Mapping[str, str]  # each output that is verified, and who has verified it
    uncovered: tuple[str, ...]
    checks: tuple[str, ...]
    contradiction: str  # how the outputs differ from the reference's
    lacking: str  # why it cannot be trusted; empty if it keeps its promise
    is_settled: bool  # whether the reference alone verifies every output, whatever fixes came before


@final
@dataclass(frozen=True)
class Fix:
    """One that was seen to fail is not offered."""

    description: str
    edits: tuple[Edit, ...] = field(default=(), repr=False)
    repair_feeds: bool = field(default=False, repr=False)
    promise: Promise = field(default="numbers", repr=False)
    side_effect: str = field(default="", repr=False)  # such as "this changes what the model computes"
    changes: tuple[str, ...] = field(default=(), repr=False)  # to the model, a line each
    seen: tuple[str, ...] = field(default=(), repr=False)  # what the runs that worked it out have shown
    doubts: tuple[str, ...] = field(default=(), repr=False)  # what may still be wrong
    opinions: tuple[Opinion, ...] = field(default=(), repr=False)
    gap: str = field(default="", repr=False)  # why no agreement on these inputs can verify it
    node_block_list: tuple[str, ...] = field(default=(), repr=False)  # the nodes that it keeps in float32
    judgement: Judgement | None = field(default=None, repr=False)

    @property
    def is_worked_out(self) -> bool:
        """A repair that the tries did not get to is only an aim, which `try_fix` works out."""
        return bool(self.edits or self.repair_feeds)

    @property
    def outcome(self) -> FixOutcome | Literal["untried"]:
        return self.judgement.outcome if self.judgement else "untried"

    @property
    def verified(self) -> bool:
        """Whether every output on these inputs was seen to have the right numbers."""
        return bool(self.judgement and self.judgement.covered and not self.judgement.uncovered)

    @property
    def is_trusted(self) -> bool:
        """Whether it was seen to keep its promise."""
        return bool(self.outcome == "cures" and self.judgement and not self.judgement.lacking)

    @property
    def checks(self) -> tuple[str, ...]:
        return self.seen + (self.judgement.checks if self.judgement else ())

    @property
    def caveat(self) -> str:
        """What must be said with it."""
        return "; ".join(filter(None, [self.side_effect, self.judgement.lacking if self.judgement else ""]))

    @property
    def offer(self) -> str:
        if self.judgement is None:
            told = f"{self.description} ({claims.UNOBSERVED}; try {_HOW})"
        elif self.outcome == "cures":
            told = str(self.claim(f"and it cures this; apply {_HOW}"))
        else:
            told = str(self.claim("the model then runs, but that only hides the fault"))
        return "; ".join(filter(None, [told, self.caveat]))

    def claim(self, shown: str = "") -> Claim:
        assert self.judgement
        return claims.observed(self.description, self.judgement.observation, shown=shown)

    def account(self, most_changes: int = 12) -> list[tuple[str, str]]:
        """Labelled lines on what it changes and on how that was checked."""
        changes = list(self.changes[:most_changes])
        if more := len(self.changes) - len(changes):
            changes.append(f"and {more:,} more")
        names = list(self.node_block_list)
        blocked = [f"node_block_list={names!r}", _LEFTOVER_CASTS] if names else []
        doubts = () if self.verified else self.doubts
        return words.labelled(
            {"changed": changes, "checked": self.checks, "doubt": doubts, "convert": blocked}
        )
