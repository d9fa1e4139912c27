"""Start Chrome, Chromium or Edge without a window, on one page and with no other traffic."""

import os
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import IO

from onnxscope.base import system, words

_FLAGS = (
    "--headless=new", "--no-first-run", "--no-default-browser-check", "--disable-extensions",
    "--disable-background-networking", "--disable-component-update", "--disable-breakpad", "--disable-quic",
    "--no-pings", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--password-store=basic", "--use-mock-keychain", "--disable-dev-shm-usage",
    "--disable-renderer-backgrounding", "--disable-background-timer-throttling",
    "--disable-sync", "--enable-unsafe-webgpu",
    # Making many sessions would have V8 optimize the runtime's largest functions, for minutes, on the threads
    # that the next runner needs. With this budget it optimizes only busy kernels.
    "--js-flags=--wasm-tiering-budget=1000000000",
)  # fmt: skip
_VULKAN = ("--enable-features=Vulkan", "--use-angle=vulkan", "--disable-vulkan-surface")
_HARDWARE = ("--enable-gpu", *(_VULKAN if sys.platform == "linux" else ()))
_SOFTWARE = ("--enable-features=Vulkan", "--use-webgpu-adapter=swiftshader", "--use-vulkan=swiftshader")


def may_have_gpu() -> bool:
    """Linux shows its GPUs as devices, and starting a browser in vain takes seconds."""
    return sys.platform != "linux" or any(Path("/dev", name).exists() for name in ("dri", "dxg", "nvidiactl"))


class Headless:
    """`in_software` asks for the adapter that needs no GPU."""

    def __init__(self, program: str, address: str, in_software: bool) -> None:
        flags = [*_FLAGS, *(_SOFTWARE if in_software else _HARDWARE)]
        if hasattr(os, "geteuid") and os.geteuid() == 0:  # it refuses to start otherwise
            flags.append("--no-sandbox")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it has no name, and lives as long as the process)
        path = [str(Path(__file__).parents[3]), *filter(None, map(str, sys.path))]
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", "-m", "onnxscope.runtime.web.keeper", program, *flags, address],
            stdin=subprocess.PIPE, stdout=self._log, stderr=self._log,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(path)}, **system.APART,
        )  # fmt: skip
        self.close = weakref.finalize(self, _end, self._keeper, self._log, os.getpid())

    @property
    def alive(self) -> bool:
        return self._keeper.poll() is None

    def last_words(self) -> str:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return words.shorten(lines[-1], 300) if lines else "it printed nothing"


def _end(keeper: "subprocess.Popen[bytes]", log: IO[bytes], owner: int) -> None:
    if os.getpid() == owner:  # a forked copy of the kernel must leave its parent's browser alone
        with suppress(subprocess.TimeoutExpired):
            keeper.communicate(b"\n", timeout=10)
        log.close()
