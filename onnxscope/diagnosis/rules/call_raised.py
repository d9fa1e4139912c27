"""Your call raised an error, but the same model runs on the same inputs when onnxscope repeats it.

The cause is probably a setting that onnxscope could not copy. A session does not reveal the initializers
that were added to it, the optimizers that were disabled, or most of its configuration entries, and your
call may have had `RunOptions`. It is also possible that the failure does not happen every time. The finding
blames none of these, because none was observed.
"""

from collections.abc import Iterator

from onnxscope.base import words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule

_ADVICE = {
    "outputs": "give run a list of the model's outputs, or None for all of them",
    "feeds": "convert it with np.asarray(value), or with tensor.detach().cpu().numpy() for PyTorch",
}
_BINDING = "check the names, types and shapes of the bound outputs"


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    plain, session = evidence.plain, evidence.trace.backend.session
    if session and session.raised and plain and not plain.failed:
        yield Symptom("call-raised", session.raised)


@rule("other", "make the call again without its SessionOptions and RunOptions, then add them back one by one")
def word(self: Rule, evidence: Evidence, raised: str) -> Finding:
    session, said = evidence.trace.backend.session, f"the call said: {words.shorten(raised, 300)}"
    assert session
    # A watched call shows what it asked for, beyond its feeds.
    asked = next((line for line in session.history if line.about in (*_ADVICE, "binding")), None)
    if asked and asked.about in _ADVICE:
        return self.finding(asked.text, "warning", cause=said, help=_ADVICE[asked.about])
    return self.finding(
        "Your call raised, but a plain run here finishes, so the cause has not been found",
        "warning",
        cause=(said, asked.text if asked else ""),
        help=f"{_BINDING}; or else {self.help}" if asked else "",
        also=("RunOptions, and the options that a session does not give back, are dropped here",),
    )
