"""Say where a browser really ran each node. One that fell back to WASM was not tested on the GPU."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from onnxscope.base import words
from onnxscope.model.graph import Node
from onnxscope.runtime.backend import Backend
from onnxscope.runtime.providers import CPU, ON_GPU, ON_WASM, ProviderUse

_MOST_NAMED = 6


class Named(NamedTuple):
    op: str
    node: str  # in a whole run the runtime's own name, which is empty if the file gives none


@dataclass(frozen=True)
class Places:
    """Each node that ran alone is in one of the first four. `remarks` has the words for a report."""

    asked: str  # WebGPU or WASM
    tested: tuple[Named, ...]  # they ran there
    fell_back: tuple[Named, ...]  # from WebGPU to WASM, wholly or in part
    outside: tuple[Named, ...]  # a page cannot pass their operands, so they ran beside the browser
    unknown: tuple[Named, ...]  # the runtime's log does not say
    whole: ProviderUse | None  # of the whole model on WebGPU, if it loaded

    @staticmethod
    def of(backend: Backend, placed: Mapping[Node, ProviderUse], whole: ProviderUse | None) -> "Places":
        """`placed` is a trace's or a stepper's, and `whole` has the providers of a plain run."""
        asked = backend.provider_names[0]
        kinds: dict[str, list[Named]] = {kind: [] for kind in ("tested", "fell_back", "outside", "unknown")}
        for node, use in placed.items():
            kinds[_kind(use, asked)].append(Named(node.op, node.name))
        tested, fell_back, outside, unknown = map(tuple, kinds.values())
        loaded = whole if whole and whole.started and asked == ON_GPU else None
        return Places(asked, tested, fell_back, outside, unknown, loaded)

    def remarks(self) -> list[str]:
        untested = (
            (self.fell_back, f"fell back from {ON_GPU} to {ON_WASM}"),
            (self.outside, "ran outside the browser, as a page cannot pass such operands"),
            (self.unknown, f"may have fallen back to {ON_WASM}, as the runtime's log does not say"),
        )
        lines = [
            f"not tested on {self.asked}: {words.count(len(nodes), 'node')} {how}: {_listed(nodes)}"
            for nodes, how in untested
            if nodes
        ]
        if others := sum(len(nodes) for nodes, _ in untested):
            total = words.count(len(self.tested) + others, "node")
            lines.insert(0, f"{len(self.tested):,} of {total} ran on {self.asked}")
        return [*lines, *filter(None, [self._on_the_whole_run()])]

    def _on_the_whole_run(self) -> str:
        if not self.whole:
            return ""
        if not self.whole.is_exact:
            return "it is not known where the nodes of the whole model ran: the runtime's log does not say"
        if ON_GPU not in self.whole.ran:
            return f"in the whole model, no node ran on {ON_GPU}"
        if not (left := self._left_in_whole_run()):
            return ""
        return f"in the whole model, {words.count(len(left), 'node')} fell back to {ON_WASM}: {_listed(left)}"

    def _left_in_whole_run(self) -> list[Named]:
        return [Named(*each) for each in self.whole.on_wasm] if self.whole else []

    def to_dict(self) -> dict[str, Any]:
        known = self.whole if self.whole and self.whole.is_exact else None
        return {
            "asked": self.asked,
            "tested": _for_json(self.tested),
            "fell_back": _for_json(self.fell_back),
            "outside": _for_json(self.outside),
            "unknown": _for_json(self.unknown),
            "whole": known and {"ran_on": list(known.ran), "fell_back": _for_json(self._left_in_whole_run())},
        }


def _kind(use: ProviderUse, asked: str) -> str:
    if use.ran == (CPU,):
        return "outside"
    if not (use.is_exact and use.ran):
        return "unknown"
    return "tested" if use.ran == (asked,) else "fell_back"


def _listed(nodes: Sequence[Named]) -> str:
    titles = [f"{op} {name}" if name else f"an unnamed {op}" for op, name in nodes]
    return words.listing(titles, _MOST_NAMED, by=[op for op, _ in nodes])


def _for_json(nodes: Iterable[Named]) -> list[dict[str, str]]:
    return [named._asdict() for named in nodes]
