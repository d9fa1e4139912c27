"""Hold the calls of each decoding loop against whole calls, and find the first that departs.

One whole call on the longest text has the logits of all the calls on its way. More runs are made only for a
call that departs, or whose feeds are not the right ones.
"""

import math
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.tensors import Array
from onnxscope.comparing import measure
from onnxscope.comparing.kinds import Detail, Reference
from onnxscope.comparing.records import Agreement
from onnxscope.diagnosis.rules.decoding_loop import Misfeeding
from onnxscope.engine.record import Options
from onnxscope.trace.trace import Trace
from onnxscope.watching.decoding import carrying
from onnxscope.watching.decoding.blaming import CLEAR, Blame, Blaming, Kept, blame_first_call, misnumbered
from onnxscope.watching.decoding.following import MISFITS, UNFIT, Following
from onnxscope.watching.decoding.runs import Runs, gap
from onnxscope.watching.decoding.texts import Link
from onnxscope.watching.decoding.wording import misfeeding
from onnxscope.watching.turns import Turn, sample_of

_MOST_ENDS, _MOST_LOOPS = 4, 16  # that get a whole call although their feeds are right
_MOST_TRIES = 6  # calls of a loop whose feeds are put right
_MOST_LOGITS = 2**28  # of one whole call
_FAILS = "one call on all the tokens fails"
_TOO_LONG = "the logits of one call on all the tokens would be too large"
_NOT_CAUSAL = "later tokens change the logits of earlier ones, so a cache is no mere shortcut here"
_NO_CURE = "the logits depart, but the call could not be repeated with feeds that mend that"
_TOO_MANY = "the feeds are unusual in too many calls, and did no harm in the first of them"
_IN_THE_NOISE = "the feeds are unusual, but do no more harm than quantization does"
_NOISY = "the model is quantized, so a call counts as right if its feeds are"


class WholeCall(Reference):
    """The logits that a departing call should have given."""

    who = "the whole call"
    takes_other_feeds = False
    lesson = ""

    def __init__(self, name: str, logits: Array, found: Misfeeding) -> None:
        self._name, self._logits, self._found = name, logits, found

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        return [(self._name, self._logits)]

    def looked_into(
        self,
        agreement: Agreement,
        trace: Trace,
        positions: Mapping[str, int],
        memory: int,
        halt: threading.Event,
        detail: Detail,
    ) -> Agreement:
        return replace(agreement, slip=self._found) if agreement.differing else agreement


@dataclass(frozen=True)
class Departure:
    turn: Turn
    found: Misfeeding
    reference: WholeCall
    feeds: dict[str, Any] | None  # as they were fed; None if they are neither kept nor made again


@dataclass
class Checked:
    """What the check of a block's loops has shown."""

    departure: Departure | None = None
    agreeing: list[int] = field(default_factory=list)  # calls that were held against a whole call
    rightly_fed: list[int] = field(default_factory=list)  # the others whose feeds are the right ones
    unchecked: dict[int, str] = field(default_factory=dict)  # each with the reason
    notes: list[str] = field(default_factory=list)

    @property
    def remarks(self) -> list[str]:
        said = []
        if self.agreeing and not self.departure:
            calls = words.count(len(self.agreeing), "call with a cache gives", "calls with a cache give")
            said.append(f"{calls} the logits of one call on all tokens so far")
        if self.rightly_fed and not self.departure:
            calls = words.count(len(self.rightly_fed), "call has", "calls have")
            said.append(f"{calls} the cache, mask and positions that the text so far needs")
        reasons = defaultdict(list)
        for index, reason in sorted(self.unchecked.items()):
            reasons[reason].append(index)
        said += [f"not checked: {_calls(found)}, since {reason}" for reason, found in reasons.items()]
        return [*said, *dict.fromkeys(() if self.departure else self.notes)]


def _calls(indices: list[int]) -> str:
    return f"call {indices[0]}" if len(indices) == 1 else f"{len(indices):,} calls from call {indices[0]} on"


