"""Save a small model that shows a finding by itself, and say what its script was seen to do."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.files import check_writable
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.model.overrides import overrides
from onnxscope.model.save import Files, write_files
from onnxscope.repro import script
from onnxscope.repro.cut import Cut, cut_out, showing_origin, uncut
from onnxscope.repro.verifying import PRINTABLE, Candidate, Showing, judge
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace


@dataclass(frozen=True, repr=False)
class Reproducer:
    """A folder with model.onnx, inputs.npz and run.py, and with model.onnx.data past 2 GB of weights.

    `verified` says that run.py was run and seen to show the fault. `remarks` say what else to know.
    """

    folder: Path
    nodes: int
    verified: bool
    remarks: tuple[str, ...] = ()

    def __repr__(self) -> str:
        seen = "it shows the same fault" if self.verified else "but it was NOT seen to show the same fault"
        saved = f"Saved {words.count(self.nodes, 'node')} to {self.folder}; {seen}."
        return words.plain(" ".join([saved, *self.remarks]))


def save_reproducer(
    report: Report, finding: Finding, folder: Path, overwrite: bool, input_files: Collection[Path] = ()
) -> Reproducer:
    """Write all the files or none, and never over the model, its data or the `input_files`."""
    trace = report.evidence.trace
    symptom = finding.symptom and finding.symptom.step
    if symptom is None:
        raise OnnxscopeError(
            f"This finding shows at no node, so there is nothing to cut out: {finding.message}."
        )
    examined = [*trace.model.weights.files, *input_files]
    for name in script.FILE_NAMES:
        check_writable(folder / name, overwrite, examined)
    contents = partial(script.contents, trace=trace, folder=folder, examined=examined)
    try:
        cut, content, judgement = _best(report, finding, symptom, contents)
    except MemoryError:
        raise OnnxscopeError(
            "The reproducer needs more memory than there is, for the inputs that it holds."
        ) from None
    write_files(content, trace.model.weights, overwrite, examined)
    remarks = (*judgement.remarks, *_on_further_files(content), *_left_behind(trace))
    return Reproducer(folder, cut.nodes, judgement.shows_fault, remarks)


def _best(
    report: Report, finding: Finding, symptom: Step, contents: Callable[[Cut], Files]
) -> tuple[Cut, Files, Showing]:
    """The plain cut, unless only another form of it shows the fault."""
    trace = report.evidence.trace
    origin = (finding.origin and finding.origin.step) or symptom
    keep_annotations = finding.rule == "stale-annotation"
    cut = cut_out(trace, report.evidence.provenance, origin, symptom, keep_annotations)
    content = contents(cut)
    with script.on_trial(content, trace.model.weights) as folder:
        plain = Candidate(report, finding, cut.steps[-1], cut, folder)
        judgement = judge(plain)
    if not judgement.shows_fault and trace.backend.is_onnxruntime:
        for other, remark in _other_cuts(plain, origin):
            other_content = contents(other)
            with script.on_trial(other_content, trace.model.weights) as folder:
                second = judge(replace(plain, cut=other, folder=folder))
            if second.shows_fault:
                return other, other_content, Showing(True, (remark, *second.remarks))
    return cut, content, judgement


def _other_cuts(plain: Candidate, origin: Step) -> Iterator[tuple[Cut, str]]:
    """What else may show the fault, each with what the user must then be told."""
    if plain.should_fail:
        if whole := uncut(plain.report.evidence.trace):
            yield (
                whole,
                "This is the whole model with all its weights, since a cut of it does not fail alike.",
            )
    elif plain.kind in PRINTABLE and (shown := showing_origin(plain.cut, origin)):
        what = "NaN or Inf" if plain.kind == "non-finite" else "an empty tensor"
        yield (
            shown,
            f"run.py prints {what} as the result of {origin.title}, which was made an output. "
            "Without that, ONNX Runtime's outputs for these nodes do not show it on this machine.",
        )


def _on_further_files(content: Files) -> Iterator[str]:
    for path in content:
        if path.name not in script.FILE_NAMES:
            yield f"Its weights do not fit into model.onnx, so send {path.name} with it."


def _left_behind(trace: Trace) -> Iterator[str]:
    """Name the settings that run.py does not hold."""
    backend, session = trace.backend, trace.backend.session
    if backend.custom_ops:
        libraries = words.listing([Path(library).name for library in backend.custom_ops])
        yield f"run.py needs the path of {libraries} as an argument."
    if session and session.dropped:
        yield f"run.py does not set these options of your providers: {words.listing(session.dropped)}."
    if session and (fixed := overrides(trace.model, session.shapes)):
        sizes = sorted({f"{each.name or each.denotation}={each.size}" for each in fixed})
        yield f"run.py does not fix the dimensions that your session fixes: {words.listing(sizes)}."
