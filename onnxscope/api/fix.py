"""`onnxscope.fix`: repair a model, and say how far the result can be trusted."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.files import writing
from onnxscope.checking.chain import Chain
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.engine.record import Options
from onnxscope.inputs.feeds import as_npz, require_npz
from onnxscope.model.save import save
from onnxscope.runtime.backend import PathLike
from onnxscope.trials.case import References
from onnxscope.trials.judge import Trial
from onnxscope.trials.starting import start

_TO_VERIFY = (
    "To verify it, give the original code or its outputs, on inputs whose rows differ, "
    "as --reference, --expected or reference=."
)


def fix(
    model: Any,
    inputs: Any = None,
    reference: Any = None,
    good: Any = None,
    *,
    change_inputs: bool = False,
    **options: Unpack[Options],
) -> "FixResult":
    """Repair a model for these inputs. Nothing is written until you call `save` on the result.

    `reference` is what `check` takes as one, and verifies the numbers. `good` gives
    inputs of the export's size. With `change_inputs`, it looks for inputs that work if no repair helps.
    """
    recorder = start(model, inputs, options)
    with recorder.trace:
        chain = Chain(recorder, References.of(recorder.trace, reference, good))
        chain.run(change_inputs)
    return FixResult(chain)


@dataclass(repr=False)
class FixResult:
    """What `fix` has done. Print it."""

    _chain: Chain
    saved: Path | None = field(default=None, init=False)
    saved_inputs: Path | None = field(default=None, init=False)

    @property
    def trials(self) -> list[Trial]:
        return self._chain.trials

    @property
    def report(self) -> Report:
        """On the model and the inputs with all their cures."""
        return self._chain.report

    @property
    def verdict(self) -> str:
        """Of a repaired model it is always that on the inputs as given."""
        return self._chain.verdict_as_given or self.report.verdict

    @property
    def repaired(self) -> bool:
        """Whether a cure has changed the model, and the reference does not contradict the result."""
        return any(fix.edits for fix in self._cures) and not self._chain.contradiction

    @property
    def verified(self) -> bool:
        return self._chain.is_verified

    @property
    def trusted(self) -> bool:
        """Whether `save` writes it: its numbers are verified, or its cures keep their promises."""
        return self.repaired and not self._chain.distrust

    @property
    def declined(self) -> str | None:
        return " ".join(self._chain.refusals) or None

    @property
    def contradiction(self) -> str | None:
        return self._chain.contradiction or None

    @property
    def input_changes(self) -> list[str]:
        return [fix.description for fix in self._cures if fix.repair_feeds]

    @property
    def files(self) -> list[Path]:
        """Those that were read. Only the model's own may be replaced, and only by the repaired model."""
        return self._chain.examined_files

    @property
    def _cures(self) -> list[Fix]:
        return self._chain.cures

    def save(self, path: PathLike, *, unverified: bool = False, overwrite: bool = False) -> Path:
        """Write the repaired model. One that cannot be trusted is refused, unless `unverified` is True."""
        if not self.repaired:
            raise OnnxscopeError(f"There is no repaired model to save. {self.lines()[-1]}")
        if not (self.trusted or unverified):
            why = f"{self._numbers_text()} save(path, unverified=True) writes it anyway."
            raise OnnxscopeError(words.plain(f"Nothing was written. {why}"))
        model, target = self.report.evidence.model, Path(path).expanduser()
        save(model.proto, model, target, overwrite, self._chain.references.files)
        self.saved = target
        return target

    def save_inputs(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the inputs with their cures, as an .npz file."""
        feeds, target = self.report.evidence.trace.feeds.given, Path(path).expanduser()
        require_npz(feeds)
        with writing(target, overwrite, self.files) as file:
            file.write(as_npz(feeds))
        self.saved_inputs = target
        return target

    def to_dict(self) -> dict[str, Any]:
        cures = self._cures
        return {
            "schema": 1,
            "verdict": self.verdict,
            "trials": [trial.to_dict() for trial in self.trials],
            "input_changes": self.input_changes,
            "saved": self.saved and str(self.saved),
            "saved_inputs": self.saved_inputs and str(self.saved_inputs),
            "verified": self.verified,
            "trusted": self.trusted,
            "changes": [line for fix in cures if fix.edits for line in fix.changes or [fix.description]],
            "checks": [line for fix in cures for line in fix.checks],
            "doubts": [line for fix in cures for line in fix.doubts if not self.verified],
            "caveats": list(dict.fromkeys(fix.caveat for fix in cures if fix.caveat)),
            "node_block_list": [name for fix in cures for name in fix.node_block_list],
            "declined": self.declined,
            "contradiction": self.contradiction,
        }

    def lines(self) -> list[str]:
        done = [*(line for trial in self.trials for line in trial.lines()), *self._chain.refusals]
        last = " ".join(filter(None, [self._verdict_text(), self._numbers_text()]))
        return [words.plain(line) for line in (*(done or [self._nothing_text()]), last)]

    def __repr__(self) -> str:
        return "\n".join(self.lines())

    def _nothing_text(self) -> str:
        if self.verdict != "healthy":
            return "No finding has a mechanical fix."
        if self.contradiction:
            return "No fault was found that onnxscope can repair."
        if self.report.evidence.trace.feeds.generated:
            return "No fault was found on generated inputs. Give inputs that fail, or sizes with --dim."
        return "No fault was found."

    def _verdict_text(self) -> str:
        verdict = self.report.verdict
        if verdict == "healthy" and not self.input_changes and (self.contradiction or self._chain.distrust):
            return "It runs."
        if not self.input_changes:
            return f"Verdict: {verdict}."
        changed = f"{verdict} with changed inputs ({words.listing(self.input_changes)})"
        if self.repaired:
            return f"Verdict: {self.verdict} on the inputs as given, and {changed}."
        return f"Verdict: {changed}."

    def _numbers_text(self) -> str:
        chain, reference = self._chain, self._chain.references.reference
        who = reference.who if reference and reference.takes_other_feeds else ""
        agreement = self.report.evidence.agreement
        if self.contradiction and who:
            where = "With the same reference, check looks for where they part."
            return f"The outputs differ from those of {who}: {self.contradiction}. {where}"
        if self.contradiction:
            return f"The outputs contradict the expected ones: {self.contradiction}."
        if chain.distrust:
            advice = f" {_TO_VERIFY}" if self.report.verdict != "fails" and not who else ""
            return f"{chain.distrust[0].upper()}{chain.distrust[1:]}.{advice}"
        if self.verified:
            against = (who and f" against {who}") if chain.is_settled else " against the original file"
            if any(fix.promise == "spelling" for fix in self._cures):
                against += ", in the browser and on the CPU"
            return f"Its numbers on these inputs are verified{against}."
        if chain.is_settled:
            outcome = f"agrees with {who}" if who else "gives the expected outputs"
            return f"On the changed inputs, it {outcome}."
        if agreement and agreement.refusal:
            return f"{agreement.refusal.rstrip('.')}."
        if reference and agreement is None:
            return "The expected outputs belong to the inputs as given, so they were not compared."
        return self._promise_text() if self.repaired else ""

    def _promise_text(self) -> str:
        if any(fix.promise == "guard" for fix in self._cures):
            return "What was finite is as before. Only --reference or --expected can verify the rest."
        if any(fix.edits and fix.verified for fix in self._cures):
            return "On the changed inputs, its numbers are verified against the original file."
        return "Only the form of the file has changed."
