"""The verdict and the findings, as HTML."""

import re
from typing import Any

from onnxscope.base import words
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.remarks import caveats
from onnxscope.diagnosis.report import Report, in_one_line
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.render.notices import hint

_SIGNS = {
    "healthy": "✔",
    "suspect": "▲",
    "fails": "✖",
    "error": "✖",
    "warning": "▲",
    "note": "●",
    "unknown": "?",
    "hidden": "?",
}
_WORKING = "Put the shapes that report.working_inputs gives beside these"
_CLAUSE_END = re.compile(r"; (?![^(]*\))")  # outside brackets
_MOST_REASONS = 3  # lines under one label; Findings has them all
_VERDICTS = {
    "fails": "fails",
    "suspect": "runs, but is suspect",
    "unknown": "has no verdict",
    "healthy": "is healthy",
}


def _frame(state: str, *content: Any) -> Markup:
    sign = tag("span", _SIGNS.get(state, ""), cls="os-sign", aria_hidden="true")
    return tag("div", sign, content, cls=f"os-verdict os-{state}", data_verdict=state)


def recording(name: str, fraction: float, detail: str, paused: bool) -> Markup:
    head = tag("b", f"{'Paused' if paused else 'Recording'} {name}")
    detail = detail.replace("\n", " ")
    text = tag("div", head, f" · {detail}", paused and " · Step or Continue records more", cls="os-words")
    return _frame("recording", text, tag("progress", value=f"{fraction:.3f}", max=1))


def is_hidden(name: str) -> str:
    return f"The diagnosis of {words.shorten(name, 60)} is hidden."


def hidden(name: str) -> Markup:
    """It looks the same for a healthy model and for one that fails."""
    text = tag(
        "div", tag("b", is_hidden(name)), " Step through the run, and see what you find.", cls="os-words"
    )
    return _frame(
        "hidden", text, tag("div", button("Show the diagnosis", "show_diagnosis"), cls="os-actions")
    )


def trouble(message: str) -> Markup:
    return _frame("fails", tag("div", tag("b", "The recording stopped"), tag("p", message), cls="os-words"))


def banner(report: Report, finding: Finding | None, live: bool = True, can_compare: bool = False) -> Markup:
    """A note that is chosen under Findings does not replace a fault, or a verdict."""
    faults = [other for other in report.findings if other.severity != "note"]
    fault = finding if finding in faults else next(iter(faults), None)
    if fault is None:
        return _frame(report.tone, _without_a_fault(report, live))
    lead, rows = told(fault)
    details = tag("dl", [_row(label, line) for label, line in rows])
    remarks = [hint(remark) for remark in caveats(report.evidence)]
    text = tag("div", _model(report), tag("b", lead), details, remarks, cls="os-words")
    at, more = report.findings.index(fault), len(faults) - 1
    actions = [
        fault.origin and button("Go to origin", "finding", at=at),
        fault.fix and button("Try the fix", "fix", title=fault.fix.description, at=at),
        can_compare and button("Show working shapes", "compare_working", title=_WORKING),
        button(words.count(more, "more fault") if more else "Details", "tab", name="findings"),
    ]
    return _frame(report.verdict, text, live and tag("div", actions, cls="os-actions"))


def _row(label: str, line: str) -> list[Markup]:
    """A narrow widget shows only the first line under each label."""
    further = None if label else "os-further"
    return [tag("dt", label, cls=further), tag("dd", line, cls=further)]


def _model(report: Report) -> Markup:
    trace = report.evidence.trace
    name = words.shorten(trace.model.name, 60) + " (edited)" * bool(trace.changes)
    is_unfinished = trace.was_stopped and report.evidence.plain is None and report.verdict == "suspect"
    verdict = "was stopped before its end" if is_unfinished else _VERDICTS[report.verdict]
    return tag("p", f"{name} {verdict}", cls="os-model")


def _without_a_fault(report: Report, live: bool) -> Markup:
    notes = [f"{words.count(len(report.findings), 'note')} under Findings"] if report.findings else []
    # The graph marks what differs from the reference, so the banner must say why that is no fault.
    flips = [
        f"{note.message}. It begins in {note.cause[0]}."
        for note in report.findings
        if note.module is not None
    ]
    if live and report.tone == "healthy":
        return _one_line(report.lead, [*flips, *notes, *report.remarks])
    remarks = [*flips, *report.remarks, *notes]
    return tag("div", tag("b", report.lead), [tag("p", remark) for remark in remarks], cls="os-words")


def _one_line(lead: str, remarks: list[str]) -> Markup:
    """What does not fit is cut off, until a click unfolds it."""
    line = tag("summary", tag("b", lead), [[" ", tag("span", remark)] for remark in remarks])
    return tag("details", line, cls="os-words os-one-line")


def told(fault: Finding) -> tuple[str, list[tuple[str, str]]]:
    """One sentence on where it begins, and labelled lines on the rest."""
    lead, then, why = fault.message, [], list(fault.cause)
    if fault.module is not None:  # Its first line is one sentence, whatever the module is called.
        lead, then, why = f"The fault begins in {why[0]}", [fault.message], why[1:_MOST_REASONS]
    elif fault.names_origin:
        beginning, *reasons = why.pop(0).split("; ")
        lead, then, why = f"The fault begins at {beginning}", [fault.message], [*reasons, *why]
    advice = _CLAUSE_END.split(fault.help) if fault.help else []
    sections = {"Then": then, "Why": why[:_MOST_REASONS], "Help": advice[:_MOST_REASONS]}
    if fault.written:  # The reason and the user's own line come before the output.
        sections = {"Why": sections["Why"], "Code": [fault.written]} | sections
    if fault.one_of_many:
        sections["Also"] = [fault.one_of_many]
    return f"{lead}.", words.labelled(sections)


def findings(report: Report, chosen: Finding | None = None, live: bool = True) -> Markup:
    folded = report.folded
    cards = [_card(report, finding, chosen, live) for finding in report.unfolded]
    if folded:
        line = tag("summary", in_one_line(folded))
        inside = [_card(report, note, chosen, live) for note in folded]
        cards.append(tag("details", line, inside, cls="os-notes", open=chosen in folded))
    return join(cards or tag("p", "No findings."), [hint(remark) for remark in report.remarks])


def _card(report: Report, finding: Finding, chosen: Finding | None, live: bool) -> Markup:
    at = report.findings.index(finding)
    chip = tag("span", f"{_SIGNS[finding.severity]} {finding.rule}", cls=f"os-chip os-{finding.severity}")
    message = button(finding.message, "finding", cls="os-link", at=at) if live else finding.message
    rows = [(label, line) for label, line in finding.rows() if not (live and label == "fix")]
    actions = [
        _link(finding.origin, "Origin"),
        _link(finding.symptom, "Symptom"),
        finding.fix and button(f"Apply: {finding.fix.description}", "fix", at=at),
    ]
    return tag(
        "section",
        tag("h4", chip, " ", message),
        tag("dl", [[tag("dt", label), tag("dd", line)] for label, line in rows]),
        tag("div", live and actions, cls="os-row"),
        cls="os-finding" + (" os-chosen" if finding is chosen else ""),
    )


def _link(place: Place | None, word: str) -> Markup | None:
    if place is None:
        return None
    label = f"{word}: {words.shorten(place.node, 28)}"
    return button(label, "reveal", node=place.spec.id, step=place.step and place.step.index)