def check_loops(turns: Iterable[Turn], kept: Kept, options: Options) -> Checked:
    following = Following(sorted(turns, key=lambda turn: turn.index))
    checked, loops = Checked(unchecked=following.unchecked, notes=following.notes), defaultdict(list)
    for link in following.links:
        loops[link.root].append(link)
    with Runs(options) as runs:
        for count, (root, links) in enumerate(loops.items()):
            first = checked.departure.turn.index if checked.departure else math.inf
            earlier = [link for link in links if link.turn.index < first]
            try:
                if earlier:
                    _Loop(root, earlier, runs, kept, checked).check(_MOST_ENDS * (count < _MOST_LOOPS))
            except (OnnxscopeError, _UncheckableError, *MISFITS) as error:
                reason = (
                    UNFIT
                    if isinstance(error, MISFITS) and not isinstance(error, OnnxscopeError)
                    else str(error).rstrip(".")
                )
                done = {*checked.agreeing, *checked.rightly_fed}
                left = (link.turn.index for link in earlier if link.turn.index not in done)
                checked.unchecked |= dict.fromkeys(left, reason)
    return checked


class _UncheckableError(Exception):
    """The text says why the rest of a loop cannot be checked."""


class _Loop:
    def __init__(self, root: Link, links: Sequence[Link], runs: Runs, kept: Kept, checked: Checked) -> None:
        self._root, self._links, self._runs, self._kept, self._checked = root, links, runs, kept, checked
        self._gaps: dict[Link, float] = {}  # to a whole call, over the rows that it had
        self._latest: tuple[Link, Array] | None = None  # the logits of the latest whole call
        self._models = list(dict.fromkeys(link.turn.model for link in (root, *links)))
        self._is_noisy = any(map(runs.is_noisy, self._models))
        self._floor = max(map(runs.tolerance, self._models))
        self._pairings: dict[object, carrying.Pairing] = {}
        self._unusual: set[Link] = set()
        self._tries = _MOST_TRIES

    def check(self, ends: int) -> None:
        root = self._root
        if blame := blame_first_call(root, self._runs):
            return self._depart(root, blame)
        root.keeps_positions = True
        for link in self._links[::-1] if not self._is_noisy else ():
            if ends and link not in self._gaps:
                ends -= 1
                self._screen(link)
        self._checked.notes += [_NOISY] * self._is_noisy
        self._bisect()
        for link in self._links:
            is_doubtful = self._gaps.get(link, 0) > self._floor and not self._is_noisy
            if (is_doubtful or self._is_unusual(link)) and (blame := self._examined(link)):
                return self._depart(link, blame)
            is_held = self._gaps.get(link, math.inf) <= self._floor and not self._is_noisy
            if is_held:
                self._checked.agreeing.append(link.turn.index)
            elif link not in self._unusual:
                self._checked.rightly_fed.append(link.turn.index)
        return None

    def _screen(self, link: Link) -> None:
        """A later text may be beyond the model, and an earlier one not."""
        try:
            self._whole(link)
        except _UncheckableError as error:
            self._checked.notes.append(f"for some calls, {error}")

    def _bisect(self) -> None:
        """For a model that gives only the last token's logits."""
        departing = next((link for link in self._links if self._gaps.get(link, 0) > self._floor), None)
        unknown = (
            [link for link, _, _ in departing.chain()[1:] if link not in self._gaps] if departing else []
        )

        def departs(link: Link) -> bool:
            self._whole(link)
            return self._gaps[link] > self._floor

        bisect_left(unknown, True, key=departs)

    def _pairing(self, link: Link) -> carrying.Pairing:
        model = link.turn.model
        if model not in self._pairings:
            self._pairings[model] = carrying.meant(link, self._runs.model(model))
        return self._pairings[model]

    def _is_unusual(self, link: Link) -> bool:
        """Whether a feed is other than the right one, as far as that shows without a run."""
        is_whole = self._gaps.get(link, math.inf) <= self._floor and link.turn.batch == 1
        if is_whole:
            return False
        crossed = carrying.crossing(link)[-1 if self._tries == _MOST_TRIES else 0]
        is_astray = carrying.astray(link, self._pairing(link)) or carrying.changed_since_first(link, crossed)
        return bool(is_astray or misnumbered(link))

    def _examined(self, link: Link) -> Blame | None:
        """Its blame, if the call departs by more than rounding."""
        if not self._tries:
            if self._gaps.get(link, math.inf) <= self._floor:
                return None
            raise _UncheckableError(_TOO_MANY)
        self._tries -= 1
        whole = sample_of(self._whole(link))
        if self._gaps[link] <= self._floor:
            self._pairings[link.turn.model] = carrying.as_used(link) or self._pairing(link)
            return None
        blame = Blaming(link, self._runs, self._kept, whole).blame(self._pairing(link))
        if blame and blame.names:
            return blame
        if self._is_noisy and blame:
            self._pairings[link.turn.model] = blame.pairing
            if not blame.is_rightly_fed:
                self._unusual.add(link)
                self._checked.unchecked[link.turn.index] = _IN_THE_NOISE
        elif not self._is_noisy and self._gaps[link] < measure.FAR_APART:  # as float16 and TF32 round
            self._floor = min(CLEAR * self._gaps[link], measure.FAR_APART)
        elif blame is None or CLEAR * blame.noise < self._gaps[link]:
            raise _UncheckableError(_NO_CURE)
        elif not self._is_causal(link):
            raise _UncheckableError(_NOT_CAUSAL)
        else:
            return blame
        return None

    def _is_causal(self, link: Link) -> bool:
        """Whether the whole call was seen to give the first call's logits again."""
        self._gaps.pop(self._root, None)
        self._latest = None
        self._whole(link)
        return self._gaps.get(self._root, math.inf) <= self._floor

    def _whole(self, link: Link) -> Array:
        """The logits of one call on all its tokens. It is held against each call on the way."""
        if self._latest and self._latest[0] is link:
            return self._latest[1]
        first = self._root.turn
        shape = first.outputs[first.logits].shape
        is_for_each = len(shape) == 3 and shape[1] == first.new
        if is_for_each and link.turn.batch * link.total * shape[-1] > _MOST_LOGITS:
            raise _UncheckableError(_TOO_LONG)
        logits = self._runs.run(first.model, link.whole()).outputs.get(first.logits)
        if logits is None:
            raise _UncheckableError(_FAILS)
        self._latest = link, logits
        self._hold(link, sample_of(logits))
        return np.asarray(logits)

    def _hold(self, last: Link, whole: Array) -> None:
        start = last.total - whole.shape[1]  # the first token that it has logits for
        for link, rows, length in last.chain():
            visible, sample = link.visible[rows, :length], link.turn.sample
            assert sample is not None
            ours = sample[rows, : max(0, sample.shape[1] - (link.total - length))]
            is_same_text = np.array_equal(visible, last.visible[:, :length])
            if is_same_text and ours.shape[1] and length > max(start, link.past):
                found = gap(ours, whole[:, : length - start], visible[:, link.past :])
                self._gaps[link] = found if link is last else max(found, self._gaps.get(link, 0))

    def _depart(self, link: Link, blame: Blame) -> None:
        turn, found = link.turn, misfeeding(link, blame, self._is_noisy)
        logits, shape = self._whole(link), turn.outputs[turn.logits].shape
        logits = logits[:, None] if logits.ndim == 2 else logits
        logits = logits[:, -1] if len(shape) == 2 else logits[:, -shape[1] :]
        feeds = blame.right | blame.fed if blame.fed.keys() >= set(blame.names) else None
        self._checked.departure = Departure(turn, found, WholeCall(turn.logits, logits.copy(), found), feeds)
