"""The verdict and the findings, as HTML."""

from typing import Any

from onnxscope import words
from onnxscope.diagnosis import asides
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.remarks import caveats
from onnxscope.diagnosis.report import Report
from onnxscope.render.markup import Markup, button, join, tag

_SIGNS = {
    "healthy": "✔",
    "suspect": "▲",
    "fails": "✖",
    "error": "✖",
    "warning": "▲",
    "note": "●",
    "unknown": "?",
}
_WORKING = "Put the shapes that report.working_inputs gives beside these"
_BRIEF = 330  # characters


def _frame(state: str, *content: Any) -> Markup:
    return tag(
        "div",
        tag("span", _SIGNS.get(state, ""), cls="os-sign", aria_hidden="true"),
        *content,
        cls=f"os-verdict os-{state}",
        data_verdict=state,
    )


def recording(name: str, fraction: float, detail: str, paused: bool) -> Markup:
    head = tag("b", f"{'Paused' if paused else 'Recording'} {name}")
    text = tag("div", head, f" · {detail}", paused and " · Step or Continue records more", cls="os-words")
    return _frame("recording", text, tag("progress", value=f"{fraction:.3f}", max=1))


def trouble(message: str) -> Markup:
    return _frame("fails", tag("div", tag("b", "The recording stopped"), tag("p", message), cls="os-words"))


def _briefly(cause: tuple[str, ...]) -> str:
    """As much as fits in three lines. The first lines say what happened, and the last where it began."""
    whole = "; ".join(cause)
    return whole if len(whole) <= _BRIEF or len(cause) <= 3 else "; ".join((*cause[:2], cause[-1]))


def banner(report: Report, finding: Finding | None, live: bool = True, can_compare: bool = False) -> Markup:
    if finding is None:
        notes = words.count(len(report.findings), "note") + " under Findings" if report.findings else ""
        remarks = " · ".join(filter(None, [*report.remarks, notes]))
        return _frame(
            report.verdict,
            tag(
                "div", tag("b", f"Healthy: {report.headline}"), remarks and tag("p", remarks), cls="os-words"
            ),
        )
    at = report.findings.index(finding)
    more = sum(other.severity != "note" for other in report.findings) - (finding.severity != "note")
    text = tag(
        "div",
        tag("b", finding.message),
        finding.cause and tag("p", tag("strong", "Why: "), _briefly(finding.cause), "."),
        tag("p", tag("strong", "Help: "), finding.help, "."),
        [tag("p", remark, cls="os-dim") for remark in caveats(report.evidence.trace)],
        cls="os-words",
    )
    actions = [
        finding.origin and button("Go to origin", "finding", at=at),
        finding.fix and button("Try the fix", "fix", title=finding.fix.description, at=at),
        can_compare and button("Show working shapes", "compare_working", title=_WORKING),
        more > 0 and button(f"{more} more", "tab", name="findings"),
    ]
    state = report.verdict if finding.severity != "note" else "note"
    return _frame(state, text, live and tag("div", actions, cls="os-actions"))


def findings(report: Report, chosen: Finding | None = None, live: bool = True) -> Markup:
    folded = report.folded
    cards = [_card(report, finding, chosen, live) for finding in report.unfolded]
    if folded:
        line = tag("summary", asides.in_one_line(folded))
        inside = [_card(report, note, chosen, live) for note in folded]
        cards.append(tag("details", line, inside, cls="os-notes", open=chosen in folded))
    remarks = [tag("p", remark, cls="os-dim") for remark in report.remarks]
    return join([cards or tag("p", "No findings."), remarks])


def _card(report: Report, finding: Finding, chosen: Finding | None, live: bool) -> Markup:
    at = report.findings.index(finding)
    chip = tag("span", f"{_SIGNS[finding.severity]} {finding.rule}", cls=f"os-chip os-{finding.severity}")
    message = button(finding.message, "finding", cls="os-link", at=at) if live else finding.message
    rows = [(label, line) for label, line in finding.rows() if not (live and label == "fix")]
    actions = [
        _link(finding.origin, "Origin"),
        _link(finding.symptom, "Symptom"),
        finding.fix and button(f"Try: {finding.fix.description}", "fix", at=at),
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
