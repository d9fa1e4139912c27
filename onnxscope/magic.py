"""`%onnxscope`: open the debugger on the InferenceSession that has just raised."""

import sys
import traceback
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from onnxscope import words
from onnxscope.debugger import Debugger, debug
from onnxscope.errors import OnnxscopeError
from onnxscope.runtime.adapters.messages import of_onnxruntime
from onnxscope.runtime.session import InSession, SessionSettings, provider_name, read_settings, settings_of


@dataclass(frozen=True)
class _Failure:
    model: Any = None
    feeds: Any = None
    refusal: str = ""  # why there is nothing to debug


_last_failure: list[_Failure] = []


def _failure_in(names: dict[str, Any], error: BaseException) -> _Failure | None:
    """From the variables of one of InferenceSession's methods."""
    raised = of_onnxruntime(error, "run").message if isinstance(error, Exception) else ""  # not an interrupt
    if "path_or_bytes" in names:  # it did not load, so there are no feeds yet
        return _Failure(InSession(names["path_or_bytes"], replace(_asked_for(names), raised=raised)))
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
    # Python's own errors come from before the run. ONNX Runtime has classes of its own for the rest.
    if type(error) in (RuntimeError, TypeError, AttributeError) and (refusal := _wrong_form(feeds[0])):
        return _Failure(refusal=refusal)
    settings = settings_of(names["self"]) or SessionSettings()
    return _Failure(InSession(names["self"], replace(settings, raised=raised)), feeds[0])


def _asked_for(arguments: dict[str, Any]) -> SessionSettings:
    """The settings of a session that could not be made, from the arguments of its constructor."""
    providers = arguments.get("providers") or ()
    try:
        if options := arguments.get("provider_options"):
            providers = list(zip(providers, options, strict=True))
        settings = read_settings(arguments.get("sess_options"), providers, {})
    except (OnnxscopeError, TypeError, ValueError):  # these arguments may be why it could not be made
        settings = SessionSettings()
    available = sys.modules["onnxruntime"].get_available_providers()  # it passes over the others
    usable = tuple(provider for provider in settings.providers if provider_name(provider) in available)
    return replace(settings, providers=usable, loaded=False)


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


def _failed_call(error: BaseException | None) -> _Failure | None:
    """Search the frames of an exception, and of those that it was raised from."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        for frame, _ in traceback.walk_tb(error.__traceback__):
            names = frame.f_locals
            inside = frame.f_globals.get("__name__", "").startswith("onnxruntime.") and "self" in names
            if inside and (failure := _failure_in(names, error)):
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
