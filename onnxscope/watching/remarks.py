"""Say what a failed call has asked of its session that a plain run does not ask."""

from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.runtime.session import Earlier

BOUND = Earlier("", "binding", "the call ran through an IOBinding, and the plain run binds no outputs")


def on_run(session: Any, asked: Any, feeds: Any) -> Earlier | None:
    return _on_output_names(session, asked) or _on_feeds(feeds)


def _on_output_names(session: Any, asked: Any) -> Earlier | None:
    if isinstance(asked, str):
        return Earlier("", "outputs", f"Your call gives the text {asked!r} in place of a list of outputs")
    names = [output.name for output in session.get_outputs()]
    for name in asked if isinstance(asked, list | tuple) else ():
        if name not in names:
            known = words.listing(list(map(repr, names)), 8)
            return Earlier(
                "", "outputs", f"Your call asks for the output {name!r}, and the model gives {known}"
            )
    return None


def _on_feeds(feeds: Any) -> Earlier | None:
    """A plain run makes an array of a number or of PyTorch's tensor, and a session does not."""
    for name, value in feeds.items():
        if not (value is None or isinstance(value, np.ndarray | list | dict) or hasattr(value, "is_tensor")):
            kind = f"{type(value).__module__}.{type(value).__name__}".removeprefix("builtins.")
            return Earlier("", "feeds", f"Your call gives {name} as {kind}, and not as a NumPy array")
    return None
