"""The commands that move the cursor and pause the recording."""

from onnxscope.base.errors import OnnxscopeError
from onnxscope.model.graph import Node
from onnxscope.render.index import within
from onnxscope.session.cursor import Cursor
from onnxscope.trace.steps import Frame, Step
from onnxscope.widgets.commands.task import Task, by_name
from onnxscope.widgets.state import MOVING, ViewState

_MOVES = {
    "step": Cursor.step,
    "next": Cursor.next,
    "finish": Cursor.finish,
    "run": Cursor.run,
    "back": Cursor.back,
    "run_back": Cursor.run_back,
}


def move(state: ViewState, name: str) -> Task | None:
    """Move at once where that needs no waiting and asks no breakpoint, and otherwise in the background."""
    session = state.session
    session.take_cursor()
    if state.busy != MOVING and name == "back":
        session.cursor.back()
        return None
    if state.busy != MOVING and name == "step" and (session.cursor.step_if_recorded() or session.trace.ended):
        return None
    if name == "run":
        session.unpause()
    return Task(lambda: session.move(_MOVES[name]), MOVING)


def next_iteration(state: ViewState) -> Task:
    """If the cursor comes to the same node, the selection stays as it is, with its value and its indices."""
    state.session.take_cursor()
    mark, start = state.bookmark(), state.current

    def work() -> None:
        step = state.session.move(Cursor.next_iteration)
        with state.session.lock:
            if state.picture.view == "cause":  # Its boxes stand for fixed steps.
                state.picture.show("modules")
            state.catch_up()
            if mark and start and step and step.spec is start.spec:
                state.return_to(mark)

    return Task(work, MOVING)


def pause(state: ViewState) -> None:
    state.session.pause_soon()


def goto(state: ViewState, step: int) -> None:
    state.session.place_cursor(step)


def iteration(state: ViewState, text: str, node: int | None = None, depth: int = 1) -> None:
    """Show another iteration of a loop, by default of the one around the cursor at that depth."""
    state.picks += 1
    picture, loop = state.picture, _loop(state, node, depth)
    body = picture.index.body(loop, picture.position) if loop else None
    if body is None:  # The run or the cursor has changed since the page was drawn.
        return
    frames = picture.index.frames(body, picture.position)
    try:
        number = max(0, min(int(text), len(frames) - 1))
    except ValueError:
        raise OnnxscopeError(f"An iteration is a whole number from 0 to {len(frames) - 1}.") from None
    if picture.view == "cause":  # Its boxes stand for fixed steps.
        picture.show("modules")
    _move_keeping_selection(state, _counterpart(state, frames[number]))


def _loop(state: ViewState, node: int | None, depth: int) -> Node | None:
    if node is not None:
        return state.session.trace.model.node(node)
    around = state.current.frame.chain if state.current else []
    return around[depth - 1].graph.owner if depth <= len(around) else None


def _counterpart(state: ViewState, frame: Frame) -> Step:
    """The step of the cursor's node in an iteration; or else its last, where all its values exist."""
    steps = [step for step in within(frame, state.session.trace.steps) if not step.spec.is_constant]
    if not steps:
        raise OnnxscopeError(f"Iteration {frame.iteration} ran no node that the cursor can rest on.")
    current = state.current
    if current is None:
        return steps[-1]
    same = [step for step in steps if step.spec is current.spec]
    inner = current.path[frame.depth :]
    return next((step for step in same if step.path[frame.depth :] == inner), (same or steps)[-1])


def _move_keeping_selection(state: ViewState, step: Step) -> None:
    selected, value, window = state.node or state.selected, state.value, state.window
    state.session.place_cursor(step.index)
    state.catch_up()
    state.picture.reveal(step.spec)
    if selected:
        state.select(selected)
        state.window = window
    if value:
        state.value = state.picture.index.value(value.name, value.frame.graph, state.picture.position)


COMMANDS = by_name(move, next_iteration, pause, goto, iteration)
