"""Which of ONNX Runtime's execution providers were seen at work."""

from collections.abc import Iterable
from dataclasses import dataclass

from onnxscope.base import words

CPU = "CPUExecutionProvider"
ON_GPU, ON_WASM = "WebGPU", "WASM"  # those of a browser
# These have a kernel for each operator and type. Others compile, and decline a node that has no shapes.
TAKE_ANY_SHAPE = frozenset({CPU, "CUDAExecutionProvider"})


@dataclass(frozen=True)
class ProviderUse:
    """Of one compiled model, or of several together. It is empty for a runtime that has no providers.

    A provider that starts is only offered the nodes. ONNX Runtime gives those that it declines to the CPU.
    """

    started: tuple[str, ...] = ()
    ran: tuple[str, ...] = ()  # those that took a node
    is_exact: bool = True  # False before ONNX Runtime 1.24, where `ran` can only repeat `started`
    # The nodes that WebGPU left, where it took others: their operators, and the runtime's names for them.
    on_wasm: tuple[tuple[str, str], ...] = ()

    def __or__(self, other: "ProviderUse") -> "ProviderUse":
        started = tuple(dict.fromkeys(self.started + other.started))
        ran = tuple(name for name in started if name in self.ran + other.ran)
        return ProviderUse(started, ran, self.is_exact and other.is_exact, other.on_wasm or self.on_wasm)

    @property
    def beside_cpu(self) -> list[str]:
        """The providers that ran, other than the CPU's."""
        return [name for name in self.ran if name not in (CPU, ON_WASM)]

    def not_started(self, asked: Iterable[str]) -> list[str]:
        return [name for name in asked if name not in self.started] if self.started else []

    def label(self, runtime: str) -> str:
        """The runtime's name, with the providers that ran."""
        if not self.ran or ON_WASM in self.started:  # a browser's runtime has that in its name
            return runtime
        return f"{runtime} ({words.listing(self.ran) if self.is_exact else ' or '.join(self.ran)})"

    def shortfall(self, asked: Iterable[str]) -> str:
        """A line on the providers that were asked for and did not run; empty if there is nothing to say."""
        idle = [name for name in self.started if name not in (CPU, ON_WASM)]
        if missing := self.not_started(asked):
            what = f"{words.listing(missing)} did not start"
        elif idle and self.ran and not self.beside_cpu:
            what = f"{words.listing(idle)} took no node"
        else:
            return ""
        where = words.listing(self.ran or self.started)
        return f"this ran on {where}: {what}, so nothing here says how the model runs there"


CPU_ALONE = ProviderUse((CPU,), (CPU,))
