"""`%onnxscope`: open the debugger on the InferenceSession that has just raised."""

import sys
import traceback
from typing import Any

from onnxscope.debugger import Debugger, debug
from onnxscope.errors import OnnxscopeError

_last_failure: list[tuple[Any, Any]] = []


def _failed_call(error: BaseException | None) -> tuple[Any, Any] | None:
    """The model and the feeds in the frames of an exception, or of those that it was raised from."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            names = frame.f_locals
            if frame.f_globals.get("__name__", "").startswith("onnxruntime.") and "self" in names:
                if "path_or_bytes" in names:  # it did not load, so there are no feeds yet
                    return names["path_or_bytes"], None
                if feeds := [
                    names[name] for name in ("input_feed", "input_dict_ort_values") if name in names
                ]:
                    return names["self"], feeds[0]
        error = error.__cause__ or error.__context__
    return None


def post_mortem(line: str = "") -> Debugger:
    """Debug the model and the feeds of the last failed `InferenceSession.run`, as %debug does for Python."""
    if line.strip():
        raise OnnxscopeError(
            "%onnxscope takes no arguments. For another model, call onnxscope.debug(model, inputs)."
        )
    _remember(getattr(sys, "last_value", None))
    if not _last_failure:
        raise OnnxscopeError(
            "No InferenceSession has raised yet. Run the failing cell first, without catching its error."
        )
    return debug(*_last_failure[0])


def _remember(error: BaseException | None) -> None:
    if call := _failed_call(error):
        _last_failure[:] = [call]


def load_ipython_extension(shell: Any) -> None:
    if "onnxscope" not in shell.magics_manager.magics["line"]:
        shell.register_magic_function(post_mortem, "line", "onnxscope")
        # A typo in a later cell replaces Python's last exception, and should not lose the failure.
        shell.events.register("post_run_cell", lambda result: _remember(result and result.error_in_exec))
        _remember(getattr(sys, "last_value", None))
