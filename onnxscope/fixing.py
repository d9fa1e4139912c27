"""What `onnxscope fix` does: free frozen sizes, keep the suggested fixes that cure, and save the model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxscope import words
from onnxscope.debugger import Debugger, debug
from onnxscope.engine.record import prepare
from onnxscope.examination import repairing
from onnxscope.experiments import editing
from onnxscope.inputs.expected import read_expected
from onnxscope.inputs.feeds import read_feeds
from onnxscope.repair.agreement import first_difference
from onnxscope.repair.trial import Trial
from onnxscope.repair.workshop import DeclinedError, References, Repair
from onnxscope.workbench.workbench import Workbench

_MOST_LINES = 12


@dataclass
class FixResult:
    """What was tried, and what came of it."""

    output: Path | None  # where the user asked for the model
    trials: list[Trial] = field(default_factory=list)
    model_changed: bool = False
    input_changes: list[str] = field(default_factory=list)  # the cures that change the inputs
    verdict_with_cures: str = ""
    verdict: str = ""  # the same, but of a saved model it is always that on the inputs as given
    saved: Path | None = None
    repair: Repair | None = None
    declined: str = ""  # why frozen sizes were not freed
    contradiction: str = ""  # how the outputs differ from the expected ones
    verified: bool = False  # whether the numbers on these inputs were checked

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "verdict": self.verdict,
            "trials": [trial.to_dict() for trial in self.trials],
            "input_changes": self.input_changes,
            "saved": self.saved and str(self.saved),
            "verified": self.verified,
            "changes": self.repair.changes if self.repair else [],
            "checks": self.repair.checks if self.repair else [],
            "doubts": self.repair.doubts if self.repair else [],
            "declined": self.declined or None,
            "contradiction": self.contradiction or None,
        }

    def lines(self) -> list[str]:
        tried = [str(trial) for trial in self.trials]
        if self.repair:
            tried[1:1] = map(words.plain, self._repair_lines(self.repair))
        if self.declined:
            tried.insert(0, words.plain(f"Its frozen sizes cannot be freed: {self.declined}."))
        last = filter(None, [self._verdict_text(), self._numbers_text(), self._saving_text()])
        return [*(tried or ["No finding has a mechanical fix."]), words.plain(" ".join(last))]

    def _repair_lines(self, repair: Repair) -> list[str]:
        changes = repair.changes[:_MOST_LINES]
        if more := len(repair.changes) - len(changes):
            changes.append(f"and {more} more, which --json lists")
        parts = {"changed": changes, "checked": repair.checks, "doubt": repair.doubts}
        return [f"  {'' if at else head:<9}{line}" for head in parts for at, line in enumerate(parts[head])]

    def _numbers_text(self) -> str:
        if self.contradiction:
            return f"The outputs contradict the expected ones: {self.contradiction}."
        if self.verified:
            return "Its numbers on these inputs are verified."
        return "Its numbers at this size are unverified; check them with --expected." if self.repair else ""

    def _verdict_text(self) -> str:
        if not self.input_changes:
            return f"Verdict: {self.verdict}."
        changed = f"{self.verdict_with_cures} with changed inputs ({words.listing(self.input_changes)})"
        if self.saved:
            return f"Verdict: {self.verdict} on the inputs as given, and {changed}."
        return f"Verdict: {changed}."

    def _saving_text(self) -> str:
        if self.saved:
            return f"Saved to {self.saved}."
        if not self.output:
            return ""
        if self.contradiction:
            return "Nothing was written."
        if self.input_changes and self.verdict == "healthy":
            return "The fault is in the inputs and the model needs no change, so nothing was written."
        return "No fix cures the model, so nothing was written."


def fix_model(
    model: str, inputs: Any, options: Any, output: Path | None, overwrite: bool, good: Any, expected: Any
) -> FixResult:
    """Apply what cures. The model is written if that edited it, unless it contradicts `expected`."""
    result, bench = FixResult(output), Workbench(prepare(model, inputs, options), tries=False)
    with Debugger(bench) as debugger:
        given, references = debugger.trace.feeds.given, _references(bench, good, expected)
        _free_sizes(bench, references, result)
        _try_fixes(debugger, result)
        _check_numbers(bench, references, result)
        result.verdict = result.verdict_with_cures = debugger.report.verdict
        if output and result.model_changed and not result.contradiction:
            result.saved = debugger.save_model(output, overwrite=overwrite)
    if result.saved and result.input_changes:
        with debug(result.saved, given, tries=False, **options) as debugger:
            result.verdict = debugger.report.verdict
    return result


def _references(bench: Workbench, good: Any, expected: Any) -> References:
    model, limits = bench.trace.model, bench.trace.backend.limits
    return References(
        None if good is None else read_feeds(good, model, {}, 0, limits).values,
        None if expected is None else read_expected(expected, model, limits),
    )


def _free_sizes(bench: Workbench, references: References, result: FixResult) -> None:
    report = bench.wait()
    if any(finding.fix and finding.fix.repair_feeds for finding in report.findings):
        return  # the fault is in the inputs
    try:
        repair = repairing.repair(bench.recorder, report, references)
    except DeclinedError as refusal:
        result.declined = str(refusal)
        return
    if repair:
        bench.edit(lambda recorder: editing.fork(recorder, repair.description, repair.edits))
        after = bench.wait()
        left = (
            "" if after.verdict == "healthy" or not after.findings else f" But: {after.findings[0].message}."
        )
        result.trials.append(Trial(repair.description, "cures", f"It now runs at this size.{left}", after))
        result.repair, result.model_changed = repair, True


def _check_numbers(bench: Workbench, references: References, result: FixResult) -> None:
    if not references.expected:
        cures = [trial for trial in result.trials if trial.outcome == "cures"]
        result.verified = bool(result.repair and result.repair.verified and len(cures) == 1)
    elif outputs := repairing.plain_outputs(bench.recorder, bench.wait()):
        result.contradiction = first_difference(bench.trace.model, outputs, references.expected)
        result.verified = not (result.contradiction or result.input_changes)


def _try_fixes(debugger: Debugger, result: FixResult) -> None:
    """Try each fix once, those that come to light after a cure too, and undo all that do not cure."""
    while True:
        tried = {trial.fix for trial in result.trials}
        findings = debugger.report.findings
        finding = next(
            (found for found in findings if found.fix and found.fix.description not in tried), None
        )
        if finding is None or finding.fix is None:
            return
        trial = debugger.try_fix(finding)
        result.trials.append(trial)
        if trial.outcome != "cures":
            debugger.undo()
            continue
        if finding.fix.edits:
            result.model_changed = True
        if finding.fix.repair_feeds:
            result.input_changes.append(trial.fix)
