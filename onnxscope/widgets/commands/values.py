"""The commands that move within a value, and that add and remove watches."""

from dataclasses import replace

from onnxscope.render import seeking
from onnxscope.render.grid import Room, Window, item_of
from onnxscope.render.watches import Watch
from onnxscope.widgets.commands.inspector import value_named
from onnxscope.widgets.commands.task import by_name, whole_number
from onnxscope.widgets.state import ViewState


def index(state: ViewState, axis: int, text: str) -> None:
    """A negative index counts from the end. Axis -1 is the item of a sequence."""
    state.picks += 1
    typed, value, window = whole_number(text or 0, "An index"), state.shown_value(), state.shown_window()
    shape = () if value is None else value.shape if axis < 0 else item_of(value, window.item).shape
    if max(axis, 0) >= len(shape) or 0 in shape:  # The value has changed since the page was drawn.
        return
    size = shape[max(axis, 0)]
    at = max(0, min(typed + size * (typed < 0), size - 1))
    state.window = replace(window.moved(axis, at), typed=(axis, typed))


def place(state: ViewState, at: list[int], corner: list[int] | None = None) -> None:
    """Choose an element. With the page's `corner`, the page stays as it is."""
    indices = tuple(whole_number(index, "An index") for index in at)
    state.window = Window(indices, state.shown_window().item, tuple(corner or ()))


def jump(state: ViewState, to: str) -> None:
    if value := state.shown_value():
        state.window = seeking.jump(
            state.picture.index, value, state.shown_window(), to, state.shown_tensors()
        )


def room(state: ViewState, letters: int, rows: int) -> None:
    """The page says how much of a table fits into the tab."""
    state.room = Room.within_reason(letters, rows)


def go_to_value(state: ViewState) -> None:
    """Move the cursor to where the shown value is made, and go on showing it."""
    value, window = state.shown_value(), state.shown_window()
    if value is None:
        return
    steps, first = state.session.trace.steps, max(value.at, value.frame.start)
    # The cursor cannot rest on a Constant, and the step before one may be in another iteration.
    stops = (at for at in range(first, len(steps)) if not steps[at].spec.is_constant)
    state.session.place_cursor(next(stops, len(steps) - 1))
    state.catch_up()
    state.value, state.window = value, window


def watch(state: ViewState, value: str | None = None, element: bool = False) -> None:
    """Watch a value by its name, or else the shown one, or its chosen element."""
    if value is not None:
        state.watches.add(Watch.on(value_named(state, value)))
    elif shown := state.shown_value():
        window, has_items = state.shown_window(), shown.content.kind == "sequence" and not shown.is_empty
        at = window.inside(item_of(shown, window.item).shape) if element else None
        state.watches.add(Watch.on(shown, at, (window.item or 0) if has_items and element else None))


def open_watch(state: ViewState, label: str, at: int) -> None:
    found = state.watches.find(label, at)
    value = found.value(state.picture.index, state.picture.position) if found else None
    if not (found and value):
        return
    state.select(
        value.step or (state.selected if value.role == "weight" else (value.name, value.frame.graph))
    )
    state.catch_up()
    state.value, state.window = value, Window(found.at or (), found.item, is_found=bool(found.at))
    if state.tab != "plot":
        state.tab = "values"


def remove_watch(state: ViewState, label: str, at: int) -> None:
    if found := state.watches.find(label, at):
        state.watches.remove(found)


COMMANDS = by_name(index, place, jump, room, go_to_value, watch, open_watch, remove_watch)
