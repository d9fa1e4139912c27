"""Import quickly at the start of a command, and leave quietly if Ctrl-C comes meanwhile."""

import gc
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

INTERRUPTED = 130  # the exit status that shells give for Ctrl-C


@contextmanager
def importing() -> Iterator[None]:
    """For a block of imports, before the command has begun anything that it would have to clean up.

    A KeyboardInterrupt inside an extension module can come out as an ImportError, or abort the process.
    So here Ctrl-C ends the process at once. Imports make many objects and no garbage, so none is looked for,
    now or later.
    """
    with ExitStack() as stack:
        is_main_thread = threading.current_thread() is threading.main_thread()
        if is_main_thread and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
            stack.callback(signal.signal, signal.SIGINT, signal.default_int_handler)
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
            stack.callback(gc.freeze)
        yield
