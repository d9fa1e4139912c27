"""The commands that edit a value or an attribute, and that undo and redo. Each runs in the background."""

from collections.abc import Callable
from dataclasses import replace

from onnxscope.base.errors import OnnxscopeError, not_found
from onnxscope.base.tensors import TYPE_ATTRIBUTES, TYPE_NAMES
from onnxscope.engine.record import Recorder
from onnxscope.session import editing
from onnxscope.widgets.commands.inspector import value_named
from onnxscope.widgets.commands.task import Task, any_value, by_name
from onnxscope.widgets.selection import Bookmark
from onnxscope.widgets.state import ViewState


def set_attribute(state: ViewState, node: int, name: str, text: str) -> Task:
    value = any_value(text) if text.strip() else None
    if name in TYPE_ATTRIBUTES and isinstance(value, str):
        codes = {label: code for code, label in TYPE_NAMES.items()}
        if value.strip() not in codes:
            raise not_found("type", value.strip(), codes)
        value = codes[value.strip()]
    change = f"Changed {name} to {text}" if text.strip() else f"Removed {name}"
    return _edit(state, change, lambda old: editing.with_attribute(old, node, name, value))


def set_value(state: ViewState, name: str, text: str) -> Task:
    if not text.strip():
        raise OnnxscopeError(f"The field is empty. Type the new numbers of {name}, such as [1, 2].")
    frame, value = value_named(state, name).frame, any_value(text)
    return _edit(state, f"Changed {name} to {text}", lambda old: editing.with_value(old, name, value, frame))


def _edit(state: ViewState, change: str, fork: Callable[[Recorder], editing.Fork]) -> Task:
    state.selected_by_user = True  # Who edits a node has chosen it, even if the report put the cursor there.
    return _rerun(state, lambda: state.session.edit(fork), change, "Running again")


def undo(state: ViewState) -> Task:
    return replace(_rerun(state, state.session.undo, "Took the last edit back", "Undoing"), takes_over=True)


def redo(state: ViewState) -> Task:
    return _rerun(state, state.session.redo, "Made the edit again", "Redoing")


def _rerun(state: ViewState, switch: Callable[[], object], done: str, doing: str) -> Task:
    mark = state.bookmark() if state.selected_by_user else None

    def work() -> None:
        state.history.waits = True
        try:
            switch()
            report = state.session.wait_for_diagnosis()
            with state.session.lock:
                if mark:
                    _return_to_iteration(state, mark)
        finally:
            state.history.waits = False
        state.say_verdict(f"{done}.", report.verdict, report.tone)

    return Task(work, doing)


def _return_to_iteration(state: ViewState, mark: Bookmark) -> None:
    """The graph shows the cursor's iteration, so the cursor goes back to the one that was looked at."""
    state.catch_up()
    step = mark.step(state.picture)
    if step and step.spec is state.node and step is not state.step:
        state.session.place_cursor(step.index)
        state.catch_up()
        state.return_to(mark)
        state.picture.expose(step)


COMMANDS = by_name(set_attribute, set_value, undo, redo)
