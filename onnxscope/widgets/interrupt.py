"""Notice the kernel's Interrupt from any thread, without touching the kernel's signal handlers.

An idle kernel ignores the signal. But Jupyter sends it to the whole process group, so a process that does
nothing else can die of it. On Windows, Jupyter signals no group, and nothing is noticed.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

# It inherits the kernel's ignoring of the signal, and it ends with the kernel, which holds its input.
_WAIT = "import os, signal; signal.signal(signal.SIGINT, signal.SIG_DFL); os.read(0, 1)"


@contextmanager
def listening() -> Iterator[Callable[[], bool]]:
    """Gives a function that says whether there has been an interrupt since the block began."""
    with ExitStack() as stack:
        listener = None
        if os.name == "posix":
            with suppress(OSError):  # the job can still be stopped in the widget
                command, quiet = [sys.executable, "-I", "-S", "-c", _WAIT], subprocess.DEVNULL
                listener = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)
                stack.enter_context(listener)
                stack.callback(listener.kill)
        yield lambda: listener is not None and listener.poll() == -signal.SIGINT
