"""Work out a repair that somebody has asked for, within `Limits.tries` and `Limits.repair_seconds`."""

import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from onnxscope.base.limits import how_to_raise
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.report import Report
from onnxscope.engine.recorder import Recorder
from onnxscope.repair.repairs import UNFREEZING, repair_for
from onnxscope.repair.unfreezing.proposal import unfreeze
from onnxscope.trials.runner import Runs
from onnxscope.trials.search import Found, OutOfTriesError
from onnxscope.trials.workshop import DeclinedError, References, Workshop


def fix_for(finding: Finding, recorder: Recorder, report: Report, references: References) -> Fix:
    """The finding's own fix, or else its repair. Raises DeclinedError if that cannot be made."""
    if finding.fix and finding.fix.is_worked_out:
        return finding.fix
    repair = repair_for(finding)
    assert repair
    fix = _worked_out(repair.aim, recorder, report, lambda runs: repair.work_out(runs, finding, references))
    if fix is None:
        raise DeclinedError(f"Cannot {repair.aim}: {repair.why_unfit(finding)}.")
    return fix


def freed_sizes(recorder: Recorder, report: Report, references: References) -> Fix | None:
    """Look for frozen sizes whatever the findings are. Raises DeclinedError if they cannot be freed."""
    return _worked_out(UNFREEZING.aim, recorder, report, lambda runs: unfreeze(runs, None, references))


def working_inputs(recorder: Recorder, report: Report) -> Found | None:
    """Feeds near the given ones that work, and not by chance."""
    with _runs(recorder, report) as runs:
        found = runs.search()
    return None if found is None or found.by_luck else found


def plain_outputs(recorder: Recorder, report: Report) -> list[Any] | None:
    """What a plain run of the recorded model gives; None if it fails, or takes too long."""
    try:
        with _runs(recorder, report) as runs:
            return runs.outputs((), recorder.trace.feeds.values)
    except OutOfTriesError:
        return None


def _worked_out(
    aim: str, recorder: Recorder, report: Report, work: Callable[[Workshop], Fix | None]
) -> Fix | None:
    try:
        with _runs(recorder, report) as runs:
            return work(runs)
    except OutOfTriesError:
        reason = f"the time or the tries ran out; {how_to_raise('repair_seconds')}"
    except DeclinedError as refusal:
        reason = str(refusal).removesuffix(".")
    raise DeclinedError(f"Cannot {aim}: {reason}.")


def _runs(recorder: Recorder, report: Report) -> Runs:
    limits = recorder.trace.backend.limits
    return Runs(recorder, report, replace(limits, try_seconds=limits.repair_seconds), threading.Event())
