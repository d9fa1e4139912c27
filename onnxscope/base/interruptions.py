"""Keep our own errors from a watched program, and never the program's errors from it.

A signal handler runs wherever the program happens to be, so its timeout may be raised in any line of ours.
A starting Python loads this by its path, so it imports nothing.
"""

import sys

_LIBRARIES = ("onnxscope", "sitecustomize", "onnxruntime", "onnx", "numpy", "ml_dtypes", "google")


class keeping_back:
    """Suppresses these kinds of error, or any Exception, unless the error is the program's own."""

    def __init__(self, *kinds: type[Exception]) -> None:
        self._kinds = kinds or Exception
        self.error: BaseException | None = None

    def __enter__(self) -> "keeping_back":
        return self

    def __exit__(self, kind: object, error: "BaseException | None", frames: object) -> bool:
        self.error = error
        return isinstance(error, self._kinds) and not is_the_programs(error)


def is_the_programs(error: BaseException) -> bool:
    """Whether an error only passes through our code: one of a signal handler, or one sent to this thread."""
    frames, module = error.__traceback__, ""
    handlers = _handlers()
    while frames:
        frame, frames = frames.tb_frame, frames.tb_next
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("onnxscope.", "sitecustomize")):
            continue
        # A handler is given the frame that it interrupts. That shows it even if it has been replaced since.
        given = [item for v in frame.f_locals.values() for item in (v if type(v) is tuple else (v,))]
        if frame.f_code in handlers or (frame.f_back and any(item is frame.f_back for item in given)):
            return True
    known = {*getattr(sys, "stdlib_module_names", ["builtins"]), *_LIBRARIES}  # a worker's Python may be old
    is_foreign = type(error) is TimeoutError or type(error).__module__.partition(".")[0] not in known
    return not isinstance(error, Exception) or (is_foreign and module.partition(".")[0] in known)


def _handlers() -> list[object]:
    signals = sys.modules["_signal"]
    return [getattr(signals.getsignal(number), "__code__", None) for number in range(1, signals.NSIG)]
