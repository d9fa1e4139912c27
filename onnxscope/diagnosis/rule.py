"""What a rule is: a name, an explanation, and a function that words one symptom."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from onnxscope.base.claims import as_claims
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Kind, Severity

Word = Callable[["Rule", Evidence, Any], Finding]  # the last is the facts of a symptom


@dataclass(frozen=True)
class Rule:
    name: str
    kind: Kind
    help: str  # the general advice; a finding may have one with the real numbers
    lesson: str
    explanation: str
    word: Word

    @property
    def summary(self) -> str:
        return self.explanation.partition("\n")[0]

    def finding(self, message: str, severity: Severity = "error", **fields: Any) -> Finding:
        """`cause` and `help` take claims or texts. A text is read in the trace, or is a possible remedy."""
        fields |= {name: fields.get(name) or getattr(self, name) for name in ("kind", "help", "lesson")}
        fields["causes"] = as_claims(fields.pop("cause", ()), "read")
        fields["advice"] = as_claims(fields.pop("help"), "possible")
        return Finding(rule=self.name, severity=severity, message=message, **fields)


def rule(kind: Kind, help: str, lesson: str = "") -> Callable[[Word], Rule]:
    """Make a rule of a function. Its name is that of the file, and its explanation the file's docstring."""

    def make(word: Word) -> Rule:
        name = word.__module__.rpartition(".")[2].replace("_", "-")
        return Rule(name, kind, help, lesson, inspect.getdoc(sys.modules[word.__module__]) or "", word)

    return make
