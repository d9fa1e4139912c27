"""Tell a decoder's tokens, mask and positions apart by their shapes and numbers. A name only breaks a tie."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.inputs.decoder import POSITIONS, TOKENS
from onnxscope.watching.turns import Turn, is_integer


@dataclass(frozen=True)
class Roles:
    """The names of the feeds of one file."""

    tokens: str
    mask: str | None
    positions: tuple[str, ...]
    along: tuple[str, ...]  # other feeds with something for each token, such as its type
    counters: dict[str, int | None]  # the length of the text with this added; None for that of the cache

    @property
    def known(self) -> set[str | None]:
        return {self.tokens, self.mask, *self.positions, *self.along, *self.counters}


def roles_of(turn: Turn, loop: Sequence[Turn]) -> Roles | None:
    """`loop` has the first calls of the loop, of which `turn` is one. None if no feed can be the tokens."""
    seen = {name: [one for one in loop if name in one.held] for name in turn.held if name not in turn.caches}
    masks = [name for name in seen if _is_mask(name, seen[name])]
    mask = next((name for name in masks if any(_spans_cache(one, name) for one in seen[name])), None)
    each = [name for name in seen if name != mask and all(_is_for_each_token(t, name) for t in seen[name])]
    # An encoder's output may be as long as the prompt, but a file with a cache need not take it.
    each = [name for name in each if is_integer(turn.inputs[name]) or len(seen[name]) == len(loop)]
    ranked = sorted(each, key=lambda name: _unlikeness_to_tokens(name, seen[name]))
    tokens = next((name for name in ranked if turn.held[name].ndim > 1), None)
    if tokens is None:
        return None
    mask = mask or next((name for name in masks if name != tokens and _is_unlengthened(name, turn)), None)
    others = [name for name in each if name not in (tokens, mask)]
    positions = tuple(name for name in others if _is_positions(name, seen[name]))
    along = tuple(name for name in others if name not in positions and turn.held[name].ndim > 1)
    counters = {
        name: more
        for name in seen
        if name not in (tokens, mask, *positions, *along) and turn.held[name].ndim < 2
        for more in (-1, 0, None)
        if _is_counter(name, seen[name], more)
    }
    return Roles(tokens, mask, positions, along, counters)


def shown_by(mask: Array) -> Array:
    """Where a mask lets a token be seen. One with an axis for the queries may be added to the scores."""
    is_added = mask.dtype.kind == "f" and (mask.min() < 0 or (mask.ndim > 2 and not mask.any()))
    return np.asarray(mask == 0 if is_added else mask != 0)


def mask_like(given: Array, visible: Array, new: int) -> Array:
    """A mask in the form of the given one, for the last `new` of these tokens."""
    if given.ndim > 2:
        total = visible.shape[1]
        visible = visible[:, None] & np.tri(new, total, total - new, dtype=bool)
        visible = visible if given.ndim == 3 else visible[:, None].repeat(given.shape[1], 1)
    if given.dtype.kind == "f" and shown_by(given).flat[given.argmax()] and given.max() == 0:
        return np.where(visible, 0, given.min() or np.finfo(given.dtype).min).astype(given.dtype)
    return visible.astype(given.dtype)


def _is_mask(name: str, turns: list[Turn]) -> bool:
    first, feed = turns[0], turns[0].held[name]
    if not (2 <= feed.ndim <= 4 and len(feed) == first.batch and feed.shape[-1] == first.total):
        return False
    return bool(np.isin(feed, (0, 1)).all() or (feed.dtype.kind == "f" and feed.max() == 0))


def _spans_cache(turn: Turn, name: str) -> bool:
    """An encoder's mask may be as long as the text in one call, but it does not grow."""
    return bool(turn.past) and turn.held[name].shape[-1] == turn.total


def _is_unlengthened(name: str, turn: Turn) -> bool:
    """Whether it is a mask that the loop forgets, and not that of an encoder's output."""
    feed = turn.held[name]
    encoded = (p for p in turn.inputs.values() if len(p.shape) > 2 and p.name not in (name, *turn.caches))
    is_encoders = any(feed.shape[-1] == port.shape[-2] != turn.new for port in encoded)
    return not is_encoders and bool(feed.all() or "mask" in name.lower())


def _is_for_each_token(turn: Turn, name: str) -> bool:
    shape = turn.inputs[name].shape
    if is_integer(turn.inputs[name]):
        return turn.inputs[name].dtype != "bool" and shape in (
            (turn.batch, turn.new),
            (1, turn.new),
            (turn.new,),
        )
    return len(shape) == 3 and shape[:2] == (turn.batch, turn.new)


def _counts(turns: list[Turn], name: str) -> bool:
    """Whether a row counts up: within the prompt, or else from call to call."""
    if not is_integer(turns[0].inputs[name]):
        return False
    first = np.atleast_2d(turns[0].feed(name))
    if first.shape[1] > 1:
        return bool((np.diff(first) == 1).all(1).any() or (np.diff(first[:, -3:]) == 1).all())
    lasts = [int(turn.held[name].flat[-1]) - turn.total for turn in turns[:3]]
    return len(lasts) > 1 and len(set(lasts)) == 1


def _unlikeness_to_tokens(name: str, turns: list[Turn]) -> tuple[bool, ...]:
    port = turns[0].inputs[name]
    is_plain = all(turn.inputs[name].summary.high in (0, 1) for turn in turns)
    counts_from_0 = _counts(turns, name) and port.summary.low == 0
    return counts_from_0 or is_plain, bool(POSITIONS.search(name)), not TOKENS.search(name)


def _is_positions(name: str, turns: list[Turn]) -> bool:
    """A feed that only the file with a cache takes may be taken for them, since a run must confirm it."""
    if not is_integer(turns[0].inputs[name]):
        return False
    if turns[0].held[name].ndim == 1 and turns[0].past and _is_counter(name, turns, 0):
        return False
    return _counts(turns, name) or bool(POSITIONS.search(name)) or bool(turns[0].past)


def _is_counter(name: str, turns: list[Turn], more: int | None) -> bool:
    fits = [
        is_integer(turn.inputs[name]) and turn.held[name].max(initial=0) == counted(turn.past, turn.new, more)
        for turn in turns
    ]
    if turns[0].inputs[name].dtype == "bool" or not fits[0]:
        return False
    return any(fits[1:]) or (turns[0].new > 2 and more is not None and "len" in name.lower())


def counted(past: int, new: int, more: int | None) -> int:
    return past if more is None else past + new + more
