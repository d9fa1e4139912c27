"""What an exercise replies to an answer."""

from dataclasses import dataclass


@dataclass(frozen=True, repr=False)
class Feedback:
    """It prints as text, and a notebook sets its verdict in bold."""

    correct: bool
    verdict: str
    text: str

    def _repr_markdown_(self) -> str:
        return f"**{self.verdict}** {self.text}"

    def __repr__(self) -> str:
        return f"{self.verdict} {self.text}"


def right(text: str) -> Feedback:
    return Feedback(True, "Correct.", text)


def wrong(hint: str) -> Feedback:
    return Feedback(False, "Not yet.", hint)
