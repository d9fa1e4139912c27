"""One report on all the calls of a block: those that failed, gave NaN, or depart from a whole call."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.checking.examination import check
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import SCHEMA, Report, Verdict
from onnxscope.diagnosis.rules.decoding_loop import finding_of
from onnxscope.engine.record import Options
from onnxscope.runtime.session import InSession
from onnxscope.watching.decoding.departures import Checked, Departure, check_loops
from onnxscope.watching.log import Log
from onnxscope.watching.records import Note
from onnxscope.watching.reopening import Lookup, reopened
from onnxscope.watching.sessions import as_it_ran

_WORST_FIRST: tuple[Verdict, ...] = ("fails", "suspect", "unknown", "healthy")
_NO_EVIDENCE = cast(Evidence, None)
_FIXED = (
    "a state of fixed size goes from call to call, and only a cache that grows is held against a whole call"
)


@dataclass(frozen=True, repr=False)
class BlockReport(Report):
    """Its evidence is that of the first call with a finding, and None if no call was stepped through."""

    summary: str = ""

    @property
    def headline(self) -> str:
        return self.summary

    @property
    def providers(self) -> list[str]:
        return super().providers if self.evidence else []

    def to_dict(self) -> dict[str, Any]:
        if self.evidence:
            return super().to_dict()
        findings = [finding.to_dict() for finding in self.findings]
        found = {"schema": SCHEMA, "verdict": self.verdict, "findings": findings, "remarks": self.remarks}
        unknown = dict.fromkeys(("runtime", "runtime_message", "working_shapes", "agreement"))
        return found | unknown | {"providers": [], "inputs_generated": False}


class Loops:
    """The check of a block's decoding loops. It is made again only once there are new calls."""

    def __init__(self, log: Log) -> None:
        self._log, self._made_for = log, -1
        self.checked = Checked()

    def check(self, options: Options | None = None) -> Checked:
        log = self._log
        count, turns = log.turns_so_far()
        if count != self._made_for or options:
            self.checked = check_loops(turns, self._feeds, options or {})
            self._made_for = count
            self._remark_on_the_rest()
            log.mark(
                self._departing(), self.checked.agreeing + self.checked.rightly_fed, self.checked.remarks
            )
        return self.checked

    def _feeds(self, index: int) -> dict[str, Any] | None:
        note = self._log.get(index)
        return note.feeds if note else None

    def _remark_on_the_rest(self) -> None:
        if lost := self._log.turns.lost:
            calls = words.count(lost, "call")
            self.checked.notes.append(f"not checked: {calls} with a cache, for which memory= had no room")
        if self._log.turns.has_fixed_state:
            self.checked.notes.append(f"not checked: {_FIXED}")

    def _departing(self) -> Note | None:
        departure = self.checked.departure
        if departure is None:
            return None
        note = self._log.get(departure.turn.index) or note_of(departure)
        note.departs = words.listing(departure.found.inputs, 3) or "the file"
        return note

    def departure_at(self, note: Note) -> Departure | None:
        departure = self.checked.departure
        return departure if departure and departure.turn.index == note.index else None


def note_of(departure: Departure) -> Note:
    turn = departure.turn
    inputs, outputs = tuple(turn.inputs.values()), tuple(turn.outputs.values())
    return Note(turn.index, turn.model, inputs, departure.feeds, outputs=outputs, seconds=turn.seconds)


def reopened_departure(departure: Departure) -> tuple[InSession, dict[str, Any]]:
    """Its finding tells where the feeds came from, so it needs no history."""
    model = departure.turn.model
    if departure.feeds is None:
        raise OnnxscopeError(
            f"The caches of call {departure.turn.index} were dropped. To keep more, watch again with a "
            "larger memory=."
        )
    return InSession(as_it_ran(model), model.settings), departure.feeds


def report_on_departure(departure: Departure, options: Options) -> Report:
    """The finding stands even if the call cannot be stepped through."""
    finding = finding_of(departure.found)
    with suppress(OnnxscopeError):
        report = check(*reopened_departure(departure), reference=departure.reference, **options)
        own = next((found for found in report.findings if found.rule == finding.rule), finding)
        others = [found for found in report.findings if found is not own]
        verdict: Verdict = "fails" if report.verdict == "fails" else "suspect"
        return replace(report, verdict=verdict, findings=[own, *others], remarks=[])
    return BlockReport("suspect", [finding], [], _NO_EVIDENCE, summary=f"call {departure.turn.index} departs")


def report_on_block(log: Log, loops: Loops, options: Options) -> Report:
    checked = loops.check(options)
    reports = dict(sorted(_reports(log, checked, options), key=lambda entry: entry[0]))
    verdicts = {"healthy", *(report.verdict for report in reports.values())}
    verdict = next(verdict for verdict in _WORST_FIRST if verdict in verdicts)
    findings = [_in_call(index, found) for index, report in reports.items() for found in report.findings]
    findings.sort(key=lambda finding: finding.severity == "note")
    remarks = [f"call {index}: {remark}" for index, report in reports.items() for remark in report.remarks]
    first = next(iter(reports.values()), None)
    return BlockReport(
        verdict,
        findings,
        [*remarks, *checked.remarks],
        first.evidence if first else _NO_EVIDENCE,
        first.working_inputs if first else None,
        summary=_summary(log, list(reports)),
    )


def _reports(log: Log, checked: Checked, options: Options) -> Iterator[tuple[int, Report]]:
    """An empty output may be meant, so a call that ran counts only if its check finds a fault."""
    departing = checked.departure.turn.index if checked.departure else None
    if checked.departure:
        yield checked.departure.turn.index, report_on_departure(checked.departure, options)
    odd = (note for note in (log.first_oddity, *log.notes()) if note and note.oddity)
    for note in dict.fromkeys(filter(None, (log.first_failure, log.first_nan, next(odd, None)))):
        if note.index != departing and (report := _report_on(note, log.get, options)).verdict != "healthy":
            yield note.index, report


def _report_on(note: Note, lookup: Lookup, options: Options) -> Report:
    try:
        return check(*reopened(note, lookup), **options)
    except OnnxscopeError as error:
        verdict: Verdict = "fails" if note.error else "suspect" if note.has_nan else "unknown"
        return BlockReport(verdict, [], [f"{note.trouble.rstrip('.')}. {error}"], _NO_EVIDENCE)


def _in_call(index: int, finding: Finding) -> Finding:
    is_said = finding.message.startswith(f"Call {index},")
    return finding if is_said else replace(finding, message=f"In call {index}: {finding.message}")


def _summary(log: Log, faulty: list[int]) -> str:
    calls = words.count(log.count, "call")
    if faulty:
        which = words.listing([f"call {index}" for index in faulty])
        failed = f"; {log.failures:,} failed in all" * (log.failures > 1)
        return f"{calls}, with a fault in {which}{failed}"
    return f"{calls}, and no check found a fault" if log.count else "no call was made"
