"""The ways to put feeds together as they were before an exporter flattened them, the likeliest first.

Both exporters keep the order of the tensors. Names and annotations may tell the rest, and need not.
"""

import dataclasses
import itertools
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar

import torch

from onnxscope.comparing.eager import parts
from onnxscope.comparing.eager.parts import Entry, Part

T = TypeVar("T")

_MOST_SHARES, _MOST_WAYS, _MOST_COMBINATIONS = 200, 64, 2000
_FEW = 5  # tensors, which are nested in every way


class Slot(NamedTuple):
    """A parameter, or a field of a container."""

    name: str
    hint: Any = Any
    is_required: bool = True


Share = dict[Slot, list[Entry]]


def hints_of(annotated: Any) -> dict[str, Any]:
    with suppress(Exception):  # an annotation in quotes may name what is imported only for a type checker
        return typing.get_type_hints(annotated)
    return dict(getattr(annotated, "__annotations__", {}))


def shares(slots: Sequence[Slot], entries: Sequence[Entry]) -> Iterator[Share]:
    """Entries go to the slots of their names, and the others in order to the other slots."""
    claims = [_claimed(slots, entries, by_prefix) for by_prefix in (True, False)]
    for claimed, others in claims[: 1 if claims[0] == claims[1] else 2]:
        free = [slot for slot in slots if slot not in claimed]
        for counts in itertools.islice(_counts(free, len(others)), _MOST_SHARES):
            groups = zip(free, _cut(others, counts), strict=True)
            yield claimed | {slot: group for slot, group in groups if group}


def _claimed(slots: Sequence[Slot], entries: Sequence[Entry], by_prefix: bool) -> tuple[Share, list[Entry]]:
    exact: dict[Part, Slot] = {}
    labels = {slot: parts.label_of(slot.name) for slot in slots}
    alike = [(e, slot) for slot in slots for e in entries if e.label == labels[slot] != ""]
    for entry, slot in sorted(alike, key=lambda pair: pair[0].part != pair[1].name):  # x and X are alike
        if entry.part not in exact and slot not in exact.values():
            exact[entry.part] = slot
    claimed: Share = {slot: [Entry("", part)] for part, slot in exact.items()}
    longest_first = sorted((s for s in slots if by_prefix and s not in claimed), key=lambda s: -len(s.name))
    others = []
    for entry in (entry for entry in entries if entry.part not in exact):
        for slot in longest_first:
            if rest := parts.below(labels[slot], entry.label):
                claimed.setdefault(slot, []).append(Entry(rest, entry.part))
                break
        else:
            others.append(entry)
    return claimed, others


def _counts(slots: Sequence[Slot], total: int) -> Iterator[tuple[int, ...]]:
    """How many entries each slot takes."""
    if not total:
        yield (0,) * len(slots)
    elif total <= sum(_most(slot.hint, total) for slot in slots):
        for count in (*range(1, _most(slots[0].hint, total) + 1), 0):
            yield from ((count, *rest) for rest in _counts(slots[1:], total - count))


def _most(hint: Any, total: int) -> int:
    return 1 if all(map(_is_single, _alternatives(hint))) else total


def _cut(items: Sequence[T], counts: Iterable[int]) -> list[list[T]]:
    rest = iter(items)
    return [list(itertools.islice(rest, count)) for count in counts]


def _alternatives(hint: Any) -> list[Any]:
    is_union = typing.get_origin(hint) in (typing.Union, UnionType)
    return [each for each in typing.get_args(hint) if each is not NoneType] if is_union else [hint]


def _is_single(hint: Any) -> bool:
    """The legacy types, such as LongTensor, are no subclasses of Tensor."""
    return hint in (int, float, bool, str) or type(hint) is type(torch.LongTensor) or _is(hint, torch.Tensor)


def _is(hint: Any, kind: Any) -> bool:
    origin = typing.get_origin(hint) or hint
    return isinstance(origin, type) and issubclass(origin, kind)


