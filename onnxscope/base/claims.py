"""A sentence with its ground, and how that ground is written. No other module says that something was run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

# Read in the trace or the file; observed in further runs; or only a possibility, as general advice is.
Ground = Literal["read", "observed", "possible"]

UNOBSERVED = "not tried"


@dataclass(frozen=True)
class Claim:
    text: str
    ground: Ground = "read"
    observations: tuple[object, ...] = field(default=(), compare=False, repr=False)
    shown: str = ""  # what the observations show beyond the text, such as "0 to 3 work, and -1 does not"
    then: str = ""  # the rest of the sentence, with the sign that begins it

    def __post_init__(self) -> None:
        if bool(self.observations) != (self.ground == "observed"):
            raise ValueError("A claim is observed if, and only if, it holds an observation.")

    @property
    def mark(self) -> str:
        """The ground in words. Only an observed claim has any."""
        if self.ground != "observed":
            return ""
        if not self.shown:
            return "tried"
        return f"tried, {self.shown}" if self.shown.startswith("and ") else f"tried: {self.shown}"

    def __str__(self) -> str:
        if not (self.text and self.mark):
            return f"{self.text or self.mark}{self.then}"
        return f"{self.text} ({self.mark}){self.then}"


def observed(text: str, *observations: object, shown: str = "", then: str = "") -> Claim:
    """Without a text, it is written as its mark alone."""
    return Claim(text, "observed", observations, shown, then)


def possible(text: str) -> Claim:
    return Claim(text, "possible")


def as_claims(given: str | Claim | Iterable[str | Claim], ground: Ground) -> tuple[Claim, ...]:
    """Plain texts get this ground. Empty ones are left out."""
    items = [given] if isinstance(given, str | Claim) else given
    return tuple(Claim(item, ground) if isinstance(item, str) else item for item in items if item)


def attempt(claim: Claim) -> str:
    """An instruction that was carried out, as a sentence."""
    assert claim.ground == "observed"
    return f"Tried to {claim.text}."
