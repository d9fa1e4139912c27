"""A size as an ordered product, so that a Reshape can tell which part of an axis goes where."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Roots = frozenset[str]  # the names of the dimensions that are being freed
Where = Literal["axis", "item"]


@dataclass(frozen=True)
class Reading:
    """A number that the model can read while it runs: an axis of a value, or an item of a small one."""

    value: str
    where: Where
    at: int
    roots: Roots  # empty if it varies, but not with a dimension that is being freed


@dataclass(frozen=True)
class Spot:
    """A constant number that may prove to be a frozen size: an axis or an item of one node's operand."""

    node: int
    slot: int
    where: Where
    at: int


@dataclass(frozen=True)
class Factor:
    exported: int  # its value in the run at the export's size
    source: Reading | Spot | None = None
    divisor: int = 1  # of the source


Size = tuple[Factor, ...]  # outermost first


def fixed(number: int) -> Size:
    return (Factor(number),)


def exported(size: Size) -> int:
    return math.prod(factor.exported for factor in size)


def roots_of(sizes: Iterable[Size]) -> Roots:
    sources = (factor.source for size in sizes for factor in size)
    return frozenset(root for source in sources if isinstance(source, Reading) for root in source.roots)


def moves(size: Size) -> bool:
    """Whether it follows a dimension that is being freed."""
    return bool(roots_of([size]))


def varies(size: Size) -> bool:
    return any(isinstance(factor.source, Reading) for factor in size)


def spot_of(size: Size) -> Spot | None:
    """The constant that alone makes this size, if there is one."""
    source = size[0].source if len(size) == 1 else None
    return source if isinstance(source, Spot) else None


def most_telling(sizes: Iterable[Size]) -> Size:
    """Of sizes that are equal, the one that says most about how they change."""
    return max(sizes, key=lambda size: (len(roots_of([size])), varies(size), spot_of(size) is not None))
