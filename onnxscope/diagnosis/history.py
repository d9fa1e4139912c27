"""Let a finding go on into the calls that came before, where a watched program has shown them."""

from dataclasses import replace

from onnxscope.base import words
from onnxscope.base.claims import Claim
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rules import RULES
from onnxscope.runtime.session import Earlier

_MOST_LINES = 2  # of one kind; a decoder has dozens of caches that tell the same


def with_history(evidence: Evidence, finding: Finding) -> Finding:
    session = evidence.trace.backend.session
    if session is None or finding.severity == "note":
        return finding
    own = [line for line in session.history if line.feed in finding.inputs]
    if RULES[finding.rule].kind == "non-finite":
        lines = _first(own, "non-finite") + _first(own, "source")[:1]
    else:
        lines = _on_sizes(own, list(session.history))
    return replace(finding, causes=(*finding.causes, *map(Claim, lines)))


def _on_sizes(own: list[Earlier], every: list[Earlier]) -> list[str]:
    """That a feed has stayed as it was matters only if another has grown."""
    growing = [line for line in own if line.about == "grows"]
    names = {line.feed for line in growing}
    staying = [line.text for line in own if line.about == "stays" and line.feed not in names]
    if not growing:
        return _first(own, "source")
    story = ", and ".join([growing[0].text, *staying[:1]])
    others = [f"{words.listing([line.feed for line in growing[1:]], 3)} changed from call to call too"]
    return [
        story,
        *_first([line for line in every if line.feed == growing[0].feed], "source"),
        *others[: len(growing) - 1],
    ]


def _first(lines: list[Earlier], about: str) -> list[str]:
    return [line.text for line in lines if line.about == about][:_MOST_LINES]
