"""Processes, memory and files on Linux and macOS."""

from __future__ import annotations

import fcntl
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NoReturn, TypeVar

from onnxscope.base.interruptions import keeping_back
from onnxscope.base.system.endings import Ending

if TYPE_CHECKING:
    from subprocess import Popen

assert sys.platform != "win32"

T = TypeVar("T")

APART: dict[str, Any] = {"start_new_session": True}  # for Popen: Ctrl-C does not reach the process

_CRASHES = ("SIGABRT", "SIGSEGV", "SIGFPE", "SIGILL", "SIGBUS", "SIGTRAP", "SIGSYS")
_CATCHABLE = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)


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


def is_running(process: int) -> bool:
    """One that has ended still exists until it is waited for, which in a container may be never."""
    with keeping_back(OSError):
        return Path(f"/proc/{process}/stat").read_bytes().rpartition(b") ")[2][:1] not in (b"Z", b"X")
    return _exists(process)


def _exists(process: int) -> bool:
    with keeping_back(OSError):
        os.kill(process, 0)
        return True
    return False


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Hand the terminal, Ctrl-C and the exit status over to another program."""
    os.execve(command[0], list(command), environment)


def end_like(status: int) -> int:
    """Die of the signal that ended another process, if one did. Otherwise give the status to exit with."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the program's core dump
        with suppress(OSError):  # SIGKILL has no handler
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        sys.stderr.flush()
        os.kill(os.getpid(), -status)
    return status


def stand_in_for(command: Sequence[str], environment: Mapping[str, str], told: Callable[[int], None]) -> int:
    """Run a program, which gets each signal once, whether it is sent to this process or to the group.

    `told` gets the program's id. This process must have no other thread, for that would take signals.
    """
    import subprocess

    on_child = signal.signal(signal.SIGCHLD, lambda *_: None)  # an ignored one would lose the status
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _CATCHABLE)

    def as_before() -> None:
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    try:
        program = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=as_before)
        told(program.pid)
        _let_go_of_streams()
        with closing(_Witness()) as witness:
            program.returncode = _relay(program.pid, witness)
        return program.returncode
    finally:
        for number in signal.sigpending():  # they were meant for the program
            signal.sigwait([number])
        as_before()


def _let_go_of_streams() -> None:
    """Whoever is at the other end of a pipe must notice when the program closes it."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in map(int, os.listdir("/dev/fd") if Path("/dev/fd").is_dir() else "01"):  # noqa: PTH208
        with suppress(OSError):
            if descriptor != 2 and os.get_inheritable(
                descriptor
            ):  # those that this process has opened are not
                os.dup2(nothing, descriptor)


def _relay(program: int, witness: _Witness) -> int:
    is_stopping = False
    while True:
        number = signal.sigwait(_CATCHABLE)
        if number != signal.SIGCHLD:
            is_stopping = number in _STOPS
            with suppress(ProcessLookupError, PermissionError):
                if not witness.has_had(number) or os.getpgid(program) != os.getpgrp():
                    os.kill(program, number)
            continue
        has_changed, status = os.waitpid(program, os.WNOHANG | os.WUNTRACED)
        if has_changed and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if has_changed and (is_stopping or os.WSTOPSIG(status) in _STOPS):  # a shell waits for us to stop
            os.kill(os.getpid(), os.WSTOPSIG(status))
            signal.pthread_sigmask(signal.SIG_SETMASK, signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOPS))


class _Witness:
    """An idle process in our group. A signal does not say whom it was for, but only the group's get here."""

    def __init__(self) -> None:
        import socket

        self._line, theirs = socket.socketpair()
        self._id = os.fork()
        if not self._id:
            try:
                self._line.close()
                while asked := theirs.recv(1):
                    if asked[0] not in signal.sigpending():
                        time.sleep(0.01)  # a service manager signals the processes one after another
                    theirs.send(bytes([_take(asked[0])]))
            finally:
                os._exit(0)
        theirs.close()

    def has_had(self, number: int) -> bool:
        had = self._ask(number)
        while had and _take(number):  # two of the group's may have merged there, and not here
            self._ask(number)
        return had

    def _ask(self, number: int) -> bool:
        with suppress(OSError):
            if os.waitpid(self._id, os.WNOHANG | os.WUNTRACED)[0]:  # the group was stopped, and only we go on
                os.kill(self._id, signal.SIGCONT)
                self._ask(signal.SIGCONT)
                return False
            self._line.send(bytes([number]))
            return self._line.recv(1) == b"\1"
        return False

    def close(self) -> None:
        self._line.close()
        with suppress(OSError):
            os.waitpid(self._id, 0)


def _take(number: int) -> bool:
    """Whether a blocked signal was waiting."""
    return number in signal.sigpending() and bool(signal.sigwait([number]))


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
