"""Put a set of accepted sizes of one dimension into a few plain rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from onnxscope.base import words
from onnxscope.base.tensors import Array

_LONGEST_PERIOD, _MOST_LISTED = 512, 4
_MOST_GAPS = 16  # a longer period is looked for as the step between the first few gaps


@dataclass(frozen=True)
class Pattern:
    """A rule, as words that follow the dimension's name, and the sizes that it shuts out."""

    text: str
    plural: str  # after several names
    excluded: Array
    included: Array
    allows: Callable[[Array], Array]  # what its words say of any sizes
    pins: bool = False  # whether it leaves only a few sizes
    is_relative: bool = False  # whether it holds only with the other dimensions at the base


def patterns(sizes: Array, right: Array) -> list[Pattern]:
    """`sizes` are consecutive, and `right` says which are accepted. Only a bound in sight is stated."""
    accepted = sizes[right]
    if not accepted.size or right.all():
        return []
    low, high = int(accepted[0]), int(accepted[-1])
    period = period_of(sizes, right)
    is_bounded = sizes[-1] - high >= max(2 * (period or 1), 4)
    if period is None or (is_bounded and accepted.size <= _MOST_LISTED):
        return [_listed(accepted, sizes[~right], is_bounded)]
    remainders = np.unique(accepted % period)
    fitting = np.isin(sizes % period, remainders)
    found = []
    if period > 1:
        excluded = sizes[~fitting & (sizes > low) & (sizes < high)]
        said = _periodic(period, remainders.tolist())
        found.append(Pattern(*said, excluded, accepted, lambda other: np.isin(other % period, remainders)))
    if (below := sizes[fitting & (sizes < low)]).size:
        found.append(Pattern(f"≥ {low}", f"≥ {low}", below, accepted, lambda other: other >= low))
    if is_bounded:
        found.append(at_most(high, sizes[fitting & (sizes > high)], accepted))
    return found


def at_most(high: int, excluded: Array, included: Array) -> Pattern:
    return Pattern(f"≤ {high}", f"≤ {high}", excluded, included, lambda other: other <= high)


def all_but(excluded: Array) -> Callable[[Array], Array]:
    return lambda other: ~np.isin(other, excluded)


def period_of(sizes: Array, right: Array) -> int | None:
    """The shortest with which the accepted sizes repeat, at least twice, between the first and the last."""
    places = np.flatnonzero(right)
    inside = right[places[0] : places[-1] + 1]
    longest, gaps = max(1, (inside.size - 1) // 2), np.flatnonzero(inside[:-1] & ~inside[1:])
    further = [int(step) for step in gaps[1:_MOST_GAPS] - gaps[:1] if _LONGEST_PERIOD < step <= longest]
    periods = [*range(1, min(_LONGEST_PERIOD, longest) + 1), *further]
    return next((period for period in periods if (inside[period:] == inside[:-period]).all()), None)


def _periodic(period: int, remainders: list[int]) -> tuple[str, str]:
    if period == 2:
        parity = "odd" if remainders[0] else "even"
        return f"is {parity}", f"are {parity}"
    if remainders == [0]:
        return f"is a multiple of {period}", f"are multiples of {period}"
    shut_out = sorted(set(range(period)) - set(remainders))
    if shut_out == [0]:
        return f"is no multiple of {period}", f"are no multiples of {period}"
    rest = f"a remainder of {in_words(remainders)} when divided by {period}"
    return f"leaves {rest}", f"leave {rest}"


def _listed(accepted: Array, excluded: Array, is_bounded: bool) -> Pattern:
    allows = partial(np.isin, test_elements=accepted) if is_bounded else all_but(excluded)
    if accepted.size == 1:
        text = f"must be {accepted[0]}, although"
        singular, plural = f"{text} it is declared free", f"{text} they are declared free"
        return Pattern(singular, plural, excluded, accepted, allows, pins=True)
    if not is_bounded and excluded.size <= _MOST_LISTED:
        shut_out = in_words(excluded.tolist())
        return Pattern(f"is not {shut_out}", f"are not {shut_out}", excluded, accepted, allows)
    listed = in_words(accepted.tolist(), is_open=not is_bounded)
    return Pattern(f"is {listed}", f"are {listed}", excluded, accepted, allows, is_bounded)


def in_words(sizes: Sequence[int], is_open: bool = False) -> str:
    """Such as `1, 4 to 9 or 12`."""
    rows = np.split(np.array(sizes), np.flatnonzero(np.diff(sizes) != 1) + 1)
    parts = [part for row in rows for part in ([f"{row[0]} to {row[-1]}"] if row.size > 2 else map(str, row))]
    if len(parts) > _MOST_LISTED + 2 or is_open:
        return f"{', '.join(parts[: _MOST_LISTED + 1])}, …"
    return " or ".join(words.listing(parts, len(parts)).rsplit(" and ", 1))
