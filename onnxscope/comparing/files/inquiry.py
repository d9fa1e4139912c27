"""Match two traces, and find where they part. `reference=` and `compare` both read the result."""

import threading
from functools import cached_property

from onnxscope.base import words
from onnxscope.base.claims import Claim, observed, possible
from onnxscope.base.tensors import Array
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.files.behind import Behind
from onnxscope.comparing.files.flow import has_numbers
from onnxscope.comparing.files.links import Links
from onnxscope.comparing.files.reasons import Blame, Blaming
from onnxscope.comparing.files.search import Search, Split
from onnxscope.comparing.matching import Match
from onnxscope.comparing.records import Departure, Pair, Reason
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace

_SEEN = "its inputs agree with {}, and its result does not"
_RANDOM = "give both nodes one seed, or feed the random numbers as an input"


class Inquiry:
    def __init__(
        self,
        ours: Trace,
        theirs: Trace,
        who: str,
        tolerance: closeness.Tolerance,
        memory: int,
        halt: threading.Event | None = None,
    ) -> None:
        self.who, self._room = who, memory
        self.links = Links(ours, theirs, tolerance, memory, halt)
        self.behind = Behind(self.links)

    @cached_property
    def differing(self) -> list[Value]:
        """Our outputs that differ, as stepping has made them."""
        links = self.links
        return [v for v, other in links.outputs.items() if links.measured(v, other).error > links.bound]

    def run(self, outputs: list[Value]) -> Departure | None:
        """Find where these outputs' difference begins, and link the values behind that."""
        links, split, blame = self.links, None, None
        if outputs and links.have_the_same_feeds:
            search = Search(links, outputs)
            split = search.split()
            blame = split and Blaming(links, search, self.who).of(split)
        seen = [(split.value, split.match)] if split and not links.is_sound(split.value) else []
        if not (split and blame):
            self.behind.extend(seen)
            return None
        departure = self._departure(split, blame)
        self.behind.extend([*seen, *self._narrowed(split, blame)])
        return departure

    def _narrowed(self, split: Split, blame: Blame) -> list[tuple[Value, Match]]:
        """The results of the blamed node and of their node in its place, if those come before the split."""
        if not blame.results or blame.results[0] is split.value:
            return []
        match = self.links.measured(*blame.results)
        return [(blame.results[0], match)] if match.error > self.links.bound else []

    def at(self, value: Value) -> Departure | None:
        """After `run`: what differs at a linked value whose operands agree, if it reaches no output."""
        links = self.links
        if not (links.have_the_same_feeds and all(map(links.is_sound, links.ours.before(value)))):
            return None
        split = Split(value, links.found[value].match)
        blame = Blaming(links, Search(links, []), self.who).of(split)
        return self._departure(split, blame) if blame and blame.reasons else None

    def _departure(self, split: Split, blame: Blame) -> Departure:
        value, reasons = split.value, blame.reasons
        if blame.step.spec.is_random:
            reasons = (*reasons, Reason("it draws random numbers, and so does the other file's", _RANDOM))
        elif split.grows_into and split.match.error <= self.links.bound:
            grown = f"that is a relative error of only {split.match.error:.2g}, which later nodes magnify"
            reasons = (*reasons, Reason(grown))
        elif split.is_rounding:
            same = f"up to here each node has a twin in {self.who} or adds only rounding, which has grown"
            reasons = (Reason(same), *reasons)
        if split.mends and split.mends is not value:
            text = f"given the numbers of {self.who} for {value.name}, the later {split.mends.name} agrees"
            reasons = (*reasons, Reason(observed(text, split)))
        is_rounding = split.is_rounding and not blame.step.spec.is_random
        value, match = next(iter(self._narrowed(split, blame)), (value, split.match))
        pair = self.pair(value, match, 0 if split.grows_into else self.links.bound)
        return Departure(
            blame.step, blame.steps, pair, self._seen(split, blame), reasons, is_rounding, blame.is_wiring
        )

    def _seen(self, split: Split, blame: Blame) -> str | Claim:
        links = self.links
        inputs_agree = all(links.is_sound(each) for each in blame.step.inputs if each in links.ours.data)
        differs = split.value in blame.step.outputs or not any(map(links.is_sound, blame.step.outputs))
        is_an_end = links.is_sound(split.value) and split.mends is split.value
        if inputs_agree and (self._narrowed(split, blame) or (differs and not is_an_end)):
            return _SEEN.format(self.who)
        if len(blame.steps) > 1:
            nodes = f"it is one of {len(blame.steps)} nodes"
            return f"{nodes} whose inputs agree with {self.who}, and whose result does not"
        text = f"it lies between the last values that agree with {self.who} and the first that does not"
        return text if split.mends else possible(text)

    def pair(self, value: Value, match: Match, bound: float) -> Pair:
        links, other, label = self.links, match.value, _label(match.value)
        if not (value.is_tensor and other.is_tensor):
            return Pair(value, label, match.error, match.error <= bound, None)
        theirs, text = self.laid_out(value, match), ""
        if match.error > bound:
            text = closeness.in_words(links.read(value), theirs, bound, self.who)
        return Pair(value, label, match.error, match.error <= bound, theirs, text)

    def laid_out(self, value: Value, match: Match) -> Array:
        """Their tensor in our layout, unless the shapes are the difference."""
        if has_numbers(match.value) and (match.error < float("inf") or match.order):
            return self.links.matcher.laid_out(match, value.shape)
        return self.links.matcher.read(match.value)

    def pairs(self) -> tuple[Pair, ...]:
        """Every link of data, with as many of their tensors as `memory=` has room for."""
        links, found = self.links, []
        for value in links.ours.values:
            links.pause_if_asked()
            if value in links.ours.data and value.is_tensor and (link := links.found.get(value)):
                other = link.other
                self._room -= other.content.nbytes
                theirs = self.laid_out(value, link.match) if self._room >= 0 and other.is_tensor else None
                found.append(Pair(value, _label(other), link.error, link.error <= links.bound, theirs))
        return tuple(found)

    @property
    def share(self) -> tuple[int, int]:
        """How much was matched, of the values that follow from the feeds' numbers."""
        made = [value for value in self.links.ours.data if value.step]
        return sum(value in self.links.found for value in made), len(made)

    @property
    def matched(self) -> str:
        linked, made = self.share
        return f"Matched with {self.who}: {linked:,} of {words.count(made, 'value')} computed from the inputs"


def _label(other: Value) -> str:
    return f"{other.name} ({other.step.op})" if other.step else other.name
