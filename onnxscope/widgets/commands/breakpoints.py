"""The commands that set and remove breakpoints."""

from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.words import plain
from onnxscope.session.cursor import Breakpoint, breakpoint_on
from onnxscope.widgets.commands.task import by_name
from onnxscope.widgets.state import ViewState

_ON_CONSTANT = "The cursor passes over Constants, so a breakpoint would never stop there."


def toggle_breakpoint(state: ViewState, box: str | None = None) -> None:
    """Set or remove the breakpoint on a box's node, by default on the selected one."""
    node = state.node
    if box:
        chosen = state.picture.box(box)
        node = chosen.nodes[0] if chosen and chosen.kind == "node" else None
    if node and node.is_constant:
        state.say(_ON_CONSTANT)
    elif node:
        _toggle(state, breakpoint_on(lambda: state.session.trace, node.name))


def break_on_birth(state: ViewState, of: str) -> None:
    """Set or remove the breakpoint on the birth of a `zero` or of `nan`."""
    _toggle(state, breakpoint_on(lambda: state.session.trace, None, zero=of == "zero", nan=of == "nan"))


def _toggle(state: ViewState, point: Breakpoint) -> None:
    session = state.session
    existing = [other for other in session.breakpoints if other.description == point.description]
    for other in existing:
        session.remove_breakpoint(other)
    if not existing:
        session.add_breakpoint(point)


def break_when(state: ViewState, condition: str, where: str = "any") -> None:
    """Add a breakpoint on a typed condition, at `any` node or at the `selected` one."""
    session, node = state.session, state.node if where == "selected" else None
    if where == "selected" and node is None:
        raise OnnxscopeError("No node is selected. Click one in the graph first.")
    if node and node.is_constant:
        raise OnnxscopeError(_ON_CONSTANT)
    point = breakpoint_on(lambda: session.trace, node.name if node else None, when=condition)
    state.notice = ""
    if all(other.description != point.description for other in session.breakpoints):
        session.add_breakpoint(point)


def remove_breakpoint(state: ViewState, description: str, at: int) -> None:
    """Remove one of the listed breakpoints, unless the list has changed since the page was drawn."""
    for point in state.session.breakpoints[at : at + 1]:
        if plain(point.description) == description:
            state.session.remove_breakpoint(point)


COMMANDS = by_name(break_on_birth, break_when, remove_breakpoint) | {"break": toggle_breakpoint}
