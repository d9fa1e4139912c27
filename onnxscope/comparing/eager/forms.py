"""The forms in which a module may have been called for the export, the likeliest first."""

import heapq
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any

import torch

from onnxscope.comparing.eager import nesting, parts
from onnxscope.comparing.eager.nesting import Share, Slot
from onnxscope.comparing.eager.parts import Entry, Nest, Part
from onnxscope.comparing.kinds import parameters_of
from onnxscope.comparing.records import leaves

Leaves = Callable[[Any], Iterator[tuple[str, Any]]]

_WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)
_FAR = 3  # how much less likely a form is for an argument that it leaves out or passes over


@dataclass(frozen=True, eq=False)
class Form:
    called: torch.nn.Module  # the reference, or a module inside it
    args: tuple[Part, ...] = ()
    kwargs: Mapping[str, Part] = field(default_factory=dict)
    leaves: Leaves = leaves  # takes the result apart
    needs_proof: bool = False  # that it runs is no sign that it is right
    made_up: Mapping[str, str] = field(default_factory=dict)  # for required parameters without an input
    wrapped: frozenset[Part] = frozenset()  # the feeds that are each put in a container on a guess
    unnamed: tuple[str, ...] = ()  # the feeds that go to **kwargs

    def call(self, feeds: Mapping[str, Any]) -> Any:
        args = [parts.built(part, feeds) for part in self.args]
        return self.called(*args, **{name: parts.built(part, feeds) for name, part in self.kwargs.items()})

    @property
    def is_plain(self) -> bool:
        return not (self.needs_proof or any(isinstance(p, Nest) for p in (*self.args, *self.kwargs.values())))

    def __str__(self) -> str:
        named = (f"{name}={part}" for name, part in self.kwargs.items())
        return f"{type(self.called).__name__}({', '.join([*map(str, self.args), *named])})"


def unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """These wrappers take any arguments, and would compile the call or spread it over devices."""
    inner = module.module if isinstance(module, _WRAPPERS) else dict(module.named_children()).get("_orig_mod")
    return module if inner is None else unwrapped(inner)


class Signature:
    """The parameters of a module's `forward`. `given` are arguments that are settled already."""

    def __init__(self, module: torch.nn.Module, given: Mapping[str, Part] | None = None) -> None:
        self._module, self._given = module, dict(given or {})
        self._parameters = {one.name: one for one in parameters_of(module.forward)}
        hints = nesting.hints_of(module.forward)
        self._slots = [_slot(one, hints) for one in self._parameters.values() if one.name not in self._given]

    def forms(self, feeds: Mapping[str, str]) -> Iterator[Form]:
        """`feeds` has each feed under the name that it is to go by."""
        entries = [parts.entry_for(name, feed) for name, feed in feeds.items()]
        is_named = bool(self._given) or any(name in self._parameters for name in feeds)
        streams = [self._of_share(share, is_named) for share in nesting.shares(self._slots, entries)]
        merged = heapq.merge(*streams, key=lambda found: found[0])
        first = next(merged, None)
        yield first[1] if first else self._with_too_many(feeds)
        yield from (form for _, form in merged)

    def _with_too_many(self, feeds: Mapping[str, str]) -> Form:
        """Python's own error then says what is wrong."""
        if any(name in self._parameters for name in feeds):
            return Form(self._module, (), {**feeds, **self._given})
        return Form(self._module, tuple(feeds.values()), self._given)

    def _kind(self, slot: Slot) -> Any:
        return self._parameters[slot.name].kind

    def _of_share(self, share: Share, is_named: bool) -> Iterator[tuple[int, Form]]:
        missing = [slot for slot in self._slots if slot.is_required and slot not in share]
        is_odd = self._is_odd(share, is_named)
        cost = _FAR * (2 * len(missing) + is_odd) + sum(map(self._cost, share.items()))
        unnamed = [e for slot in share if self._kind(slot) is Parameter.VAR_KEYWORD for e in share[slot]]
        slots = [slot for slot in share if self._kind(slot) is not Parameter.VAR_KEYWORD]
        choices = [self._ways(slot, share[slot]) for slot in slots]
        choices += [[parts.constant(None), parts.constant(True)]] * len(missing)
        for distance, chosen in nesting.combinations(choices):
            values = {slot.name: part for slot, part in zip((*slots, *missing), chosen, strict=True)}
            made_up = {slot.name: str(values[slot.name]) for slot in missing}
            args, kwargs = self._bound(values | self._given, is_named)
            names = tuple(str(entry.part) for entry in unnamed)
            wrapped = frozenset(
                share[slot][0].part
                for slot in slots
                if len(share[slot]) == 1 and isinstance(values[slot.name], Nest) and not self._is_nested(slot)
            )
            kwargs |= {name: name for name in names}
            yield cost + distance, Form(self._module, args, kwargs, leaves, is_odd, made_up, wrapped, names)

    def _is_nested(self, slot: Slot) -> bool:
        return nesting.is_container(slot.hint)

    def _ways(self, slot: Slot, entries: list[Entry]) -> list[Part]:
        found = nesting.ways(entries, slot.hint)
        if self._kind(slot) is Parameter.VAR_POSITIONAL:
            return [way for way in found if isinstance(way, Nest) and way.is_sequence]
        return found

    def _cost(self, taken: tuple[Slot, list[Entry]]) -> int:
        slot, entries = taken
        if self._kind(slot) is Parameter.VAR_KEYWORD:
            return 0
        return int(len(entries) > 1 and not self._is_nested(slot) and not parts.by_index(entries))

    def _is_odd(self, share: Share, is_named: bool) -> bool:
        """Whether a feed without a fitting name has passed over a parameter that would have taken it.

        Beside feeds with fitting names, its place is in **kwargs, and not in an optional parameter.
        """
        placed = [slot for slot in self._slots if slot in share and not _is_by_name(share[slot])]
        has_kwargs = any(one.kind is one.VAR_KEYWORD for one in self._parameters.values())
        if has_kwargs and is_named:
            return any(not s.is_required and self._kind(s) is not Parameter.VAR_KEYWORD for s in placed)
        before = self._slots[: self._slots.index(placed[-1])] if placed else []
        empty = [slot for slot in before if slot not in share and not slot.is_required]
        return any(self._kind(slot) is not Parameter.VAR_POSITIONAL for slot in empty)

    def _bound(self, values: dict[str, Part], is_named: bool) -> tuple[tuple[Part, ...], dict[str, Part]]:
        """Arguments go by position where they must, and where no name fits, as far as there is no gap."""
        ordered = [one for one in self._parameters.values() if one.kind <= one.VAR_POSITIONAL]
        forced = (
            at + 1
            for at, one in enumerate(ordered)
            if one.name in values and one.kind is not one.POSITIONAL_OR_KEYWORD
        )
        gap = next((at for at, one in enumerate(ordered) if one.name not in values), len(ordered))
        args: list[Part] = []
        for one in ordered[: max([0 if is_named else gap, *forced])]:
            value = values.pop(one.name, None) or parts.constant(one.default)
            args += value.parts if one.kind is one.VAR_POSITIONAL and isinstance(value, Nest) else [value]
        return tuple(args), values


def _slot(parameter: Parameter, hints: Mapping[str, Any]) -> Slot:
    if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
        return Slot(parameter.name, tuple, is_required=False)
    return Slot(parameter.name, hints.get(parameter.name, Any), parameter.default is parameter.empty)


def _is_by_name(entries: list[Entry]) -> bool:
    """A slot that has claimed an entry has taken its own name off the label."""
    return entries[0] != parts.entry_for(str(entries[0].part), str(entries[0].part))
