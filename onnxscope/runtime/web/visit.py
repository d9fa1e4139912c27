"""Open a reproducer's page in a frame of the tab, and read the verdict that it shows."""

import json
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import Empty

from onnxscope.base import jobs
from onnxscope.runtime.failure import Failure
from onnxscope.runtime.web.adapter import WORDLESS, failure_of
from onnxscope.runtime.web.tab import tab_for


@dataclass(frozen=True)
class Shown:
    seen: str = ""  # the kind of the verdict; empty if the page has given none
    text: str = ""

    @property
    def is_refused_without_words(self) -> bool:
        return self.seen == "compile" and self.text.startswith(WORDLESS)

    @property
    def failure(self) -> Failure | None:
        if self.seen not in ("compile", "run"):
            return None
        return failure_of({"error": self.text, "logged": ""}, "run" if self.seen == "run" else "compile")


def visit(browser: str, files: Mapping[str, Path], page: str, seconds: float) -> Shown:
    tab = tab_for(browser)
    folder, withdraw = tab.site.offer(files)
    line = tab.start_runner(jobs.check, f"{folder}/{page}")
    try:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and (line.socket or tab.site.page):
            jobs.tell(None, "opening its page")
            with suppress(Empty):
                message = line.received.get(timeout=0.05)
                shown = Shown(**json.loads(message)) if message else Shown()
                # A message may quote an address, which holds the secret.
                return Shown(shown.seen, shown.text.replace(f"{tab.site.address}{folder}/", ""))
        tab.end_browser()  # a frame that hangs holds up its whole tab
        return Shown()
    finally:
        tab.end_runner(line)
        withdraw()
