"""ONNX Runtime, of any recent or old version."""

from __future__ import annotations

import ctypes
import math
import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from onnxscope.runtime.adapters.builds import installation_fault
from onnxscope.runtime.adapters.messages import of_onnxruntime
from onnxscope.runtime.values import DTYPES, Raw

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import
import onnxruntime as ort

_FOLDER = Path(next(iter(ort.__path__)))
_EXAMPLE = _FOLDER / "datasets" / "sigmoid.onnx"  # every wheel has it
_CPU_ALONE = ["CPUExecutionProvider"]
_ON_CUDA = {"CUDAExecutionProvider", "TensorrtExecutionProvider"}
_NARROW = ("bfloat16", "float8", "float6", "float4", "int4", "int2")
_BITS = {16: 16, 21: 4, 22: 4, 23: 4}  # bfloat16, uint4, int4 and float4, by their codes
_OTHER_BUILD = "Other providers need another build of ONNX Runtime, such as onnxruntime-gpu for CUDA."
_LEVELS = {"none": "ORT_DISABLE_ALL", "basic": "ORT_ENABLE_BASIC", "extended": "ORT_ENABLE_EXTENDED"}


class Session:
    def __init__(self, session: Any, names: list[str] | None) -> None:
        self.session = session
        self.inputs = [given.name for given in session.get_inputs()] if names is None else names
        self.outputs = [made.name for made in session.get_outputs()]
        self.types: list[str] | None = [made.type for made in session.get_outputs()]
        self.narrow = any(name in type_ for type_ in self.types for name in _NARROW)
        self.options = ort.RunOptions()
        self.options.log_severity_level = 4

    @property
    def providers(self) -> tuple[tuple[str, ...], tuple[str, ...], bool]:
        """Those whose libraries loaded; those of them that took a node; and whether the latter is known."""
        started = tuple(self.session.get_providers())
        if len(started) == 1:
            return started, started, True
        if not hasattr(self.session, "get_provider_graph_assignment_info"):  # it came with 1.24
            return started, started, False
        took = {part.ep_name for part in self.session.get_provider_graph_assignment_info()}
        return started, tuple(name for name in started if name in took), True

    def run(self, operands: list[Any]) -> list[Any]:
        feeds = dict(zip(self.inputs, operands))  # noqa: B905 (the worker also runs on Python 3.9)
        if self.narrow:  # plain run() has no NumPy type to return these in
            wrapped = {name: _wrap(value) for name, value in feeds.items() if value is not None}
            return [_unwrap(v) for v in self.session.run_with_ort_values(self.outputs, wrapped, self.options)]
        for name, value in feeds.items():
            if isinstance(value, Raw):
                feeds[name] = _wrap(value)
        return list(self.session.run(self.outputs, feeds, self.options))


def _wrap(value: Any) -> Any:
    if not isinstance(value, Raw):
        return ort.OrtValue.ortvalue_from_numpy(value)
    wrapped = ort.OrtValue.ortvalue_from_shape_and_type(list(value.shape), value.element)
    if value.data.size:
        ctypes.memmove(wrapped.data_ptr(), value.data.ctypes.data, _length(wrapped))
    return wrapped


def _unwrap(value: Any) -> Any:
    if not value.has_value():  # numpy() of an empty optional kills the process
        return None
    if value.element_type() in DTYPES:
        return value.numpy()
    length = _length(value)
    data = ctypes.string_at(value.data_ptr(), length) if length else b""
    return Raw(value.element_type(), tuple(value.shape()), np.frombuffer(data, np.uint8))


def _length(value: Any) -> int:
    """In bytes. Older releases do not tell it, and know only the types in `_BITS` beside those of 8 bits."""
    if hasattr(value, "tensor_size_in_bytes"):
        return int(value.tensor_size_in_bytes())
    return (math.prod(map(int, value.shape())) * _BITS.get(value.element_type(), 8) + 7) // 8


