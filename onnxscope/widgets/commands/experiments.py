"""The commands that fix, compare and sweep. Each runs in the background."""

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.comparing.comparison import Comparison
from onnxscope.comparing.traces import compare
from onnxscope.model.graph import Model
from onnxscope.render.picture import counterpart
from onnxscope.render.trying import RUNTIMES
from onnxscope.sweeps.result import Sweep
from onnxscope.sweeps.sweep import sweep
from onnxscope.trace.trace import Trace
from onnxscope.widgets.commands.graph import reveal
from onnxscope.widgets.commands.task import Task, by_name, whole_number
from onnxscope.widgets.state import ViewState

_TONES = {"cures": "suspect", "hides": "suspect", "fails": "fails"}  # of a fix that cannot be trusted


def fix(state: ViewState, at: int) -> Task:
    """Try the fix of the finding that the page shows at that position."""
    shown = state.picture.report

    def work() -> None:
        finding = shown and counterpart(shown.findings[at], shown, state.session.wait())
        if not (shown and finding and finding.fix):
            raise OnnxscopeError("The report has changed, and it no longer offers that fix.")
        trial = state.session.try_fix(finding)
        if trial.applied.changes:
            _show_changes(state, shown.evidence.model)
        state.say(trial.headline, "healthy" if trial.applied.is_trusted else _TONES[trial.outcome])

    return Task(work, "Trying the fix")


def _show_changes(state: ViewState, before: Model) -> None:
    """Open the list of changes, and bring the first node that has changed into sight."""
    with state.session.lock:
        state.catch_up()
        model = state.picture.trace.model
        changed = [node for node in model.nodes if node.id in model.changed and node.id not in before.changed]
        if kept := [node for node in changed if node.id in before.by_id] or changed:
            reveal(state, kept[0].id)
        state.tab = "try"


def compare_good(state: ViewState) -> Task:
    """Mark the graph with the shapes that the good inputs give."""
    trace = state.session.trace

    def work() -> None:
        comparison = state.session.comparison()
        with state.session.lock:
            if state.picture.trace is trace:
                state.picture.comparison = comparison
                state.experiment = state.experiment or comparison

    return Task(work, "Running the good inputs", f"good {state.runs}", is_quiet=True)


def compare_working(state: ViewState) -> Task:
    """Mark the graph with the shapes of the inputs that the search has found to work."""
    trace = state.session.trace

    def work() -> None:
        comparison = state.session.compare_with_working()
        with state.session.lock:
            _show_result(state, trace, comparison)
            state.with_working = state.picture.comparison

    return Task(work, "Running the working inputs", "compare")


def compare_with_runtime(state: ViewState, runtime: str) -> Task:
    trace = state.session.trace

    def work() -> None:
        state.session.wait()
        _show_result(state, trace, compare(trace, runtime=runtime))

    return Task(work, f"Comparing with {RUNTIMES.get(runtime, runtime)}", "compare")


def sweep_range(state: ViewState, name: str, first: str, last: str) -> Task:
    state.sweep_form = {"name": name, "first": first, "last": last}
    low, high = whole_number(first, "The start of the range"), whole_number(last, "The end of the range")
    trace, settings = state.session.trace, range(min(low, high), max(low, high) + 1)
    keys = ("runtime", "python", "providers", "custom_ops", "limits")
    options = {key: getattr(trace.backend, key) for key in keys}
    if page := trace.backend.web:
        options |= {"web": page.bundle, "browser": page.browser}
    if (reference := state.session.references.reference) and reference.takes_other_feeds:
        options["reference"] = reference

    def work() -> None:
        _show_result(state, trace, sweep(trace.model, trace.feeds.given, {name: settings}, **options))

    return Task(work, f"Checking {words.count(len(settings), 'input')}", "sweep")


def _show_result(state: ViewState, trace: Trace, result: Comparison | Sweep) -> None:
    """Show the result of an experiment on `trace`, unless an edit has replaced that trace since."""
    with state.session.lock:
        if state.session.trace is not trace:
            state.say("The run has changed since that was started, so its result is not shown.")
            return
        state.catch_up()
        if isinstance(state.experiment, Sweep) != isinstance(result, Sweep):
            state.other_experiment = state.experiment
        state.experiment = result
        if isinstance(result, Comparison):
            state.picture.comparison = result


COMMANDS = by_name(fix, compare_good, compare_working, compare=compare_with_runtime, sweep=sweep_range)
