"""Which values have a tensor of the reference, and how each agrees with it, in words and on its box."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from onnxscope.base import words
from onnxscope.comparing.records import ON_THE_CPU, Agreement, Pair
from onnxscope.diagnosis.report import Report
from onnxscope.model.graph import Node
from onnxscope.render.index import Index, holds
from onnxscope.render.layout import Box
from onnxscope.render.markup import Markup, button, join, tag
from onnxscope.trace.steps import Step, Value

_MOST_LINES = 4  # for the results of one node


class Pairs:
    """The pairs of a run that was held against a reference."""

    def __init__(self, agreement: Agreement, origin: Step | None) -> None:
        self.agreement, self.origin = agreement, origin
        self.who = agreement.who
        self.name = agreement.who.removeprefix("the ")  # for a heading
        self.own = "browser" if agreement.who == ON_THE_CPU else "file"  # whose the trace's values are
        parting = agreement.parting
        origin_of = parting or agreement.departure
        first = self._at_origin = origin_of.pair if origin_of else None
        # Several tensors of PyTorch may stand for one value. At the origin, the finding's counts.
        in_order = (*agreement.pairs, *([first] if first else []), *agreement.outputs)
        self.by_value = {pair.value: pair for pair in in_order}
        # It is right in itself, but the file goes on with it where PyTorch does more.
        self.gap = first.value if first and parting and parting.is_left_out else None
        self.by_node: dict[Node, list[Pair]] = {}
        for value, pair in self.by_value.items():
            if value.step:
                self.by_node.setdefault(value.step.spec, []).append(pair)

    @staticmethod
    def of(report: Report | None) -> "Pairs | None":
        agreement = report.evidence.shown_agreement if report else None
        if report is None or agreement is None or not agreement.by_value:
            return None
        origins = (f.origin.step for f in report.findings if f.module is not None and f.origin)
        return Pairs(agreement, agreement.departure.step if agreement.departure else next(origins, None))

    @property
    def legend(self) -> str:
        return f"= agrees with {self.who} · ≠ differs · no mark: not compared"

    def is_output(self, pair: Pair) -> bool:
        """An output's error is that of the plain run, and not of the value in the trace."""
        return pair in self.agreement.outputs

    def sentence(self, pair: Pair) -> str:
        if pair.value is self.gap and self._at_origin:
            theirs = f"{self.who} first computes {self._at_origin.label}"
            return f"Right in itself, but the file goes on with it where {theirs}"
        theirs = f"{self.who}'s {'output, in a plain run' if self.is_output(pair) else pair.label}"
        if pair.error == 0:
            return f"The same as {theirs}"
        verb = "Agrees with" if pair.agrees else "Differs from"
        if not math.isfinite(pair.error):
            return f"{verb} {theirs}"
        if self.who == ON_THE_CPU and not self.is_output(pair):  # held to `compare`'s bound for one node
            return f"{verb} {theirs}: a relative error of {pair.error:.2g}"
        allowed = self.agreement.tolerance.whole
        return f"{verb} {theirs}: a relative error of {pair.error:.2g}, where {allowed:.2g} is allowed"

    def line(self, pair: Pair, *more: object) -> Markup:
        sign, state = ("=", "agrees") if pair.agrees else ("≠", "differs")
        if pair.value is self.gap:
            sign, state = "◆", "gap"
        sentence = f" {self.sentence(pair)}."
        return tag("p", tag("b", sign), sentence, more, cls="os-paired", data_agreement=state)

    def unpaired(self) -> Markup:
        if self.agreement.pairs:
            why = f"no tensor of {self.who} was matched with this value"
        else:
            why = f"only the outputs were held against {self.who}"
        return tag("p", f"Not compared: {why}.", cls="os-dim")

    def on_results(self, step: Step | None, live: bool = True) -> Markup | None:
        """The lines of the Node tab."""
        if step is None or not step.outputs:
            return None
        pairs = self.among(step.outputs)
        lines = [self._on_result(pair, len(step.outputs) > 1, live) for pair in pairs[:_MOST_LINES]]
        return join(lines) if lines else self.unpaired()

    def _on_result(self, pair: Pair, is_one_of_several: bool, live: bool) -> Markup:
        name = pair.value.name
        link = live and [" ", button("Show both", "show_both", cls="os-link", value=name)]
        return self.line(pair, is_one_of_several and f" ({words.shorten(name, 34)})", link)

    def among(self, values: Iterable[Value]) -> list[Pair]:
        return [self.by_value[value] for value in values if value in self.by_value]


@dataclass(frozen=True)
class PairMark:
    state: Literal["agrees", "differs", "mixed"]
    text: str
    tooltip: str


def pair_mark(pairs: Pairs, index: Index, box: Box, nodes: list[Node], position: int) -> PairMark | None:
    """A word for one result, and counts for a box that holds several. `nodes` are those inside the box."""
    found = [pair for pair in _pairs_in(pairs, index, box, nodes, position) if pair.value is not pairs.gap]
    if not found:
        return None
    if len(found) == len(nodes) == len(nodes[0].outputs) == 1 and box.kind == "node":
        (pair,) = found
        if pair.agrees:
            return PairMark("agrees", "= agrees", pairs.sentence(pair))
        return PairMark("differs", "≠ differs", pairs.sentence(pair))
    return _counted(found, pairs.who)


def _pairs_in(pairs: Pairs, index: Index, box: Box, nodes: list[Node], position: int) -> list[Pair]:
    if box.steps:
        return pairs.among(value for step in box.steps for value in step.outputs)
    found = [pair for node in nodes for pair in pairs.by_node.get(node, ())]
    frame = index.frame(box.graph, position) if found else None
    return [pair for pair in found if frame and pair.value.step and holds(frame, pair.value.step)]


def _counted(found: list[Pair], who: str) -> PairMark:
    agreeing = sum(pair.agrees for pair in found)
    differing = len(found) - agreeing
    compared = f"{words.count(len(found), 'value')} in here compared with {who}"
    tooltip = f"{compared}: {agreeing:,} in agreement, {differing:,} not"
    if agreeing and differing:
        return PairMark("mixed", f"{agreeing:,} = · {differing:,} ≠", tooltip)
    if agreeing:
        return PairMark("agrees", f"= {words.count(agreeing, 'agrees', 'agree')}", tooltip)
    return PairMark("differs", f"≠ {words.count(differing, 'differs', 'differ')}", tooltip)


def at_the_gap(pairs: Pairs | None, box: Box, steps: list[Step | None]) -> str:
    """The badge of an origin that does nothing wrong, because the file leaves work out beside it."""
    if pairs is None or pairs.gap is None or pairs.agreement.parting is None:
        return ""
    if pairs.gap.step is None:  # It is a feed, and the origin is its reader.
        is_here = any(step in steps for step in pairs.agreement.parting.steps)
        return ("◆ gap before" if box.kind == "node" else "◆ gap before or in") * is_here
    return ("◆ gap after this" if box.kind == "node" else "◆ gap in or after") * (pairs.gap.step in steps)
