"""Processes, memory and files on Windows. `posix` says what each function is for."""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NoReturn, TypeVar

from onnxscope.base.system import kernel32
from onnxscope.base.system.endings import Ending

assert sys.platform == "win32"

T = TypeVar("T")

# With a hidden console of its own, a process gets neither Ctrl-C nor Ctrl-Break, and opens no window.
APART: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP | subprocess.CREATE_NO_WINDOW}

_ENDINGS = {
    0x80000003: Ending("a breakpoint instruction", "crash"),
    0xC0000005: Ending("an access violation", "crash"),
    0xC0000006: Ending("a mapped file that could not be read", "crash"),
    0xC0000017: Ending("a lack of memory", "no-memory"),
    0xC000001D: Ending("an illegal instruction", "crash"),
    0xC0000094: Ending("an integer division by zero", "crash"),
    0xC0000095: Ending("an integer overflow", "crash"),
    0xC00000FD: Ending("a stack overflow", "crash"),
    0xC000012D: Ending("a lack of memory", "no-memory"),
    0xC0000135: Ending("a missing DLL", "crash"),
    0xC000013A: Ending("Ctrl-C", "killed"),
    0xC0000374: Ending("a corrupted heap", "crash"),
    0xC0000409: Ending("an abort", "crash"),  # its name speaks of a stack buffer, but abort() gives it too
    0xE06D7363: Ending("an uncaught C++ exception", "crash"),
}
_FAULTS = range(0xC0000000, 0xD0000000)
# Whoever ends a process chooses its status: Task Manager and taskkill, Python's psutil, and PowerShell.
_TERMINATED = (1, signal.SIGTERM, 0xFFFFFFFF)
_PATIENCE = 1.0  # seconds for which a file may be held by a virus scanner or an indexer


def widen(pipe: IO[bytes]) -> None:
    """A pipe's size is fixed when it is made."""


def interruptibly(wait: Callable[[], T]) -> T:
    """Nothing wakes a thread that waits for a pipe, a lock or a process, so another thread does the waiting.

    After an interrupt, the caller must end whatever that thread waits for.
    """
    if threading.current_thread() is not threading.main_thread():
        return wait()
    outcome: Future[T] = Future()
    ended = threading.Event()

    def work() -> None:
        try:
            outcome.set_result(wait())
        except BaseException as error:  # it is raised again in the caller
            outcome.set_exception(error)
        ended.set()

    threading.Thread(target=work, daemon=True, name="onnxscope-wait").start()
    while not ended.wait(0.05):
        pass
    return outcome.result()


def kill_with_children(popen: subprocess.Popen[bytes]) -> None:
    """A virtual environment's python.exe starts the real one, which holds its files until it is gone."""
    import psutil

    children = []
    if popen.poll() is None:
        with suppress(psutil.Error):
            children = psutil.Process(popen.pid).children(recursive=True)
    popen.kill()
    for child in children:
        with suppress(psutil.Error):
            child.kill()
    with suppress(psutil.Error):
        psutil.wait_procs(children, timeout=5)


def ending(status: int, may_have_failed: bool = True) -> Ending | None:
    """A process that `may_have_failed` by itself exits with the same statuses as one that is terminated."""
    if status in _TERMINATED:
        return None if may_have_failed else Ending("another program", "killed")
    if known := _ENDINGS.get(status):
        return Ending(f"{known.cause} (0x{status:08X})", known.kind)
    return Ending(f"the fault 0x{status:08X}", "crash") if status in _FAULTS else None


def confine(memory: int) -> None:
    """A crash would otherwise wait for somebody to close a dialog."""
    kernel32.show_no_error_dialogs()
    with suppress(OSError):  # this process is in a job that allows no other; `is_above_cap` still holds
        kernel32.join_job(memory)


def is_above_cap(memory: int) -> bool:
    """Where the job was refused, or is not enforced, as under Wine."""
    return kernel32.committed_memory() > memory


def life_of(ancestor: int) -> Callable[[], bool]:
    """By a handle: a parent's id never changes here, and `os.kill(ancestor, 0)` would send it Ctrl-C."""
    try:
        handle = kernel32.open_process(ancestor)
    except OSError as error:
        is_there = isinstance(error, PermissionError)
        return lambda: is_there
    return lambda: not kernel32.has_ended(handle)


def is_running(process: int) -> bool:
    return life_of(process)()


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """`os.execve` would give the prompt back at once, and split a path at its spaces."""
    signal.signal(signal.SIGINT, lambda *_: None)  # the console tells the other program too
    sys.exit(end_like(subprocess.call(command, env=environment)))


def end_like(status: int) -> int:
    """Python 3.11 exits with -1 if it is given more than a signed 32-bit number."""
    return ctypes.c_int32(status).value


def stand_in_for(command: Sequence[str], environment: Mapping[str, str], told: Callable[[int], None]) -> int:
    """The console gives Ctrl-C and Ctrl-Break to the program too."""
    before = {number: signal.signal(number, lambda *_: None) for number in (signal.SIGINT, signal.SIGBREAK)}
    try:
        with subprocess.Popen(command, env=environment, close_fds=False) as program:
            told(program.pid)
            return program.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def is_closed_pipe(error: OSError) -> bool:
    """The C library reports it as an invalid argument. A bad file name gives that too, with the name."""
    return isinstance(error, BrokenPipeError) or (error.errno == errno.EINVAL and error.filename is None)


def total_memory() -> int:
    import psutil

    return psutil.virtual_memory().total


def move(source: Path, target: Path) -> None:
    """An open, mapped or read-only file cannot be replaced, and Windows says only that access is denied."""
    due = time.monotonic() + _PATIENCE
    while True:
        try:
            source.replace(target)
            return
        except PermissionError as error:
            if time.monotonic() > due:
                raise PermissionError(
                    error.errno, _why_held(target if target.exists() else source)
                ) from error
        time.sleep(0.05)


def remove(file: Path) -> None:
    """A file that is read-only cannot be deleted."""
    if not os.access(file, os.W_OK):
        file.chmod(stat.S_IWRITE)
    file.unlink()


def _why_held(file: Path) -> str:
    if not os.access(file, os.W_OK):
        return f"{file.name} is read-only"
    return (
        f"Windows does not let {file.name} be replaced, as when a program has it open or mapped. "
        "Close that, or choose another name"
    )
