"""What stands in for a worker process if the runtime is in a browser. It answers the same commands."""

import time
from typing import Any

import numpy as np

from onnxscope.runtime.backend import Backend
from onnxscope.runtime.failure import Failure, RefusedError
from onnxscope.runtime.process import StoppedError, pool_key
from onnxscope.runtime.web.adapter import Runtime
from onnxscope.runtime.worker import Server

_START_SECONDS = 900  # the tab has shorter limits of its own


class WebProcess:
    loads_ahead = False

    def __init__(self, backend: Backend, stepping: bool) -> None:
        assert backend.web
        self.key, self.limits = pool_key(backend, stepping), backend.limits
        self.deadline: float | None = None
        self.alive = True
        self._runtime = Runtime(backend.runtime, backend.web, self._go_on)
        self._server = Server(self._runtime)

    def call(self, *request: Any) -> Any:
        """Raises RefusedError, or StoppedError after `kill`."""
        command, *arguments = request
        self.deadline = time.monotonic() + _START_SECONDS
        try:
            if command in ("compile", "run"):  # starting again is not the time of a node
                self._runtime.runner()
                self.deadline = time.monotonic() + self.limits.seconds
            self._server.finished = []
            with np.errstate(all="ignore"):
                return getattr(self._server, command)(*arguments)
        except RefusedError:
            raise
        except (OSError, MemoryError) as error:
            raise RefusedError(self._runtime.explain(error, "run")) from None
        except BaseException:  # in mid-message: the conversation cannot go on
            self.close()
            raise
        finally:
            self.deadline = None

    def _go_on(self) -> None:
        if not self.alive:
            raise StoppedError("The worker was stopped.")
        if self.deadline and time.monotonic() > self.deadline:
            self.close()
            if self._runtime.is_gpu:
                self._runtime.tab.end_browser()
            raise RefusedError(
                Failure("limit", f"It was stopped after {self.limits.seconds} seconds.", "seconds")
            )

    def kill(self) -> None:
        """From any thread. A call that is under way raises."""
        self.close()

    def close(self) -> None:
        self.alive = False
        self._runtime.close()
