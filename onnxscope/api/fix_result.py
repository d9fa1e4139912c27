"""What `onnxscope fix` tried and what came of it, as text and as JSON."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxscope.base import words
from onnxscope.diagnosis.fix import Fix
from onnxscope.trials.judge import Trial


@dataclass
class FixResult:
    output: Path | None  # where the user asked for the model
    inputs_output: Path | None  # and for the inputs
    trials: list[Trial] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)  # a sentence on each repair that cannot be made
    verdict_with_cures: str = ""
    verdict: str = ""  # the same, but of a saved model it is always that on the inputs as given
    saved: Path | None = None
    saved_inputs: Path | None = None
    contradiction: str = ""  # how the outputs differ from the expected ones
    verified: bool = False  # whether the numbers on these inputs were checked
    inputs_are_generated: bool = False
    has_expected: bool = False  # whether expected outputs were given
    gives_expected: bool = False  # whether a run gave them, also on changed inputs

    @property
    def cures(self) -> list[Fix]:
        return [trial.applied for trial in self.trials if trial.outcome == "cures"]

    @property
    def input_changes(self) -> list[str]:
        return [fix.description for fix in self.cures if fix.repair_feeds]

    def to_dict(self) -> dict[str, Any]:
        cures = self.cures
        return {
            "schema": 1,
            "verdict": self.verdict,
            "trials": [trial.to_dict() for trial in self.trials],
            "input_changes": self.input_changes,
            "saved": self.saved and str(self.saved),
            "saved_inputs": self.saved_inputs and str(self.saved_inputs),
            "verified": self.verified,
            "changes": [line for fix in cures if fix.edits for line in fix.changes or [fix.description]],
            "checks": [line for fix in cures for line in fix.checks],
            "doubts": [line for fix in cures for line in fix.doubts],
            "caveats": list(dict.fromkeys(fix.caveat for fix in cures if fix.caveat)),
            "node_block_list": [name for fix in cures for name in fix.node_block_list],
            "declined": " ".join(self.refusals) or None,
            "contradiction": self.contradiction or None,
        }

    def lines(self) -> list[str]:
        tried = [*(line for trial in self.trials for line in trial.lines()), *map(words.plain, self.refusals)]
        last = [self._verdict_text(), self._numbers_text(), self._model_text(), self._inputs_text()]
        return [*(tried or [self._untried_text()]), words.plain(" ".join(filter(None, last)))]

    def _untried_text(self) -> str:
        if self.verdict != "healthy":
            advice = "" if self.inputs_output else " --save-inputs looks for inputs that work."
            return f"No finding has a mechanical fix.{advice}"
        if self.contradiction:
            return "No fault was found that onnxscope can repair."
        if self.inputs_are_generated:
            return "No fault was found on generated inputs. Give inputs that fail, or sizes with --dim."
        return "No fault was found."

    def _verdict_text(self) -> str:
        if not self.input_changes and self.contradiction and self.verdict == "healthy":
            return "It runs."
        if not self.input_changes:
            return f"Verdict: {self.verdict}."
        changed = f"{self.verdict_with_cures} with changed inputs ({words.listing(self.input_changes)})"
        if self.saved:
            return f"Verdict: {self.verdict} on the inputs as given, and {changed}."
        return f"Verdict: {changed}."

    def _numbers_text(self) -> str:
        if self.contradiction:
            return f"The outputs contradict the expected ones: {self.contradiction}."
        if self.verified:
            against = "" if self.has_expected else " against the original file"
            return f"Its numbers on these inputs are verified{against}."
        if self.gives_expected:
            return "On the changed inputs, it gives the expected outputs."
        if self.has_expected:
            return "It was not held against the expected outputs." if self.cures else ""
        is_repaired = any(fix.changes for fix in self.cures) and self.verdict_with_cures != "fails"
        return "Check its numbers with --expected." if is_repaired else ""

    def _model_text(self) -> str:
        if self.saved and self.verdict_with_cures == "fails":
            return f"Saved to {self.saved}, though it still fails."
        if self.saved:
            return f"Saved to {self.saved}."
        if not self.output:
            return ""
        if self.contradiction:
            return "Nothing was written."
        unwritten = "no model was written" if self.saved_inputs else "nothing was written"
        if self.input_changes and self.verdict == "healthy" and not self.refusals:
            return f"The fault is in the inputs and the model needs no change, so {unwritten}."
        if self.verdict == "healthy" and not (self.trials or self.refusals):
            return "Nothing was changed, so nothing was written."
        return f"No fix cures the model, so {unwritten}."

    def _inputs_text(self) -> str:
        if self.saved_inputs:
            return f"Saved the changed inputs to {self.saved_inputs}."
        if self.inputs_output:
            return "No inputs were written." if self.input_changes else "The inputs were not changed."
        return "--save-inputs writes the changed inputs." if self.input_changes else ""
