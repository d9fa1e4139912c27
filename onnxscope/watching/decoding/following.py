"""Find the call that each call goes on from, by the marks of its cache and by what its other feeds say."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.watching.decoding.roles import Roles, mask_like, roles_of, shown_by
from onnxscope.watching.decoding.texts import Link
from onnxscope.watching.records import WatchedModel
from onnxscope.watching.turns import Turn

_LOOKED_AHEAD = 8  # calls, to tell the roles of a loop's feeds
TRIMMED = "the cache was trimmed or rearranged, so it no longer stands for the whole text"
UNSEEN = "the cache was filled by calls that were not seen or not kept"
_NO_ROLES = "no feed was recognized as the tokens, or no output as the logits"
_OWN_MASK = "the mask is not a causal one"
_PASSED_OVER = "a call passes over the cache that it is fed, and may begin a new text"
_CHANGED = "the feed {} changes, and it is neither tokens, a mask nor positions"
ROWS = "its rows are in another order than those of the mask"
SPLIT = "its rows are in another order than those of the other half of the caches"
UNFIT = "the feeds do not fit together as those of a decoding loop do"
MISFITS = (ValueError, IndexError, KeyError)  # what NumPy makes of a program that only looks like a loop

Place = tuple[Turn, int, int]  # a call, a row, and the length up to a token


class Following:
    """`links` has the calls that go on from another, in order, and `unchecked` the reason for each other."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self.links: list[Link] = []
        self.unchecked: dict[int, str] = {}
        self.notes: list[str] = []
        self._turns, self._at = turns, 0
        self._marked: defaultdict[int, list[tuple[Place, str]]] = defaultdict(list)
        self._linked: dict[Turn, Link] = {}
        self._roles: dict[tuple[Link, WatchedModel], Roles | None] = {}
        self._latest: dict[WatchedModel, Turn] = {}
        for self._at, turn in enumerate(turns):
            try:
                found = self._followed(turn)
            except MISFITS:
                found = UNFIT
            if isinstance(found, Link):
                self.links.append(found)
                self._linked[turn] = found
            elif found:
                self.unchecked[turn.index] = found
            self._note(turn)

    def _note(self, turn: Turn) -> None:
        self._latest[turn.model] = turn
        for (name, _), rows in zip(turn.grown, turn.gave.tolist(), strict=True):
            for row, marks in enumerate(rows):
                for length, mark in enumerate(marks, turn.past + 1):
                    self._marked[mark].append(((turn, row, length), name))

    def _followed(self, turn: Turn) -> Link | str:
        """Nothing for a call that begins a text."""
        if not turn.caches:
            return ""
        latest = self._before(turn)
        goes_on: Link | str = ""
        with suppress(*MISFITS):  # it is only a guess
            goes_on = self._link(turn, latest, latest.total) if latest and latest.batch == turn.batch else ""
        if not turn.fed.any() and not (latest and turn.past == latest.total):
            is_forgotten = isinstance(goes_on, Link) and self._is_stale(goes_on, None)
            return (
                replace(goes_on, oddity="it is empty") if isinstance(goes_on, Link) and is_forgotten else ""
            )
        found = self._by_marks(turn)
        if found is None:
            if latest and goes_on and turn.past == latest.total:
                return goes_on
            return TRIMMED if latest and turn.past <= latest.total else UNSEEN
        if isinstance(found, Link) and isinstance(goes_on, Link):
            return self._likelier(found, goes_on)
        return found

    def _before(self, turn: Turn) -> Turn | None:
        """The latest call of this file, or of one without a cache that gives such a cache."""
        name, layout = next(iter(turn.caches.items()))

        def rest(shape: tuple[int, ...]) -> list[int]:
            return [size for axis, size in enumerate(shape) if axis not in layout]

        def fills(other: Turn) -> bool:
            shapes = (other.outputs[output].shape for output, _ in other.grown)
            return not other.caches and rest(turn.inputs[name].shape) in map(rest, shapes)

        kin = (other for other in self._latest.values() if other.model is turn.model or fills(other))
        return max(kin, key=lambda other: other.index, default=None)

    def _by_marks(self, turn: Turn) -> Link | str | None:
        """The call and the rows that most of the caches come from. Of equal texts, the latest counts."""
        votes = [
            Counter(place for mark in marks if mark for place in {p for p, _ in self._marked.get(mark, ())})
            for marks in turn.fed.T.tolist()
        ]
        best = [max(row.values(), default=0) for row in votes]
        if 2 * min(best) < len(turn.caches):
            return None
        tops = [[p for p in row if row[p] == most] for row, most in zip(votes, best, strict=True)]
        calls = set.intersection(*({call for call, _, length in top if length == turn.past} for top in tops))
        if not calls:
            return TRIMMED
        parent = max(calls, key=lambda call: call.index)
        options = [[row for call, row, n in top if call is parent and n == turn.past] for top in tops]
        rows = [own if own in rows else rows[0] for own, rows in enumerate(options)]
        link = self._link(turn, parent, turn.past, np.array(rows))
        is_split = any(
            2 * most == len(turn.caches) and tied[1:] for most, tied in zip(best, options, strict=True)
        )
        return replace(link, oddity=SPLIT) if is_split and isinstance(link, Link) else link

    def _link(self, turn: Turn, before: Turn, past: int, rows: Array | None = None) -> Link | str:
        parent = self._linked.get(before) or self.unchecked.get(before.index) or self._root(before, turn)
        if isinstance(parent, str):
            return parent
        root, key = parent.root, (parent.root, turn.model)
        if key not in self._roles:
            is_same = turn.model is root.turn.model
            self._roles[key] = root.roles if is_same else roles_of(turn, self._beginning(root.turn, turn))
        roles = self._roles[key]
        if not (roles and turn.logits and roles.known - {None} <= turn.held.keys()):
            return _NO_ROLES
        if turn.inputs[roles.tokens].shape[:2] != (turn.batch, turn.new):
            return _NO_ROLES
        rows = np.arange(turn.batch) if rows is None else rows
        right = past + parent.total - before.total  # the parent's cache may have been of a wrong length
        link = Link(turn, roles, parent, rows, right, self._sources(turn, before, past, rows))
        return _hindrance(link) or link

    def _sources(self, turn: Turn, before: Turn, past: int, rows: Array) -> dict[str, set[str]]:
        marks = before.gave[:, rows, past - before.past - 1]
        same = (turn.fed[:, None] == marks).all(-1)
        return {
            name: {before.grown[at][0] for at in np.flatnonzero(found)}
            for name, found in zip(turn.caches, same, strict=True)
        }

    def _beginning(self, first: Turn, turn: Turn) -> list[Turn]:
        later = islice(self._turns, self._at + 1, self._at + _LOOKED_AHEAD)
        alike = (other for other in later if other.model is turn.model and other.past)
        return [first, turn, *(alike if turn.past else ())]

    def _root(self, first: Turn, turn: Turn) -> Link | str:
        roles = roles_of(first, self._beginning(first, turn))
        if not (roles and first.logits):
            return _NO_ROLES
        root = Link(first, roles, past=first.past)
        if turn.past:  # or it may be the next prompt, which tells nothing of this one's roles
            self._linked[first] = root
        return _hindrance(root) or root

    def _likelier(self, found: Link, goes_on: Link) -> Link:
        """The cache says one thing. The other feeds may say that the text goes on from the latest call."""
        assert found.parent and goes_on.parent
        if found.parent is not goes_on.parent or found.past != goes_on.past:
            if not self._is_stale(goes_on, found):
                self._note_a_standing_cache(found, goes_on.parent)
                return found
            newer = f"call {goes_on.parent.turn.index} has made {goes_on.past:,}"
            source = f"call {found.parent.turn.index}"
            return replace(goes_on, oddity=f"it holds the {found.past:,} tokens of {source}, and {newer}")
        if _fits_mask(goes_on) and not _fits_mask(found):
            return replace(goes_on, oddity=ROWS)
        return found

    def _note_a_standing_cache(self, link: Link, latest: Link) -> None:
        if link.new == latest.new == 1 and link.parent and latest.parent is link.parent and not self.notes:
            self.notes.append(
                f"several calls in a row are fed the cache of call {link.parent.turn.index}. That is right "
                "if they are alternatives, and nothing in their feeds says otherwise"
            )

    def _is_stale(self, goes_on: Link, found: Link | None) -> bool:
        """An earlier cache is no mistake by itself: a loop may go back, or try several endings."""
        turn = goes_on.turn
        if found and found.past == goes_on.past:
            return False
        if goes_on.shown is not None and goes_on.shown.shape[1] == goes_on.total != turn.total:
            return True
        if _fits_positions(goes_on) and not (found and _fits_positions(found)):
            return True
        later = islice(self._turns, self._at + 1, self._at + _LOOKED_AHEAD)
        after = next((other for other in later if other.model is turn.model), None)
        assert goes_on.parent
        before, tokens = goes_on.parent.turn, goes_on.roles.tokens
        if not (after and _answers(before, turn, tokens) and _answers(turn, after, tokens)):
            return False
        return (
            len({call.feed(tokens).tobytes() for call in (before, turn, after)}) > 1
        )  # or it is a benchmark


