"""Save a small model that shows a finding by itself, and see whether its own script shows the fault."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx import checker

from onnxscope.base import words
from onnxscope.base.claims import UNOBSERVED
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.files import check_writable
from onnxscope.base.summary import Summary
from onnxscope.checking.examination import Examination
from onnxscope.comparing.measure import PRINTED, error
from onnxscope.comparing.scales import Scales
from onnxscope.diagnosis.finding import Finding
from onnxscope.diagnosis.report import Report
from onnxscope.diagnosis.rules import RULES
from onnxscope.engine.record import Recorder
from onnxscope.engine.stepper import Stepper
from onnxscope.inputs.feeds import Feeds
from onnxscope.model.graph import Model
from onnxscope.model.load import load
from onnxscope.model.overrides import overrides
from onnxscope.model.save import Files, copy, referenced, write_files
from onnxscope.model.weights import EMBEDDED, set_location
from onnxscope.repro import page, script
from onnxscope.repro.cut import Cut, cut_out, showing_origin, uncut
from onnxscope.repro.in_browser import page_for
from onnxscope.repro.script import Seen, run_script
from onnxscope.repro.shrinking import shrunk
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.client import Worker
from onnxscope.runtime.failure import Failure
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace
from onnxscope.trials.change import Change

PRINTABLE = ("non-finite", "zero-dim")  # the kinds of fault that can be seen in a printed value
_MEMORY = 2**28  # bytes of values to keep while a reproducer is examined


@dataclass(frozen=True)
class Showing:
    shows_fault: bool
    remarks: tuple[str, ...] = ()


@dataclass(frozen=True)
class Candidate:
    """A reproducer that is not saved yet."""

    report: Report
    finding: Finding
    last: Step  # where the fault showed in the whole model
    cut: Cut
    folder: Path  # a temporary one, which holds its files

    @property
    def backend(self) -> Backend:
        return self.report.evidence.trace.backend

    @property
    def kind(self) -> str:
        """The rule's kind. A finding's own says `portability` if this CPU escapes the fault."""
        return RULES[self.finding.rule].kind

    @property
    def summaries(self) -> list[Summary]:
        """Of the results of `last`, as they were recorded."""
        return [self.report.evidence.trace.summary(value) for value in self.last.outputs]

    @property
    def plain_failure(self) -> Failure | None:
        """What ended the plain run of the whole model."""
        outcome = self.report.evidence.outcome
        return outcome.failure if outcome else None

    @property
    def should_fail(self) -> bool:
        return bool(self.last.error or (self.finding.severity == "error" and self.plain_failure))


def judge(candidate: Candidate) -> Showing:
    failure = candidate.last.failure
    if failure and (failure.stage == "limit" or failure.is_inconclusive):
        return Showing(False, (f"run.py was {UNOBSERVED}, because it may take all the memory or never end.",))
    seen = run_script(candidate.folder, candidate.backend)
    if not candidate.backend.is_onnxruntime:
        return _judge_for_another_runtime(candidate, seen)
    if candidate.should_fail:
        shows_fault = seen.failure is not None and _fails_alike(candidate, seen.failure)
        return Showing(shows_fault, () if shows_fault else (f"{seen}.",))
    return _judge_outputs(candidate, seen)


def _fails_alike(candidate: Candidate, failure: Failure) -> bool:
    originals = [each for each in (candidate.last.failure, candidate.plain_failure) if each]
    if failure.stage == "limit" or failure.is_inconclusive:
        return False
    if failure.stage == "crash":
        return any(original.stage == "crash" for original in originals)
    if any(original.message == failure.message for original in originals):
        return True
    # Messages differ with the names in them and with the optimizer's work, so look at the node itself.
    again = _examined(candidate)
    outcome = again.evidence.outcome
    is_that_run = bool(outcome and outcome.message == failure.message)
    return is_that_run and _passes_checker(again.evidence.model) and _has_fault(candidate, again)


def _judge_outputs(candidate: Candidate, seen: Seen) -> Showing:
    """For a fault that raises nothing."""
    if seen.failure:
        return Showing(False, (f"{seen}, which is not this fault.",))
    made_non_finite = any(not summary.finite for summary in candidate.summaries)
    if not seen.is_finite and (candidate.kind == "non-finite" or made_non_finite):
        return Showing(True)
    if candidate.kind == "zero-dim" and any(0 in (output.shape or ()) for output in seen.outputs):
        return Showing(True)
    if not _has_fault(candidate, _examined(candidate)):
        return Showing(False, (f"{seen}.",))
    check = "`onnxscope check model.onnx inputs.npz` finds the fault"
    if candidate.kind in PRINTABLE or not _prints_what_was_recorded(candidate, seen):
        return Showing(False, (f"{seen}. Only {check}, by running each node alone.",))
    ordinary = "run.py prints an ordinary result, of the shape and range that your model had there"
    return Showing(True, (f"It is a silent one: {ordinary}, and {check}.",))


def _prints_what_was_recorded(candidate: Candidate, seen: Seen) -> bool:
    values, scales = candidate.last.outputs, Scales(candidate.report.evidence.trace)
    for value, summary, printed in zip(values, candidate.summaries, seen.outputs, strict=False):
        if printed.shape is None or tuple(printed.shape) != value.shape:
            return False
        ours, theirs = (np.array([each.low or 0, each.high or 0], float) for each in (printed, summary))
        if error(ours, theirs, scales.whole(value)) > PRINTED:
            return False
    return bool(values)


def _judge_for_another_runtime(candidate: Candidate, seen: Seen) -> Showing:
    runtime = candidate.backend.runtime
    if seen.failure and seen.failure.message == candidate.last.error:
        return Showing(True, (f"run.py uses ONNX Runtime, on values recorded with --runtime {runtime}.",))
    remarks = [f"The fault was seen with --runtime {runtime}. On ONNX Runtime, {seen}."]
    if _has_fault(candidate, _examined(candidate)):
        remarks.append(f"`onnxscope check model.onnx inputs.npz --runtime {runtime}` finds the fault.")
    return Showing(False, tuple(remarks))


def _passes_checker(model: Model) -> bool:
    proto = copy(model.proto)
    for tensor in referenced(proto):
        set_location(tensor, EMBEDDED, 0)  # the checker looks for no file whose name begins with #
    try:
        checker.check_model(proto)
    except (checker.ValidationError, ValueError):
        return False
    return True


def _examined(candidate: Candidate) -> Report:
    backend = candidate.backend
    if backend.session:  # a part of the model does not give what a watched call gave
        backend = replace(backend, session=replace(backend.session, fed=(), gave=()))
    model = load(candidate.folder / "model.onnx", backend.limits)
    feeds = Feeds.of(candidate.cut.feeds, model)
    recorder = Recorder(model, feeds, Stepper(backend, Worker(backend), model, _MEMORY))
    with recorder.trace:
        return Examination(recorder).finished()


def _has_fault(candidate: Candidate, again: Report) -> bool:
    """Whether the report on the reproducer has what the whole model showed."""
    if candidate.last.error:
        failures = [_failure_key(step, candidate.backend) for step in again.evidence.failures]
        return _failure_key(candidate.last, candidate.backend) in failures
    rules = {other.rule for other in again.findings}
    # What was empty before the cut comes into it as a feed.
    return candidate.finding.rule in rules or "empty-feed" in rules


def _failure_key(step: Step, backend: Backend) -> object:
    """What must be equal for two steps to fail alike.

    The message of a crash or of another runtime differs from model to model, so it is left out.
    """
    message = step.error if backend.is_onnxruntime and step.stage != "crash" else None
    return step.op, step.stage, [value.label for value in step.inputs], message


@dataclass(frozen=True, repr=False)
class Reproducer:
    """A folder with model.onnx, inputs.npz and run.py, and with model.onnx.data past 2 GB of weights.

    For a fault in a browser, a page stands in the place of run.py. `verified` says that the script or
    the page was run and seen to show the fault. `remarks` say what else to know.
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
    is_of_whole_run = finding.rule == "optimizer-fault" or finding.is_the_browsers
    if not (symptom or _is_refused_for(report, finding) or is_of_whole_run):
        raise OnnxscopeError(
            f"This finding shows at no node, so there is nothing to cut out: {finding.message}."
        )
    examined = [*trace.model.weights.files, *input_files]
    has_page = bool(trace.backend.web) and (is_of_whole_run or finding.severity == "error")
    names = page.FILE_NAMES if has_page else script.FILE_NAMES
    for name in names:
        check_writable(folder / name, overwrite, examined)
    contents = partial(script.contents, trace=trace, finding=finding, folder=folder, examined=examined)
    try:
        if has_page:
            made = page_for(report, finding, folder, examined)
            cut, content, judgement = made.cut, made.content, Showing(made.shows_fault, made.remarks)
        elif finding.rule == "optimizer-fault":
            cut, content, judgement = _for_the_optimizer(report, finding, contents)
        elif symptom:
            cut, content, judgement = _best(report, finding, symptom, contents)
        else:
            cut, content, judgement = _for_a_refusal(report, contents)
    except MemoryError:
        raise OnnxscopeError(
            "The reproducer needs more memory than there is, for the inputs that it holds."
        ) from None
    write_files(content, trace.model.weights, overwrite, examined)
    remarks = (*judgement.remarks, *_on_further_files(content, names), *_left_behind(trace))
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


