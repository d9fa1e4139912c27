"""What each click and key of the page does. The message `{"do": "name", ...}` calls the command `name`."""

from collections.abc import Callable
from typing import Any

from onnxscope.widgets.commands import (
    breakpoints,
    cursor,
    edits,
    experiments,
    graph,
    inspector,
    running,
    saving,
    search,
    sizes,
    source,
    values,
    walking,
)
from onnxscope.widgets.commands.task import Command
from onnxscope.widgets.state import ViewState

_COMMANDS: dict[str, Command] = {
    name: command
    for family in (
        breakpoints,
        cursor,
        edits,
        experiments,
        graph,
        inspector,
        running,
        saving,
        search,
        sizes,
        source,
        values,
        walking,
    )
    for name, command in family.COMMANDS.items()
}


def obey(state: ViewState, message: dict[str, Any], repaint: Callable[[], None]) -> None:
    """Run a command under the session's lock, and start the task that it returns."""
    arguments = dict(message)
    command = _COMMANDS[arguments.pop("do")]
    with state.session.lock, running.errors_as_notices(state):
        state.catch_up()
        task = command(state, **arguments)
        if task:
            running.start(state, task, repaint)
    repaint()
