"""How numbers, shapes and names are written, everywhere."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Integral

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


def _is_whole(value: float) -> bool:
    return isinstance(value, Integral) or (abs(value) < 1e9 and value == int(value))


def number(value: float) -> str:
    if _is_whole(value):
        return str(int(value))
    short = f"{value:.6g}"
    return f"{value:.9g}" if abs(value) < 10 and short.lstrip("-").isdigit() else short  # 1.0000001 is not 1


def rounded(value: float, digits: int = 4) -> str:
    """A number to so many digits. A whole one may be a size or a token, so it is never rounded."""
    if _is_whole(value):
        return str(int(value))
    short = f"{value:.{digits}g}"
    return f"{value:.1f}" if "e+" in short and abs(value) < 1e6 else short


def span(low: float, high: float, digits: int = 4) -> str:
    """`1 to 5`, with as many more digits as it takes to tell the ends apart."""
    while low != high and digits < 17 and rounded(low, digits) == rounded(high, digits):
        digits += 1
    return f"{rounded(low, digits)} to {rounded(high, digits)}"


def milliseconds(seconds: float) -> str:
    amount = seconds * 1000
    return f"{amount:,.0f} ms" if amount >= 10 else f"{max(amount, 0.001):.2g} ms"


def brackets(items: Iterable[object]) -> str:
    return "[" + ",".join("?" if item is None else str(item) for item in items) + "]"


def count(amount: int, noun: str, plural: str = "") -> str:
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def telling(keys: Sequence[Hashable], most: int) -> list[int]:
    """The positions to show of a list that is cut: one for each key, rare keys first, then the rest."""
    counts = Counter(keys)
    firsts = {key: at for at, key in reversed(list(enumerate(keys)))}
    leading = sorted(firsts.values(), key=lambda at: (counts[keys[at]], at))
    return sorted(list(dict.fromkeys([*leading, *range(len(keys))]))[:most])


def listing(items: Sequence[str], most: int = 4, by: Sequence[Hashable] = ()) -> str:
    """Join as in a sentence: `a, b and c`, or `a, b, c and 7 more`.

    `by` holds what the items are compared by. An item that differs in it is then not cut away.
    """
    if len(items) > most:
        shown = telling(by, most - 1) if by else range(most - 1)
        items = [*(items[at] for at in shown), f"{len(items) - most + 1:,} more"]
    return items[0] if len(items) == 1 else f"{', '.join(items[:-1])} and {items[-1]}" if items else ""


def abridged(items: Sequence[str], most: int, by: Sequence[Hashable]) -> list[str]:
    """The items that `telling` picks, with `…` wherever others are left out."""
    shown = set(telling(by, most))
    kept = [at for at in range(len(items)) if at in shown or at == 0 or at - 1 in shown]
    return [items[at] if at in shown else "…" for at in kept]


def size(nbytes: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if nbytes < 999.5:
            return f"{nbytes:.3g} {unit}"
        nbytes /= 1000
    return f"{nbytes:.3g} PB"


def labelled(sections: Mapping[str, Sequence[str]]) -> list[tuple[str, str]]:
    """Each line with the label of its section. A line that continues the one before has none."""
    return [("" if at else label, line) for label, lines in sections.items() for at, line in enumerate(lines)]
