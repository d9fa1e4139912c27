"""Work out a repair of a file, within `Limits.tries` and `Limits.repair_seconds`."""

import threading
from dataclasses import replace
from typing import Any

from onnxscope.diagnosis.report import Report
from onnxscope.engine.recorder import Recorder
from onnxscope.examination.runs import Runs
from onnxscope.limits import Limits, how_to_raise
from onnxscope.repair.search import OutOfTriesError
from onnxscope.repair.unfreezing.proposal import unfreeze
from onnxscope.repair.workshop import DeclinedError, References, Repair


def repair(recorder: Recorder, report: Report, references: References) -> Repair | None:
    """None if no repair fits. Raises DeclinedError if one fits and cannot be made."""
    try:
        with Runs(recorder, report, _limits(recorder), threading.Event()) as runs:
            return unfreeze(runs, references)
    except OutOfTriesError:
        raise DeclinedError(f"the time or the tries ran out; {how_to_raise('repair_seconds')}") from None


def plain_outputs(recorder: Recorder, report: Report) -> list[Any] | None:
    """What a plain run of the recorded model gives; None if it fails, or takes too long."""
    try:
        with Runs(recorder, report, _limits(recorder), threading.Event()) as runs:
            return runs.outputs((), recorder.trace.feeds.values)
    except OutOfTriesError:
        return None


def _limits(recorder: Recorder) -> Limits:
    limits = recorder.trace.backend.limits
    return replace(limits, try_seconds=limits.repair_seconds)
