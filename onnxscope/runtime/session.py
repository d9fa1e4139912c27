"""Read how a user's InferenceSession is set up, so that the worker's plain runs can be set up alike.

The session's own objects are read. No runtime is imported.
"""

import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.interruptions import keeping_back
from onnxscope.runtime.providers import CPU

if TYPE_CHECKING:  # it imports NumPy
    from onnxscope.base.summary import Summary

Provider = str | tuple[str, dict[str, str]]

# The fields of SessionOptions that can change a run, with their defaults. Enumerations go by name.
_FIELDS: dict[str, object] = {
    "graph_optimization_level": "ORT_ENABLE_ALL",
    "execution_mode": "ORT_SEQUENTIAL",
    "execution_order": "DEFAULT",
    "enable_cpu_mem_arena": True,
    "enable_mem_pattern": True,
    "enable_mem_reuse": True,
    "use_deterministic_compute": False,
    "intra_op_num_threads": 0,
    "inter_op_num_threads": 0,
}
# A session does not list its configuration entries, so we ask for those that change what is computed.
_ENTRIES = (
    "mlas.enable_gemm_fastmath_arm64_bfloat16",
    "optimization.disable_specified_optimizers",
    "optimization.enable_cast_chain_elimination",
    "optimization.enable_gelu_approximation",
    "session.disable_aot_function_inlining",
    "session.disable_double_qdq_remover",
    "session.disable_prepacking",
    "session.disable_quant_qdq",
    "session.enable_quant_qdq_cleanup",
    "session.qdq_matmulnbits_accuracy_level",
    "session.qdqisint8allowed",
    "session.set_denormal_as_zero",
    "session.strict_shape_type_inference",
    "session.x64quantprecision",
)
_FOLDER = "session.model_external_initializers_file_folder_path"
# Provider options that hold an address in the user's process, need an IOBinding, or write files.
_STAYS_BEHIND = re.compile(r"user_compute_stream|gpu_external_|(cuda|hip)_graph|cache|dump|ep_context")


class Earlier(NamedTuple):
    """What a program's earlier calls tell of one feed."""

    feed: str
    about: str  # "source", "grows", "stays" or "non-finite"; or else "outputs", "feeds" or "binding"
    text: str


class Seen(NamedTuple):
    """A tensor that went into a watched call, or came out of it."""

    name: str
    shape: tuple[int, ...]
    summary: "Summary"


@dataclass(frozen=True)
class SessionSettings:
    """What a session gives back about itself, as built-in types."""

    providers: tuple[Provider, ...] = ()
    fields: dict[str, object] = field(default_factory=dict)  # of SessionOptions, where not the default
    entries: dict[str, str] = field(default_factory=dict)  # configuration entries
    dropped: tuple[str, ...] = ()  # provider options that are set, and that a worker cannot take
    shapes: dict[str, list[Any]] = field(default_factory=dict)  # of its inputs, after its overrides
    loaded: bool = True  # False if the session could not be made
    raised: str = ""  # the error of the call that is being debugged, if there was one
    history: tuple[Earlier, ...] = ()
    fed: tuple[Seen, ...] = ()  # to that call, if it ran to the end
    gave: tuple[Seen, ...] = ()
    plugins: tuple[str, ...] = ()  # providers that the program has loaded from a library of its own
    folder: Path | None = None  # of the model's external data, if an entry names one

    def for_other_calls(self) -> "SessionSettings":
        return replace(self, raised="", history=(), fed=(), gave=())


@dataclass(frozen=True)
class InSession:
    """A model in any form, with the settings of the session that it came from."""

    model: Any
    settings: SessionSettings


def settings_of(model: Any) -> SessionSettings | None:
    """The settings of whatever was given as the model; None if it is no session."""
    if isinstance(model, InSession):
        return model.settings
    if not (hasattr(model, "get_providers") and hasattr(model, "get_session_options")):
        return None
    options = model.get_provider_options()
    providers = [(name, options.get(name, {})) for name in model.get_providers()]
    shapes = {given.name: list(given.shape or ()) for given in model.get_inputs()}
    return without_plugins(read_settings(model.get_session_options(), providers, shapes))


