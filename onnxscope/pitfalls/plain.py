"""Plain ONNX Runtime for the lessons, which first show each fault as a user would meet it."""

import os
from typing import Any

_FATAL_ONLY = 4


def session(model: str | os.PathLike[str]) -> Any:
    """Return an ordinary `onnxruntime.InferenceSession` that sends no telemetry and keeps its log quiet.

    The log would only repeat the exception. ONNX Runtime reads the switch for its telemetry when it is
    imported, so call this before you import it yourself.
    """
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    return onnxruntime.InferenceSession(os.fspath(model), options)
