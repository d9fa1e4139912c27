"""Describe a session so that it can be made again: its model, its weights, its providers and its options."""

import gc
import os
import sys
import time
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from onnx import numpy_helper

from onnxscope.base.errors import ModelError, OnnxscopeError
from onnxscope.base.interruptions import keeping_back
from onnxscope.base.limits import Limits
from onnxscope.model import weights
from onnxscope.model.graph import Model
from onnxscope.model.load import load
from onnxscope.model.remembered import WhileAlive, refuse_newer, remember_file
from onnxscope.runtime.session import (
    SessionSettings,
    provider_name,
    read_settings,
    settings_of,
    without_plugins,
)
from onnxscope.watching.records import Added, WatchedModel
from onnxscope.watching.values import UnreadableError, plain

# The methods of SessionOptions that bring weights. It does not give them back.
ADDING = ("add_initializer", "add_external_initializers", "add_external_initializers_from_files_in_memory")
_added: WhileAlive[Added] = WhileAlive()  # to options, and to the sessions that were made with them
_folders: WhileAlive[Path | None] = WhileAlive()  # of sessions; the program may change its folder later
_holders: WhileAlive["weakref.ref[Any]"] = WhileAlive()


def note_added(method: str, options: Any, names: Any, given: Any, *_: Any) -> None:
    """Nothing is copied, since the sessions of a server may share gigabytes."""
    before = _added.get(options) or Added()
    new = {names: given} if isinstance(names, str) else dict(zip(names, given, strict=True))
    if method.endswith("in_memory"):
        _added[options] = replace(before, files=before.files | new)
    else:
        _added[options] = replace(before, tensors=before.tensors | new)


class Load:
    """A session that is being made, from the arguments of its constructor."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self.started = time.perf_counter()
        given = arguments["path_or_bytes"]
        self.model = _watched(given, given, asked_for(arguments), arguments.get("sess_options"))
        if not isinstance(given, str | bytes | os.PathLike):
            self.model.name = f"an object of the type {type(given).__name__}"
            hint = " Give it model.SerializeToString()." if hasattr(given, "SerializeToString") else ""
            self.model.lost = (
                f"InferenceSession takes a path or bytes, and was given {self.model.name}.{hint}"
            )

    def end(self, session: Any) -> None:
        remember_file(session, largest=0)
        _added[session], _folders[session] = self.model.added, self.model.settings.folder


def around(compiled: Any) -> Any:
    """The InferenceSession that holds a compiled session; or that itself, if none does."""
    if (known := _holders.get(compiled)) is None:
        holders = gc.get_referrers(compiled)
        holders += gc.get_referrers(*(held for held in holders if type(held) is dict and "_sess" in held))
        kind = sys.modules["onnxruntime"].InferenceSession
        found = (one for one in holders if kind in type(one).__mro__ and one._sess is compiled)
        known = _holders[compiled] = weakref.ref(next(found, compiled))
    return known() or compiled


def of_session(session: Any) -> WatchedModel:
    settings = settings_of(session) or SessionSettings()
    settings = replace(settings, folder=_folders.get(session) or settings.folder)
    return _watched(session, getattr(session, "_model_bytes", None), settings, session)


def _watched(with_file: Any, content: Any, settings: SessionSettings, with_weights: Any) -> WatchedModel:
    added = _added.get(with_weights) or Added()
    if file := remember_file(with_file, largest=0):
        return WatchedModel(file.path.name, file, settings, added)
    if isinstance(content, bytes):
        return WatchedModel("a model from bytes", content, settings, added)
    return WatchedModel(
        "an unknown model", None, settings, lost="Its session does not say which model it has."
    )


def portable(added: Added) -> Added:
    """As arrays and bytes. A tensor that cannot be read is None."""
    tensors = dict.fromkeys(added.tensors)
    for name, value in added.tensors.items():
        with keeping_back(UnreadableError):
            tensors[name] = plain(value)
    return Added(tensors, {name: bytes(buffer) for name, buffer in added.files.items()})


def as_it_ran(model: WatchedModel) -> Path | bytes | Model:
    """With the weights that its session had. Raises if they are gone."""
    source = model.source
    assert source is not None
    folder = model.settings.folder
    given = source if isinstance(source, bytes) else source.as_it_was(folder)
    if isinstance(given, bytes) and folder and model.settings.loaded:
        refuse_newer(load(given, Limits(), folder).weights.data_files, model.seen)
    if not (model.added.tensors or model.added.files):
        return given
    loaded = load(given, Limits(), folder)
    proto = _with_weights(loaded, portable(model.added))
    return replace(load(proto, Limits(), loaded.weights.folder), name=loaded.name)


def _with_weights(model: Model, added: Added) -> onnx.ModelProto:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    for graph in weights.graphs_in(proto):
        for tensor in getattr(graph, "initializer", ()):
            if tensor.name not in added.tensors:
                continue
            if added.tensors[tensor.name] is None:
                raise ModelError(f"The session's options replace {tensor.name}, and that cannot be read.")
            tensor.CopyFrom(numpy_helper.from_array(added.tensors[tensor.name], tensor.name))
    files = {os.path.normpath(name): content for name, content in added.files.items()}
    for tensor in filter(weights.is_external, weights.tensors_in(proto)):
        where = weights.location(tensor)
        if where == weights.EMBEDDED:
            model.weights.embed(tensor)
        elif (content := files.get(os.path.normpath(where))) is not None:
            offset = next((entry.value for entry in tensor.external_data if entry.key == "offset"), 0)
            weights.set_location(tensor, weights.EMBEDDED, int(offset))
            weights.Weights(content, None).embed(tensor)
    return proto


def asked_for(arguments: dict[str, Any]) -> SessionSettings:
    """The settings of a session that could not be made, from the arguments of its constructor."""
    providers = arguments.get("providers") or ()
    settings = SessionSettings()
    with keeping_back(OnnxscopeError, TypeError, ValueError):  # these may be why it could not be made
        if options := arguments.get("provider_options"):
            providers = list(zip(providers, options, strict=True))
        settings = without_plugins(read_settings(arguments.get("sess_options"), providers, {}))
    available = sys.modules["onnxruntime"].get_available_providers()  # it passes over the others
    usable = tuple(provider for provider in settings.providers if provider_name(provider) in available)
    return replace(settings, providers=usable, loaded=False)
