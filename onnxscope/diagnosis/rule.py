"""What a rule is: an explanation, a finder that yields symptoms, and a function that words one symptom."""

import inspect
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

from onnxscope.base.claims import as_claims
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Kind, Place, Severity
from onnxscope.diagnosis.like_symptoms import follow_the_first
from onnxscope.trace.steps import Step

Word = Callable[["Rule", Evidence, Any], Finding]  # the last is the facts of a symptom


@dataclass(frozen=True)
class Rule:
    name: str
    kind: Kind
    help: str  # the general advice, if any says something; a finding may have one with the real numbers
    lesson: str
    explanation: str
    word: Word
    # Of a length in the feeds. Failures with one complaint about the very same numbers are one fault.
    complaint: Literal["too long", "too short", ""] = ""
    only_for: str = ""  # the runtime that a note concerns; on any other, it is told only on request
    is_about_file: bool = False  # as a whole, so it is told before the failures of steps

    @property
    def summary(self) -> str:
        return self.explanation.partition("\n")[0]

    def finding(self, message: str, severity: Severity = "error", **fields: Any) -> Finding:
        """`cause` and `help` take claims or texts. A text is read in the trace, or is a possible remedy.

        The kind, the help and the lesson are the rule's, unless they are given. An empty lesson means none.
        `place` is the symptom and the origin in one.
        """
        if "place" in fields:
            fields["symptom"] = fields["origin"] = fields.pop("place")
        causes = as_claims(fields.pop("cause", ()), "read")
        advice = as_claims(fields.pop("help", ""), "possible") or as_claims(self.help, "possible")
        fields = {"kind": self.kind, "lesson": self.lesson} | fields
        return Finding(self.name, severity=severity, message=message, advice=advice, causes=causes, **fields)


def rule(
    kind: Kind, help: str = "", lesson: str = "", module: str = "", **traits: Any
) -> Callable[[Word], Rule]:
    """Make a rule of a function. Its name is that of the file, and its explanation the file's docstring.

    A rule that takes its family's words as they are names its own `module`.
    """

    def make(word: Word) -> Rule:
        home = sys.modules[module or word.__module__]
        name = home.__name__.rpartition(".")[2].replace("_", "-")
        return Rule(name, kind, help, lesson, inspect.getdoc(home) or "", word, **traits)

    return make


@dataclass(frozen=True)
class Symptom:
    rule: str  # the rule that words it
    facts: Any  # what that rule is given
    steps: tuple[Step | None, ...] = ()  # the steps whose failure or wrong result it accounts for
    explains_plain_run: bool = False  # whether it is why the plain run failed, although no step did
    unfollowed: tuple[Place, ...] = ()  # the rest of very many like symptoms


@dataclass(frozen=True)
class Explained:
    """What symptoms of a higher priority account for."""

    steps: frozenset[Step] = frozenset()
    plain_run: bool = False

    def after(self, symptoms: Iterable[Symptom]) -> "Explained":
        found = list(symptoms)
        steps = self.steps.union(step for symptom in found for step in symptom.steps if step)
        return Explained(steps, self.plain_run or any(symptom.explains_plain_run for symptom in found))

    def others(self, failures: Iterable[Step]) -> list[Step]:
        return [step for step in failures if step not in self.steps]


def first_of_many(placed: Iterable[tuple[Place, Symptom]]) -> Iterator[Symptom]:
    """For a finder of one rule whose wording follows each symptom back."""
    for (_, symptom), later in follow_the_first(placed, lambda pair: pair[0].op, lambda pair: pair):
        steps = (*symptom.steps, *(step for _, other in later for step in other.steps))
        yield replace(symptom, steps=steps, unfollowed=tuple(place for place, _ in later))