def _answers(before: Turn, turn: Turn, tokens: str) -> bool:
    """Whether a call is fed the likeliest token of the one before, with the cache of the one before."""
    if turn.new != 1 or before.likeliest is None or not {tokens} <= turn.held.keys() & before.held.keys():
        return False
    fed = turn.feed(tokens)
    return np.array_equal(turn.fed, before.fed) and np.array_equal(fed[:, 0], before.likeliest)


def _fits_positions(link: Link) -> bool:
    right, names = link.right(), link.roles.positions
    return bool(names) and all(np.array_equal(right[name], link.turn.feed(name)) for name in names)


def _fits_mask(link: Link) -> bool:
    return link.shown is not None and np.array_equal(link.shown[:, : link.past], link.visible[:, : link.past])


def _may_begin_anew(link: Link) -> bool:
    root, turn = link.root, link.turn
    is_prompt = np.array_equal(turn.feed(link.roles.tokens), root.turn.feed(root.roles.tokens))
    return is_prompt or any(not turn.feed(name).any() for name in link.roles.positions)


def _hindrance(link: Link) -> str:
    """Why no one call can stand for the text so far."""
    turn, root, mask = link.turn, link.root, link.roles.mask
    if turn.flags and _may_begin_anew(link):
        return _PASSED_OVER
    if mask and link.shown is not None and turn.held[mask].ndim > 2 and turn.new > 1:
        fed, real = turn.feed(mask), link.shown[:, -turn.new :]
        causal = shown_by(mask_like(fed, link.shown, turn.new))
        if causal.shape != fed.shape or np.moveaxis(causal != shown_by(fed), -2, 1)[real].any():
            return _OWN_MASK
    for name in sorted(turn.held.keys() - link.roles.known - turn.caches.keys()):
        feed = turn.feed(name)
        is_setting = name in root.turn.held and feed.ndim < 2 and feed.dtype != bool
        if is_setting and not np.array_equal(feed, root.turn.feed(name)):
            return _CHANGED.format(name)
    missing = next((name for name in root.roles.along if name not in turn.held), None)
    return _CHANGED.format(missing) if missing else ""
