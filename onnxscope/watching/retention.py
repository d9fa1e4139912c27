"""Keep the notes of a block within a number of calls and a number of bytes."""

from collections import OrderedDict

from onnxscope.watching.records import Note
from onnxscope.watching.values import size_of

_NOTE, _PORT, _TRAIL = 600, 420, 520  # bytes, measured with room to spare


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


def _size(note: Note) -> int:
    return _NOTE + _PORT * (len(note.inputs) + len(note.outputs)) + len(note.error or "")
