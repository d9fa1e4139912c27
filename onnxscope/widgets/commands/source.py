"""The commands of the source view: choose a line or a call, step by line, and break on a line."""

from onnxscope.base.errors import NotFoundError
from onnxscope.model.graph import Node
from onnxscope.model.lines import Call
from onnxscope.render import line_results
from onnxscope.session import lines
from onnxscope.session.cursor import Cursor
from onnxscope.widgets import source
from onnxscope.widgets.commands.graph import reveal
from onnxscope.widgets.commands.task import Task, by_name
from onnxscope.widgets.state import MOVING, ViewState


def toggle_source(state: ViewState) -> None:
    if state.session.code.program.lines:
        state.source.is_open = not source.is_open(state)
    else:
        state.say(lines.NO_LINES)


def source_frame(state: ViewState, depth: int) -> None:
    """Show another entry of the call stack."""
    if shown := source.showing(state):
        for visit in shown.program.visits[shown.anchor][depth : depth + 1]:
            state.source.call, state.source.node = visit.call, shown.anchor


def source_line(state: ViewState, file: str, line: int) -> None:
    """Select the node that has made a line's result. A line that this call has passed by leads to another."""
    shown = source.showing(state)
    if shown is None or (file, line) not in shown.program.lines:
        return
    visits = shown.program.lines[file, line]
    shown_visit = shown.visits.get(line)
    earlier = [visit for visit in visits if visit.call is shown.visit.call]
    visit = shown_visit if shown_visit in visits else earlier[-1] if earlier else visits[0]
    results = line_results.results(state.picture, visit)
    _select(state, results[-1][0] if results else visit.nodes[-1], visit.call)


def source_node(state: ViewState, node: int) -> None:
    """Select one of a line's nodes, and stay on that line."""
    shown = source.showing(state)
    _select(state, state.picture.trace.model.node(node), shown.visit.call if shown else None)


def _select(state: ViewState, node: Node, call: Call | None) -> None:
    tab = state.tab if state.tab in ("values", "plot", "sizes") else "node"
    reveal(state, node.id)
    state.tab = tab
    state.source.call, state.source.node, state.source.follows_light = call, node, False


def source_break(state: ViewState, file: str, line: int) -> None:
    session = state.session
    if (file, line) not in session.code.program.lines:
        raise NotFoundError("No node comes from that line. An edit may have removed it.")
    points = [
        p for p in session.breakpoints if isinstance(p, lines.LineBreakpoint) and p.line == (file, line)
    ]
    for point in points:
        session.remove_breakpoint(point)
    if not points:
        session.add_breakpoint(lines.breakpoint_at(session.code, (file, line)))


def _move(state: ViewState, stays: bool, forward: bool) -> Task:
    session = state.session
    program, shown = session.code.with_lines(), source.showing(state)
    within = shown.visit.call if shown and stays else None
    ends = lines.ends_a_line(program, within)
    session.take_cursor()

    def move(cursor: Cursor) -> None:
        if forward:
            cursor.forward(ends, breaks=True)
        else:
            cursor.backward(ends)
        with session.lock:  # A breakpoint or a failure further in is shown where it is.
            step = cursor.current
            state.source.call, state.source.node = within, step.spec if step and ends(step) else None

    return Task(lambda: session.move(move), MOVING)


def next_line(state: ViewState) -> Task | None:
    """A function's last node ends its caller's line too, which is then shown without a move."""
    shown = source.showing(state)
    if shown and shown.cursor and shown.cursor is shown.anchor:
        ended, caller = shown.program.ended_by(shown.cursor), shown.visit.call.caller
        if caller and caller in ended:
            state.source.call, state.source.node = caller.call, shown.cursor
            return None
    return _move(state, stays=True, forward=True)


def step_line(state: ViewState) -> Task:
    return _move(state, stays=False, forward=True)


def last_line(state: ViewState) -> Task:
    return _move(state, stays=True, forward=False)


COMMANDS = by_name(
    source_frame,
    source_line,
    source_node,
    source_break,
    next_line,
    step_line,
    last_line,
    source=toggle_source,
)
