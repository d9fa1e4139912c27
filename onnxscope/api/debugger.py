"""The debugger: cursor, report and view behind one face."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

import numpy as np

from onnxscope.api.texts import found_texts, named_texts
from onnxscope.base import words
from onnxscope.base.errors import NotFoundError, OnnxscopeError
from onnxscope.base.files import writing
from onnxscope.comparing.comparison import Comparison
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.report import Report
from onnxscope.engine.record import Options
from onnxscope.model.save import save
from onnxscope.provenance import story
from onnxscope.provenance.links import Provenance
from onnxscope.render import static_pages
from onnxscope.render.annotated import with_formulas, with_shapes
from onnxscope.render.picture import Picture
from onnxscope.render.static_pages import Snapshot
from onnxscope.repair.offers import is_fixable
from onnxscope.repro.reproducer import Reproducer, save_reproducer
from onnxscope.runtime.backend import PathLike
from onnxscope.session import editing, lines
from onnxscope.session.cursor import BEFORE_START, Breakpoint, Cursor, Predicate, breakpoint_on
from onnxscope.session.editing import EditRecord
from onnxscope.session.session import DebugSession
from onnxscope.sizing.sizes import Sizes
from onnxscope.trace.steps import Iteration, Step, Value
from onnxscope.trace.trace import Key, Trace, consumers, producer
from onnxscope.trials.judge import Trial
from onnxscope.trials.starting import start

if TYPE_CHECKING:
    from onnxscope.widgets.view import DebuggerView

_SMALL_MODEL, _WORTH_WAITING = 1000, 2.0  # nodes and seconds: such a model is first drawn with its verdict


def debug(
    model: Any,
    inputs: Any = None,
    *,
    run: bool = True,
    good: Any = None,
    reference: Any = None,
    source: Any = None,
    hide_diagnosis: bool = False,
    **options: Unpack[Options],
) -> Debugger:
    """Record a model and rest on the origin of what went wrong. In a notebook, the result is the widget.

    With `run=False` it rests before the first node. `good` gives inputs that work, to compare with.
    `reference` is a PyTorch module, a callable or expected outputs, to hold the numbers against.
    `source` is the Python file that the model was exported from, to show beside the graph.
    With `hide_diagnosis` it rests before the first node, and shows no diagnosis until `reveal` is called.
    """
    texts = named_texts(source)
    recorder = start(model, inputs, options)
    texts += found_texts(recorder.trace.model, reference)
    session = DebugSession(recorder, good, run, options.get("tries", True), reference, texts, hide_diagnosis)
    try:
        session.wait_for_reference()
    except BaseException:
        session.close()
        raise
    return Debugger(session)


class Debugger:
    """Made by `debug`. The recording goes on in the background, and each member waits for what it needs."""

    def __init__(self, session: DebugSession) -> None:
        self._session = session
        self._view: DebuggerView | None = None

    @property
    def trace(self) -> Trace:
        return self._session.wait_for_diagnosis().evidence.trace

    @property
    def report(self) -> Report:
        return self._session.wait()

    def reveal(self) -> None:
        """Show the diagnosis that `hide_diagnosis` has kept back."""
        self._session.reveal()

    @property
    def comparison(self) -> Comparison | None:
        """This run against the one on the `good` inputs."""
        self._session.wait_for_diagnosis()
        return self._session.comparison()

    @property
    def sizes(self) -> Sizes:
        """The sizes that the model accepts, with its edits."""
        return self._session.sizing.sizes()

    @property
    def current(self) -> Step | None:
        """The step that the cursor is on, which has just run; None before the first."""
        return self._session.placed_cursor().current

    def __getitem__(self, key: Key) -> Any:
        """The latest value of that name at the cursor. `dbg[name, 2]` is that of iteration 2."""
        return self._session.trace.read(self._session.value(key))

    def __contains__(self, key: Key) -> bool:
        with suppress(NotFoundError):
            return self._session.value(key) is not None
        return False

    __iter__ = None  # or Python would try dbg[0], dbg[1], …

    def why(self, value: Key, axis: int | None = None, *, element: int | None = None) -> story.Why:
        """Tell why an axis of a value has its size, or how one of its numbers was computed.

        `element` counts through the flattened value. A value with one number needs neither.
        """
        ref = story.asked_about(self._recorded(value), axis, element)
        told = story.why(Provenance(self._session.trace), ref)
        if ref.kind == "axis" and told.inputs:
            with suppress(OnnxscopeError):  # The story holds without its formula.
                return replace(told, formula=self._session.sizing.naming().sentence(ref))
        return told

    def producer(self, value: Key) -> Step | None:
        """The step that made a value, to pass to `goto`; None for an input or a weight."""
        return producer(self._recorded(value))

    def consumers(self, value: Key) -> list[Step]:
        """The steps that read a value. In a loop, those of the cursor's iteration."""
        return consumers(self.trace, self._recorded(value))

    def _recorded(self, key: Key) -> Value:
        """A value at the cursor, or else ahead of it."""
        try:
            return self._session.value(key)
        except NotFoundError:
            return self.trace.find(key)

    def step(self) -> Step | None:
        """Run the next node, going into the bodies of If, Loop, Scan and functions."""
        return self._session.move(Cursor.step)

    def next(self) -> Step | None:
        """Run the next node, with its whole body if it has one."""
        return self._session.move(Cursor.next)

    def step_line(self) -> Step | None:
        """Run to the end of the next line of source code, going into the functions that it calls."""
        ends = lines.ends_a_line(self._session.code.with_lines())
        return self._session.move(lambda cursor: cursor.forward(ends, breaks=True))

    def finish(self) -> Step | None:
        """Run to the end of the If, Loop, Scan or call that the cursor is in."""
        return self._session.move(Cursor.finish)

    def next_iteration(self) -> Step | None:
        """Run to the same node in the next iteration of the Loop or Scan that the cursor is in."""
        return self._session.move(Cursor.next_iteration)

    def run(self) -> Step | None:
        """Run to the next breakpoint or failure, or to the end."""
        session = self._session
        before, untouched = session.placed_cursor().position, not session.moved
        step = session.move(Cursor.run)
        if untouched and self.breakpoints and session.cursor.position == before:
            warnings.warn(
                "The cursor rests at the end. Call goto(None) first, or use run_back().", stacklevel=2
            )
        return step

    def back(self) -> Step | None:
        """Go one node back."""
        return self._session.move(Cursor.back)

    def run_back(self) -> Step | None:
        """Go back to the last breakpoint or failure, or to the start."""
        return self._session.move(Cursor.run_back)

    def goto(
        self, target: str | int | Step | Place | Finding | None, iteration: Iteration | None = None
    ) -> Step | None:
        """Go to a named node or value, a step or its index, a finding or its place, or (None) the start."""
        if isinstance(target, Finding | Place):
            place = target if isinstance(target, Place) else target.origin or target.symptom
            if not (place and place.step):
                raise NotFoundError("That finding has no step to go to.")
            target = place.step
        if isinstance(target, Step):
            target = target.index
        where = BEFORE_START if target is None else target
        return self._session.move(lambda cursor: cursor.goto(self._index_of(where, iteration, cursor)))

    def _index_of(self, target: str | int, iteration: Iteration | None, cursor: Cursor) -> int:
        if isinstance(target, int | np.integer):
            return int(target)
        model = self._session.trace.model
        if target in model.feedable and target not in model.by_name:
            return BEFORE_START
        makers = [node for node in model.nodes if target in node.outputs and target not in model.by_name]
        nodes = makers or model.named(target)
        for step in cursor.ahead(0):
            if step.spec in nodes and step.frame.is_in(iteration):
                return step.index
        when = "" if iteration is None else f" in iteration {iteration}"
        raise NotFoundError(
            f"{nodes[0]} did not run{when}: it is in a branch not taken, or depends on a failure."
        )

    def break_on(
        self,
        node: str | Step | Place | Predicate | None = None,
        *,
        op: str | None = None,
        zero: bool = False,
        nan: bool = False,
        when: Predicate | str | None = None,
        iteration: Iteration | None = None,
        line: int | str | None = None,
    ) -> Breakpoint:
        """Make `run` and `run_back` stop on the steps that meet all that is given.

        `zero` is the birth of a zero axis, and `nan` the birth of NaN or Inf.
        `when` is a condition such as "max > 100", or a function of the step.
        `line` is a line of source code, as 21 or "net.py:21", and stops where that line has run.
        """
        session = self._session
        condition = partial(breakpoint_on, lambda: session.trace, node, op, zero, nan, when, iteration)
        if line is None:
            return session.add_breakpoint(condition())
        has_more = zero or nan or any(given is not None for given in (node, op, when, iteration))
        point = lines.breakpoint_at(session.code, session.code.line(line), condition() if has_more else None)
        return session.add_breakpoint(point)

    @property
    def breakpoints(self) -> list[Breakpoint]:
        return self._session.breakpoints

    def clear(self, breakpoint: Breakpoint | None = None) -> None:
        """Remove one breakpoint, or all."""
        self._session.remove_breakpoint(breakpoint)

    def set_attribute(self, node: str | Step | Place, name: str, value: Any) -> EditRecord:
        """Change an attribute, or remove it with None, and run again what depends on it."""
        found = self._session.trace.model.named(node.node if isinstance(node, Step | Place) else node)[0]
        return self._session.edit(lambda trace: editing.with_attribute(trace, found.id, name, value))

    def set_value(self, name: str, value: Any) -> EditRecord:
        """Replace a feed, a weight or an intermediate value, and run again what depends on it.

        An intermediate value becomes a constant of the model, and inside a loop that of every iteration.
        """
        if name not in self._session.trace.model.feedable:
            self._session.wait_for_diagnosis()  # for the value's dtype
        step = self._session.cursor.current
        return self._session.edit(lambda trace: editing.with_value(trace, name, value, step and step.frame))

    def try_fix(self, finding: Finding | int | None = None) -> Trial:
        """Apply the fix that a finding suggests, by default the first, and say what it did.

        `undo` takes it back. A repair that cannot be made raises an error with the reason.
        """
        has_offers = finding is None and any(found.fix for found in self.report.findings)
        suits = attrgetter("fix") if has_offers else is_fixable
        return self._session.try_fix(self._finding(finding, suits, "suggests a fix"))

    def undo(self) -> None:
        """Take back the last edit or fix."""
        self._session.undo()

    def redo(self) -> None:
        """Make the edit again that `undo` took back last. A new edit forgets what was undone."""
        self._session.redo()

    @property
    def edits(self) -> list[EditRecord]:
        """The edits and fixes that are in force, oldest first."""
        return self._session.made

    def save_model(
        self, path: PathLike, *, shapes: bool | Literal["symbolic"] = False, overwrite: bool = False
    ) -> Path:
        """Write the model with its edits.

        With `shapes`, desktop Netron shows this run's shapes on its edges, and the copy takes no others.
        With `shapes="symbolic"` it shows their formulas, and the copy takes the sizes that the model takes.
        """
        if isinstance(shapes, str) and shapes != "symbolic":
            raise OnnxscopeError(f"shapes must be True, False or 'symbolic', not {shapes!r}.")
        model, target = self._session.trace.model, Path(path).expanduser()
        if shapes == "symbolic":
            proto = with_formulas(self.trace, self._session.sizing.naming())
        else:
            proto = with_shapes(self.trace) if shapes else model.proto
        save(proto, model, target, overwrite, self._session.input_files)
        if caution := editing.caution_on_saving(self.edits):
            warnings.warn(words.plain(caution), stacklevel=2)
        return target

    def save_repro(
        self, folder: PathLike, finding: Finding | int | None = None, *, overwrite: bool = False
    ) -> Reproducer:
        """Write the nodes from a finding's origin to its symptom, with their inputs and a script."""
        chosen = self._finding(finding, lambda f: f.can_be_cut_out, "shows at a node")
        target = Path(folder).expanduser()
        return save_reproducer(self.report, chosen, target, overwrite, self._session.input_files)

    def _finding(self, given: Finding | int | None, suits: Callable[[Finding], object], what: str) -> Finding:
        findings = self.report.findings
        if not isinstance(given, Finding | int | None):
            raise OnnxscopeError(f"Give a finding of dbg.report.findings, or its position, not {given!r}.")
        if isinstance(given, int) and not -len(findings) <= given < len(findings):
            raise NotFoundError(f"There is no finding {given}: the report has {len(findings)}.")
        if isinstance(given, Finding) and not any(given is finding for finding in findings):
            raise OnnxscopeError(
                "That finding is not in the current report. Take it from dbg.report.findings."
            )
        candidates = findings if given is None else [findings[given] if isinstance(given, int) else given]
        for finding in candidates:
            if suits(finding):
                return finding
        raise OnnxscopeError(f"No finding {what}." if given is None else f"That is no finding that {what}.")

    def snapshot(self, view: str | None = None) -> Snapshot:
        """A static picture of the `cause`, `modules` or `all` view, which a saved notebook keeps."""
        report = self.report
        if self._session.is_hidden:
            return static_pages.hidden_snapshot(self.trace, self._session.cursor.horizon, self.current, view)
        picture = Picture.of(report, self.comparison, self._session.placed_cursor().horizon)
        picture.show(view or picture.view)
        return static_pages.snapshot(picture, report, self.current, self._edit_note())

    def _edit_note(self) -> str:
        session = self._session
        return static_pages.edit_note(session.edits, session.model_edited)

    def to_html(self, path: PathLike, *, overwrite: bool = False) -> Path:
        """Write the report and its graph as one offline page, without weights."""
        report = self.report
        picture, target = Picture.of(report, self.comparison), Path(path).expanduser()
        page = static_pages.html_page(picture, report, self._edit_note(), self._session.fixes)
        examined = [*picture.trace.model.weights.files, *self._session.input_files]
        with writing(target, overwrite, examined) as file:
            file.write(page.encode())
        return target

    def netron(self) -> Any:
        """A widget with the installed Netron, showing this run's shapes on its edges."""
        from onnxscope.widgets.view import NetronView

        return NetronView(self.trace)

    @property
    def widget(self) -> Any:
        """The widget, for use inside ipywidgets layouts."""
        from onnxscope.widgets.view import DebuggerView

        if self._view is None:
            small = len(self._session.trace.model.nodes) < _SMALL_MODEL
            self._session.wait_briefly(_WORTH_WAITING if small else 0)
            self._view = DebuggerView(self._session)
        return self._view

    def _ipython_display_(self) -> None:
        """IPython's terminal does not call this, and prints the text of `_repr_mimebundle_`."""
        self.widget.display()

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any] | tuple[dict[str, Any], dict[str, Any]]:
        bundle: dict[str, Any] = self.widget.bundle()
        metadata = self.widget.display_metadata()
        return (bundle, metadata) if metadata else bundle

    def close(self) -> None:
        """Stop the recording and end the worker. What is asked for later starts them again."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        session = self._session
        report = session.shown_report
        state = report.verdict if report else f"{words.count(len(session.trace.steps), 'step')} recorded"
        step = session.cursor.current
        place = step.title if step else "the start"
        return words.plain(f"<Debugger on {session.trace.model.name}: {state}, at {place}>")
