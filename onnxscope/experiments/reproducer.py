"""Save a small model that shows a finding by itself, and see whether it does."""

import io
import zipfile
from collections.abc import Collection
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from onnx import checker

from onnxscope import words
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.engine.recorder import Recorder
from onnxscope.engine.runner import Runner
from onnxscope.errors import OnnxscopeError
from onnxscope.examination.examination import Examination
from onnxscope.experiments.cut import cut_out
from onnxscope.files import check_writable, writing_together
from onnxscope.inputs.feeds import Feeds
from onnxscope.model.load import load
from onnxscope.model.save import to_bytes
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker
from onnxscope.trace.steps import Step

_MEMORY = 2**28  # bytes of values to keep while a reproducer is examined


@dataclass(frozen=True, repr=False)
class Reproducer:
    """A folder with model.onnx, inputs.npz and run.py.

    `verified` says that it was seen to fail the same way.
    """

    folder: Path
    nodes: int
    verified: bool

    def __repr__(self) -> str:
        seen = "it shows the same fault" if self.verified else "but it does NOT show the same fault by itself"
        return words.plain(f"Saved {words.count(self.nodes, 'node')} to {self.folder}; {seen}.")


def save_reproducer(
    report: Report, finding: Finding, folder: Path, overwrite: bool, input_files: Collection[Path] = ()
) -> Reproducer:
    """Write all three files or none, and never over the model, its data or the `input_files`."""
    trace = report.evidence.trace
    symptom = finding.symptom and finding.symptom.step
    if symptom is None:
        raise OnnxscopeError(
            f"This finding shows at no node, so there is nothing to cut out: {finding.message}."
        )
    paths = [folder / name for name in ("model.onnx", "inputs.npz", "run.py")]
    examined = [*trace.model.weights.files, *input_files]
    for path in paths:
        check_writable(path, overwrite, examined)
    origin = (finding.origin and finding.origin.step) or symptom
    keep_annotations = finding.rule == "stale-annotation"
    cut = cut_out(trace, report.evidence.provenance, origin, symptom, keep_annotations)
    model = to_bytes(cut.proto, trace.model.weights)
    verified = _passes_checker(model) and _fails_alike(report, finding, cut.steps[-1], model, cut.feeds)
    script = files(__package__).joinpath("run.py.txt").read_bytes()
    with writing_together(paths, overwrite, examined) as opened:
        for file, data in zip(opened, (model, _archive(cut.feeds), script), strict=True):
            file.write(data)
    return Reproducer(folder, len(cut.steps), verified)


def _archive(feeds: dict[str, Any]) -> bytes:
    """As np.savez, which cannot take every name."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, array in feeds.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array, allow_pickle=False)
    return data.getvalue()


def _passes_checker(model: bytes) -> bool:
    try:
        checker.check_model(model)
    except (checker.ValidationError, ValueError):
        return False
    return True


def _fails_alike(report: Report, finding: Finding, last: Step, data: bytes, feeds: dict[str, Any]) -> bool:
    """Examine the reproducer by itself, and see whether it shows what the whole model showed at `last`."""
    backend = report.evidence.trace.backend
    model = load(data, backend.limits)
    recorder = Recorder(model, Feeds.of(feeds, model), Runner(backend, Worker(backend), model, _MEMORY))
    with recorder.trace as trace:
        again = Examination(recorder).finished()
    if last.error:
        failures = [_failure_key(step, backend) for step in trace.failures]
        return again.verdict == "fails" and _failure_key(last, backend) in failures
    rules = {other.rule for other in again.findings}
    # What was empty before the cut comes into it as a feed.
    return again.verdict == report.verdict and (finding.rule in rules or "empty-feed" in rules)


def _failure_key(step: Step, backend: Backend) -> object:
    """What must be equal for two steps to fail alike.

    The message of a crash or of another runtime differs from model to model, so it is left out.
    """
    message = step.error if backend.is_onnxruntime and step.stage != "crash" else None
    return step.op, step.stage, [value.label for value in step.inputs], message
