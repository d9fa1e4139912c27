"""Run the task of a command as a job: admit it, show how far it is, and stop it."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.jobs import Job, Stopped
from onnxscope.base.words import plain
from onnxscope.widgets import interrupt
from onnxscope.widgets.commands.task import Task, by_name
from onnxscope.widgets.state import MOVING, RUN, Running, ViewState

_BRIEF = 0.1  # seconds; a job that has ended by then needs no watching
_TICK = 0.4  # seconds between two reports of progress
_QUIET = 1.0  # seconds for which a job that nobody asked for by name is not shown
_numbers = itertools.count()


def start(state: ViewState, task: Task, repaint: Callable[[], None]) -> None:
    """Start the task, or say why not. The caller holds the session's lock."""
    rivals = [other for other in state.running if task.doing and other.lane == task.lane]
    if rivals and not task.takes_over:
        if not rivals[-1].doing == task.doing == MOVING:  # A key that is held down needs no notice.
            doing = "Moving the cursor" if rivals[-1].doing == MOVING else rivals[-1].doing
            state.say(f"{doing} is still under way. Stop it, or try again when it has ended.")
        return
    for rival in rivals:
        rival.is_replaced = True
        rival.job.stop()
    running = Running(next(_numbers), task.doing, task.lane if task.doing else "", task.is_quiet)
    state.running.append(running)
    state.session.jobs.append(running.job)
    if task.doing not in ("", MOVING) and not task.is_quiet:
        state.notice = ""
    state.session.start_task(lambda: _run(state, task, running, [each.job for each in rivals], repaint))
    state.session.start_task(lambda: _watch(state, running, repaint))


def _run(
    state: ViewState, task: Task, running: Running, before: list[Job], repaint: Callable[[], None]
) -> None:
    try:
        for job in before:
            job.ended.wait()
        with errors_as_notices(state), running.job.running():
            task.work()
    except Stopped:
        if running.doing not in ("", MOVING) and not running.is_replaced:
            state.say(f"Stopped: {running.doing[0].lower()}{running.doing[1:]}.")
    finally:
        with state.session.lock:
            state.running.remove(running)
            state.session.jobs.remove(running.job)
        running.job.ended.set()
    repaint()


def _watch(state: ViewState, running: Running, repaint: Callable[[], None]) -> None:
    job = running.job
    if job.ended.wait(_BRIEF):
        return
    state.session.jobs.append(listener := Job())  # so that closing waits for its process too
    try:
        with interrupt.listening() as is_interrupted:
            while not job.ended.wait(_TICK):
                if is_interrupted() and not job.is_stopped:
                    stop(state, running.number)
                if _is_shown(running):
                    repaint()
    finally:
        state.session.jobs.remove(listener)
        listener.ended.set()


def stop(state: ViewState, number: int) -> None:
    """A move or an edit waits for the recording, so that pauses too."""
    with state.session.lock:
        for running in state.running:
            if running.number == number:
                running.job.stop()
                if running.doing == MOVING or (running.lane == RUN and state.session.recording):
                    state.session.pause_soon()


def _is_shown(running: Running) -> bool:
    """A move has the banner and the Pause button."""
    is_due = not running.is_quiet or time.monotonic() - running.job.started > _QUIET
    return is_due and running.doing not in ("", MOVING)


def shown(state: ViewState) -> list[dict[str, Any]]:
    """The `jobs` trait. It holds text, and no markup."""
    return [_row(running) for running in state.running if _is_shown(running)]


def _row(running: Running) -> dict[str, Any]:
    job = running.job
    seconds = int(time.monotonic() - job.started)
    details = ["stopping…" if job.is_stopped else job.detail, f"{seconds} s" if seconds else ""]
    detail = " · ".join(filter(None, details))
    return {
        "id": running.number,
        "doing": plain(running.doing),
        "detail": plain(detail),
        "done": job.fraction,
    }


@contextmanager
def errors_as_notices(state: ViewState) -> Iterator[None]:
    """A breakpoint's predicate can raise anything, and there is no cell to show it in."""
    try:
        yield
    except OnnxscopeError as error:
        state.say(str(error), "fails")
    except Exception as error:
        state.say(f"{type(error).__name__}: {error}", "fails")


COMMANDS = by_name(stop)
