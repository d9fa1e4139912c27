"""Let PyTorch compute in float32 where TF32 or autocast would round more coarsely.

A wider tolerance would excuse that rounding too, and with it every fault that is as small.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from onnxscope.comparing import measure
from onnxscope.comparing.eager.operations import tensors_in
from onnxscope.comparing.kinds import Agrees, ReferenceFailedError, Results

_NARROW = {torch.float16: "float16", torch.bfloat16: "bfloat16"}
# Each of PyTorch's flags follows those before it, unless it was set by itself.
_FLAGS = (
    ("generic", "all"), ("cuda", "all"), ("mkldnn", "all"),
    *((backend, work) for backend in ("cuda", "mkldnn") for work in ("matmul", "conv", "rnn")),
)  # fmt: skip


class Arithmetic:
    """How a reference computes: as the user has set it up, until that is seen to change its results."""

    def __init__(self) -> None:
        self.narrow: set[str] = set()  # the types that autocast was seen to give all the same
        self.remarks: tuple[str, ...] = ()
        self._without_tf32 = self._without_autocast = False
        self._autocast: set[str] = set()  # the types that it would have given

    def settle(self, results: Results, run: Callable[[], Results], agrees: Agrees) -> Results:
        """For results that differ from the file's: those in float32, if they are others."""
        if self._without_autocast:
            return results
        self._without_autocast = True
        for without_tf32 in (True, False):  # torch.backends.cudnn.flags() raises while TF32 is off
            self._without_tf32 = without_tf32
            with suppress(ReferenceFailedError):
                exact = run()
                if self._autocast or differ(exact, results):
                    self.remarks = self._told(agrees(exact))
                    return exact
                break
        self._without_tf32 = self._without_autocast = False
        return results

    def _told(self, agrees: bool) -> tuple[str, ...]:
        if kinds := " and ".join(sorted(self._autocast)):
            return (f"PyTorch computes in {kinds} under autocast, and was compared with that turned off",)
        if agrees and self._without_tf32:
            return (
                "PyTorch agrees only with TF32 and the like turned off: its flags allow coarser rounding",
            )
        return ()

    @property
    def is_changed(self) -> bool:
        return self._without_autocast

    @contextmanager
    def applied(self) -> Iterator[None]:
        """For a call of the reference."""
        with self.flags(), _Uncast(self._autocast, self.narrow) if self.is_changed else nullcontext():
            yield

    def flags(self) -> AbstractContextManager[object]:
        """Also for the operations that are run again by themselves."""
        return _without_tf32() if self._without_tf32 else nullcontext()


def differ(one: Results, other: Results) -> bool:
    pairs = zip(one, other, strict=False)
    return any(measure.error(first, second) > 0 for (_, first), (_, second) in pairs)


class _Uncast(TorchFunctionMode):
    """A module turns autocast on by itself, so it is turned off again around each operation."""

    def __init__(self, avoided: set[str], given: set[str]) -> None:
        self._avoided, self._given = avoided, given

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        named = dict(kwargs or {})
        operands = tensors_in((args, named)) if torch._C._is_any_autocast_enabled() else []
        devices = {each.device.type for each in operands} & {"cpu", "cuda", "mps", "xpu"}
        if not (devices := {device for device in devices if torch.is_autocast_enabled(device)}):
            return func(*args, **named)
        if narrow := narrow_types(operands):  # only autocast may be able to combine them with the others
            self._given |= narrow
            return func(*args, **named)
        self._avoided.update(_NARROW.get(torch.get_autocast_dtype(device), "float32") for device in devices)
        with torch._C._DisableAutocast():
            return func(*args, **named)


def narrow_types(tensors: Any) -> set[str]:
    return {
        _NARROW[each.dtype] for each in tensors if isinstance(each, torch.Tensor) and each.dtype in _NARROW
    }


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Only what can be put back exactly is set. cudnn.allow_tf32 cannot, where the newer flags exist."""
    has_newer = hasattr(torch.backends, "fp32_precision")
    with ExitStack() as undo:
        with suppress(RuntimeError):  # the user has set the newer flags
            if (level := torch.get_float32_matmul_precision()) != "highest":
                for backend in ("cuda", "mkldnn") if has_newer else ():
                    undo.callback(_restoring(backend, "matmul"))
                undo.callback(torch.set_float32_matmul_precision, level)
                torch.set_float32_matmul_precision("highest")
        if not has_newer:
            undo.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
            torch.backends.cudnn.allow_tf32 = False
        for backend, work in _FLAGS if has_newer else ():
            if torch._C._get_fp32_precision_getter(backend, work) != "ieee":
                undo.callback(_restoring(backend, work))
                torch._C._set_fp32_precision_setter(backend, work, "ieee")
        yield


def _restoring(backend: str, work: str) -> Callable[[], object]:
    now = torch._C._get_fp32_precision_getter(backend, work)
    return partial(torch._C._set_fp32_precision_setter, backend, work, now)
