"""Follow back only the first of very many like symptoms.

One way back can be as long as the trace, so following every failure of a long Loop would take quadratic time.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

MOST_FOLLOWED = 32
Item = TypeVar("Item")
Found = TypeVar("Found")


def follow_the_first(
    items: Iterable[Item],
    likeness: Callable[[Item], Hashable],
    follow: Callable[[Item], Found],
    is_fault: Callable[[Found], bool] = bool,
) -> list[tuple[Found, list[Item]]]:
    """What following finds, each with the later items that it stands for.

    Only faults count towards the limit, so harmless items never hide a fault that comes after them.
    """
    followed: list[tuple[Found, list[Item]]] = []
    faults: dict[Hashable, list[list[Item]]] = {}
    for item in items:
        alike = faults.setdefault(likeness(item), [])
        if len(alike) == MOST_FOLLOWED:
            alike[-1].append(item)
            continue
        found, later = follow(item), list[Item]()
        followed.append((found, later))
        if is_fault(found):
            alike.append(later)
    return followed
