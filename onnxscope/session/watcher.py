"""Keep a widget up to date while work goes on in the background."""

from __future__ import annotations

import threading
from collections.abc import Callable

from onnxscope.session.run import Run


class Watcher:
    """Its thread lives while the current run is at work. It repaints at intervals, and on each report."""

    def __init__(
        self,
        lock: threading.RLock,
        current: Callable[[], Run],
        repaint: Callable[[], None],
        interval: Callable[[], float],
    ) -> None:
        self.repaint = repaint
        self._lock = lock  # the session's
        self._current = current
        self._interval = interval
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Start the thread, unless it runs already or there is nothing to watch."""
        with self._lock:
            if self._current().background.running and not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._watch, daemon=True, name="onnxscope-view")
                self._thread.start()

    def _watch(self) -> None:
        while True:
            with self._lock:
                # These are read first, so that the last repaint shows all that the work has done.
                run = self._current()
                running, report = run.background.running, run.report
                if not running:
                    self._thread = None
                self.repaint()
            if not running:
                return
            run.wait_for_news(report, self._interval())