def is_container(hint: Any) -> bool:
    return any(
        _fields(each) or (_is(each, Mapping | Sequence) and each is not str) for each in _alternatives(hint)
    )


def ways(entries: Sequence[Entry], hint: Any = Any) -> list[Part]:
    """What may have been passed where this type is expected."""
    found = [
        way for each in _alternatives(hint) for way in itertools.islice(_ways(entries, each), _MOST_WAYS)
    ]
    if len(entries) == 1:
        found.append(entries[0].part)  # the file may take a sequence, and an annotation may be wrong
    distinct: dict[str, Part] = {}
    for way in found:
        distinct.setdefault(str(way), way)
    return list(distinct.values())


def combinations(choices: Sequence[Sequence[T]]) -> Iterator[tuple[int, list[T]]]:
    """One of each, with how far that is from the first of each. The nearest come first."""
    spent = 0
    for distance in range(sum(len(each) - 1 for each in choices) + 1 if all(choices) else 0):
        for picked in _picks([len(each) - 1 for each in choices], distance):
            if (spent := spent + 1) > _MOST_COMBINATIONS:
                return
            yield distance, [each[at] for each, at in zip(choices, picked, strict=True)]


def _picks(highest: list[int], total: int) -> Iterator[tuple[int, ...]]:
    if not total:
        yield (0,) * len(highest)
    elif total <= sum(highest):
        for first in range(min(total, highest[0]), -1, -1):
            yield from ((first, *rest) for rest in _picks(highest[1:], total - first))


def _ways(entries: Sequence[Entry], hint: Any) -> Iterator[Part]:
    arguments = typing.get_args(hint)
    if not entries:
        yield parts.constant(None)
    elif _is_single(hint):
        yield parts.by_labels(entries) if entries[1:] else entries[0].part
    elif fields := _fields(hint):
        yield from _with_fields(entries, hint, fields)
    elif _is(hint, Mapping):
        yield from (way for way in _unannotated(entries) if str(way).startswith("{"))
    elif _is(hint, Sequence):
        yield from _sequences(
            entries, arguments[0] if arguments else Any, tuple if _is(hint, tuple) else list
        )
    else:
        yield from _unannotated(entries)


def _fields(hint: Any) -> list[Slot]:
    """Those of a dataclass, a named tuple, a TypedDict, or a tuple of a fixed length."""
    arguments = typing.get_args(hint)
    if typing.get_origin(hint) is tuple and ... not in arguments:
        return [Slot(str(at), each) for at, each in enumerate(arguments)]
    if not isinstance(hint, type):
        return []
    if dataclasses.is_dataclass(hint):
        unset = (dataclasses.MISSING, dataclasses.MISSING)
        required = {
            f.name: (f.default, f.default_factory) == unset for f in dataclasses.fields(hint) if f.init
        }
    elif typing.is_typeddict(hint):
        required = {name: name in vars(hint)["__required_keys__"] for name in hint.__annotations__}
    else:
        defaults = getattr(hint, "_field_defaults", {})
        required = {name: name not in defaults for name in getattr(hint, "_fields", ())}
    hints = hints_of(hint) if required else {}
    return [Slot(name, hints.get(name, Any), is_required) for name, is_required in required.items()]


def _with_fields(entries: Sequence[Entry], hint: Any, fields: list[Slot]) -> Iterator[Part]:
    def gaps(share: Share) -> int:
        return sum(slot.is_required and slot not in share for slot in fields)

    for share in sorted(shares(fields, entries), key=gaps):
        slots = [slot for slot in fields if slot.is_required or slot in share]
        choices = [ways(share.get(slot, []), slot.hint) for slot in slots]
        for _, chosen in itertools.islice(combinations(choices), _FEW):
            if typing.get_origin(hint) is tuple:
                yield parts.sequence(chosen, tuple)
            else:
                yield parts.instance(hint, {s.name: part for s, part in zip(slots, chosen, strict=True)})


