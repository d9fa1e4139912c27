"""Processes, memory and files on Linux and macOS."""

from __future__ import annotations

import fcntl
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NoReturn, TypeVar

from onnxscope.base.system.endings import Ending

if TYPE_CHECKING:
    from subprocess import Popen

assert sys.platform != "win32"

T = TypeVar("T")

APART: dict[str, Any] = {"start_new_session": True}  # for Popen: Ctrl-C does not reach the process

_CRASHES = ("SIGABRT", "SIGSEGV", "SIGFPE", "SIGILL", "SIGBUS", "SIGTRAP", "SIGSYS")


def widen(pipe: IO[bytes]) -> None:
    """Let a pipe hold more, so that a large tensor takes fewer turns."""
    if sys.platform == "linux":
        with suppress(OSError):  # the user's pipes are at their quota
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)


def interruptibly(wait: Callable[[], T]) -> T:
    """Call something that blocks, so that an interrupt ends the waiting. Here a signal ends any."""
    return wait()


def kill_with_children(popen: Popen[bytes]) -> None:
    """For a process started `APART`, which may be a script that starts the real Python."""
    if popen.returncode is None:
        with suppress(OSError):
            os.killpg(popen.pid, signal.SIGKILL)
    popen.kill()


def ending(status: int, may_have_failed: bool = True) -> Ending | None:
    """What ended a process, by the status that `subprocess` gives; None if it exited by itself."""
    if status >= 0:
        return None
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"the signal {-status}"
    return Ending(name, "crash" if name in _CRASHES else "killed")


def confine(memory: int) -> None:
    """Cap this process's memory, and let it crash without a core file."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError, OverflowError, OSError):  # there is a lower cap already, or macOS refuses
        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))


def is_above_cap(memory: int) -> bool:
    """Whether this process has got past `confine`. macOS does not count `mmap` against the cap."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > memory  # in bytes, on macOS alone
    return False


def life_of(ancestor: int) -> Callable[[], bool]:
    """A function that tells whether the process that started this one still runs."""
    if os.getppid() == ancestor:
        return lambda: os.getppid() == ancestor
    return lambda: _exists(ancestor)  # a wrapper script stands between


def _exists(process: int) -> bool:
    try:
        os.kill(process, 0)
    except OSError:
        return False
    return True


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Hand the terminal, Ctrl-C and the exit status over to another program."""
    os.execve(command[0], list(command), environment)


def end_like(status: int) -> int:
    """Die of the signal that ended another process, if one did. Otherwise give the status to exit with."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the program's core dump
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        sys.stderr.flush()
        os.kill(os.getpid(), -status)
    return status


def is_in_the_foreground() -> bool:
    """Whether a terminal's Ctrl-C reaches this process's children by itself."""
    with suppress(OSError), Path("/dev/tty").open() as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def is_closed_pipe(error: OSError) -> bool:
    """Whether a write failed because its reader has gone, as in `onnxscope trace ... | head`."""
    return isinstance(error, BrokenPipeError)


def total_memory() -> int:
    """The bytes that this process can have: the machine's, its container's, or what `ulimit` allows."""
    machine = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    by_ulimit = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)]
    return min(limit for limit in (machine, *by_ulimit, *cgroup_limits(Path("/"))) if limit > 0)


def cgroup_limits(root: Path) -> Iterator[int]:
    """The memory limits of this process's control group and of those around it, as under Slurm."""
    for file in _limit_files(root):
        with suppress(OSError, ValueError):  # a group may have no limit, or "max"
            yield int(file.read_bytes())


def _limit_files(root: Path) -> Iterator[Path]:
    """A container sees its own group at the top, whatever the group is called."""
    try:
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:  # macOS has none
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        for folder in (group, *group.parents):
            if not controllers:  # version 2
                yield root / "sys/fs/cgroup" / folder / "memory.max"
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / folder / "memory.limit_in_bytes"


def move(source: Path, target: Path) -> None:
    """Rename a file, over the target if there is one."""
    source.replace(target)


def remove(file: Path) -> None:
    file.unlink()
