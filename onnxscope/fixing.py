"""What `onnxscope fix` does: apply one cure after another until none is left, and save the result."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.debugger import debug
from onnxscope.diagnosis.finding import Finding, Fix
from onnxscope.engine.record import prepare
from onnxscope.errors import OnnxscopeError
from onnxscope.examination import repairing
from onnxscope.experiments import editing
from onnxscope.files import check_writable, writing
from onnxscope.fix_result import FixResult
from onnxscope.inputs.expected import expected_files, read_expected
from onnxscope.inputs.saving import as_npz, fits_npz
from onnxscope.model.save import save
from onnxscope.model.widening import Widen
from onnxscope.repair.advice import change_of
from onnxscope.repair.output_checks import contradiction
from onnxscope.repair.repairs import UNFREEZING, repair_for
from onnxscope.repair.trial import Trial
from onnxscope.repair.workshop import DeclinedError
from onnxscope.workbench.workbench import Workbench

_MOST_CURES = 100


@dataclass(frozen=True)
class Request:
    """The flags of `onnxscope fix`."""

    output: Path | None
    inputs_output: Path | None
    overwrite: bool
    good: Any
    expected: str | None


def fix_model(model: str, inputs: Any, options: Any, request: Request) -> FixResult:
    """Apply what cures. The model is written if that edited it, unless it contradicts what is expected."""
    result = FixResult(request.output, request.inputs_output, has_expected=request.expected is not None)
    bench = Workbench(prepare(model, inputs, options), request.good, tries=False)
    try:
        given = bench.trace.feeds.given
        result.inputs_are_generated = bench.trace.feeds.generated
        _expect(bench, request.expected)
        if request.inputs_output:
            check_writable(request.inputs_output, request.overwrite, _examined_files(bench))
        Chain(bench, result).run()
        _check_numbers(bench, result)
        if request.inputs_output and bench.wait().verdict != "healthy":
            _change_inputs(bench, result)
        result.verdict = result.verdict_with_cures = bench.wait().verdict
        if not result.contradiction:
            _save(bench, request, result)
    finally:
        bench.close()
    if result.saved and result.input_changes:
        with debug(result.saved, given, **(options | {"tries": False})) as debugger:
            result.verdict = debugger.report.verdict
    return result


class Chain:
    """Each round ends with its first cure, since that changes what is left to repair."""

    def __init__(self, bench: Workbench, result: FixResult) -> None:
        self._bench, self._result = bench, result
        self._sizes_are_free = False

    def run(self) -> None:
        for _ in range(_MOST_CURES):
            self._result.refusals.clear()
            if not (self._free_sizes() or self._cure_a_finding()):
                return

    def _free_sizes(self) -> bool:
        """A frozen size can show as almost any finding, or as none."""
        bench, report = self._bench, self._bench.wait()
        if self._sizes_are_free or any(found.fix and found.fix.repair_feeds for found in report.findings):
            return False
        try:
            fix = repairing.freed_sizes(bench.recorder, report, bench.references)
        except DeclinedError as refusal:
            self._result.refusals.append(str(refusal))
            return False
        if fix is None:
            return False
        bench.edit(lambda recorder: editing.with_fix(recorder, fix), fix)
        after = bench.wait()
        left = (
            f" Still: {after.findings[0].message}." if after.verdict != "healthy" and after.findings else ""
        )
        self._result.trials.append(
            Trial(fix.description, "cures", f"It runs at this size.{left}", after, fix)
        )
        self._sizes_are_free = True
        return True

    def _cure_a_finding(self) -> bool:
        tried = {trial.fix for trial in self._result.trials}
        repairs = {None, UNFREEZING}
        for finding in self._bench.wait().findings:
            if finding.fix and finding.fix.description not in tried:
                tried.add(finding.fix.description)
                if self._cures(finding):
                    return True
            if (repair := repair_for(finding)) not in repairs:
                repairs.add(repair)
                if self._cures(replace(finding, fix=None)):
                    return True
        return False

    def _cures(self, finding: Finding) -> bool:
        """What does not cure is undone."""
        try:
            trial = self._bench.try_fix(finding)
        except DeclinedError as refusal:
            self._result.refusals.append(str(refusal))
            return False
        self._result.trials.append(trial)
        if trial.outcome != "cures":
            self._bench.undo()
        return trial.outcome == "cures"


def _expect(bench: Workbench, path: str | None) -> None:
    if path is not None:
        expected = read_expected(path, bench.trace.model, bench.trace.backend.limits)
        bench.references = replace(bench.references, expected=expected)
        bench.input_files += tuple(expected_files(Path(path).expanduser()))


def _check_numbers(bench: Workbench, result: FixResult) -> None:
    expected = bench.references.expected
    if not expected:
        changing = [fix for fix in result.cures if not fix.keeps_numbers]
        result.verified = len(changing) == 1 and changing[0].verified
    elif outputs := repairing.plain_outputs(bench.recorder, bench.wait()):
        half = any(isinstance(edit, Widen) for fix in result.cures for edit in fix.edits)
        result.contradiction = contradiction(bench.trace.model, outputs, expected, half)
        result.gives_expected = not result.contradiction
        result.verified = result.gives_expected and not result.input_changes


def _change_inputs(bench: Workbench, result: FixResult) -> None:
    """No change to the model helps, so look for inputs near the given ones that it takes."""
    found = repairing.working_inputs(bench.recorder, bench.wait())
    if found is None:
        return
    change = change_of(bench.trace.feeds.values, replace(found, seen={}))  # without the other sizes that work
    fix = Fix(change or "change the inputs", repair_feeds=True)
    bench.edit(lambda recorder: editing.fork(recorder, fix.description, given=found.candidate.feeds), fix)
    message = "The model runs on inputs that are changed so."
    result.trials.append(Trial(fix.description, "cures", message, bench.wait(), fix))
    result.verified = result.gives_expected = False


def _save(bench: Workbench, request: Request, result: FixResult) -> None:
    model, feeds = bench.trace.model, bench.trace.feeds.given
    inputs_output = request.inputs_output if result.input_changes else None
    unfit = [name for name, feed in feeds.items() if not (isinstance(feed, np.ndarray) and fits_npz(feed))]
    if inputs_output and unfit:
        raise OnnxscopeError(f"An .npz cannot hold the input {unfit[0]}, so nothing was written.")
    if request.output and bench.model_edited:
        save(model.proto, model, request.output, request.overwrite, bench.input_files)
        result.saved = request.output
    if inputs_output:
        with writing(inputs_output, request.overwrite, _examined_files(bench)) as file:
            file.write(as_npz(feeds))
        result.saved_inputs = inputs_output


def _examined_files(bench: Workbench) -> list[Path]:
    return [*bench.original.weights.files, *bench.input_files]
