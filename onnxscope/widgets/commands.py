"""What each click and key of the page does."""

import itertools
import json
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from onnxscope import words
from onnxscope.errors import OnnxscopeError
from onnxscope.experiments import editing
from onnxscope.experiments.compare import compare
from onnxscope.experiments.reproducer import save_reproducer
from onnxscope.experiments.sweep import sweep
from onnxscope.model.save import save
from onnxscope.provenance.terms import Ref
from onnxscope.render import search
from onnxscope.render.banner import button
from onnxscope.render.markup import Markup, tag
from onnxscope.trace.steps import Value
from onnxscope.widgets.presenter import Presenter
from onnxscope.workbench import breakpoints
from onnxscope.workbench.cursor import Cursor

_MOVES = {
    "step": Cursor.step,
    "next": Cursor.next,
    "finish": Cursor.finish,
    "run": Cursor.run,
    "back": Cursor.back,
    "run_back": Cursor.run_back,
}


class Commands:
    """A message `{"do": "name", ...}` calls `do_name(...)`. What may take long runs in the background."""

    def __init__(self, presenter: Presenter, refresh: Callable[[], None]) -> None:
        self.shown, self.bench, self.refresh = presenter, presenter.bench, refresh
        self._sought = ""  # searching for the same again goes to the next match

    def obey(self, message: dict[str, Any]) -> None:
        arguments = dict(message)
        command = getattr(self, f"do_{arguments.pop('do')}")
        with self.bench.lock:
            later = self._guarded(lambda: command(**arguments))
        if later:
            threading.Thread(
                target=self._finish, args=(later,), daemon=True, name="onnxscope-command"
            ).start()
        self.refresh()

    def _guarded(self, work: Callable[[], Any]) -> Any:
        try:
            return work()
        except (
            Exception
        ) as error:  # a breakpoint's predicate can raise anything, and there is no cell to show it in
            self._say(
                str(error) if isinstance(error, OnnxscopeError) else f"{type(error).__name__}: {error}",
                "fails",
            )
        return None

    def _finish(self, work: Callable[[], Any]) -> None:
        self._guarded(work)
        self.refresh()

    def _later(self, doing: str, work: Callable[[], Any]) -> Callable[[], Any] | None:
        if self.shown.busy:
            if self.shown.busy != "move" or doing != "move":
                self._say("Something else is still running. Try again when it has ended.")
            return None
        self.shown.busy = doing
        if doing != "move":
            self._say(f"{doing}…")

        def busily() -> None:
            try:
                work()
                self.refresh()  # takes in an edit while its notice still counts as fresh
            finally:
                self.shown.busy = ""

        return busily

    def _say(self, text: str, tone: str = "note") -> None:
        undo = bool(self.bench.history) and button("Undo", "undo")
        self.shown.notice = tag(
            "div",
            tag("span", text),
            undo,
            button("×", "dismiss", title="Dismiss"),
            cls=f"os-notice os-{tone}",
        )

    def do_dismiss(self) -> None:
        self.shown.notice = Markup()

    # The cursor

    def do_move(self, name: str) -> Any:
        bench = self.bench
        bench.to_rest = False
        recorded = bench.trace.ended or bench.cursor.horizon + 1 < len(bench.trace.steps)
        if self.shown.busy != "move" and (name == "back" or (name == "step" and recorded)):
            _MOVES[name](bench.cursor)
            return None
        if name == "run":
            bench.paused = False
        return self._later("move", lambda: bench.move(_MOVES[name]))

    def do_pause(self) -> Any:
        self.bench.paused = True
        return self.bench.pause

    def do_goto(self, step: int) -> None:
        self.bench.to_rest = False
        self.bench.cursor.goto(max(-1, min(step, len(self.bench.trace.steps) - 1)))

    def do_iteration(self, depth: int, text: str) -> None:
        step, index = self.bench.cursor.current, self.shown.picture.index
        assert step
        frames = index.iterations(step.frame.chain[depth - 1])
        frame = frames[max(0, min(int(text), len(frames) - 1))]
        inside = itertools.takewhile(
            lambda other: frame in other.frame.chain, self.bench.trace.steps[frame.start :]
        )
        self.do_goto(next((other.index for other in inside if other.spec is step.spec), frame.start))

    def do_break(self, box: str | None = None) -> None:
        node = self.shown.picture.boxes[box].nodes[0] if box else self.shown.node
        if node is None:
            return
        if existing := next(
            (point for point in self.bench.cursor.breakpoints if point.node == node.name), None
        ):
            self.bench.remove(existing)
        else:
            self.bench.add(
                breakpoints.on(lambda: self.bench.trace, node.name, None, False, False, None, None)
            )

    # The graph

    def do_view(self, name: str) -> None:
        self.shown.picture.show(name)
        if (node := self.shown.node) and (self.shown.chosen or self.shown.picture.finding):
            self.shown.picture.reveal(node)

    def do_select(self, box: str) -> None:
        chosen = self.shown.picture.boxes[box]
        if chosen.kind == "group":
            self.do_toggle(box)
            return
        self.shown.select(
            (chosen.title, chosen.graph) if chosen.kind == "input" else (chosen.steps or chosen.nodes)[0]
        )
        if self.shown.tab not in ("values", "plot"):
            self.shown.tab = "node"

    def do_toggle(self, box: str) -> None:
        self.shown.anchor = box
        self.shown.picture.toggle(box)

    def do_fold(self) -> None:
        """Fold the module around the selected node; with none to fold, fold everything as it was at first."""
        picture, node = self.shown.picture, self.shown.node
        around = (
            [m for m in picture.folds.around(node) if m.id in picture.folds.opened]
            if node and picture.view == "modules"
            else []
        )
        if around:
            picture.toggle(around[-1].id)
            self.shown.sought += 1
        else:
            picture.refold()

    def do_reveal(self, node: int, step: int | None = None) -> None:
        picture, trace = self.shown.picture, self.bench.trace
        target = trace.model.node(node) if step is None else trace.steps[step]
        if picture.box_for(target) is None:
            picture.show("modules")
        picture.folds.want([trace.model.node(node)])
        picture.show(picture.view)
        picture.reveal(trace.model.node(node))
        self.shown.select(target)
        self.shown.tab, self.shown.matches = "node", Markup()
        self.shown.sought += 1

    def do_show_cursor(self) -> None:
        if step := self.bench.cursor.current:
            self.do_reveal(step.spec.id, step.index)

    def do_search(self, text: str, go: bool = False) -> None:
        picture = self.shown.picture
        if go and (found := search.matches(picture.index, text, picture.position)):
            node = self.shown.node
            after = found.index(node) + 1 if node and node in found and text == self._sought else 0
            self._sought = text
            self.do_reveal(found[after % len(found)].id)
        else:
            self.shown.matches = search.results(picture.index, text, picture.position)

    def do_finding(self, at: int | None = None) -> None:
        picture = self.shown.picture
        finding = picture.finding if at is None or not picture.report else picture.report.findings[at]
        picture.focus(finding)
        if place := finding and (finding.origin or finding.symptom):
            if place.step:
                self.do_goto(place.step.index)
            self.do_reveal(place.spec.id, place.step and place.step.index)

    # The inspector

    def do_tab(self, name: str) -> None:
        self.shown.tab = name

    def do_plot(self, name: str) -> None:
        self.shown.plot = name

    def do_measure(self, name: str) -> None:
        self.shown.measure = name

    def do_variables(self, text: str, page: int = 0) -> None:
        self.shown.query, self.shown.page = text, page

    def do_index(self, axis: int, text: str) -> None:
        self.shown.window = self.shown.window.moved(axis, int(text or 0))

    def _value(self, name: str) -> Value:
        shown, current = self.shown, self.bench.cursor.current
        near = [shown.shown_value(), *((*step.inputs, *step.outputs) if (step := shown.step) else ())]
        if shown.tab != "variables" and (
            found := next((value for value in near if value and value.name == name), None)
        ):
            return found
        until = shown.picture.position if shown.tab == "variables" else None
        return self.bench.trace.find(name, until, current and current.frame)

    def do_values(self, value: str) -> None:
        found = self._value(value)
        self.shown.select(self.shown.selected)
        self.shown.value = found
        self.shown.tab = "plot" if self.shown.tab == "plot" else "values"

    def do_why(self, value: str, axis: int) -> None:
        found = self._value(value)
        if self.shown.tab == "variables":
            self.shown.select(found.step or (found.name, found.frame.graph))
        self.shown.axis, self.shown.tab = Ref("axis", found, axis), "node"

    # Experiments

    def _edit(self, what: str, fork: Any) -> Any:
        def work() -> None:
            self.bench.edit(fork)
            report = self.bench.wait()
            self._say(f"Changed {what}. The verdict is now: {report.verdict}.", report.verdict)

        return self._later("Running again", work)

    def do_set_attribute(self, node: int, name: str, text: str) -> Any:
        value = _parsed(text) if text.strip() else None
        return self._edit(f"{name} to {text}", lambda trace: editing.with_attribute(trace, node, name, value))

    def do_set_value(self, name: str, text: str) -> Any:
        frame = self._value(name).frame
        return self._edit(
            f"{name} to {text}", lambda trace: editing.with_value(trace, name, _parsed(text), frame)
        )

    def do_fix(self, at: int) -> Any:
        def work() -> None:
            trial = self.bench.try_fix(self.bench.wait().findings[at])
            self._say(str(trial), {"cures": "healthy", "hides": "suspect"}.get(trial.outcome, "fails"))

        return self._later("Trying the fix", work)

    def do_undo(self) -> Any:
        def work() -> None:
            self.bench.undo()
            self._say("Took the last edit back.")

        return self._later("Undoing", work)

    def do_save_model(self) -> Any:
        def work() -> None:
            model = self.bench.trace.model
            save(model.proto, model, path := _fresh("edited", ".onnx"), overwrite=False)
            self._say(f"Saved the model to {path}.")

        return self._later("Saving", work)

    def do_save_repro(self) -> Any:
        def work() -> None:
            report = self.bench.wait()
            finding = self.shown.picture.finding or report.findings[0]
            self._say(str(save_reproducer(report, finding, _fresh("reproducer", ""), overwrite=False)))

        return self._later("Cutting out the reproducer", work)

    def _experiment(self, result: Any, compared: bool) -> None:
        with self.bench.lock:
            self.shown.experiment, self.shown.notice = result, Markup()
            if compared:
                self.shown.picture.comparison = result

    def do_compare_good(self) -> Any:
        def work() -> None:
            trace, comparison = self.bench.trace, self.bench.comparison()
            with self.bench.lock:
                if self.shown.picture.trace is trace:
                    self.shown.picture.comparison = comparison
                    self.shown.experiment = self.shown.experiment or comparison

        return work

    def do_compare(self, runtime: str) -> Any:
        def work() -> None:
            self.bench.wait()
            self._experiment(compare(self.bench.trace, runtime=runtime), compared=True)

        return self._later(f"Comparing with {runtime}", work)

    def do_sweep(self, name: str, first: str, last: str) -> Any:
        trace, backend = self.bench.trace, self.bench.trace.backend
        over = {name: range(int(first), int(last) + 1)}

        def work() -> None:
            options = {
                key: getattr(backend, key)
                for key in ("runtime", "python", "providers", "custom_ops", "limits")
            }
            self._experiment(sweep(trace.model, trace.feeds.given, over, **options), compared=False)

        return self._later(f"Checking {words.count(len(over[name]), 'input')}", work)


def _parsed(text: str) -> Any:
    for attempt in (text, f"[{text.strip('() ')}]"):
        with suppress(ValueError):
            return json.loads(attempt)
    return text


def _fresh(stem: str, suffix: str) -> Path:
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path(name + suffix).absolute()).exists())
