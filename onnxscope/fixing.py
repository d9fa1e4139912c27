"""What `onnxscope fix` does: try every suggested fix, keep those that cure, and save the edited model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxscope import words
from onnxscope.debugger import Debugger, debug
from onnxscope.repair.trial import Trial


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

    def to_dict(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "verdict": self.verdict,
            "trials": [trial.to_dict() for trial in self.trials],
            "input_changes": self.input_changes,
            "saved": self.saved and str(self.saved),
        }

    def lines(self) -> list[str]:
        tried = [str(trial) for trial in self.trials] or ["No finding has a mechanical fix."]
        return [*tried, words.plain(f"{self._verdict_text()} {self._saving_text()}".strip())]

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
        if self.input_changes and self.verdict == "healthy":
            return "The fault is in the inputs and the model needs no change, so nothing was written."
        return "No fix cures the model, so nothing was written."


def fix_model(model: str, inputs: Any, options: Any, output: Path | None, overwrite: bool) -> FixResult:
    """Apply the fixes that cure. The model is written to `output` only if one of them edited it."""
    result = FixResult(output)
    with debug(model, inputs, tries=False, **options) as debugger:
        given = debugger.trace.feeds.given
        _try_fixes(debugger, result)
        result.verdict = result.verdict_with_cures = debugger.report.verdict
        if output and result.model_changed:
            result.saved = debugger.save_model(output, overwrite=overwrite)
    if result.saved and result.input_changes:
        with debug(result.saved, given, tries=False, **options) as debugger:
            result.verdict = debugger.report.verdict
    return result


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
