"""Your call gave something else than the same model and inputs give when onnxscope repeats it.

The repetition fails although your call ran, or an output has another shape, has NaN or Inf on one side
only, or has a range that is more than 5% off. So the rest of the report is about another run than yours.
The model's file or its external weights may have been replaced after the session read them. Or the session
had something that onnxscope could not copy, such as a plugin provider, a disabled optimizer or `RunOptions`.
The finding blames none of these, because none was observed. Of a model with random operators, only
a failure, NaN and Inf are compared.
"""

from collections.abc import Iterator

import numpy as np

from onnxscope.base import words
from onnxscope.base.summary import Summary, summarize
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.runtime.session import Seen

_FAR = 0.05  # of the largest magnitude; only ranges are recorded, and another machine rounds otherwise
_NOISE = 1e-5
_FAILS = "your call ran to the end, and the repetition fails"


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    backend = evidence.trace.backend
    session, plain = backend.session, evidence.plain
    if not (session and plain and backend.is_onnxruntime) or evidence.lacks_library:
        return
    lacks_weights = session.shapes and evidence.trace.unreadable and not evidence.trace.changes
    if plain.stage == "compile" and session.loaded and (session.raised or session.gave or lacks_weights):
        yield Symptom("call-differs", ["your session loaded the model, and here it does not load"])
    elif session.gave and all(
        _is_fed(seen, evidence.trace.feeds.given.get(seen.name)) for seen in session.fed
    ):
        lines = [_FAILS] if plain.failed else list(_differences(evidence, session.gave))
        if lines:
            yield Symptom("call-differs", lines)


def _is_fed(seen: Seen, feed: object) -> bool:
    return isinstance(feed, np.ndarray) and (feed.shape, summarize(feed)) == (seen.shape, seen.summary)


def _differences(evidence: Evidence, gave: tuple[Seen, ...]) -> Iterator[str]:
    assert evidence.plain
    names = [output.name for output in evidence.model.graph.outputs]
    outputs = dict(zip(names, evidence.plain.outputs, strict=False))
    is_random = any(node.is_random for node in evidence.model.nodes)
    for seen in gave:
        content = outputs.get(seen.name)
        if content is None:
            yield f"your call gave {seen.name}, and this model has no such output"
        elif content.kind == "tensor" and content.shape != seen.shape and not is_random:
            yield _contrast(seen, f"the shape {words.brackets(seen.shape)}", words.brackets(content.shape))
        elif content.summary is None:
            continue
        elif _oddities(seen.summary) != _oddities(content.summary):
            yield _contrast(seen, _oddities(seen.summary), _oddities(content.summary))
        elif not is_random and _are_apart(seen.summary, content.summary):
            yield _contrast(seen, f"numbers {_range(seen.summary)}", _range(content.summary))


def _contrast(seen: Seen, then: str, now: str) -> str:
    return f"{seen.name} had {then} in your call, and has {now} here"


def _oddities(summary: Summary) -> str:
    if summary.nan:
        return "NaN"
    return "no NaN or Inf" if summary.finite else "Inf"


def _are_apart(then: Summary, now: Summary) -> bool:
    if then.low is None or then.high is None or now.low is None or now.high is None:
        return False
    largest = max(map(abs, (then.low, then.high, now.low, now.high)))
    return max(abs(then.low - now.low), abs(then.high - now.high)) > _FAR * largest + _NOISE


def _range(summary: Summary) -> str:
    return f"from {words.number(summary.low or 0)} to {words.number(summary.high or 0)}"


@rule(
    "other",
    "make the session again from today's files, with watching already on, and repeat the call",
    is_about_file=True,
)
def word(self: Rule, evidence: Evidence, lines: list[str]) -> Finding:
    return self.finding(
        f"The repeated run differs from your call: {lines[0]}",
        "warning",
        cause=lines[1:3],
        also=("the files may have changed since the session read them, or one of its settings is lost here",),
    )
