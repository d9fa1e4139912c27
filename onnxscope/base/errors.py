"""The errors that users see. A fault of the model is never one of these: it is a finding."""

from collections.abc import Iterable
from difflib import get_close_matches

from onnxscope.base.words import plain


class OnnxscopeError(Exception):
    """The base of every error that onnxscope raises on purpose."""

    def _render_traceback_(self) -> list[str]:
        # IPython's hook: the message says it all, and our frames would only bury it.
        return [f"OnnxscopeError: {self}"]

    def __str__(self) -> str:
        # Each argument is one line, so that no name in a message can begin a line of its own.
        return "\n".join(plain(str(line)) for line in self.args)


class ModelError(OnnxscopeError):
    """What was given cannot be examined as a model."""


class InputsError(OnnxscopeError):
    """The inputs cannot be read."""


class NotFoundError(OnnxscopeError, KeyError):
    """No node, value or step answers to the name."""


def not_found(what: str, name: object, known: Iterable[str]) -> NotFoundError:
    close = get_close_matches(str(name), list(known)[:20_000], n=3)
    hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    return NotFoundError(f"There is no {what} {name!r}.{hint}")
