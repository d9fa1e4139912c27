"""The analysis of one run's sizes. It is made when it is first asked for, by the thread that asks."""

import threading

from onnxscope.sizing.naming import Naming
from onnxscope.sizing.sizes import Sizes
from onnxscope.trace.trace import Trace
from onnxscope.trials.sizing import sizes_of


class Sizing:
    """Its methods wait, so nobody calls them under the session's lock."""

    def __init__(self, trace: Trace, tries: bool) -> None:
        self._trace, self._tries = trace, tries
        self._lock = threading.Lock()
        self._halt = threading.Event()
        self._sizes: Sizes | None = None
        self._naming: Naming | None = None

    def sizes(self) -> Sizes:
        """With the runs that confirm the conditions, unless tries are turned off."""
        trace = self._trace
        with self._lock:
            if self._sizes:
                return self._sizes
            self._halt.clear()
            made = sizes_of(trace.model, trace.feeds, trace.backend if self._tries else None, self._halt)
            if not self._halt.is_set():
                self._sizes = made
            return made

    def naming(self) -> Naming:
        """The formulas, which need no run."""
        trace = self._trace
        if self._naming:
            return self._naming
        is_whole = trace.ended
        made = Naming(trace)
        if is_whole:
            self._naming = made
        return made

    def halt(self) -> None:
        """End the confirming runs that are under way. This does not wait."""
        self._halt.set()
