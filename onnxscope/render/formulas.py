"""Fit a shape that is written in names into the pill under a box."""

from collections.abc import Collection, Iterator

from onnxscope.sizing.naming import NAME

# Text, and its class: "", "quiet", "zero", "harmless", "odd", "other", "formula" or "measured".
Piece = tuple[str, str]

_FEWEST_LETTERS, _LONGEST_NAME = 4, 12


def as_factor(formula: str) -> str:
    """A formula as one axis among others: `(height//2)`."""
    if formula.isidentifier():
        return formula
    tight = formula if " if " in formula else formula.replace(" ", "")
    return f"({tight.replace('*', '·')})"


def fitted(pieces: list[Piece], letters: int, names: Collection[str]) -> list[Piece]:
    """The longest form with at most so many letters, or else the shortest."""
    for form in _ever_shorter(pieces, letters, names):
        if sum(len(text) for text, _ in form) <= letters:
            break
    return form


def _ever_shorter(pieces: list[Piece], letters: int, names: Collection[str]) -> Iterator[list[Piece]]:
    """Names lose all but their first word, then their ends, and at last the formulas lose theirs."""
    yield pieces
    short = _distinct({name: name.partition("_")[0] or name for name in names if name[-1].isalpha()}, names)
    yield (renamed := _renamed(pieces, short))
    for most in range(_LONGEST_NAME, 1, -1):
        short |= _distinct({name: _cut(word, most) for name, word in short.items()}, names)
        yield (renamed := _renamed(pieces, short))
    for most in range(letters, _FEWEST_LETTERS - 1, -1):
        yield [(_cut(text, most) if kind == "formula" else text, kind) for text, kind in renamed]


def _distinct(short: dict[str, str], names: Collection[str]) -> dict[str, str]:
    """Those of the short names that only one name begins with."""
    return {
        name: word
        for name, word in short.items()
        if sum(other.startswith(word.removesuffix("…")) for other in names) == 1
    }


def _renamed(pieces: list[Piece], short: dict[str, str]) -> list[Piece]:
    return [
        (NAME.sub(lambda found: short.get(found[0], found[0]), text) if kind == "formula" else text, kind)
        for text, kind in pieces
    ]


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most - 2]}…)" if text.endswith(")") else f"{text[: most - 1]}…"
