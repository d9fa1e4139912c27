"""The commands that choose a tab, a value, a plot or a page in the inspector."""

from onnxscope.operators.terms import Ref
from onnxscope.trace.steps import Value
from onnxscope.widgets.commands.task import by_name
from onnxscope.widgets.state import ViewState


def tab(state: ViewState, name: str) -> None:
    state.tab = name


def plot(state: ViewState, name: str) -> None:
    state.plot_kind = name


def measure(state: ViewState, name: str) -> None:
    state.timeline_measure = name


def variables(state: ViewState, text: str, page: int = 0) -> None:
    state.variables_filter = text
    state.variables_page = page


def both(state: ViewState, on: bool) -> None:
    """Show the reference's tensor beside the file's, or the file's alone."""
    state.window = state.shown_window()
    state.shows_both = on


def show_both(state: ViewState, value: str) -> None:
    state.shows_both = True
    values(state, value)


def values(state: ViewState, value: str) -> None:
    """Show a value's numbers, or its plot if the Plot tab is open."""
    found = value_named(state, value)
    state.select(state.selected)
    state.value = found
    if state.tab != "plot":
        state.tab = "values"


def why(state: ViewState, value: str, axis: int) -> None:
    """Tell why an axis of a value has its size."""
    found = value_named(state, value)
    if state.tab == "variables":
        state.select(found.step or (found.name, found.frame.graph))
    state.axis = Ref("axis", found, axis)
    state.tab = "node"


def dismiss(state: ViewState) -> None:
    state.notice = ""


def value_named(state: ViewState, name: str) -> Value:
    """The value that the open tab means by a name, which in a loop is one of many."""
    trace, current, step = state.session.trace, state.session.cursor.current, state.step
    frame = current.frame if current else None
    if state.tab == "variables":
        return trace.find(name, state.picture.position, frame)
    ports = (*step.inputs, *step.outputs) if step else ()
    for value in (state.shown_value(), *ports):
        if value and value.name == name:
            return value
    return trace.find(name, None, frame)


COMMANDS = by_name(tab, plot, measure, variables, both, show_both, values, why, dismiss)