def without_plugins(settings: SessionSettings) -> SessionSettings:
    """The nodes of a plugin go to the providers after it, as they do when it declines them."""
    runtime = sys.modules.get("onnxruntime")
    if runtime is None or all(provider_name(given) == CPU for given in settings.providers):
        return settings
    devices: list[Any] = getattr(runtime, "get_ep_devices", list)()
    plugins = {device.ep_name for device in devices if "library_path" in device.ep_metadata}
    kept = tuple(given for given in settings.providers if provider_name(given) not in plugins)
    names = tuple(name for name in map(provider_name, settings.providers) if name in plugins)
    return replace(settings, providers=kept, plugins=names)


def read_settings(options: Any, providers: Iterable[Any], shapes: dict[str, list[Any]]) -> SessionSettings:
    """`options` is a SessionOptions or None."""
    kept: list[Provider] = []
    dropped = []
    for provider in map(checked_provider, providers):
        name, given = (provider, {}) if isinstance(provider, str) else provider
        portable = {key: value for key, value in given.items() if value and not _STAYS_BEHIND.search(key)}
        kept.append((name, portable) if portable else name)
        dropped += [key for key in given if key not in portable and given[key] not in ("", "0", "False")]
    entries = _entries(options)
    folder = Path(named).resolve() if (named := entries.pop(_FOLDER, "")) else None
    return SessionSettings(
        tuple(kept), _changed_fields(options), entries, tuple(dropped), shapes, folder=folder
    )


def settings_to_dict(settings: SessionSettings) -> dict[str, Any]:
    """Without the folder, since a file from anybody must not choose what is read."""
    stored: dict[str, Any] = asdict(settings) | {"history": [line._asdict() for line in settings.history]}
    for key in ("fed", "gave"):
        stored[key] = [{"name": name, "shape": shape, **rest._asdict()} for name, shape, rest in stored[key]]
    del stored["folder"]
    return stored


def settings_from_dict(stored: Mapping[str, Any]) -> SessionSettings:
    """It takes only what a session could have given, since a file may come from anybody."""
    fields = {name: value for name, value in stored["fields"].items() if name in _FIELDS}
    if wrong := [name for name, value in fields.items() if type(value) is not type(_FIELDS[name])]:
        raise ValueError(f"{wrong[0]} has the wrong type")
    return SessionSettings(
        read_settings(None, _listed(stored["providers"], str | list), {}).providers,
        fields,
        {key: str(value) for key, value in stored["entries"].items() if key in _ENTRIES},
        tuple(_listed(stored["dropped"], str)),
        {name: _listed(shape, int | str | None) for name, shape in stored["shapes"].items()},
        _listed([stored["loaded"]], bool)[0],
        _listed([stored["raised"]], str)[0],
        tuple(Earlier(*_listed([line[key] for key in Earlier._fields], str)) for line in stored["history"]),
        tuple(map(_seen, stored.get("fed", ()))),
        tuple(map(_seen, stored.get("gave", ()))),
        tuple(_listed(stored.get("plugins", []), str)),
    )


def _seen(stored: Mapping[str, Any]) -> Seen:
    from onnxscope.base.summary import Summary

    ends = _listed([stored["low"], stored["high"]], int | float | None)
    counts = _listed([stored["nan"], stored["posinf"], stored["neginf"]], int)
    return Seen(str(stored["name"]), tuple(_listed(stored["shape"], int)), Summary(*ends, *counts))


def _listed(stored: Any, kind: Any) -> list[Any]:
    if not (isinstance(stored, list) and all(isinstance(item, kind) for item in stored)):
        raise ValueError(f"{stored!r:.60} has the wrong type")
    return stored


def _changed_fields(options: Any) -> dict[str, object]:
    values = {name: getattr(options, name, default) for name, default in _FIELDS.items()}
    plain = {name: getattr(value, "name", value) for name, value in values.items()}
    return {name: value for name, value in plain.items() if value != _FIELDS[name]}


def _entries(options: Any) -> dict[str, str]:
    entries = {}
    for key in (*_ENTRIES, _FOLDER):
        with keeping_back(RuntimeError, AttributeError):  # the entry is not set, or there are no options
            entries[key] = options.get_session_config_entry(key)
    return entries


def checked_provider(given: Any) -> Provider:
    """A provider's name, or its name and options. Like ONNX Runtime, this takes each option's `str`."""
    if isinstance(given, str):
        return given
    match given:
        case (str(name), Mapping() as options):
            return name, {str(key): str(value) for key, value in options.items()}
    raise OnnxscopeError(f"A provider is a name, or a pair of a name and a dict of options, not {given!r}.")


def provider_name(provider: Provider) -> str:
    return provider if isinstance(provider, str) else provider[0]
