"""Find the feeds that make a call depart, by putting in the right value of each in turn."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.comparing import measure
from onnxscope.trials.change import Observation
from onnxscope.watching.decoding import carrying
from onnxscope.watching.decoding.carrying import Pairing
from onnxscope.watching.decoding.runs import Runs, gap
from onnxscope.watching.decoding.texts import Link
from onnxscope.watching.turns import Turn, sample_of

Feeds = dict[str, Array]
Kept = Callable[[int], Mapping[str, Any] | None]  # the feeds of a call
CLEAR = 3  # so many times the gap of two right calls is no rounding
_CLEAR_OF_NOISE = 1.5
_STORED = 10 * measure.epsilon(np.dtype(np.float16))  # a program may keep its cache in a narrower type


@dataclass(frozen=True)
class Blame:
    """What the runs have shown of a call. It names no feed if none is at fault."""

    noise: float  # between the call with the right feeds and the whole call
    names: tuple[str, ...] = ()
    fed: Feeds = field(default_factory=dict)  # as far as they are known
    right: Feeds = field(default_factory=dict)
    cure: Observation | None = None
    pairing: Pairing = field(default_factory=dict)
    is_rightly_fed: bool = False


def sampled(seen: Observation, turn: Turn) -> Array | None:
    logits = seen.outputs.get(turn.logits)
    return None if logits is None else sample_of(logits)


def misnumbered(link: Link) -> list[str]:
    """The feeds that follow from the text, and are not what follows."""
    return [name for name, right in link.right().items() if not np.array_equal(right, link.turn.feed(name))]


def known_feeds(turn: Turn, kept: Kept) -> Feeds:
    return {name: turn.feed(name) for name in turn.held} | dict(kept(turn.index) or {})


class Blaming:
    """For one call that goes on from another. All calls before it are taken to be right."""

    def __init__(self, link: Link, runs: Runs, kept: Kept, whole: Array | None) -> None:
        self._link, self._turn, self._runs, self._kept, self._whole = link, link.turn, runs, kept, whole
        self._fed = known_feeds(link.turn, kept)
        self._counts = link.visible[:, link.past :]
        self._is_noisy = runs.is_noisy(link.turn.model) or runs.is_noisy(link.root.turn.model)
        self._tolerance = runs.tolerance(link.turn.model)
        self._is_exact = True  # whether the right cache has the very numbers that the loop has had

    def blame(self, meant: Pairing) -> Blame | None:
        """None if the call cannot be made with the right feeds."""
        options = [self._right(*option) for option in self._options(meant)]
        found = min(filter(None, options), key=lambda option: option[0].noise, default=None)
        if found is None or found[0].cure is None:
            return None
        blame, crossed = found
        groups = self._differing(blame, crossed)
        names = self._at_fault(blame, groups) if groups else ()
        return Blame(blame.noise, names, self._fed, blame.right, blame.cure, blame.pairing, not groups)

    def _options(self, meant: Pairing) -> Iterable[tuple[Pairing, Feeds, Pairing, Feeds]]:
        """Only a run tells whether the loop's way of pairing caches with outputs is right, or the file's."""
        link, used = self._link, carrying.as_used(self._link)
        source, outputs = self._before()
        pairings = [used, meant] if used and used != meant else [meant]
        crossings, first = carrying.crossing(link), outputs
        if crossings[0] and source is not link.root.turn:
            first = self._runs.run(link.root.turn.model, known_feeds(link.root.turn, self._kept)).outputs
        for pairing, crossed in itertools.product(pairings, crossings) if outputs and first else ():
            caches = carrying.caches_from(outputs, source, link, pairing)
            yield pairing, caches, crossed, carrying.crossed_from(first, link, crossed)

    def _before(self) -> tuple[Turn, dict[str, Any]]:
        """The outputs of the call before; or if its feeds are gone, of a whole call on its text."""
        parent = self._link.parent
        assert parent
        feeds = known_feeds(parent.turn, self._kept)
        if feeds.keys() == parent.turn.inputs.keys():
            return parent.turn, self._runs.run(parent.turn.model, feeds).outputs
        self._is_exact = False
        return parent.root.turn, self._runs.run(parent.root.turn.model, parent.whole()).outputs

    def _right(
        self, pairing: Pairing, caches: Feeds, crossed: Pairing, crosses: Feeds
    ) -> tuple[Blame, Pairing] | None:
        link = self._link
        lasting = {name: link.from_root(name) for name in carrying.repeated_feeds(link)}
        right = self._fed | link.right() | lasting | caches | crosses
        if right.keys() != self._turn.inputs.keys() or caches.keys() != self._turn.caches.keys():
            return None
        seen = self._runs.run(self._turn.model, right)
        noise = gap(sampled(seen, self._turn), self._whole, self._counts)
        return (Blame(noise, (), self._fed, right, seen, pairing), crossed) if seen.runs else None

    def _differing(self, blame: Blame, crossed: Pairing) -> list[tuple[str, ...]]:
        """The feeds that are not the right ones. The caches count as one."""
        link, numbered = self._link, misnumbered(self._link)
        marked = {*carrying.astray(link, blame.pairing), *carrying.changed_since_first(link, crossed)}

        def differs(name: str) -> bool:
            is_rough = name in self._turn.caches and self._is_noisy and not self._is_exact
            if is_rough or name not in self._fed:
                return name in marked
            return measure.error(self._fed[name], blame.right[name]) > _STORED

        told = {*link.roles.known, *numbered}
        names = [name for name in self._turn.inputs if name not in told and differs(name)]
        caches = tuple(name for name in names if name in self._turn.caches)
        crosses = tuple(name for name in names if name in crossed)
        numbered.sort(key=lambda name: name != link.roles.tokens)
        others = [(name,) for name in (*numbered, *names) if name not in caches + crosses]
        return [group for group in (caches, crosses, *others) if group]

    def _at_fault(self, blame: Blame, groups: list[tuple[str, ...]]) -> tuple[str, ...]:
        assert blame.cure
        cured = sampled(blame.cure, self._turn)

        def with_fed(wrong: Iterable[tuple[str, ...]]) -> Array | None:
            feeds = blame.right | {name: self._fed[name] for group in wrong for name in group}
            return sampled(self._runs.run(self._turn.model, feeds), self._turn)

        def is_harmless(wrong: list[tuple[str, ...]]) -> bool:
            return gap(with_fed(wrong), cured, self._counts) <= self._tolerance

        lost = [group for group in groups if not self._fed.keys() >= set(group)]
        known = [group for group in groups if group not in lost]
        as_fed = self._turn.sample if lost else with_fed(known)
        if as_fed is None or not self._is_clear(blame, groups, gap(as_fed, cured, self._counts)):
            return ()
        if lost and known and gap(with_fed(known), as_fed, self._counts) <= self._tolerance:
            lost = []  # the others alone give what the call gave
        if len(groups) == 1:
            return groups[0]
        harmless: list[tuple[str, ...]] = []
        for group in known if not lost else ():
            if is_harmless([other for other in known if other != group]):
                return group
        for group in known:
            harmless += [group] if is_harmless([*harmless, group]) else []
        return tuple(name for group in (*lost, *known) if group not in harmless for name in group)

    def _is_clear(self, blame: Blame, groups: list[tuple[str, ...]], harm: float) -> bool:
        """Whether the feeds do harm, and the right ones mend it."""
        if harm <= self._tolerance:
            return False
        if not self._is_noisy:
            return harm > CLEAR * blame.noise
        # Quantized, the same call gives the same numbers, so the harm of other numbers shows exactly.
        # But a cache in another order may be as good, and only round otherwise.
        as_it_was = gap(self._turn.sample, self._whole, self._counts)
        if blame.noise > CLEAR * as_it_was:
            return False
        if not all(self._may_be_reordered(name, blame) for group in groups for name in group):
            return True
        return as_it_was > _CLEAR_OF_NOISE * blame.noise

    def _may_be_reordered(self, name: str, blame: Blame) -> bool:
        right = blame.right[name]
        if name not in self._turn.caches or self._turn.inputs[name].shape != right.shape:
            return False
        if name not in self._fed or not self._is_exact:
            return not self._link.sources[name]
        return measure.error(np.sort(self._fed[name], None), np.sort(right, None)) <= _STORED


def blame_first_call(root: Link, runs: Runs) -> Blame | None:
    """For positions that count the padding, or stay 0. A row must give what it gives alone."""
    turn, names = root.turn, misnumbered(root)
    fed = {name: turn.feed(name) for name in turn.held}
    by_column = np.arange(root.past, root.total)
    is_known_slip = all(
        name in root.roles.positions and (not fed[name].any() or (fed[name] == by_column).all())
        for name in names
    )
    row = int(root.visible.argmax(1).argmax())
    if not (names and is_known_slip and root.visible[row, -1]) or root.past:
        return None
    right, last = fed | root.right(), np.ones((1, 1), bool)
    seen, alone = runs.run(turn.model, right), sampled(runs.run(turn.model, root.alone(row)), turn)
    cured = sampled(seen, turn)
    if cured is None or turn.sample is None:
        return None
    noise, harm = (gap(side[row : row + 1], alone, last) for side in (cured, turn.sample))
    is_clear = harm > max(CLEAR * noise, CLEAR * runs.tolerance(turn.model))
    return Blame(noise, tuple(names), fed, right, seen) if is_clear else None
