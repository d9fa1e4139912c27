"""`%onnxscope`: open the debugger on the InferenceSession that has just raised, and say which that is."""

import linecache
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import FrameType, TracebackType
from typing import Any

import numpy as np

from onnxscope.api.debugger import Debugger, debug
from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.model.remembered import RememberedFile, note_sessions, remember_file
from onnxscope.runtime.adapters.messages import of_onnxruntime
from onnxscope.runtime.session import InSession, SessionSettings, settings_of
from onnxscope.watching.sessions import asked_for


@dataclass(frozen=True)
class _Call:
    model: InSession | None = None
    feeds: Any = None
    refusal: str = ""  # why there is nothing to debug


@dataclass
class _Failure:
    call: _Call
    frame: FrameType  # of ONNX Runtime's method, by which the same failure is known again
    place: str  # the line that made the call
    file: RememberedFile | None
    is_watched: bool  # whether it was noted as its cell ended, and not some time later
    later_cells: int = 0


_last_failure: list[_Failure] = []


def _call_in(names: dict[str, Any], error: BaseException | None) -> _Call | None:
    """From the variables of one of InferenceSession's methods."""
    raised = of_onnxruntime(error, "run").message if isinstance(error, Exception) else ""  # not an interrupt
    if "path_or_bytes" in names:  # it did not load, so there are no feeds yet
        return _Call(InSession(names["path_or_bytes"], replace(asked_for(names), raised=raised)))
    if "iobinding" in names:
        return _Call(
            refusal="An IOBinding does not give its inputs back. Call onnxscope.debug(session, inputs)."
        )
    feeds = [names[name] for name in ("input_feed", "input_dict_ort_values") if name in names]
    if not feeds:
        return None
    outputs = [output.name for output in names["self"].get_outputs()]
    asked = names.get("output_names")
    for name in asked if isinstance(asked, list | tuple) else ():
        if name not in outputs:
            return _Call(refusal=f"The call asked for {name!r}. The outputs are {words.listing(outputs, 8)}.")
    # Python's own errors come from before the run. ONNX Runtime has classes of its own for the rest.
    if type(error) in (RuntimeError, TypeError, AttributeError) and (refusal := _wrong_form(feeds[0])):
        return _Call(refusal=refusal)
    settings = settings_of(names["self"]) or SessionSettings()
    return _Call(InSession(names["self"], replace(settings, raised=raised)), _copied(feeds[0]))


def _copied(feeds: Any) -> Any:
    """Later cells may change the dict, or write into its arrays."""
    if not isinstance(feeds, dict):
        return feeds
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in feeds.items()}


def _wrong_form(feeds: Any) -> str:
    """Why a session does not take these feeds, although `debug` would convert them; empty if it does."""
    if not isinstance(feeds, dict):
        return f"A session takes a dict of names and arrays, and the call gave a {_type_name(feeds)}."
    for name, value in feeds.items():
        if value is None or isinstance(value, np.ndarray | list | dict) or type(value).__name__ == "OrtValue":
            continue
        how = "its .detach().cpu().numpy()" if hasattr(value, "detach") else "np.asarray(value, dtype)"
        return (
            f"A session takes NumPy arrays, and the call gave {name!r} as a {_type_name(value)}. Pass {how}."
        )
    return ""


def _type_name(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")


def _tracebacks(error: BaseException | None) -> Iterator[tuple[TracebackType | None, BaseException | None]]:
    """Those of an exception, and of the exceptions that it was raised from."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error.__traceback__, error
        error = error.__cause__ or error.__context__


def _remember(error: BaseException | None, is_watched: bool = False) -> bool:
    """Keep the failed call behind an error, and say whether there was one."""
    return any(_remember_frames(frames, raised, is_watched) for frames, raised in _tracebacks(error))


def _remember_frames(frames: TracebackType | None, error: BaseException | None, is_watched: bool) -> bool:
    place = "a call that raised"
    for frame, line in traceback.walk_tb(frames):
        if _last_failure and _last_failure[0].frame is frame:
            return True
        module = frame.f_globals.get("__name__", "")
        if module.startswith("onnxscope.watching."):
            continue
        if not module.startswith("onnxruntime."):
            place = _place(frame, line)
        elif "self" in frame.f_locals and (call := _call_in(frame.f_locals, error)):
            file = remember_file(call.model.model) if call.model else None
            _last_failure[:] = [_Failure(call, frame, place, file, is_watched)]
            return True
    return False


def _place(frame: FrameType, line: int) -> str:
    name = frame.f_code.co_filename
    code = words.shorten(linecache.getline(name, line).strip(), 100)
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    cell = shell and shell.compile.format_code_name(name)
    where = f"line {line} of {cell[1] if cell else name}"
    return f"`{code}` ({where})" if code else f"the call in {where}"


def post_mortem(line: str = "") -> Debugger:
    """Debug the model and the feeds of the last failed `InferenceSession.run`, as %debug does for Python."""
    if line.strip():
        raise OnnxscopeError(
            "%onnxscope takes no arguments. For another model, call onnxscope.debug(model, inputs)."
        )
    is_being_handled = _remember(sys.exception(), is_watched=True)
    is_latest = is_being_handled or _remember(getattr(sys, "last_value", None))
    if not _last_failure:
        raise OnnxscopeError(
            "No InferenceSession has raised yet, as far as can be seen: a caught error leaves no trace. "
            "Run the failing cell now, without catching its error."
        )
    (failure,) = _last_failure
    model, file = failure.call.model, failure.file
    if model is None:
        raise OnnxscopeError(f"Cannot open {failure.place}. {failure.call.refusal}")
    if file:
        model = replace(model, model=file.as_it_was(model.settings.folder))
    doubts = list(_doubts(failure, is_latest))
    lines = [f"Opening {failure.place}: {file.path.name if file else 'a model from bytes'}.", *doubts]
    print("\n".join(map(words.plain, lines)), file=sys.stderr if doubts else sys.stdout)
    return debug(model, failure.call.feeds)


def _doubts(failure: _Failure, is_latest: bool) -> Iterator[str]:
    """Why this may not be what the user expects."""
    if not is_latest:
        yield "The last error was not ONNX Runtime's, so this is the run that failed before it."
    if failure.later_cells or not failure.is_watched:
        yield (
            "Other cells may have run since. An error that was caught cannot be seen: "
            "for such a call, use onnxscope.watch()."
        )
    if failure.file and failure.file.has_changed:
        yield f"{failure.file.path.name} has changed since. This is the model as it was when the call raised."
    elif failure.file and not failure.is_watched:
        yield (
            f"onnxscope was imported after the call, so this is {failure.file.path.name} as it is now. "
            "If you have exported it again since, it is not the model that raised."
        )


def _after_cell(shell: Any, result: Any) -> None:
    """A later typo replaces Python's last exception, and a later export the file, so note both now."""
    for failure in _last_failure:
        failure.later_cells += 1
    note_sessions(list(shell.user_ns.values()))
    _remember(result and result.error_in_exec, is_watched=True)


def load_ipython_extension(shell: Any) -> None:
    if "onnxscope" in shell.magics_manager.magics["line"]:
        return
    shell.register_magic_function(post_mortem, "line", "onnxscope")
    shell.events.register("post_run_cell", lambda result: _after_cell(shell, result))
    if not _remember(getattr(sys, "last_value", None)):
        # `%onnxscope` before the import is itself an error, but one for which IPython shows no traceback.
        _remember_frames(getattr(shell.InteractiveTB, "tb", None), None, is_watched=False)
