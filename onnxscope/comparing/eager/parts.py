"""One argument of a module: a feed, or a container to be made of feeds."""

import re
from collections import namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

_LONGEST = 1000  # items; a higher number in a name is no index


@dataclass(frozen=True, eq=False)
class Nest:
    make: Callable[[list[Any]], Any]  # from the values of its parts
    parts: tuple["Part", ...]
    text: str  # as it would be written in Python
    is_sequence: bool = False

    def __str__(self) -> str:
        return self.text


Part = str | Nest  # a text is the name of a feed


class Entry(NamedTuple):
    label: str  # what its name says of its place, such as "0_key" within past_key_values
    part: Part


def built(part: Part, feeds: Mapping[str, Any]) -> Any:
    return feeds[part] if isinstance(part, str) else part.make([built(each, feeds) for each in part.parts])


def label_of(name: object) -> str:
    """A name or a key, as the dynamo exporter would write it."""
    return re.sub(r"[\W_]+", "_", str(name)).strip("_").lower()


def entry_for(name: str, feed: str) -> Entry:
    """The names that tracing makes up say nothing."""
    return Entry("" if name.startswith("onnx::") or name.isdecimal() else label_of(name), feed)


def below(key: str, label: str) -> str | None:
    """The rest of a label that begins with this key; None if it does not."""
    found = re.fullmatch(rf"{re.escape(key)}(?:_(.+)|(?<!\d)(\d.*))?", label)
    return found and (found[1] or found[2] or "")


def constant(value: Any) -> Nest:
    return Nest(lambda _: value, (), repr(value))


def sequence(parts: Iterable[Part], kind: type = list) -> Nest:
    parts = tuple(parts)
    text = ", ".join(map(str, parts))
    return Nest(kind, parts, f"[{text}]" if kind is list else f"({text}{',' * (len(parts) == 1)})", True)


def instance(kind: Callable[..., Any], fields: Mapping[str, Part]) -> Nest:
    text = ", ".join(f"{name}={part}" for name, part in fields.items())
    return Nest(
        lambda values: kind(**dict(zip(fields, values, strict=True))),
        tuple(fields.values()),
        f"{kind.__name__}({text})",
    )


def record(entries: Sequence[Entry], hands_out: bool = False) -> Nest:
    labels = [entry.label for entry in entries]
    return Nest(
        lambda values: Record(list(zip(labels, values, strict=True)), hands_out),
        tuple(entry.part for entry in entries),
        "{" + ", ".join(str(entry.part) for entry in entries) + "}",
    )


def by_index(entries: Sequence[Entry]) -> list[list[Entry]] | None:
    """The entries of each item, if all labels begin with an index. An item that was no tensor has none."""
    items: dict[int, list[Entry]] = {}
    for label, part in entries:
        index, _, rest = label.partition("_")
        if not index.isdecimal() or int(index) > _LONGEST:
            return None
        items.setdefault(int(index), []).append(Entry(rest, part))
    return [items.get(index, []) for index in range(max(items, default=-1) + 1)]


def by_key(entries: Sequence[Entry]) -> dict[str, list[Entry]]:
    """A key is taken to reach up to the first index."""
    keys: dict[str, list[Entry]] = {}
    for label, part in entries:
        key, *rest = re.split(r"_(?=\d+(?:_|$))", label, maxsplit=1)
        keys.setdefault(key, []).append(Entry("".join(rest), part))
    return keys


def by_labels(entries: Sequence[Entry], as_tuples: bool = False) -> Part:
    """What labels such as 0_boxes and 1_boxes describe."""
    if not entries:
        return constant(None)
    if not all(entry.label for entry in entries):
        return sequence(entry.part for entry in entries) if entries[1:] else entries[0].part
    if items := by_index(entries):
        return sequence((by_labels(item, as_tuples) for item in items), tuple if as_tuples else list)
    if not as_tuples:
        return record(entries)
    fields = {key: by_labels(item, as_tuples) for key, item in by_key(entries).items()}
    with suppress(ValueError):  # no field can have that name
        return instance(namedtuple("tuple", fields), fields)
    return sequence(fields.values(), tuple)


class Record(dict[Any, Any]):
    """It stands for a dict or an object whose keys the export has respelled or lost.

    The module tells them as it asks. One that no label matches gets the next item, if `hands_out` is set.
    """

    def __init__(self, items: list[tuple[str, Any]], hands_out: bool) -> None:
        self._values = {str(at): value for at, (_, value) in enumerate(items)}
        self._entries = [Entry(label, str(at)) for at, (label, _) in enumerate(items)]
        self._free = list(self._entries) if hands_out else []
        self._asked: dict[Any, Any] = {}
        keys = by_key(self._entries)
        if hands_out and len(keys) < len(items):
            keys = {f"{label}_{part}": [Entry("", part)] for label, part in self._entries}
        super().__init__({key: built(by_labels(item), self._values) for key, item in keys.items()})
        self._guessed = dict(self)

    def __getitem__(self, key: Any) -> Any:
        if key not in self:
            raise KeyError(key)
        return self._asked[key] if self._is_as_made(key) else super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        if not self._is_as_made(key):
            return super().__contains__(key)
        if key not in self._asked and (found := self._entries_of(key)):
            self._asked[key] = built(by_labels(found), self._values)
        return key in self._asked

    def get(self, key: Any, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyError:
            return default

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self:
            raise AttributeError(f"no input of the file stands for the attribute {name!r}")
        return self[name]

    def _is_as_made(self, key: Any) -> bool:
        """The module may have set or removed the key."""
        return super().get(key) is self._guessed.get(key)

    def _entries_of(self, key: Any) -> list[Entry]:
        rests = {entry: below(label_of(key), entry.label) for entry in self._entries}
        found = {entry: rest for entry, rest in rests.items() if rest is not None}
        found = {entry: "" for entry, rest in found.items() if not rest} or found
        found = found or dict.fromkeys(self._free[:1], "")
        self._free = [entry for entry in self._free if entry not in found]
        return [Entry(rest, entry.part) for entry, rest in found.items()]
