"""A progress bar for waits that turn out to be long, in a terminal or a notebook."""

import math
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from onnxscope.base import jobs

# The fraction done, and a few words on it. A second line says why the wait may never end.
Update = Callable[[float, str], None]
_QUIET_IN_A_LOG = 2.0  # seconds after a bar would have appeared


@contextmanager
def progress(title: str, after: float = 1.0) -> Iterator[Update]:
    """In a job, the progress goes to the job, and an update raises once that is stopped."""
    if jobs.current():
        yield jobs.tell
        jobs.tell(None, "")
        return
    due = time.monotonic() + after
    bar = cache(lambda: _open(title, stack))  # opened when it is first needed

    def update(fraction: float, detail: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + 0.1
            bar()(fraction, detail)

    with ExitStack() as stack:
        yield update


def _open(title: str, stack: ExitStack) -> Update:
    # Python can lose a Ctrl-C that arrives during an import, and now is when people press it.
    # Only the main thread gets it, so another one imports.
    importer = threading.Thread(target=import_module, args=["rich.progress"], daemon=True)
    importer.start()
    importer.join()
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    console = Console(stderr=True)
    if console.is_jupyter:
        return _open_in_notebook(title, stack)
    if not console.is_terminal:
        return _open_in_log()
    wrapping = TextColumn("{task.description}", markup=False, table_column=Column(overflow="fold"))
    columns = (title, BarColumn(20), TimeElapsedColumn(), wrapping)
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = stack.enter_context(bar).add_task("", total=1)
    return lambda fraction, detail: bar.update(task, completed=fraction, description=detail, refresh=True)


def _open_in_log() -> Update:
    """A file or a pipe gets no bar, but it is told once why the wait may never end."""
    due = time.monotonic() + _QUIET_IN_A_LOG

    def update(fraction: float, detail: str) -> None:
        nonlocal due
        why = detail.partition("\n")[2]
        if why and time.monotonic() >= due:
            due = math.inf
            print(why, file=sys.stderr, flush=True)

    return update


def _open_in_notebook(title: str, stack: ExitStack) -> Update:
    """Show a line of text and IPython's own bar.

    Rich would use an Output widget, on which nbclient now and then stalls.
    """
    from IPython import display as untyped

    display: Any = untyped
    line_output, bar_output, bar = display.DisplayHandle(), display.DisplayHandle(), display.ProgressBar(1000)
    blank = {"text/plain": ""}
    for output in (line_output, bar_output):
        output.display(blank, raw=True)
        stack.callback(output.update, blank, raw=True)
    started = time.monotonic()

    def update(fraction: float, detail: str) -> None:
        line = f"{title} · {time.monotonic() - started:.0f} s · {detail}"
        line_output.update({"text/plain": line}, raw=True)
        bar.progress = round(fraction * bar.total)
        bar_output.update(bar)

    return update
