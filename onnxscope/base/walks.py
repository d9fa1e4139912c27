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
