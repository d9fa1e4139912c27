"""A symptom that has been classified, and what the symptoms so far account for."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from onnxscope.diagnosis.crowds import follow_the_first
from onnxscope.diagnosis.finding import Place
from onnxscope.trace.steps import Step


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
