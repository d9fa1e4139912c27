"""Read what the user typed into a field."""

import json
from contextlib import suppress
from typing import Any

from onnxscope.base.errors import OnnxscopeError


def whole_number(text: str | int, what: str) -> int:
    try:
        return int(text)
    except ValueError:
        typed = f"not “{text}”" if str(text).strip() else "and it is empty"
        raise OnnxscopeError(f"{what} must be a whole number, {typed}.") from None


def any_value(text: str) -> Any:
    """As JSON or as a list without its brackets, or else as text."""
    for attempt in (text, f"[{text.strip('() ')}]"):
        with suppress(ValueError):
            return json.loads(attempt)
    return text
