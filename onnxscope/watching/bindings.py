"""Keep track of what is bound to an IOBinding, which does not give its inputs back."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from onnxscope.base import tensors
from onnxscope.watching.values import UnreadableError, at_address, plain


@dataclass
class Bound:
    inputs: dict[str, Callable[[], Any]] = field(default_factory=dict)  # read when the run begins
    outputs: dict[str, None] = field(default_factory=dict)  # in the order of binding


class Bindings:
    """Each method but `feeds` and `outputs` is called after the IOBinding's own of that name."""

    METHODS = (
        "bind_cpu_input", "bind_input", "bind_ortvalue_input", "bind_output", "bind_ortvalue_output",
        "clear_binding_inputs", "clear_binding_outputs",
    )  # fmt: skip

    def __init__(self) -> None:
        self._bound: weakref.WeakKeyDictionary[Any, Bound] = weakref.WeakKeyDictionary()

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
        return dict(
            zip(names if len(names) == len(values) else map(str, range(len(values))), values, strict=True)
        )

    def bind_cpu_input(self, binding: Any, name: str, arr_on_cpu: Any) -> None:
        self._of(binding).inputs[name] = lambda: arr_on_cpu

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
        if binding not in self._bound:
            unseen = partial(_refuse, "was bound before the block began")
            inputs = getattr(binding, "_bound_inputs", {}).items()
            self._bound[binding] = Bound(
                {name: unseen if value is None else partial(plain, value) for name, value in inputs},
                dict.fromkeys(getattr(binding, "_bound_outputs", ())),
            )
        return self._bound[binding]


def _refuse(why: str) -> None:
    raise UnreadableError(why)
