"""Run a script or a module as Python would, and spool its calls. `onnxscope run` starts this."""

import runpy
import sys
from pathlib import Path
from types import TracebackType

from onnxscope.capture.hooks import HOOKS
from onnxscope.capture.spool import SpoolingLog


def main() -> None:
    folder, kind, target, *arguments = sys.argv[1:]
    HOOKS.add(SpoolingLog(Path(folder)))  # for good: other threads and exit handlers may go on calling
    sys.excepthook = _without_our_frames
    sys.argv[:] = [target, *arguments]
    if kind == "module":
        sys.path.insert(0, str(Path.cwd()))
        runpy._run_module_as_main(target)  # type: ignore[attr-defined]  # what `python -m` calls
    elif Path(target).is_dir():
        runpy.run_path(target, run_name="__main__")
    else:
        _run_script(Path(target).absolute())


def _run_script(path: Path) -> None:
    """In the real `__main__`. runpy would put another in its place, and take that away again."""
    sys.path.insert(0, str(path.resolve().parent))
    names = vars(sys.modules["__main__"])
    names |= {"__file__": str(path), "__cached__": None}
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), names)


def _without_our_frames(
    kind: type[BaseException], error: BaseException, frames: TracebackType | None
) -> None:
    ours = {"runpy", __name__, "onnxscope.capture.hooks"}
    kept: list[TracebackType] = []
    while frames:
        is_starter = frames.tb_frame.f_code.co_filename == "<string>" and not kept
        if not (is_starter or frames.tb_frame.f_globals.get("__name__") in ours):
            kept.append(frames)
        frames = frames.tb_next
    for frame in reversed(kept):
        frames = TracebackType(frames, frame.tb_frame, frame.tb_lasti, frame.tb_lineno)
    sys.__excepthook__(kind, error.with_traceback(frames), frames)
