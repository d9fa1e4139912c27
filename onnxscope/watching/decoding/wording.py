"""Say how a call departs, and how the feeds at fault differ from their right values."""

import numpy as np

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.base.tensors import Array
from onnxscope.diagnosis.rules.decoding_loop import Misfeeding
from onnxscope.watching.decoding import carrying
from onnxscope.watching.decoding.blaming import Blame
from onnxscope.watching.decoding.following import ROWS, SPLIT
from onnxscope.watching.decoding.texts import Link

_NUMBERS = 6
_CACHE = "feed each cache the output that the call before has made of it"
_POSITIONS = "give each new token the number of tokens before it, without the padding"
_RESTART = "or, if a new prompt begins here, begin with an empty cache"
_MASK = "keep the mask of the call before, and append a 1 for each new token"
_TOKENS = "feed only the tokens that the cache does not hold yet"
_ORDER = "reorder the mask, the positions and all the caches together, or none of them"
_LASTING = "keep what the first call of the loop was fed or gave for the encoder's output"
_FLAG = "switch that flag after the first call"
_FILE = "export the decoder again, and check it with its cache against the model that it was made from"


def misfeeding(link: Link, blame: Blame, is_noisy: bool) -> Misfeeding:
    turn, names = link.turn, blame.names
    whole = f"one call on all {words.count(link.total - link.root.past, 'token')} so far"
    if not link.parent:
        whole = "its row alone, with positions that count from 0"
    message = f"Call {turn.index}, of {turn.model.name}, runs but does not give the logits of {whole}"
    if not names:
        said = observed(
            "its feeds are the right ones, so the file computes otherwise with a cache", blame.cure
        )
        return Misfeeding(said, _FILE, message=message)
    lines = dict(_told(link, blame, name) for name in reversed(names))
    but = ", up to the noise of quantization" * is_noisy
    caches = [name for name in names if name in turn.caches]
    short = ["caches" if name in caches and len(caches) > 2 else name for name in names]
    said = observed(
        f"with the right {words.listing(list(dict.fromkeys(short)))}, the two agree{but}", blame.cure
    )
    seen, advice = tuple(lines.values())[::-1], "; ".join(reversed(lines))
    if link.oddity == ROWS and link.roles.mask and link.roles.mask not in names:
        names = (*names, link.roles.mask)  # either may be the one that is out of step
    if link.oddity == SPLIT and caches:
        names = tuple(dict.fromkeys([*names, *turn.caches]))
    return Misfeeding(said, advice, message=message, inputs=names, seen=seen)


def _told(link: Link, blame: Blame, name: str) -> tuple[str, str]:
    """The advice, and what was seen."""
    roles, fed, right = link.roles, blame.fed.get(name), blame.right[name]
    if name in link.turn.caches:
        others = sum(other in link.turn.caches for other in blame.names) - 1
        more = f"; {words.count(others, 'other cache is', 'other caches are')} wrong too" * bool(others)
        return _ORDER if link.oddity in (ROWS, SPLIT) else _CACHE, _on_cache(link, blame, name) + more
    if name in link.turn.flags:
        return _FLAG, f"{name} is {link.turn.feed(name).item()}, and the call passes over its cache"
    if fed is None or name not in roles.known:
        return _LASTING, f"{name} is not what it was in call {link.root.turn.index}"
    if link.repeated:
        tokens = words.count(link.repeated, "token")
        return _TOKENS, f"{roles.tokens} begins with the {tokens} that the cache already holds"
    if name == roles.mask:
        return _MASK, _on_mask(link, name)
    restarts = link.parent and link.new > 1 and not fed[..., 0].any()
    return f"{_POSITIONS}; {_RESTART}" if restarts else _POSITIONS, _on_numbers(name, fed, right)


def _on_cache(link: Link, blame: Blame, name: str) -> str:
    assert link.parent
    before = link.parent.turn
    if link.oddity:
        return f"{name} is not the cache of this text: {link.oddity}"
    meant = carrying.in_file_of(before, link, blame.pairing).get(name)
    if (found := link.sources[name]) and meant not in found:
        return f"{name} is the output {min(found)} of call {before.index}, in place of {meant}"
    return f"{name} does not hold what call {before.index} gave as {meant}"


def _on_mask(link: Link, name: str) -> str:
    shown = link.shown
    assert shown is not None
    if shown.shape != link.visible.shape:
        return f"{name} has {words.count(shown.shape[1], 'column')}, for {words.count(link.total, 'token')}"
    for places, what in (
        (link.visible & ~shown, "hides {}"),
        (shown & ~link.visible, "shows {}, the padding,"),
    ):
        if places.any():
            row = int(places.any(1).argmax())
            columns = [str(column) for column in np.flatnonzero(places[row])]
            tokens = f"token{'s' * (len(columns) > 1)} {words.listing(columns)}"
            return f"{name} {what.format(tokens)} of row {row}"
    return f"{name} is not the mask of these tokens"


def _on_numbers(name: str, fed: Array, right: Array) -> str:
    where = ""
    if fed.ndim == 2 and len(fed) == len(right) > 1:
        row = next(at for at in range(len(fed)) if not np.array_equal(fed[at], right[at]))
        fed, right, where = fed[row], right[row], f" in row {row}"
    return f"{name} is {_numbers(fed)}{where}, and the text so far needs {_numbers(right)}"


def _numbers(array: Array) -> str:
    numbers = array.ravel().tolist()
    return words.brackets(numbers if len(numbers) <= _NUMBERS else [*numbers[:2], "…", *numbers[-2:]])
