"""The ways of running a session: what a call of each is fed, what it gives, and what else it asks for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.interruptions import keeping_back
from onnxscope.model.remembered import WhileAlive
from onnxscope.runtime.session import Earlier
from onnxscope.watching.records import UNNAMED
from onnxscope.watching.values import UnreadableError, at_address, plain

PARAMETERS = {
    "run": ("output_names", "input_feed"),
    "run_async": ("output_names", "input_feed", "callback"),
    "run_with_ort_values": ("output_names", "input_dict_ort_values"),
    "run_with_iobinding": ("iobinding",),
    "run_with_ortvaluevector": ("run_options", "feed_names", "feeds", "fetch_names", "fetches"),
}
COMPILED_PARAMETERS = PARAMETERS | {"run_with_ort_values": ("input_dict_ort_values", "output_names")}
_BOUND = Earlier("", "binding", "the call ran through an IOBinding, and the plain run binds no outputs")


@dataclass(frozen=True)
class Request:
    """One call, by the names of its arguments."""

    session: Any
    named: dict[str, Any]
    bindings: "Bindings"

    def feeds(self) -> Any:
        """Raises UnreadableError."""
        named = self.named
        if "iobinding" in named:
            return self.bindings.feeds(named["iobinding"], self.session)
        if "feed_names" in named:
            return dict(zip(named["feed_names"], named["feeds"], strict=True))
        return named.get("input_feed", named.get("input_dict_ort_values"))

    def outputs(self, result: Any) -> dict[str, Any]:
        """None stands for a value that cannot be read."""
        if "iobinding" in self.named:
            given = self.bindings.outputs(self.named["iobinding"])
        else:
            names = self._asked or [output.name for output in self.session.get_outputs()]
            given = dict(zip(names, self.named.get("fetches", result), strict=True))
        found = dict.fromkeys(given)
        for name, value in given.items():
            with keeping_back(UnreadableError):
                found[name] = plain(value)
        return found

    def remark(self) -> Earlier | None:
        """What a failed call has asked for that a plain run does not."""
        if "iobinding" in self.named:
            return _BOUND
        return _on_output_names(self.session, self._asked) or _on_feeds(self.feeds())

    @property
    def _asked(self) -> Any:
        return self.named.get("output_names", self.named.get("fetch_names"))


def _on_output_names(session: Any, asked: Any) -> Earlier | None:
    if isinstance(asked, str):
        return Earlier("", "outputs", f"Your call gives the text {asked!r} in place of a list of outputs")
    names = [output.name for output in session.get_outputs()]
    for name in asked if isinstance(asked, list | tuple) else ():
        if name not in names:
            known = words.listing(list(map(repr, names)), 8)
            return Earlier(
                "", "outputs", f"Your call asks for the output {name!r}, and the model gives {known}"
            )
    return None


def _on_feeds(feeds: Any) -> Earlier | None:
    """A plain run makes an array of a number or of PyTorch's tensor, and a session does not."""
    for name, value in feeds.items():
        if not (value is None or isinstance(value, np.ndarray | list | dict) or hasattr(value, "is_tensor")):
            kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
            return Earlier("", "feeds", f"Your call gives {name} as {kind}, and not as a NumPy array")
    return None


@dataclass
class Bound:
    inputs: dict[str, Callable[[], Any]] = field(default_factory=dict)  # read when the run begins
    outputs: dict[str, None] = field(default_factory=dict)  # in the order of binding


class Bindings:
    """What is bound to each IOBinding, which does not give its inputs back.

    Each method but `feeds` and `outputs` is called after the IOBinding's own of that name.
    """

    METHODS = (
        "bind_cpu_input", "bind_input", "bind_ortvalue_input", "bind_output", "bind_ortvalue_output",
        "clear_binding_inputs", "clear_binding_outputs",
    )  # fmt: skip

    def __init__(self) -> None:
        self._bound: WhileAlive[Bound] = WhileAlive()

    def feeds(self, binding: Any, session: Any) -> dict[str, Any]:
        """Raises UnreadableError."""
        bound, feeds = self._of(binding).inputs, {}
        for name, read in bound.items():
            try:
                feeds[name] = read()
            except UnreadableError as error:
                raise UnreadableError(f"{name} {error}") from None
        knows_all = hasattr(binding, "_bound_inputs")
        if not knows_all and (unseen := [one.name for one in session.get_inputs() if one.name not in bound]):
            raise UnreadableError(f"{unseen[0]} was not bound inside the block")
        return feeds

    def outputs(self, binding: Any) -> dict[str, Any]:
        values, names = binding.get_outputs(), list(self._of(binding).outputs)
        if len(names) != len(values):
            names = [f"{UNNAMED}{at}" for at in range(len(values))]
        return dict(zip(names, values, strict=True))

    def bind_cpu_input(self, binding: Any, name: str, arr_on_cpu: Any) -> None:
        """The runtime copies an array now, unless it can use the memory as it is."""
        is_shared = arr_on_cpu.flags.c_contiguous and arr_on_cpu.dtype.kind not in "OUS"
        array = arr_on_cpu if is_shared else arr_on_cpu.copy()
        self._of(binding).inputs[name] = lambda: array

    def bind_ortvalue_input(self, binding: Any, name: str, ortvalue: Any) -> None:
        self._of(binding).inputs[name] = partial(plain, ortvalue)

    def bind_input(
        self,
        binding: Any,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Any,
        buffer_ptr: int,
    ) -> None:
        dtype = tensors.dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)
        on_cpu = partial(at_address, buffer_ptr, dtype, tuple(shape))
        elsewhere = partial(_refuse, f"is bound by its address on the device {device_type}")
        self._of(binding).inputs[name] = on_cpu if device_type == "cpu" else elsewhere

    def bind_output(self, binding: Any, name: str, *args: Any, **kwargs: Any) -> None:
        self._of(binding).outputs[name] = None

    bind_ortvalue_output = bind_output

    def clear_binding_inputs(self, binding: Any) -> None:
        self._of(binding).inputs.clear()

    def clear_binding_outputs(self, binding: Any) -> None:
        self._of(binding).outputs.clear()

    def _of(self, binding: Any) -> Bound:
        """Of a binding that is older than the block, newer runtimes tell the names, and its OrtValues."""
        if (bound := self._bound.get(binding)) is None:
            unseen = partial(_refuse, "was bound before the block began")
            inputs = getattr(binding, "_bound_inputs", {}).items()
            bound = self._bound[binding] = Bound(
                {name: unseen if value is None else partial(plain, value) for name, value in inputs},
                dict.fromkeys(getattr(binding, "_bound_outputs", ())),
            )
        return bound


def _refuse(why: str) -> None:
    raise UnreadableError(why)
