"""Hold a run against one of the same model, edits included, on other feeds."""

from concurrent.futures import CancelledError, Future
from contextlib import AbstractContextManager, suppress

from onnxscope.comparing.comparison import Comparison
from onnxscope.comparing.traces import compare
from onnxscope.engine.record import finish
from onnxscope.engine.recorder import Recorder
from onnxscope.inputs.feeds import Feeds
from onnxscope.session.run import Run


def compared(recorder: Recorder, feeds: Feeds, name: str) -> Comparison:
    other = finish(recorder.fork(recorder.trace.model, feeds))
    return compare(recorder.trace, other).named("these inputs", name)


def with_good(run: Run, good: Feeds, lock: AbstractContextManager[object]) -> Comparison:
    """The first thread that asks makes it, and the others wait for that one."""
    while True:
        with lock:
            is_first = run.comparison is None
            run.comparison = future = run.comparison or Future()
        if is_first:
            try:
                future.set_result(compared(run.recorder, good, "the good inputs"))
            except BaseException:
                with lock:
                    run.comparison = None
                future.cancel()
                raise
        with suppress(CancelledError):  # The first thread gave up, so this one tries.
            return future.result()
