"""The commands that move the cursor, pause the recording and set breakpoints."""

import itertools

from onnxscope.widgets.commands.task import Command, Task
from onnxscope.widgets.state import MOVING, ViewState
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


def move(state: ViewState, name: str) -> Task | None:
    """Move at once where that needs no waiting and asks no breakpoint, and otherwise in the background."""
    bench = state.bench
    bench.take_cursor()
    if state.busy != MOVING and name == "back":
        bench.cursor.back()
        return None
    if state.busy != MOVING and name == "step" and (bench.cursor.step_if_recorded() or bench.trace.ended):
        return None
    if name == "run":
        bench.unpause()
    return Task(lambda: bench.move(_MOVES[name]), MOVING)


def pause(state: ViewState) -> None:
    state.bench.pause_soon()


def goto(state: ViewState, step: int) -> None:
    state.bench.place_cursor(step)


def iteration(state: ViewState, depth: int, text: str) -> None:
    """Go to the same node in another iteration of the loop at that depth, or else to its first step."""
    step, steps = state.bench.cursor.current, state.bench.trace.steps
    if step is None or depth > step.frame.depth:  # The cursor has left the loop since the page was drawn.
        return
    state.catch_up()
    state.picture.index.update()
    frames = state.picture.index.iterations(step.frame.chain[depth - 1])
    frame = frames[max(0, min(int(text), len(frames) - 1))]
    inside = itertools.takewhile(lambda other: frame in other.frame.chain, steps[frame.start :])
    goto(state, next((other.index for other in inside if other.spec is step.spec), frame.start))


def toggle_breakpoint(state: ViewState, box: str | None = None) -> None:
    """Set or remove the breakpoint on a box's node, by default on the selected one."""
    bench = state.bench
    node = state.picture.boxes[box].nodes[0] if box else state.node
    if node is None:
        return
    if existing := next((point for point in bench.breakpoints if point.node == node.name), None):
        bench.remove_breakpoint(existing)
    else:
        bench.add_breakpoint(breakpoints.on(lambda: bench.trace, node.name))


COMMANDS: dict[str, Command] = {
    "move": move,
    "pause": pause,
    "goto": goto,
    "iteration": iteration,
    "break": toggle_breakpoint,
}
