"""Keep the notes and the models of a block within a number of calls and a number of bytes."""

from collections import OrderedDict, deque
from collections.abc import Hashable

from onnxscope.watching.records import Added, Note, WatchedModel
from onnxscope.watching.values import size_of

_NOTE, _PORT, _TRAIL = 600, 420, 520  # bytes, measured with room to spare
_DROPPED = "The model of that call was dropped. To keep more, watch again with a larger memory=."


class Shelf:
    """The latest calls push out earlier ones. Pinned calls go last, the latest of them first."""

    def __init__(self, memory: int, most: int) -> None:
        self.memory, self.most = memory, most
        self.reserved = 0  # bytes that something else has taken from the budget
        self._latest: OrderedDict[int, Note] = OrderedDict()
        self._pinned: dict[int, Note] = {}
        self._with_feeds: OrderedDict[int, int] = OrderedDict()  # their sizes; of calls that are not pinned
        self._pinned_feeds: dict[int, int] = {}
        self._notes_size = self._pinned_size = self._feeds_size = 0

    def get(self, index: int | None) -> Note | None:
        return None if index is None else self._latest.get(index) or self._pinned.get(index)

    def notes(self) -> list[Note]:
        return sorted([*self._pinned.values(), *self._latest.values()], key=lambda note: note.index)

    def add(self, note: Note) -> None:
        """A call is added when it has ended, so its size no longer changes."""
        self._latest[note.index] = note
        self._notes_size += _size(note)
        if note.feeds is not None:
            size = size_of(note.feeds) + _TRAIL * len(note.trails)
            if size > self.memory - self.reserved:  # They would push out all others, and then go too.
                self._drop_feeds(note, 0)
            else:
                self._with_feeds[note.index] = size
                self._feeds_size += size

    def pin(self, index: int | None) -> None:
        """A program that fails again and again may fill half the places, and a quarter of the memory."""
        is_full = len(self._pinned) > self.most // 2 or self._pinned_size > self.memory // 4
        if index is not None and index in self._latest and not is_full:
            self._pinned[index] = self._latest.pop(index)
            self._pinned_size += _size(self._pinned[index])
            if index in self._with_feeds:
                self._pinned_feeds[index] = self._with_feeds.pop(index)

    def trim(self) -> None:
        """Summaries take half the memory at most, and feeds the rest."""
        while len(self._latest) > 1 and (
            len(self._latest) + len(self._pinned) > self.most or self._notes_size > self.memory // 2
        ):
            note = self._latest.popitem(last=False)[1]
            self._notes_size -= _size(note)
            self._drop_feeds(note, self._with_feeds.pop(note.index, 0))
        while self._notes_size + self._feeds_size + self.reserved > self.memory:
            if self._with_feeds:
                index, size = self._with_feeds.popitem(last=False)
                self._drop_feeds(self._latest[index], size)
            elif self._pinned_feeds:
                index, size = self._pinned_feeds.popitem()
                self._drop_feeds(self._pinned[index], size)
            else:
                break

    def _drop_feeds(self, note: Note, size: int) -> None:
        note.feeds, note.trails = None, ()
        self._feeds_size -= size


class Retired:
    """The bytes and the added weights of sessions that are gone. Equal ones are kept once."""

    def __init__(self, memory: int, most: int) -> None:
        self._memory, self._most, self._size = memory, most, 0
        self._groups: dict[Hashable, tuple[int, deque[WatchedModel]]] = {}  # the oldest first

    def add(self, model: WatchedModel, needed: list[WatchedModel]) -> None:
        """Older models make room, those without a bad call first, and never the `needed` ones."""
        content = model.source if isinstance(model.source, bytes) else b""
        added = [*model.added.tensors.values(), *model.added.files.values()]
        if not (content or added):
            return
        key = content, *map(id, added)
        if group := self._groups.pop(key, None):
            model.source = group[1][0].source if content else model.source
        else:
            group = size_of([content, *added]), deque(maxlen=self._most)
            self._size += group[0]
        group[1].append(model)
        for with_trouble in (False, True):
            for other, (size, models) in list(self._groups.items()) if self._size > self._memory else ():
                is_spared = any(m in needed or (m.has_trouble and not with_trouble) for m in models)
                if self._size > self._memory and not is_spared:
                    self._size -= size
                    for dropped in self._groups.pop(other)[1]:
                        dropped.source, dropped.added, dropped.lost = None, Added(), _DROPPED
        self._groups[key] = group


def _size(note: Note) -> int:
    return _NOTE + _PORT * (len(note.inputs) + len(note.outputs)) + len(note.error or "")
