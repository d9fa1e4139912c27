"""Which runtime to use, and how."""

import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from onnxscope.base.errors import OnnxscopeError, not_found
from onnxscope.base.limits import Limits
from onnxscope.runtime.providers import CPU, ON_GPU, ON_WASM, ProviderUse
from onnxscope.runtime.session import Provider, SessionSettings, checked_provider, provider_name
from onnxscope.runtime.web_setup import WASM, WEBGPU, Setup

INT32 = "int32"  # not a runtime of its own: ONNX Runtime, with int64 values narrowed by the engine
RUNTIMES = ("onnxruntime", "reference", "openvino", "tvm", WASM, WEBGPU, INT32)
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Backend:
    runtime: str = "onnxruntime"
    python: str = sys.executable
    providers: tuple[Provider, ...] = (CPU,)
    custom_ops: tuple[str, ...] = ()
    limits: Limits = field(default_factory=Limits)
    session: SessionSettings | None = None  # if the model was given as an InferenceSession
    needs_shapes: bool = False  # whether a provider takes a node only with its shapes and constants
    used: ProviderUse = field(default_factory=ProviderUse)  # in a trace: the providers of its steps
    installation_fault: str = ""  # in a trace: that one build of the runtime has overwritten another
    web: Setup | None = None  # for a runtime in the browser

    @staticmethod
    def choose(
        runtime: str,
        python: PathLike | None,
        providers: Sequence[Any] | None,
        custom_ops: PathLike | Sequence[PathLike] | None,
        limits: Limits,
        web: PathLike | None = None,
        browser: PathLike | None = None,
    ) -> "Backend":
        if runtime not in RUNTIMES:
            raise OnnxscopeError(
                f"{not_found('runtime', runtime, RUNTIMES)} Choose from {', '.join(RUNTIMES)}."
            )
        libraries = [custom_ops] if isinstance(custom_ops, str | os.PathLike) else list(custom_ops or ())
        for library in libraries:
            if not Path(library).is_file():
                raise OnnxscopeError(f"There is no library of custom operators at {library}.")
        given = [providers] if isinstance(providers, str) else providers or Backend.providers
        chosen = tuple(map(checked_provider, given))
        if runtime in (WASM, WEBGPU):
            if python or libraries:
                raise OnnxscopeError("A browser takes neither another Python nor custom operators.")
            asked = ON_GPU if runtime == WEBGPU else ON_WASM
            return Backend(
                runtime, providers=(asked,), limits=limits, web=Setup.choose(runtime, web, browser)
            )
        if web or browser:
            raise OnnxscopeError(f"Only the runtimes {WASM} and {WEBGPU} take a package and a browser.")
        return Backend(
            runtime, _interpreter(python), chosen, tuple(str(Path(p).resolve()) for p in libraries), limits
        )

    @property
    def provider_names(self) -> list[str]:
        return [provider_name(provider) for provider in self.providers]

    @property
    def adapter(self) -> str:
        return "onnxruntime" if self.runtime == INT32 else self.runtime

    @property
    def is_onnxruntime(self) -> bool:
        return self.runtime == "onnxruntime"

    @property
    def has_onnxruntimes_core(self) -> bool:
        """A browser's runtime is built from the same code, so it loads and optimizes a model alike."""
        return self.is_onnxruntime or bool(self.web)

    @property
    def native(self) -> "Backend":
        """ONNX Runtime on the CPU in place of a browser. Any other runtime stays."""
        return Backend(limits=self.limits) if self.web else self

    @property
    def compiles(self) -> bool:
        """Whether the runtime builds code for fixed shapes, and so must see shapes and constants."""
        return self.needs_shapes or bool(self.web) or self.runtime in ("openvino", "tvm")


def _interpreter(python: PathLike | None) -> str:
    if python is None:
        return sys.executable
    path = Path(python).expanduser()
    if os.fspath(python).startswith("."):  # a Path drops the "./", and the rest would be looked up on PATH
        path = path.absolute()
    on_windows = (
        path / "Scripts" / "python.exe",
        path / "python.exe",
        f"{path}.exe",
    )  # a venv's, and conda's
    for candidate in (path / "bin" / "python", path, *on_windows):
        if found := shutil.which(str(candidate)):
            return str(Path(found).absolute())  # not resolved: a venv's python is a link out of the venv
    raise OnnxscopeError(f"{python} is neither a Python nor an environment that holds one.")
