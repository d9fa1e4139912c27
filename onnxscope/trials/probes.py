"""Run the model and its reference on other feeds, within the limits on tries."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np

from onnxscope.comparing import outputs
from onnxscope.comparing.kinds import Reference, ReferenceFailedError
from onnxscope.engine.plain_session import PlainSession
from onnxscope.inputs.resizing import FeedValues
from onnxscope.runtime import pool
from onnxscope.trace.trace import Trace
from onnxscope.trials.budget import Budget
from onnxscope.trials.search import OutOfTriesError


class Probes:
    """Use it with `with`. Each method raises OutOfTriesError once no further run may be made."""

    def __init__(self, trace: Trace, reference: Reference, bound: float, halt: threading.Event) -> None:
        self.trace, self.reference, self._bound, self._halt = trace, reference, bound, halt
        self._session = PlainSession(trace.model, trace.backend)
        self.budget = Budget(trace.backend.limits, halt, self._session.interrupt)
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        self._exits.enter_context(pool.reusing())
        self._exits.callback(self._session.close)
        self._exits.enter_context(self.budget)
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def ours(self, feeds: FeedValues) -> dict[str, Any] | None:
        """The outputs of a plain run; None if it fails."""
        with self._one_run():
            values = self._session.values(feeds)
        names = [declared.name for declared in self.trace.model.graph.outputs]
        return None if values is None else dict(zip(names, values, strict=True))

    def reference_gives(self, ours: dict[str, Any], feeds: FeedValues) -> bool:
        """Whether the reference's results on these feeds agree with `ours`, and hold any number."""
        try:
            with self._one_run():
                theirs = self.reference.results(feeds)
        except ReferenceFailedError:
            return False
        positions = outputs.assigned(ours, theirs).items()
        expected = {name: theirs[at][1] for name, at in positions if isinstance(ours[name], np.ndarray)}
        return any(array.size for array in expected.values()) and outputs.all_agree(
            ours, expected, self._bound
        )

    def agree_on(self, feeds: FeedValues) -> bool:
        ours = self.ours(feeds)
        return ours is not None and self.reference_gives(ours, feeds)

    @contextmanager
    def _one_run(self) -> Iterator[None]:
        """The budget notices a halt only at intervals, and the user's code must not be started after one."""
        if self._halt.is_set():
            raise OutOfTriesError
        with self.budget.one_run():
            yield
