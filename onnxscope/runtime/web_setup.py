"""Which bundle of onnxruntime-web to load, and in which browser."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from onnxscope.base.errors import OnnxscopeError

WASM, WEBGPU = "web", "webgpu"  # the names of the runtimes
LINK = "link"  # in place of a browser: the user opens the page
# The tensors that a page can pass, by ONNX's codes. It can pass no sequence, map or optional.
TYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 8: "string",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 21: "uint4", 22: "int4",
}  # fmt: skip
# The runtime's `graphOptimizationLevel`, by our names for it.
LEVELS = {"none": "disabled", "basic": "basic", "extended": "extended", "default": "all"}
# What `import "onnxruntime-web"` and `import "onnxruntime-web/webgpu"` give.
_DEFAULT_BUNDLES = {WASM: "ort.min.js", WEBGPU: "ort.webgpu.min.js"}
_PACKAGE = Path("node_modules", "onnxruntime-web")
_COMMANDS = (
    "google-chrome", "google-chrome-stable", "chromium", "chromium-browser", "chrome",
    "microsoft-edge", "msedge",
)  # fmt: skip
_APPLICATIONS = ("Google Chrome", "Chromium", "Microsoft Edge")
_ON_WINDOWS = (
    "Google/Chrome/Application/chrome.exe",
    "Chromium/Application/chrome.exe",
    "Microsoft/Edge/Application/msedge.exe",
)


@dataclass(frozen=True)
class Setup:
    bundle: Path
    browser: str  # a program, or LINK
    passes_data: bool = True  # whether a whole model gets its external data

    @staticmethod
    def choose(
        runtime: str, web: str | os.PathLike[str] | None, browser: str | os.PathLike[str] | None
    ) -> "Setup":
        return Setup(_bundle(runtime, web), _browser(browser))

    @property
    def files(self) -> dict[str, Path]:
        """All that the page may load of the package: the bundle, and the WebAssembly beside it."""
        beside = (path for path in self.bundle.parent.glob("ort-wasm*") if path.suffix != ".map")
        return {path.name: path for path in (self.bundle, *beside)}


def is_at_hand() -> bool:
    """Whether a package and a browser are found without being named."""
    try:
        Setup.choose(WASM, None, None)
    except OnnxscopeError:
        return False
    return True


def _bundle(runtime: str, given: str | os.PathLike[str] | None) -> Path:
    path = _nearest_package() if given is None else Path(given).expanduser().absolute()
    if os.path.isfile(path) and path.suffix in (".js", ".mjs"):  # noqa: PTH113 (it takes any name)
        return path
    name = _DEFAULT_BUNDLES[runtime]
    for folder in (path / "dist", path, path / _PACKAGE / "dist"):
        if os.path.isfile(folder / name):  # noqa: PTH113
            return folder / name
    raise OnnxscopeError(
        f"{path} is neither a bundle of onnxruntime-web nor a package with dist/{name}: "
        "install one with `npm install onnxruntime-web`."
    )


def _nearest_package() -> Path:
    here = Path.cwd()
    for folder in (here, *here.parents):
        if (folder / _PACKAGE).is_dir():
            return folder / _PACKAGE
    raise OnnxscopeError(
        f"There is no onnxruntime-web in a node_modules at or above {here}: "
        "run `npm install onnxruntime-web`, or give its path as web= (--web)."
    )


def _browser(given: str | os.PathLike[str] | None) -> str:
    if given == LINK:
        return LINK
    if given is not None:
        if found := shutil.which(Path(given).expanduser()):
            return str(Path(found).absolute())
        raise OnnxscopeError(f"There is no program {given}. Give Chrome, Chromium or Edge, or {LINK!r}.")
    roots = filter(None, map(os.environ.get, ("PROGRAMFILES", "PROGRAMFILES(X86)", "LOCALAPPDATA")))
    places = [str(Path(root, program)) for root in roots for program in _ON_WINDOWS]
    places += [f"/Applications/{name}.app/Contents/MacOS/{name}" for name in _APPLICATIONS]
    if found := next(filter(None, map(shutil.which, (*_COMMANDS, *places))), None):
        return found
    raise OnnxscopeError(
        "No browser was found: install Chrome, Chromium or Edge, "
        f"or pass browser={LINK!r} (--browser {LINK}) to open the page in any browser yourself."
    )
