"""The outputs of a box of widgets, which covers a still note for as long as its kernel lives.

As with the debugger (see outputs.py), JupyterLab saves the note, and no reference to the widget.
"""

import threading
from collections.abc import Callable
from typing import Any

from IPython.display import display


class CoveredOutputs:
    def __init__(self, box: Any, note: Callable[[], dict[str, str]]) -> None:
        self._box, self._note = box, note
        self._referring: list[Any] = []  # the outputs that refer to the widget
        self._page_places_itself = False
        self._lock = threading.Lock()  # The page's messages may come while a cell runs.

    def display(self, metadata: dict[str, Any] | None = None) -> None:
        """Add an output to the running cell."""
        with self._lock:
            reference = {} if self._page_places_itself else self._box._repr_mimebundle_()
            handle = display(reference | self._note(), raw=True, display_id=True, metadata=metadata)  # type: ignore[no-untyped-call]
            if reference and handle:
                self._referring.append(handle)

    def drop_references(self) -> None:
        with self._lock:
            self._page_places_itself = True
            while self._referring:
                self._referring.pop().update(self._note(), raw=True)
