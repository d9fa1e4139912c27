"""The output by which a quantized model is judged, and the harm that an error does to it."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.walks import reached
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.comparison import measured
from onnxscope.inputs.decoder import CACHE_SLOTS, caches_of
from onnxscope.model import passing
from onnxscope.model.graph import Graph, Model, Node
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace

_CARRYING = passing.CASTING | passing.REARRANGING | passing.REPEATING | {"Concat"}
_RECURRENT = ("GRU", "LSTM", "RNN")
_CACHE = re.compile(r"present|past|cache|(^|[._])kv", re.IGNORECASE)


class Harm(NamedTuple):
    noise: float  # infinite if the output is missing, not finite or of another shape
    kl: float | None = None  # of logits: in nats, on average over the rows
    top1: float | None = None  # of logits: the share of rows whose largest stays the same

    @property
    def size(self) -> float:
        """A softmax ignores what is added to a whole row, and that can be most of the logits' noise."""
        return self.noise if self.kl is None else self.kl


LOST = Harm(math.inf)


@dataclass(frozen=True)
class Shipped:
    exact: Trace
    value: Value
    is_logits: bool

    @cached_property
    def _wanted(self) -> Any:
        return self.exact.read(self.value)

    def harm(self, got: Any) -> Harm:
        assert self.value.step, "an output that no node makes is never chosen"
        entry = measured(self.value.step, self.value.name, self._wanted, got)
        if entry.kind == "shape" or math.isinf(entry.damage):
            return LOST
        if not self.is_logits:
            return Harm(entry.damage)
        return Harm(entry.damage, *closeness.between_logits(got, self._wanted))


def shipped(exact: Trace, quantized: Trace, name: str | None = None, logits: bool | None = None) -> Shipped:
    """The named output. Else logits, or else the float output that differs most, and no cache if possible."""
    theirs = {value.name: value for value in quantized.results if value}
    outputs = {
        value.name: value
        for value in exact.results
        if value and value.step and value.name in theirs and value.is_tensor and value.dtype.kind == "f"
    }
    if name is not None and name not in outputs:
        have = f"They have {words.listing(list(outputs), 6)}." if outputs else "They have none."
        raise OnnxscopeError(f"The two runs have no float output called {name!r}. {have}")
    if not outputs:
        raise OnnxscopeError("the two runs have no float output in common")
    caches = set(_caches(exact.model))
    names = [name] if name is not None else [each for each in outputs if each not in caches] or list(outputs)
    names = [each for each in names if _holds_logits(exact, outputs[each], bool(caches))] or names

    def noise(each: str) -> float:
        return Shipped(exact, outputs[each], False).harm(quantized.read(theirs[each])).noise

    value = outputs[max(names, key=noise) if names[1:] else names[0]]
    if logits and not _has_classes(value):
        raise OnnxscopeError(f"Logits have two or more classes along their last axis, unlike {value}.")
    return Shipped(exact, value, _holds_logits(exact, value, bool(caches)) if logits is None else logits)


def _caches(model: Model) -> Iterator[str]:
    """The outputs that only serve the next call: keys, values, and the state of a recurrent layer."""
    graph, joining = model.graph, {cache.reader for cache in caches_of(model)}

    def is_kept(name: str) -> bool:
        maker = graph.producers.get(name)
        if maker and (maker.op in _RECURRENT or maker.kind in CACHE_SLOTS):
            return name != maker.outputs[0]
        return maker in joining

    for output in graph.outputs:
        sources = list(reached([output.name], lambda name: _carried_from(graph, name)))
        if any(map(is_kept, sources)) or _is_attended_to(graph, sources) or _CACHE.search(output.name):
            yield output.name


def _carried_from(graph: Graph, name: str) -> tuple[str, ...]:
    maker = graph.producers.get(name)
    if maker is None or maker.op not in _CARRYING:
        return ()
    return maker.inputs if maker.op == "Concat" else maker.inputs[:1]


def _is_attended_to(graph: Graph, sources: list[str]) -> bool:
    """Whether they are split into heads, and then multiplied by something else that has been computed."""

    def carried_to(name: str) -> list[str]:
        readers = graph.consumers.get(name, ())
        return [node.outputs[0] for node in readers if node.op in _CARRYING | {"Mul"} and node.outputs]

    if not any(_is_heads(graph.producers.get(name)) for name in sources):
        return False
    readers = (
        (name, node) for name in reached(sources, carried_to) for node in graph.consumers.get(name, ())
    )
    return any(node.op == "MatMul" and node.inputs[1:] == (name,) for name, node in readers)


def _is_heads(node: Node | None) -> bool:
    return bool(node and node.op == "Transpose" and list(node.attribute("perm", ())) == [0, 2, 1, 3])


def _has_classes(value: Value) -> bool:
    return bool(value.shape) and value.shape[-1] > 1 and not value.is_empty


def _holds_logits(trace: Trace, value: Value, has_cache: bool) -> bool:
    """An image's logits have their classes on another axis, and a last layer alone may give an embedding."""
    if not _has_classes(value) or len(value.shape) > 3:
        return False
    if "logit" in value.name.lower():
        return True
    last = _last_layer(value)
    if last == "LogSoftmax":
        return bool(value.step and value.step.spec.attribute("axis", -1) in (-1, len(value.shape) - 1))
    tables = (step.inputs[0] for step in trace.steps if step.op == "Gather" and step.inputs[0].is_literal)
    vocabularies = {table.shape[0] for table in tables if len(table.shape) == 2}
    is_per_token = has_cache or len(value.shape) == 3
    return last in ("Gemm", "MatMul") and is_per_token and value.shape[-1] in vocabularies


def _last_layer(value: Value) -> str:
    """Its operator, before any bias or change of shape."""
    while (step := value.step) and step.op in passing.CASTING | passing.RESHAPING | {"Add"}:
        value = next((each for each in step.inputs if not each.is_literal), step.inputs[0])
    return step.op if step else ""
