"""The nodes do not form a graph: a value is missing or defined twice, or there is a cycle.

Each value must have exactly one source, which is an input, an initializer or a node. Cutting a model, or
deleting a node or renaming an input, can leave a value without one. Merging two exports can give it two,
since exporters generate the same names in every file.

onnxscope still runs the nodes whose operands exist. Where a value is defined twice, a node reads the latest
one that the file lists before it.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.fix import Fix
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.model.edit import AddOutputs
from onnxscope.model.graph import Declared, Flaw, Graph
from onnxscope.model.mending import DeclareInput, SeparateValues
from onnxscope.model.rewiring import Splice

_MOST_LISTED = 8


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    """One symptom for each kind of flaw. Every call of a function has the same ones, which count once."""
    kinds: dict[str, dict[object, Flaw]] = {}
    for flaw in evidence.model.flaws or _shadowing(evidence):
        kinds.setdefault(flaw.kind, {}).setdefault((id(flaw.graph.stored), flaw.value), flaw)
    for flaws in kinds.values():
        yield Symptom("broken-graph", list(flaws.values()), explains_plain_run=True)


def _shadowing(evidence: Evidence) -> Iterator[Flaw]:
    """A body that makes a value of the graph around it again. Only some runtimes refuse that."""
    failure = evidence.plain_failure
    if not (failure and failure.reason == "duplicate-value-name"):
        return
    name = failure.subject
    for node in (node for node in evidence.model.nodes if name in node.outputs):
        owner = node.graph.owner
        while owner and not owner.is_call:
            if name in owner.graph.given or name in owner.graph.producers:
                yield Flaw(
                    "twice", owner.graph, name, (*filter(None, [owner.graph.producers.get(name)]), node)
                )
            owner = owner.graph.owner


def _unread(graph: Graph) -> list[str]:
    """The loose ends: what a node, a weight or an input gives, and nothing takes."""
    used = graph.consumers.keys() | {declared.name for declared in graph.outputs}
    made = [node.outputs[0] for node in graph.nodes if node.outputs and used.isdisjoint(node.outputs)]
    given = dict.fromkeys([*(declared.name for declared in graph.inputs), *graph.initializers])
    return [name for name in (*given, *made) if name and name not in used]


def _described(graph: Graph, name: str) -> str:
    if name in graph.producers:
        return f"{name} (from {graph.producers[name]})"
    return f"the {'initializer' if name in graph.initializers else 'input'} {name}"


def _as_fed(evidence: Evidence, flaw: Flaw) -> Declared | None:
    """The declaration for a missing value that is among the feeds."""
    feed = evidence.trace.feeds.given.get(flaw.value)
    if not flaw.nodes or not isinstance(feed, np.ndarray):
        return None
    noted = flaw.graph.annotations.get(flaw.value)
    if noted and noted.type and noted.dims is not None:
        return noted
    return Declared(flaw.value, tensors.tensor_type(tensors.element_for(feed.dtype)), feed.shape)


def _missing(evidence: Evidence, flaws: list[Flaw]) -> dict[str, Any]:
    flaw, graph = flaws[0], flaws[0].graph
    name, unread = flaw.value, _unread(graph)
    fed = [declared for each in flaws if (declared := _as_fed(evidence, each))]
    if fed:
        inputs = words.listing([f"{declared.name} as an input of the graph, {declared}" for declared in fed])
        names = words.listing([declared.name for declared in fed])
        return {
            "cause": f"the feeds have {names}, but the graph declares no such input",
            "help": f"declare {inputs}",
            "fix": Fix(f"declare {names} as fed", tuple(map(DeclareInput, fed)), promise="form"),
        }
    loose = words.listing([_described(graph, each) for each in unread])
    cause = f"nothing reads {loose}" if unread else ""
    which = unread[0] if len(unread) == 1 else "one of those"
    if not flaw.nodes:
        meant = f"if {which} is meant, rename it to {name}" if unread else ""
        return {"cause": cause, "help": [meant, f"if nothing needs {name}, remove it from the outputs"]}
    reader, noted = flaw.nodes[0], graph.annotations.get(name)
    shape = f", {noted}" if noted and noted.type else ""
    advice = [
        f"if {which} is meant, make {reader.name} read it" if unread else "",
        f"a function sees only its own inputs, so pass it {name}"
        if graph.owner and graph.owner.is_call
        else f"if the graph was cut here, declare {name} as an input{shape}",
        "if a node or an initializer of that name was deleted, put it back",
    ]
    is_one_gap = len(flaws) == len(unread) == 1 and all(node.graph is graph for node in flaw.nodes)
    return {"cause": cause, "help": advice, "fix": _reconnected(flaw, unread[0]) if is_one_gap else None}


def _reconnected(flaw: Flaw, loose: str) -> Fix:
    edits = [
        Splice(
            node.id, (), tuple((slot, loose) for slot, name in enumerate(node.inputs) if name == flaw.value)
        )
        for node in flaw.nodes
    ]
    return Fix(f"read {loose} in place of {flaw.value}", tuple(edits))


def _twice(evidence: Evidence, flaws: list[Flaw]) -> dict[str, Any]:
    flaw = flaws[0]
    returned = [declared.name for declared in flaw.graph.outputs]
    # An output keeps its name, so there it is the first maker's result that needs another.
    renamed = flaw.nodes[0 if flaw.value in returned else -1]
    advice = [f"rename the result of {renamed.name}, in the nodes that are meant to read it too"]
    if len(flaw.nodes) > 1 and not any(node.graph.owner for node in flaw.nodes):
        advice.append("models that are merged need a prefix each, as from onnx.compose.add_prefix")
    names = words.listing([each.value for each in flaws])
    fix = Fix(
        f"give each maker of {names} a name of its own, and each reader the latest", (SeparateValues(),)
    )
    is_unclear = any(each.graph.early_read or returned.count(each.value) > 1 for each in flaws)
    return {"help": advice, "fix": None if is_unclear else fix}


def _cycle(evidence: Evidence, flaws: list[Flaw]) -> dict[str, Any]:
    flaw = flaws[0]
    reader, maker, unread = flaw.nodes[0], flaw.nodes[-1], _unread(flaw.graph)
    source = "its own result" if maker is reader else f"which {maker.name} computes from its result"
    loose = words.listing([_described(flaw.graph, name) for name in unread])
    return {
        "cause": [f"{reader}: it reads {flaw.value}, {source}", f"nothing reads {loose}" if unread else ""],
        "help": [
            f"make {reader.name} read {unread[0] if len(unread) == 1 else 'an earlier value'} there",
            f"if {flaw.value} is a state, make it an input and feed each call the output of the last",
        ],
    }


def _no_outputs(evidence: Evidence, flaws: list[Flaw]) -> dict[str, Any]:
    graph = flaws[0].graph
    ends = [name for name in _unread(graph) if name in graph.producers]
    ends = [name for name in ends if not graph.producers[name].is_constant]
    if not ends:
        return {}
    names = words.listing(ends)
    return {
        "cause": f"nothing reads {words.listing([_described(graph, name) for name in ends])}",
        "help": f"add {names} to the graph's outputs",
        "fix": Fix(f"return {names}", (AddOutputs(tuple(ends)),), promise="form"),
    }


_WORDS = {"missing": _missing, "twice": _twice, "cycle": _cycle, "no-outputs": _no_outputs}


@rule("load-error", is_about_file=True)
def word(self: Rule, evidence: Evidence, flaws: list[Flaw]) -> Finding:
    first, *others = flaws
    likewise = words.listing([flaw.value for flaw in others], _MOST_LISTED)
    node = first.nodes[-1 if first.kind == "twice" else 0] if first.nodes else first.graph.owner
    return self.finding(
        str(first),
        place=node and Place(node, value=first.value),
        also=(f"the same holds for {likewise}",) if others else (),
        **_WORDS[first.kind](evidence, flaws),
    )