def _quiet_options() -> Any:
    """Threads that spin while they wait would take the cores from the other worker and from the kernel."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


def _stamp(path: str) -> tuple[str, int, int]:
    status = Path(path).stat()
    return path, status.st_size, status.st_mtime_ns


class Runtime:
    explain = staticmethod(of_onnxruntime)

    def __init__(self) -> None:
        self.installation_fault = installation_fault(_FOLDER.parent)
        if not hasattr(ort, "InferenceSession"):  # a folder of leftovers imports as an empty package
            raise ImportError(self.installation_fault or f"{_FOLDER} holds no runtime")
        ort.set_default_logger_severity(4)
        self.settings: dict[str, Any] = {}
        self.pooled: bool | None = None
        self._ahead: tuple[tuple[str, int, int], Any] | None = None  # a file's stamp, and its session

    def load_ahead(self, path: str) -> None:
        """Load a model with the default settings, for the plain run that will be asked for next."""
        options = _quiet_options()
        with suppress(Exception):  # that run loads it again, and reports the error
            stamp = _stamp(path)
            self._ahead = stamp, ort.InferenceSession(path, options, providers=_CPU_ALONE, enable_fallback=0)

    def _take_ahead(self, model: bytes | str, options: dict[str, Any]) -> Any:
        """The session that was loaded ahead, if it is the one that is asked for. Otherwise it is dropped."""
        ahead, self._ahead = self._ahead, None
        if not ahead or model != ahead[0][0] or options.get("level") != "default":
            return None
        if options.get("overrides") or options.get("disabled"):
            return None
        if any(self.settings[key] for key in ("custom_ops", "fields", "entries")):
            return None
        return ahead[1] if self.settings["providers"] == _CPU_ALONE and _stamp(model) == ahead[0] else None

    def begin(self, settings: dict[str, Any]) -> str:
        self.settings = settings
        self._options()  # loads the libraries of custom operators
        if settings["providers"] != _CPU_ALONE:
            self._start([given if isinstance(given, str) else given[0] for given in settings["providers"]])
        return f"ONNX Runtime {ort.__version__}"

    def _start(self, providers: list[str]) -> None:
        """Raise if a provider is lacking, or refuses any model. The user's model is not to blame for that."""
        available = ort.get_available_providers()
        for name in providers:
            if name not in available:
                lacking = f"it has no provider {name!r}, only {', '.join(available)}"
                raise ValueError(f"{lacking}. {self.installation_fault or _OTHER_BUILD}")
        if _ON_CUDA.intersection(providers) and hasattr(ort, "preload_dlls"):
            ort.preload_dlls()  # finds the CUDA that pip installed, as a program's `import torch` does
        if _EXAMPLE.is_file():
            self.compile(str(_EXAMPLE), {"whole": not self.settings["stepping"]})

    def optimizer_passes(self) -> list[str]:
        """The runtime has no list of them, but it logs each one that it applies, to any model."""
        errors = os.dup(2)
        with tempfile.TemporaryFile() as log:
            os.dup2(log.fileno(), 2)
            try:
                self.compile(str(_EXAMPLE), {"whole": True, "logs": True})
            finally:
                os.dup2(errors, 2)
                os.close(errors)
            log.seek(0)
            text = log.read().replace(b"\0", b"").decode(errors="replace")  # Windows writes UTF-16
        return list(dict.fromkeys(re.findall(r"GraphTransformer (\w+) modified", text)))

    def _options(self) -> Any:
        options = _quiet_options()
        for library in self.settings["custom_ops"]:
            options.register_custom_ops_library(library)
        return options

    def compile(self, model: bytes | str, options: dict[str, Any]) -> Session:
        if loaded := self._take_ahead(model, options):
            return Session(loaded, options.get("inputs"))
        chosen = self._options()
        if options.get("logs"):
            chosen.log_severity_level = 1
        if self.settings["providers"] != _CPU_ALONE:
            chosen.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        if options.get("whole"):
            self._imitate_session(chosen, options.get("overrides", ()))
        level = options.get("level") if options.get("whole") else "none"
        if level in _LEVELS:
            chosen.graph_optimization_level = getattr(ort.GraphOptimizationLevel, _LEVELS[level])
        if options.get("folder"):
            chosen.add_session_config_entry(
                "session.model_external_initializers_file_folder_path", options["folder"]
            )
        if not options.get("whole"):
            self._share(chosen)
        session = ort.InferenceSession(
            model,
            chosen,
            providers=self.settings["providers"],
            enable_fallback=0,
            disabled_optimizers=options.get("disabled"),
        )
        return Session(session, options.get("inputs"))

    def _imitate_session(self, options: Any, overrides: list[tuple[str, str, int]]) -> None:
        """Set a plain run up as the user's own session was, if the model came from one."""
        for name, value in self.settings["fields"].items():
            if hasattr(options, name):
                member = getattr(type(getattr(options, name)), value) if isinstance(value, str) else value
                setattr(options, name, member)
        for key, entry in self.settings["entries"].items():
            options.add_session_config_entry(key, entry)
        for name, denotation, size in overrides:
            if name:
                options.add_free_dimension_override_by_name(name, size)
            else:
                options.add_free_dimension_override_by_denotation(denotation, size)

    def _share(self, options: Any) -> None:
        """Keep hundreds of sessions from each having their own threads and their own hoard of memory."""
        if self.pooled is None:
            self.pooled = hasattr(options, "use_per_session_threads")
            if self.pooled:
                ort.set_global_thread_pool_sizes(self.settings.get("threads", 0), 1)
        if self.pooled:
            options.use_per_session_threads = False
        else:
            options.intra_op_num_threads = 1
        options.enable_cpu_mem_arena = False
        options.enable_mem_pattern = False
        options.add_session_config_entry("session.disable_prepacking", "1")
