"""The text that each call of a loop goes on with, and the feeds that are right for that text."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.watching.decoding.roles import Roles, counted, mask_like, shown_by
from onnxscope.watching.turns import Layout, Turn

_SHORTEST_REPEATED = 3  # tokens; fewer may come again by chance


@dataclass(eq=False)
class Link:
    """A call, with the call whose text it goes on with."""

    turn: Turn
    roles: Roles
    parent: "Link | None" = None
    rows: Array = field(default_factory=lambda: np.empty(0, int))  # of the parent, one for each of its own
    past: int = 0  # the length of the right cache
    sources: dict[str, set[str]] = field(default_factory=dict)  # the parent's outputs that each cache is
    oddity: str = ""  # what was seen of the cache, if it is not the one that this text needs
    padding: set[int] = field(default_factory=set)  # the ids that a loop's masks have hidden
    keeps_positions: bool = False  # of a first call: later ones go on from its own, whatever they are

    def __post_init__(self) -> None:
        self.root: Link = self.parent.root if self.parent else self
        self.root_rows: Array = (
            self.parent.root_rows[self.rows] if self.parent else np.arange(self.turn.batch)
        )
        self.repeated = self._repeated()
        self.new = self.turn.new - self.repeated
        self.total = self.past + self.new
        self.visible = self._visible()

    def chain(self) -> list[tuple["Link", Array, int]]:
        """From the first call to this one: each with its rows, and the length up to which it counts."""
        found, rows, length = [], np.arange(self.turn.batch), self.total
        link: Link | None = self
        while link:
            found.append((link, rows, length))
            rows, length, link = link.rows[rows] if link.parent else rows, min(length, link.past), link.parent
        return found[::-1]

    def _joined(self, name: str | None = None, chain: list[tuple["Link", Array, int]] | None = None) -> Array:
        """All the tokens so far, or all that another feed has had for them."""
        parts = []
        for link, rows, length in chain or self.chain():
            feed = link.turn.feed(name or link.roles.tokens)
            parts.append(feed[rows % len(feed), link.repeated :][:, : max(0, length - link.past)])
        return np.concatenate(parts, 1)

    def _repeated(self) -> int:
        """How many of the fed tokens are those of the cache again."""
        known = self.past - self.root.past
        if not (self.parent and _SHORTEST_REPEATED <= known < self.turn.new):
            return 0
        text = self.parent._joined()[self.rows, :known]
        fed = self.turn.feed(self.roles.tokens)[:, :known]
        return known if np.array_equal(fed, text) and (text != text[:, :1]).any() else 0

    @cached_property
    def shown(self) -> Array | None:
        """The tokens that the fed mask shows to the last one."""
        if self.roles.mask is None:
            return None
        shown = shown_by(self.turn.feed(self.roles.mask))
        return np.asarray(shown.reshape(len(shown), -1, shown.shape[-1])[:, -1])

    def _visible(self) -> Array:
        """The tokens that are no padding."""
        shown, tokens = self.shown, self.turn.feed(self.roles.tokens)[:, self.repeated :]
        visible = np.ones((self.turn.batch, self.total), bool)
        if self.parent:
            visible[:, : self.past] = self.parent.visible[self.rows, : self.past]
        if shown is None or shown.shape != visible.shape:
            return visible
        if self.parent:
            visible[:, self.past :] = ~self._padding(tokens, ~shown[:, self.past :])
            self._take_back_drafts(visible, shown)
        else:
            visible = shown
        if tokens.ndim == 2:
            self.root.padding.update(tokens[~visible[:, self.past :]].tolist())
        return visible

    def _padding(self, tokens: Array, hidden: Array) -> Array:
        """Padding fills a row up to another, or a chunk to its size. Otherwise the mask hides real tokens."""
        parent = self.parent  # Once a row has ended, the last one may follow.
        has_ended = bool(parent and parent.parent and not parent.visible[self.rows, self.past - 1].all())
        is_padding = ~hidden.all(0) | has_ended
        if tokens.ndim == 2 and hidden.any():
            is_filler = self.new > 2 and hidden.sum(1).min() > 1 and len(np.unique(tokens[hidden])) == 1
            is_padding = is_padding | is_filler | np.isin(tokens, list(self.root.padding)).all(0)
        return np.asarray(hidden & is_padding)

    def _take_back_drafts(self, visible: Array, shown: Array) -> None:
        """A loop that guesses several tokens may hide the last of them, in place of cutting its cache."""
        parent = self.parent
        if parent and parent.parent and parent.new > 1:
            drafts = slice(parent.past + 1, self.past)
            visible[:, drafts] &= np.logical_or.accumulate(shown[:, drafts][:, ::-1], 1)[:, ::-1]

    def _positions(self, name: str, of: Turn, start: int) -> Array:
        """From a column on. Padding takes up none, unless all rows share them."""
        root, like = self.root, of.feed(name)
        given = root.turn.feed(name) if name in root.roles.positions else None
        if like.ndim == 1 or len(like) < of.batch:
            first = 0 if given is None else int(given.flat[0]) - root.past
            return np.arange(first + start, first + self.total, dtype=like.dtype).reshape(
                *like.shape[:-1], -1
            )
        counts = self.visible.cumsum(1) - 1
        if given is not None:
            shifts = self.root._shifts(given)
            is_by_column = (given == np.arange(root.past, root.total)).all()
            if root.keeps_positions:
                counts = counts + shifts[self.root_rows, None]
            elif not is_by_column:
                counts = counts + max(0, shifts.min())
        return np.asarray(np.maximum(counts, 0)[:, start:].astype(like.dtype))

    def _shifts(self, given: Array) -> Array:
        """By how much each row's last position is ahead of the count of its tokens."""
        visible = self.visible[:, self.past :]
        last = visible.shape[1] - 1 - visible[:, ::-1].argmax(1)
        rows = np.arange(len(visible))
        return np.asarray(given[rows % len(given), last] - (self.visible.sum(1) - 1))

    def _numbering(self, of: "Link", start: int) -> dict[str, Array]:
        """The mask, positions and counters of that call's file, for the tokens from a column on."""
        roles, turn, new = of.roles, of.turn, self.total - start
        made = {name: self._positions(name, turn, start) for name in roles.positions}
        if roles.mask:
            made[roles.mask] = mask_like(turn.feed(roles.mask), self.visible, new)
        for name, more in roles.counters.items():
            like = turn.feed(name)
            made[name] = np.full_like(like, counted(start, new, more))
            if like.size == turn.batch > 1:  # a row's own may be shorter
                made[name] = made[name] - (like.max() - like)
                made[name] = made[name][self.root_rows] if of is not self else made[name]
        return made

    def right(self) -> dict[str, Array]:
        """The feeds that follow from the text, but for the caches."""
        made = self._numbering(self, self.past)
        for name in (self.roles.tokens, *self.roles.along):
            made[name] = self.turn.feed(name)[:, self.repeated :]
        made |= {name: ~self.turn.feed(name) for name in self.turn.flags}
        for name in self.roles.positions:  # those of padding do not matter
            fed = self.turn.feed(name)
            if fed.shape == made[name].shape == (self.turn.batch, self.new):
                made[name] = np.where(self.visible[:, self.past :], made[name], fed)
        return made

    def whole(self) -> dict[str, Array]:
        """The feeds of the loop's first call, with all the tokens so far."""
        root, chain = self.root, self.chain()
        made = {name: self.from_root(name) for name in root.turn.held} | self._numbering(root, root.past)
        made[root.roles.tokens] = self._joined(None, chain)
        return made | {name: self._joined(name, chain) for name in root.roles.along}

    def alone(self, row: int) -> dict[str, Array]:
        """The feeds of a first call for one of its rows, without the padding."""
        roles, visible = self.roles, self.visible[row]
        made = {}
        for name, feed in self.whole().items():
            if name in self.turn.caches or (feed.ndim > 1 and len(feed) == self.turn.batch):
                feed = in_rows(
                    feed, self.turn.caches.get(name, Layout(0, 1)), self.turn.batch, np.array([row])
                )
            if name in (roles.tokens, *roles.along, *roles.positions):
                feed = feed.compress(visible, min(1, feed.ndim - 1))
            made[name] = feed
        if roles.mask:
            made[roles.mask] = mask_like(made[roles.mask], visible[None, visible], int(visible.sum()))
        return made

    def from_root(self, name: str) -> Array:
        turn = self.root.turn
        feed, layout = turn.feed(name), turn.caches.get(name)
        if layout or (feed.ndim > 1 and len(feed) == turn.batch):
            return in_rows(feed, layout or Layout(0, 1), turn.batch, self.root_rows)
        return feed


def in_rows(tensor: Array, layout: Layout, batch: int, rows: Array) -> Array:
    heads = tensor.shape[layout.rows] // batch
    return np.asarray(tensor.take((rows[:, None] * heads + np.arange(heads)).ravel(), layout.rows))
