"""Which notes are folded to one line, because they are about other runtimes and not about the fault."""

from onnxscope.base import words
from onnxscope.diagnosis.finding import Finding


def asides(findings: list[Finding]) -> list[Finding]:
    """The portability notes that concern no fault. One that names no node is about this run, and stays."""
    faults = [finding for finding in findings if finding.severity != "note"]
    notes = [f for f in findings if f.severity == "note" and f.kind == "portability" and f.symptom]
    return [note for note in notes if not any(_concerns(note, fault) for fault in faults)]


def _concerns(note: Finding, fault: Finding) -> bool:
    """Whether a node of the note is where the fault begins or shows, or takes its empty tensor."""
    nodes = {place.spec for place in (fault.origin, *fault.other_origins, *fault.symptoms) if place}
    empties = {value for route in fault.routes for value in route if value.is_empty}
    return any(
        place.spec in nodes or (place.step and empties.intersection(place.step.inputs))
        for place in note.symptoms
    )


def in_one_line(notes: list[Finding]) -> str:
    rules = ", ".join(dict.fromkeys(note.rule for note in notes))
    return f"{words.count(len(notes), 'portability note')} ({rules})"
