"""How numbers, shapes and names are written, everywhere."""

import re
from collections.abc import Iterable, Sequence

# Control characters, line separators, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(text: str) -> str:
    """Make one harmless line of any text: what a terminal would obey is spelled out instead."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def shorten(text: str, width: int) -> str:
    """Cut the middle out of a long text: names differ most at their ends."""
    if len(text) <= width:
        return text
    head = (width - 1) // 3
    return f"{text[:head]}…{text[head + 1 - width :]}"


def number(value: float) -> str:
    if isinstance(value, int):
        return str(int(value))
    if abs(value) < 1e9 and value == int(value):
        return str(int(value))
    short = f"{value:.6g}"
    return f"{value:.9g}" if abs(value) < 10 and short.lstrip("-").isdigit() else short  # 1.0000001 is not 1


def brackets(items: Iterable[object]) -> str:
    return "[" + ",".join("?" if item is None else str(item) for item in items) + "]"


def count(amount: int, noun: str, plural: str = "") -> str:
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def listing(items: Sequence[str], most: int = 4) -> str:
    """Join as in a sentence: `a, b and c`, or `a, b, c and 7 more`."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}" if items else ""


def size(nbytes: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:.3g} PB"
