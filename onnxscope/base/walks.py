"""The plain walk through a graph of any kind."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)


def reached(starts: Iterable[Item], following: Callable[[Item], Iterable[Item]]) -> Iterator[Item]:
    """The starts and all that follows from them, each once and the nearest first.

    It goes on from an item only when the next is asked for, so a search that has its answer stops there.
    """
    order = list(dict.fromkeys(starts))
    seen = set(order)
    for item in order:
        yield item
        for other in following(item):
            if other not in seen:
                seen.add(other)
                order.append(other)


def ways_back(starts: Iterable[Item], following: Callable[[Item], Iterable[Item]]) -> dict[Item, Item | None]:
    """All that is reached, the nearest first, each with the next item on a shortest way back to a start."""
    towards: dict[Item, Item | None] = dict.fromkeys(starts)
    order = list(towards)
    for item in order:
        for other in following(item):
            if other not in towards:
                towards[other] = item
                order.append(other)
    return towards


def way_from(item: Item, towards: dict[Item, Item | None]) -> list[Item]:
    """From an item to its start. The way of one that was not reached ends where it begins."""
    way = [item]
    while (following := towards.get(way[-1])) is not None:
        way.append(following)
    return way
