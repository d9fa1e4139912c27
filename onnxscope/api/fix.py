"""What `onnxscope fix` does: apply one cure after another until none is left, and save the result."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.api.debugger import debug
from onnxscope.api.fix_result import FixResult
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.files import check_writable, writing
from onnxscope.checking import repairing
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.engine.record import prepare
from onnxscope.inputs.expected import expected_files, read_expected
from onnxscope.inputs.saving import as_npz, fits_npz
from onnxscope.model.save import save
from onnxscope.model.widening import Widen
from onnxscope.repair.repairs import UNFREEZING, repair_for
from onnxscope.session import editing
from onnxscope.session.session import DebugSession
from onnxscope.trials.advice import change_of
from onnxscope.trials.judge import Trial
from onnxscope.trials.output_checks import contradiction
from onnxscope.trials.workshop import DeclinedError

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
    session = DebugSession(prepare(model, inputs, options), request.good, tries=False)
    try:
        given = session.trace.feeds.given
        result.inputs_are_generated = session.trace.feeds.generated
        _expect(session, request.expected)
        if request.inputs_output:
            check_writable(request.inputs_output, request.overwrite, _examined_files(session))
        Chain(session, result).run()
        _check_numbers(session, result)
        if request.inputs_output and session.wait().verdict != "healthy":
            _change_inputs(session, result)
        result.verdict = result.verdict_with_cures = session.wait().verdict
        if not result.contradiction:
            _save(session, request, result)
    finally:
        session.close()
    if result.saved and result.input_changes:
        with debug(result.saved, given, **(options | {"tries": False})) as debugger:
            result.verdict = debugger.report.verdict
    return result


class Chain:
    """Each round ends with its first cure, since that changes what is left to repair."""

    def __init__(self, session: DebugSession, result: FixResult) -> None:
        self._session, self._result = session, result
        self._sizes_are_free = False

    def run(self) -> None:
        for _ in range(_MOST_CURES):
            self._result.refusals.clear()
            if not (self._free_sizes() or self._cure_a_finding()):
                return

    def _free_sizes(self) -> bool:
        """A frozen size can show as almost any finding, or as none."""
        session, report = self._session, self._session.wait()
        if self._sizes_are_free or any(found.fix and found.fix.repair_feeds for found in report.findings):
            return False
        try:
            fix = repairing.freed_sizes(session.recorder, report, session.references)
        except DeclinedError as refusal:
            self._result.refusals.append(str(refusal))
            return False
        if fix is None:
            return False
        session.edit(lambda recorder: editing.with_fix(recorder, fix), fix)
        after = session.wait()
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
        for finding in self._session.wait().findings:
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
            trial = self._session.try_fix(finding)
        except DeclinedError as refusal:
            self._result.refusals.append(str(refusal))
            return False
        self._result.trials.append(trial)
        if trial.outcome != "cures":
            self._session.undo()
        return trial.outcome == "cures"


def _expect(session: DebugSession, path: str | None) -> None:
    if path is not None:
        expected = read_expected(path, session.trace.model, session.trace.backend.limits)
        session.references = replace(session.references, expected=expected)
        session.input_files += tuple(expected_files(Path(path).expanduser()))


def _check_numbers(session: DebugSession, result: FixResult) -> None:
    expected = session.references.expected
    if not expected:
        changing = [fix for fix in result.cures if fix.promise != "form"]
        result.verified = len(changing) == 1 and changing[0].verified
    elif outputs := repairing.plain_outputs(session.recorder, session.wait()):
        half = any(isinstance(edit, Widen) for fix in result.cures for edit in fix.edits)
        result.contradiction = contradiction(session.trace.model, outputs, expected, half)
        result.gives_expected = not result.contradiction
        result.verified = result.gives_expected and not result.input_changes


def _change_inputs(session: DebugSession, result: FixResult) -> None:
    """No change to the model helps, so look for inputs near the given ones that it takes."""
    found = repairing.working_inputs(session.recorder, session.wait())
    if found is None:
        return
    change = change_of(session.trace.feeds.values, replace(found, seen={}))
    fix = Fix(change or "change the inputs", repair_feeds=True)
    session.edit(lambda recorder: editing.fork(recorder, fix.description, given=found.candidate.feeds), fix)
    message = "The model runs on inputs that are changed so."
    result.trials.append(Trial(fix.description, "cures", message, session.wait(), fix))
    result.verified = result.gives_expected = False


def _save(session: DebugSession, request: Request, result: FixResult) -> None:
    model, feeds = session.trace.model, session.trace.feeds.given
    inputs_output = request.inputs_output if result.input_changes else None
    unfit = [name for name, feed in feeds.items() if not (isinstance(feed, np.ndarray) and fits_npz(feed))]
    if inputs_output and unfit:
        raise OnnxscopeError(f"An .npz cannot hold the input {unfit[0]}, so nothing was written.")
    if request.output and session.model_edited:
        save(model.proto, model, request.output, request.overwrite, session.input_files)
        result.saved = request.output
    if inputs_output:
        with writing(inputs_output, request.overwrite, _examined_files(session)) as file:
            file.write(as_npz(feeds))
        result.saved_inputs = inputs_output


def _examined_files(session: DebugSession) -> list[Path]:
    return [*session.original.weights.files, *session.input_files]