def _is_refused_for(report: Report, finding: Finding) -> bool:
    is_error_of_file = finding.severity == "error" and RULES[finding.rule].is_about_file
    return bool(finding.symptom and is_error_of_file and report.evidence.refusal)


def _for_a_refusal(report: Report, contents: Callable[[Cut], Files]) -> tuple[Cut, Files, Showing]:
    """A fault in the graph's structure has no step, so there are no values at which to cut."""
    trace, refusal = report.evidence.trace, report.evidence.refusal
    if (cut := uncut(trace)) is None:
        raise OnnxscopeError("The fault is in the graph's structure, and a reproducer cannot hold it all.")
    content = contents(cut)
    with script.on_trial(content, trace.model.weights) as folder:
        seen = run_script(folder, trace.backend)
    shows_fault = bool(seen.failure and refusal in seen.failure.message)
    whole = "This is the whole model with all its weights, since the fault is in its structure."
    return cut, content, Showing(shows_fault, (whole,) if shows_fault else (f"{seen}.", whole))


def _for_the_optimizer(
    report: Report, finding: Finding, contents: Callable[[Cut], Files]
) -> tuple[Cut, Files, Showing]:
    """Its script makes the right run and then the wrong one."""
    trace, plain, disabled = report.evidence.trace, report.evidence.plain, finding.disabled_optimizers
    small = shrunk(report.evidence, Change(disabled=disabled) if disabled else Change(level="none"))
    if (cut := small or uncut(trace)) is None:
        raise OnnxscopeError("No cut of the model shows this fault, and a reproducer cannot hold all of it.")
    content = contents(cut)
    with script.on_trial(content, trace.model.weights) as folder:
        seen = run_script(folder, trace.backend)
    _, has_begun, optimized = seen.printed.partition("\nOptimized as usual:")
    fails = bool(seen.failure and seen.failure.stage != "limit" and not seen.failure.is_inconclusive)
    shows_fault = bool(has_begun) and (fails if plain and plain.failed else "\nDiffers: " in optimized)
    without = words.listing(disabled) or "optimizations"
    remarks = [f"run.py runs it without {without}, and then as usual." if shows_fault else f"{seen}."]
    if not small:
        remarks.append("This is the whole model with all its weights, since no cut of it shows the fault.")
    return cut, content, Showing(shows_fault, tuple(remarks))


def _other_cuts(plain: Candidate, origin: Step) -> Iterator[tuple[Cut, str]]:
    """What else may show the fault, each with what the user must then be told."""
    if plain.should_fail:
        if whole := uncut(plain.report.evidence.trace):
            why = "since a cut of it does not fail alike"
            yield whole, f"This is the whole model with all its weights, {why}."
    elif plain.kind in PRINTABLE and (shown := showing_origin(plain.cut, origin)):
        what = "NaN or Inf" if plain.kind == "non-finite" else "an empty tensor"
        yield (
            shown,
            f"run.py prints {what} as the result of {origin.title}, which was made an output. "
            "Without that, ONNX Runtime's outputs for these nodes do not show it on this machine.",
        )


def _on_further_files(content: Files, usual: Collection[str]) -> Iterator[str]:
    for path in content:
        if path.name not in usual:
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
