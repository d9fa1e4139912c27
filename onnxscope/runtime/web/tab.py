"""The one tab that all workers share for each choice of browser. Each worker gets a runner in it.

A runner is a Web Worker with its own copy of the runtime. So it can be ended while it hangs, and replaced
after a kernel has raised, without touching the others or asking the user to open another link.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable

from onnxscope.base import jobs
from onnxscope.base.errors import OnnxscopeError
from onnxscope.runtime.web.headless import Headless, may_have_gpu
from onnxscope.runtime.web.site import Line, Site
from onnxscope.runtime.web_setup import LINK

_START_SECONDS = 60
_LINK_SECONDS = 600
_IDLE_SECONDS = 120  # after which a headless browser without a runner is ended
_lock = threading.Lock()
_tabs: dict[tuple[int, str], "Tab"] = {}


def tab_for(browser: str) -> "Tab":
    with _lock:
        key = os.getpid(), browser
        if key not in _tabs:
            _tabs[key] = Tab(browser)
        return _tabs[key]


class Tab:
    def __init__(self, browser: str) -> None:
        self.site, self._browser = Site(), browser
        self._headless: Headless | None = None
        self._in_software = not may_have_gpu()
        self._opening = threading.Lock()
        self._runners: set[Line] = set()
        self._last_used = 0.0

    def start_runner(self, go_on: Callable[[], None], frame: str = "") -> Line:
        """Its first message says that it is ready. `go_on` is called while waiting, and may raise.

        With `frame`, it is that page of a reproducer, and its one message is the verdict there.
        """
        while not self._opening.acquire(timeout=0.05):
            go_on()
        try:
            page, line = self._page(go_on), self.site.expect()
            self._runners.add(line)
        finally:
            self._opening.release()
        page.send(json.dumps({"start": line.name, "frame": frame}))
        return line

    def end_runner(self, line: Line) -> None:
        self._runners.discard(line)
        self.site.expected.pop(line.name, None)
        if page := self.site.page:
            page.send(json.dumps({"end": line.name}))
        line.close()
        self._last_used, loop = time.monotonic(), self.site.loop
        loop.call_soon_threadsafe(loop.call_later, _IDLE_SECONDS + 1, self._end_if_idle)

    def _end_if_idle(self) -> None:
        if self._opening.acquire(blocking=False):
            if not self._runners and time.monotonic() > self._last_used + _IDLE_SECONDS:
                self.end_browser()
            self._opening.release()

    def use_software(self) -> bool:
        """For a browser that has found no GPU. False if it cannot be started in another way."""
        with self._opening:
            if self._browser != LINK and not self._in_software:
                self._in_software = True
                self.end_browser()
        return self._browser != LINK

    def end_browser(self) -> None:
        """Work that hangs on the GPU outlives its runner. The user's own browser is left alone."""
        headless, self._headless = self._headless, None
        if headless:
            self.site.page = None
            for line in list(self._runners):
                line.close()
            headless.close()

    def _page(self, go_on: Callable[[], None]) -> Line:
        if page := self.site.page:
            return page
        if self._browser == LINK:
            request = f"Open this in the browser to test, and keep it open: {self.site.address}"
            jobs.tell(None, request)
            if not jobs.current():
                print(request, file=sys.stderr)
        else:
            jobs.tell(None, "starting the browser")
            self.end_browser()
            self._headless = Headless(self._browser, self.site.ticket(), self._in_software)
        headless, seconds = self._headless, _LINK_SECONDS if self._browser == LINK else _START_SECONDS
        deadline = time.monotonic() + seconds
        while not (page := self.site.page):
            go_on()
            if headless and not headless.alive:
                raise OnnxscopeError(f"{self._browser} did not start: {headless.last_words()}")
            if time.monotonic() > deadline:
                who = self._browser if headless else "A browser"
                self.end_browser()
                raise OnnxscopeError(f"{who} did not open the page within {seconds} s.")
            time.sleep(0.01)
        return page
