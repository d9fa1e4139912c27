"""What `onnxscope run` does: run a program unchanged, and explain its first call that went wrong."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from onnxscope.base import system, words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.checking.examination import check
from onnxscope.diagnosis.report import Report
from onnxscope.engine.record import backend_for, load_for
from onnxscope.inputs.saved_call import save_call
from onnxscope.watching.records import Note
from onnxscope.watching.reopening import reopened
from onnxscope.watching.spool import Spooled, read_spool

_CHILD = str(Path(__file__).parents[1] / "watching" / "child.py")
# It leaves no name in __main__.
_START = f"(lambda m: __import__('runpy').run_path({_CHILD!r})['main'](m))(set(__import__('sys').modules))"


def run_program(kind: str, target: str, arguments: Sequence[str]) -> tuple[int, Spooled]:
    """Its exit status as `subprocess` gives it, and its calls. `kind` is "script" or "module"."""
    with tempfile.TemporaryDirectory(prefix="onnxscope-", ignore_cleanup_errors=True) as folder:
        command = [sys.executable, "-P", "-c", _START, folder, kind, target, *arguments]
        environment = {"ORT_DISABLE_TELEMETRY": "1", **os.environ}
        with subprocess.Popen(command, env=environment, close_fds=False) as program, _signals_for(program):
            status = program.wait()
        return status, read_spool(Path(folder))


@contextmanager
def _signals_for(program: "subprocess.Popen[bytes]") -> Iterator[None]:
    """A terminal's Ctrl-C reaches the program by itself. Other signals are passed on."""

    def pass_on(number: int, _: object) -> None:
        if number != signal.SIGINT or not system.is_in_the_foreground():
            program.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def end_like(status: int) -> int:
    """Die as the program did, or give the status to exit with."""
    return system.end_like(status)


def explanation(status: int, calls: Spooled, output: Path | None, overwrite: bool) -> Iterator[str | Report]:
    """What to print after the program has ended. No error of ours may replace its exit status."""
    try:
        yield from _explanation(status, calls, output, overwrite)
    except Exception as error:
        yield f"onnxscope: explaining the calls raised {type(error).__name__}: {error}"


def _explanation(status: int, calls: Spooled, output: Path | None, overwrite: bool) -> Iterator[str | Report]:
    for note in _suspects(status, calls):
        try:
            report = check(*reopened(note, calls.get))
        except OnnxscopeError as error:
            yield from (_heading(note, calls), str(error))
            if output:
                yield _saved(note, calls, output, overwrite).replace(f" {error}", "")
            return
        if report.verdict == "healthy" and not note.error:
            continue
        if note.seconds is None and report.verdict != "fails":
            yield _unexplained_crash(note, calls)
        else:
            yield from (_heading(note, calls), "", report)
        if output:
            yield _saved(note, calls, output, overwrite)
        return
    yield _nothing_failed(status, calls) + (" Nothing was saved." if output else "")


def _unexplained_crash(note: Note, calls: Spooled) -> str:
    earlier = f" {words.count(calls.failures, 'call')} had failed before." if calls.failures else ""
    return (
        f"onnxscope: {note.error} during {_title(note)}. That does not fail when it is repeated here, "
        f"so the cause may lie elsewhere, as in another thread.{earlier}"
    )


def _title(note: Note) -> str:
    return f"loading {note.model.name}" if note.is_load else f"call {note.index}, of {note.model.name}"


def _suspects(status: int, calls: Spooled) -> list[Note]:
    """A crash ends the program, so it counts before an error that the program has survived."""
    ending, crashed = system.ending(status), []
    if ending and ending.kind == "crash":
        crashed = [replace(note, error=f"the process died of {ending.cause}") for note in calls.running]
    if len(crashed) > 1:  # Only a check can tell which of the threads it was.
        crashed.sort(key=lambda note: not _fails(note, calls))
    return [*crashed, *(note for note in calls.ended if note.error), *(n for n in calls.ended if n.oddity)]


def _fails(note: Note, calls: Spooled) -> bool:
    with suppress(OnnxscopeError):
        return check(*reopened(replace(note, error=None), calls.get), tries=False).verdict == "fails"
    return False


def _heading(note: Note, calls: Spooled) -> str:
    what = f"loading {note.model.name}" if note.is_load else f"call {note.index}, of {note.model.name},"
    outcome = f"failed: {words.shorten(note.error, 300)}" if note.error else f"ran, but {_oddity(note)}"
    others = calls.failures - bool(note.error and note.seconds is not None)
    more = f" {words.count(others, 'other call')} failed too." if others else ""
    return f"onnxscope: {what} {outcome.rstrip('.')}.{more}"


def _oddity(note: Note) -> str:
    return f"gave {note.oddity}" if note.oddity.startswith("NaN") else f"its output {note.oddity}"


def _nothing_failed(status: int, calls: Spooled) -> str:
    if calls.unwatched:
        return f"onnxscope: the program could not be watched. Importing onnxscope raised {calls.unwatched}."
    if calls.failures:
        return f"onnxscope: {words.count(calls.failures, 'call')} failed, and could not be written down."
    if calls.running and (status or not calls.count):
        ending = system.ending(status)
        end = f"died of {ending.cause}" if ending else "ended"
        return f"onnxscope: the program {end} during {_title(calls.running[0])}. No call had failed."
    if not calls.count:
        return "onnxscope: the program made no call of an InferenceSession in its own process."
    return f"onnxscope: {words.count(calls.count, 'call')}, and none failed."


def _saved(note: Note, calls: Spooled, folder: Path, overwrite: bool) -> str:
    try:
        in_session, feeds = reopened(note, calls.get)
        model = load_for(in_session, backend_for(in_session, {}))
        is_whole = save_call(folder, note.index, model, in_session.settings, feeds, overwrite)
    except OnnxscopeError as error:
        return f"The call was not saved. {error}"
    apart = "" if is_whole else f" It refers to {model.path}: on another machine, copy the model into it."
    return f"Saved the call to {folder}. Give that folder to onnxscope check or onnxscope lab.{apart}"
