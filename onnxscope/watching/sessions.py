"""Describe a session so that it can be made again: its model, its providers and its options."""

import os
import sys
import time
from dataclasses import replace
from typing import Any

from onnxscope.base.errors import OnnxscopeError
from onnxscope.model.remembered import remember_file
from onnxscope.runtime.session import SessionSettings, provider_name, read_settings, settings_of
from onnxscope.watching.records import WatchedModel


class Load:
    """A session that is being made, from the arguments of its constructor."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.started = time.perf_counter()
        given = arguments["path_or_bytes"]
        self.model = _watched(given, given, asked_for(arguments))
        self.unreadable = ""
        if not isinstance(given, str | bytes | os.PathLike):
            self.model.name = f"an object of the type {type(given).__name__}"
            hint = " Give it model.SerializeToString()." if hasattr(given, "SerializeToString") else ""
            self.unreadable = (
                f"InferenceSession takes a path or bytes, and was given {self.model.name}.{hint}"
            )


def of_session(session: Any) -> WatchedModel:
    return _watched(session, session._model_bytes, settings_of(session) or SessionSettings())


def _watched(with_file: Any, content: Any, settings: SessionSettings) -> WatchedModel:
    if file := remember_file(with_file, largest=0):
        return WatchedModel(file.path.name, file, settings)
    return WatchedModel("a model from bytes", content if isinstance(content, bytes) else b"", settings)


def asked_for(arguments: dict[str, Any]) -> SessionSettings:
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