def _sequences(entries: Sequence[Entry], item: Any, kind: type) -> Iterator[Part]:
    """The items are those that the labels number, or else all of one size. A few may be of any sizes."""
    total, width = len(entries), len(_fields(item))
    sizes = [size for size in range(1, _most(item, total) + 1) if total % size == 0]
    counts = [(size,) * (total // size) for size in sorted(sizes, key=lambda size: size != width)]
    counts += _uneven(total) if sizes[1:] else []
    groupings = [_cut(entries, each) for each in dict.fromkeys(counts)]
    if items := parts.by_index(entries):
        groupings.insert(0 if all(items) else 1, items)
    choices = [[_beside(group, groups, item) for group in groups] for groups in groupings]
    for rank in range(_FEW):  # the items are alike
        for each in choices:
            if all(each) and rank < max(map(len, each)):
                yield parts.sequence((one[min(rank, len(one) - 1)] for one in each), kind)
    yield from _with_a_gap(entries, kind)


def _beside(group: list[Entry], groups: list[list[Entry]], item: Any) -> list[Part]:
    """One tensor beside groups of several is hardly a container too."""
    return ways(group, item)[: 1 if len(group) == 1 < max(map(len, groups)) else None]


def _uneven(total: int) -> list[tuple[int, ...]]:
    """Each way to cut a few things into two groups or more."""
    if total > _FEW:
        return []
    every = (c for n in range(2, total + 1) for c in itertools.product(range(1, total), repeat=n))
    return [counts for counts in every if sum(counts) == total]


def _with_a_gap(entries: Sequence[Entry], kind: type = list) -> Iterator[Part]:
    """Tracing drops an input that nothing reads."""
    flat = [entry.part for entry in entries]
    for at in range(len(flat), -1, -1) if len(flat) <= _FEW else ():
        yield parts.sequence([*flat[:at], parts.constant(None), *flat[at:]], kind)


def _unannotated(entries: Sequence[Entry]) -> Iterator[Part]:
    flat = [entry.part for entry in entries]
    if len(flat) == 1 and not entries[0].label.startswith("0"):
        yield flat[0]
    are_labelled = all(entry.label for entry in entries)
    yield from [parts.by_labels(entries)] if are_labelled else []
    yield from flat if len(flat) == 1 else []
    yield parts.sequence(flat)
    yield from [parts.by_labels(entries, as_tuples=True)] if are_labelled else []
    yield from (_handing_out(entries), parts.sequence(flat, tuple))
    orders = itertools.islice(itertools.permutations(entries), 1, 24 if len(flat) < _FEW else 1)
    for order, nested in itertools.zip_longest(orders, _nested(entries)):
        yield from filter(None, (nested, order and _handing_out(order)))
    yield from _with_a_gap(entries)


def _handing_out(entries: Sequence[Entry]) -> Part:
    made = parts.record(entries, hands_out=True)
    return dataclasses.replace(made, text=f"{made} by the order of use")


def _nested(entries: Sequence[Entry]) -> Iterator[Part]:
    """Two levels, each a list or a dict."""
    total = len(entries)
    even = [(size,) * (total // size) for size in range(2, total) if total % size == 0]
    for counts in dict.fromkeys([*even, *_uneven(total), (total,)]):
        for is_keyed in (False, True):
            inner = [_inner(group, is_keyed, len(set(counts)) == 1) for group in _cut(entries, counts)]
            yield parts.sequence(entry.part for entry in inner)
            yield _handing_out(inner)
    for at in range(total if 1 < total <= _FEW else 0):  # one item is a list of one
        inner = [*entries[:at], Entry("", parts.sequence([entries[at].part])), *entries[at + 1 :]]
        yield from (parts.sequence(entry.part for entry in inner), _handing_out(inner))


def _inner(group: list[Entry], is_keyed: bool, always: bool) -> Entry:
    if len(group) == 1 and not always:
        return group[0]
    return Entry("", _handing_out(group) if is_keyed else parts.sequence(entry.part for entry in group))
