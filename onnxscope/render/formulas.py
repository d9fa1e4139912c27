"""Fit a shape that is written in names into the pill under a box."""

from collections.abc import Collection

from onnxscope.conditions.naming import NAME

# Text, and its class: "", "quiet", "zero", "harmless", "odd", "other", "formula" or "measured".
Piece = tuple[str, str]

_FEWEST_LETTERS = 4


def as_factor(formula: str) -> str:
    """A formula as one axis among others: `(height//2)`."""
    if formula.isidentifier():
        return formula
    tight = formula if " if " in formula else formula.replace(" ", "")
    return f"({tight.replace('*', '·')})"


def fitted(pieces: list[Piece], letters: int, names: Collection[str]) -> list[Piece]:
    """First the names lose all but their first word, and then the longest formulas lose their ends."""
    if _length(pieces) <= letters:
        return pieces
    short = _first_words(names)
    pieces = [
        (NAME.sub(lambda found: short.get(found[0], found[0]), text) if kind == "formula" else text, kind)
        for text, kind in pieces
    ]
    for most in range(letters, _FEWEST_LETTERS - 1, -1):
        cut = [(_cut(text, most) if kind == "formula" else text, kind) for text, kind in pieces]
        if _length(cut) <= letters:
            break
    return cut


def _length(pieces: list[Piece]) -> int:
    return sum(len(text) for text, _ in pieces)


def _first_words(names: Collection[str]) -> dict[str, str]:
    """`batch` for `batch_size`, where no other name begins so."""
    first = {name: name.partition("_")[0] for name in names}
    taken = list(first.values())
    return {
        name: word for name, word in first.items() if word and taken.count(word) == 1 and name[-1].isalpha()
    }


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: most - 2]}…)" if text.endswith(")") else f"{text[: most - 1]}…"
