"""Run a script or a module as Python would, and spool its calls. `onnxscope run` starts this by its path.

It imports nothing but the standard library until the program imports ONNX Runtime. A program may set
OMP_NUM_THREADS before it imports NumPy, and it may have a `random.py` of its own.
"""

import os
import pkgutil
import runpy
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import TracebackType

_RUNTIME = "onnxruntime.capi.onnxruntime_inference_collection"


def main(preloaded: set[str]) -> None:
    """`preloaded` are the modules that Python had imported by itself."""
    spool, kind, target, *arguments = sys.argv[1:]
    is_script = kind == "script" and pkgutil.get_importer(target) is None  # or else a folder or an archive
    home = Path.cwd() if kind == "module" else Path(target).absolute()
    imports = OwnImports(str(Path(target).resolve().parent if is_script else home), preloaded)
    when_imported = runpy.run_path(str(Path(__file__).with_name("on_import.py")))["WhenImported"]
    when_imported(_RUNTIME, lambda _: _watch(Path(spool), imports))
    imports.forget_shadowed()
    sys.excepthook = _without_our_frames
    sys.argv[:] = ["-m" if kind == "module" else target, *arguments]
    sys.orig_argv[1:] = [*(["-m"] if kind == "module" else []), target, *arguments]
    if not os.environ.get("PYTHONSAFEPATH") or (kind == "script" and not is_script):
        sys.path.insert(0, imports.home)
    if is_script:
        _run_script(home)
    else:  # as `python -m` and `python folder` do
        runpy._run_module_as_main(*((target,) if kind == "module" else ("__main__", False)))  # type: ignore[attr-defined]


class OwnImports:
    """Keeps our imports apart from the modules of the same names in the program's folder."""

    def __init__(self, home: str, preloaded: set[str]) -> None:
        self.home, self._preloaded, self._path = home, preloaded, list(sys.path)
        self._thread: int | None = None

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        """The program's other threads go on importing from its own path."""
        is_ours = path is None and threading.get_ident() == self._thread
        return PathFinder.find_spec(name, self._path) if is_ours else None

    @contextmanager
    def apart(self) -> Iterator[None]:
        standard = [name for name in self._shadowed() if name.partition(".")[0] in sys.stdlib_module_names]
        hidden = {name: sys.modules.pop(name) for name in standard}
        before, self._thread = set(sys.modules), threading.get_ident()
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            self.forget_shadowed(but=frozenset(before))
            sys.modules.update(hidden)

    def forget_shadowed(self, but: frozenset[str] = frozenset()) -> None:
        for name in set(self._shadowed()) - but:
            del sys.modules[name]

    def _shadowed(self) -> list[str]:
        names = [name for name in list(sys.modules) if name not in self._preloaded]
        tops = set(filter(self._is_shadowed, {name.partition(".")[0] for name in names}))
        return [name for name in names if name.partition(".")[0] in tops]

    def _is_shadowed(self, name: str) -> bool:
        theirs = PathFinder.find_spec(name, [self.home])
        ours = theirs and theirs.origin and PathFinder.find_spec(name, self._path)
        return bool(theirs and ours and ours.origin != theirs.origin)


def _watch(spool: Path, imports: OwnImports) -> None:
    """For good: other threads and exit handlers may go on calling."""
    try:
        with imports.apart():
            from onnxscope.watching.hooks import HOOKS
            from onnxscope.watching.spool import SpoolingLog
        HOOKS.add(SpoolingLog(spool))
    except Exception as error:
        with suppress(OSError):
            (spool / "unwatched").write_text(f"{type(error).__name__}: {error}", "utf-8")


def _run_script(path: Path) -> None:
    """In the real `__main__`. runpy would put another in its place, and take that away again."""
    names = vars(sys.modules["__main__"])
    loader = SourceFileLoader("__main__", str(path))
    names |= {"__file__": str(path), "__cached__": None, "__loader__": loader}
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), names)


def _without_our_frames(
    kind: type[BaseException], error: BaseException, frames: TracebackType | None
) -> None:
    while frames and frames.tb_frame.f_code.co_filename in ("<string>", __file__):
        frames = frames.tb_next
    sys.__excepthook__(kind, error.with_traceback(frames), frames)
