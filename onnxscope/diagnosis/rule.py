"""What a rule is: a name, an explanation, and a function from evidence to findings."""

import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Kind, Severity

Find = Callable[["Rule", Evidence], Iterable[Finding]]


@dataclass(frozen=True)
class Rule:
    name: str
    kind: Kind
    help: str  # the general advice; a finding may have one with the real numbers
    lesson: str
    explanation: str
    find: Find

    @property
    def summary(self) -> str:
        return self.explanation.partition("\n")[0]

    def finding(self, message: str, severity: Severity = "error", **fields: Any) -> Finding:
        fields |= {name: fields.get(name) or getattr(self, name) for name in ("kind", "help", "lesson")}
        return Finding(rule=self.name, severity=severity, message=message, **fields)


def rule(kind: Kind, help: str, lesson: str = "") -> Callable[[Find], Rule]:
    """Make a rule of a function. Its name is that of the file, and its explanation the file's docstring."""

    def make(find: Find) -> Rule:
        name = find.__module__.rpartition(".")[2].replace("_", "-")
        return Rule(name, kind, help, lesson, inspect.getdoc(sys.modules[find.__module__]) or "", find)

    return make
