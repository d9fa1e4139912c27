"""What `onnxscope run` says when the program has ended: its first call that went wrong, and why."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from onnxscope.base import system, words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.checking.examination import check
from onnxscope.diagnosis.report import Report
from onnxscope.engine.record import backend_for, load_for
from onnxscope.inputs.saved_call import save_call
from onnxscope.watching.block import note_of, report_on_departure
from onnxscope.watching.decoding.departures import Checked, check_loops
from onnxscope.watching.program import Ended
from onnxscope.watching.records import Note
from onnxscope.watching.reopening import reopened
from onnxscope.watching.spool import Spooled, read_spool

_MOST_UNFINISHED = 4  # calls of workers that are repeated, to see whether one of them crashes


def explanation(ended: Ended, output: Path | None, overwrite: bool) -> Iterator[str | Report]:
    """What to print after the program has ended. No error of ours may replace its exit status."""
    try:
        calls = read_spool(ended.files)
        yield from on_the_calls(ended.status, calls, output, overwrite)
        if unseen := _unseen(ended, calls):
            yield f"onnxscope: not watched: {words.listing(unseen, 8)}."
    except Exception as error:
        yield f"onnxscope: explaining the calls raised {type(error).__name__}: {error}"


def _unseen(ended: Ended, calls: Spooled) -> list[str]:
    if not calls.first:
        return ["the program, whose Python ended at once or ignores PYTHONPATH"]
    later = words.count(len(ended.outliving), "process that still runs", "processes that still run")
    return [*([f"the later calls of {later}"] if ended.outliving else []), *calls.unwatched]


def on_the_calls(status: int, calls: Spooled, output: Path | None, overwrite: bool) -> Iterator[str | Report]:
    """A loop that departs comes first, since a failure ends a loop and does not make it depart."""
    loops = [check_loops(turns, lambda _: None, {}) for turns in calls.turns.values()]
    departure = next((checked.departure for checked in loops if checked.departure), None)
    if departure:
        yield f"onnxscope: {_title(note_of(departure))}, ran, but its logits are wrong."
        yield from ("", report_on_departure(departure, {}))
    told = list(_on_first_suspect(status, calls, output, overwrite))
    if departure and told:
        yield ""
    yield from told
    if departure and output and not told:
        yield _saved(note_of(departure), calls, output, overwrite)
    if not (departure or told):
        yield _nothing_failed(status, calls) + (" Nothing was saved." if output else "")
    yield from _on_loops(loops, calls)


def _on_loops(loops: list[Checked], calls: Spooled) -> list[str]:
    remarks = [remark for checked in loops for remark in checked.remarks]
    remarks += [
        "not checked: the later decoding loops, which were too many to write down"
    ] * calls.lacks_turns
    return [f"onnxscope: {remark}." for remark in dict.fromkeys(remarks)]


def _on_first_suspect(
    status: int, calls: Spooled, output: Path | None, overwrite: bool
) -> Iterator[str | Report]:
    for note in _suspects(status, calls):
        try:
            report = check(*reopened(note, calls.beside(note)))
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


def _unexplained_crash(note: Note, calls: Spooled) -> str:
    earlier = f" {words.count(calls.failures, 'call')} had failed before." if calls.failures else ""
    return (
        f"onnxscope: {note.error} during {_title(note)}. That does not fail when it is repeated here, "
        f"so the cause may lie elsewhere, as in another thread.{earlier}"
    )


def _title(note: Note) -> str:
    return f"loading {note.model.name}" if note.is_load else f"call {note.index}, of {note.model.name}"


def _suspects(status: int, calls: Spooled) -> Iterator[Note]:
    """A crash ends the program, so it counts before an error that the program has survived."""
    ending, crashed = system.ending(status), []
    if ending and ending.kind == "crash":
        own = filter(calls.is_in_first, calls.running)
        crashed = [replace(note, error=f"the process died of {ending.cause}") for note in own]
    if len(crashed) > 1:  # Only a check can tell which of the threads it was.
        crashed.sort(key=lambda note: not _fails(note, calls))
    yield from crashed
    yield from (note for note in calls.ended if note.error)
    # Only its parent knows how a worker has ended, and a pool also ends those that are healthy.
    for note in [note for note in calls.running if not calls.is_in_first(note)][:_MOST_UNFINISHED]:
        if _fails(note, calls):
            yield replace(note, error="its process did not come back from it")
    yield from (note for note in calls.ended if note.oddity)


def _fails(note: Note, calls: Spooled) -> bool:
    with suppress(OnnxscopeError):
        return check(*reopened(replace(note, error=None), calls.beside(note)), tries=False).verdict == "fails"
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
    if calls.failures:
        return f"onnxscope: {words.count(calls.failures, 'call')} failed, and could not be written down."
    own = list(filter(calls.is_in_first, calls.running))
    if own and (status or not calls.count):
        ending = system.ending(status)
        end = f"died of {ending.cause}" if ending else "ended"
        return f"onnxscope: the program {end} during {_title(own[0])}. No call had failed."
    if calls.running:
        unfinished = words.count(len(calls.running), "call")
        return f"onnxscope: no call raised, but {unfinished} did not end, such as {_title(calls.running[0])}."
    if not calls.count:
        return "onnxscope: no call of an InferenceSession was seen."
    return f"onnxscope: {words.count(calls.count, 'call')}, and none failed."


def _saved(note: Note, calls: Spooled, folder: Path, overwrite: bool) -> str:
    try:
        in_session, feeds = reopened(note, calls.beside(note))
        model = load_for(in_session, backend_for(in_session, {}))
        is_whole = save_call(folder, note.index, model, in_session.settings, feeds, overwrite)
    except OnnxscopeError as error:
        return f"The call was not saved. {error}"
    files = words.listing(list(map(str, model.weights.files)))
    apart = "" if is_whole else f" It refers to {files}: on another machine, copy that into it."
    return f"Saved the call to {folder}. Give that folder to onnxscope check or onnxscope lab.{apart}"
