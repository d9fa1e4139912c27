"""What each click and key of the page does. The message `{"do": "name", ...}` calls the command `name`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from onnxscope.base.errors import OnnxscopeError
from onnxscope.widgets.commands import cursor, experiments, graph, inspector, search, sizes, walking
from onnxscope.widgets.commands.task import Command, Task
from onnxscope.widgets.state import MOVING, ViewState

_COMMANDS: dict[str, Command] = {
    name: command
    for family in (cursor, experiments, graph, inspector, search, sizes, walking)
    for name, command in family.COMMANDS.items()
}


def obey(state: ViewState, message: dict[str, Any], repaint: Callable[[], None]) -> None:
    """Run a command under the session's lock, and start the task that it returns."""
    arguments = dict(message)
    command = _COMMANDS[arguments.pop("do")]
    with state.session.lock, _errors_as_notices(state):
        state.catch_up()
        task = command(state, **arguments)
        if task and _admit(state, task):
            state.session.start_task(lambda: _run(state, task, repaint))
    repaint()


def _admit(state: ViewState, task: Task) -> bool:
    """Mark the widget as busy with a task, or refuse the task if it is busy with another."""
    if not task.doing:
        return True
    if state.busy:
        if not state.busy == task.doing == MOVING:  # A key that is held down needs no notice.
            state.say("Something else is still running. Try again when it has ended.")
        return False
    state.busy = task.doing
    if task.doing != MOVING:
        state.say(f"{task.doing}…")
    return True


def _run(state: ViewState, task: Task, repaint: Callable[[], None]) -> None:
    try:
        with _errors_as_notices(state):
            task.work()
    finally:
        if task.doing:
            with state.session.lock:
                state.busy = ""
    repaint()


@contextmanager
def _errors_as_notices(state: ViewState) -> Iterator[None]:
    """A breakpoint's predicate can raise anything, and there is no cell to show it in."""
    try:
        yield
    except OnnxscopeError as error:
        state.say(str(error), "fails")
    except Exception as error:
        state.say(f"{type(error).__name__}: {error}", "fails")
