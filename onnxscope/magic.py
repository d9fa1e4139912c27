"""`%onnxscope`: open the debugger on the InferenceSession that has just raised."""

import sys
import traceback
from dataclasses import dataclass
from typing import Any

from onnxscope import words
from onnxscope.debugger import Debugger, debug
from onnxscope.errors import OnnxscopeError


@dataclass(frozen=True)
class _Failure:
    model: Any = None
    feeds: Any = None
    refusal: str = ""  # why there is nothing to debug


_last_failure: list[_Failure] = []


def _failure_in(names: dict[str, Any]) -> _Failure | None:
    """From the variables of one of InferenceSession's methods."""
    if "path_or_bytes" in names:  # it did not load, so there are no feeds yet
        return _Failure(names["path_or_bytes"])
    if "iobinding" in names:
        return _Failure(
            refusal="An IOBinding does not give its inputs back. Call onnxscope.debug(session, inputs)."
        )
    feeds = [names[name] for name in ("input_feed", "input_dict_ort_values") if name in names]
    if not feeds:
        return None
    outputs = [output.name for output in names["self"].get_outputs()]
    asked = names.get("output_names")
    for name in asked if isinstance(asked, list | tuple) else ():
        if name not in outputs:
            return _Failure(
                refusal=f"The call asked for {name!r}. The outputs are {words.listing(outputs, 8)}."
            )
    return _Failure(names["self"], feeds[0])


def _failed_call(error: BaseException | None) -> _Failure | None:
    """Search the frames of an exception, and of those that it was raised from."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            names = frame.f_locals
            inside = frame.f_globals.get("__name__", "").startswith("onnxruntime.") and "self" in names
            if inside and (failure := _failure_in(names)):
                return failure
        error = error.__cause__ or error.__context__
    return None


def post_mortem(line: str = "") -> Debugger:
    """Debug the model and the feeds of the last failed `InferenceSession.run`, as %debug does for Python."""
    if line.strip():
        raise OnnxscopeError(
            "%onnxscope takes no arguments. For another model, call onnxscope.debug(model, inputs)."
        )
    is_latest = _remember(getattr(sys, "last_value", None))
    if not _last_failure:
        raise OnnxscopeError(
            "No InferenceSession has raised yet. Run the failing cell first, without catching its error."
        )
    (failure,) = _last_failure
    if failure.refusal:
        raise OnnxscopeError(failure.refusal)
    if not is_latest:
        print(
            "The last error was not ONNX Runtime's, so this is the run that failed before it.",
            file=sys.stderr,
        )
    return debug(failure.model, failure.feeds)


def _remember(error: BaseException | None) -> bool:
    """Keep the failed call behind an error, and say whether there was one."""
    if call := _failed_call(error):
        _last_failure[:] = [call]
    return call is not None


def load_ipython_extension(shell: Any) -> None:
    if "onnxscope" not in shell.magics_manager.magics["line"]:
        shell.register_magic_function(post_mortem, "line", "onnxscope")
        # A typo in a later cell replaces Python's last exception, and should not lose the failure.
        shell.events.register("post_run_cell", lambda result: _remember(result and result.error_in_exec))
        _remember(getattr(sys, "last_value", None))
