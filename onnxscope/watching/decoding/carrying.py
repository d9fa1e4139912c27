"""Which output each cache is meant to be, and the right caches for a call."""

from collections.abc import Iterable, Mapping
from typing import Any

from onnxscope.base.tensors import Array
from onnxscope.base.walks import reached
from onnxscope.model.graph import Model
from onnxscope.watching.decoding.texts import Link, in_rows
from onnxscope.watching.turns import Layout, Turn

Pairing = dict[str, str]  # for each feed, an output


def meant(link: Link, model: Model) -> Pairing:
    """For a cache that grows, the output that the graph makes of it; or else they go by their order."""
    turn = link.turn
    outputs = [d.name for d in model.graph.outputs if d.name in dict(turn.grown)]
    fed = [declared.name for declared in model.required if declared.name in turn.caches]
    nearest = {_nearest_cache(model, output, turn): output for output in outputs}
    if nearest.keys() == set(fed):
        return {name: nearest[name] for name in fed}
    return dict(zip(fed, outputs, strict=False))


def _nearest_cache(model: Model, output: str, turn: Turn) -> str | None:
    def operands(name: str) -> Iterable[str]:
        node = model.graph.producers.get(name)
        if node is None or node.op == "Shape":
            return ()
        caches = [given for given in node.inputs if given in turn.caches]
        results = [result for result in node.outputs if result in dict(turn.grown)]
        if name in results and len(caches) == len(results):  # a fused attention has keys and values
            return [caches[results.index(name)]]
        return node.inputs

    return next((name for name in reached([output], operands) if name in turn.caches), None)


def in_file_of(source: Turn, link: Link, pairing: Pairing) -> Pairing:
    """The same outputs in another file of the loop, which may name them otherwise."""
    if all(output in source.outputs for output in pairing.values()):
        return pairing
    layouts = set(link.turn.caches.values())
    own = [name for name, _ in link.turn.grown]
    names = dict(zip(own, (name for name, at in source.grown if at in layouts), strict=False))
    return {name: names[output] for name, output in pairing.items() if output in names}


def as_used(link: Link) -> Pairing | None:
    """The outputs that the loop has fed as its caches, if each was a whole one of its own."""
    assert link.parent
    own = [name for name, _ in link.turn.grown]
    names = in_file_of(link.parent.turn, link, dict(zip(own, own, strict=True)))
    used = {feed: name for feed, found in link.sources.items() for name in names if names[name] in found}
    return used if len(set(used.values())) == len(link.turn.caches) else None


def astray(link: Link, pairing: Pairing) -> list[str]:
    """The caches whose marks are not those of the outputs that they are meant to be."""
    assert link.parent
    names = in_file_of(link.parent.turn, link, pairing)
    return [name for name, found in link.sources.items() if names.get(name) not in found]


def caches_from(outputs: Mapping[str, Any], source: Turn, link: Link, pairing: Pairing) -> dict[str, Array]:
    """The right caches, of the outputs of a call on the parent's text in the file of `source`."""
    assert link.parent
    made = {}
    for name, output in in_file_of(source, link, pairing).items():
        layout = link.turn.caches[name]
        cache = in_rows(outputs[output], layout, link.parent.turn.batch, link.rows)
        made[name] = cache.take(range(min(link.past, cache.shape[layout.tokens])), layout.tokens)
    return made


def _lasting(link: Link) -> list[str]:
    """The feeds that stay through a loop, as an encoder's output and its mask do."""
    turn, known = link.turn, link.roles.known
    return [
        n for n, port in turn.inputs.items() if n not in known and n not in turn.caches and port.shape[1:]
    ]


def repeated_feeds(link: Link) -> list[str]:
    """Those that the first call was fed too."""
    first, turn = link.root.turn, link.turn
    alike = (name for name in _lasting(link) if name in first.held)
    return [name for name in alike if first.inputs[name].shape[1:] == turn.inputs[name].shape[1:]]


def crossing(link: Link) -> list[Pairing]:
    """For the caches of an encoder's keys and values, the first call's outputs: as used, and by order."""
    first, turn, grown = link.root.turn, link.turn, dict(link.turn.grown)
    names = [name for name in _lasting(link) if turn.inputs[name].shape[2:]]
    names = [name for name in names if name not in repeated_feeds(link)]
    shapes = {turn.inputs[name].shape[1:] for name in names}
    outputs = [n for n, port in first.outputs.items() if port.shape[1:] in shapes and n not in grown]
    by_summary = {first.outputs[output].summary: output for output in outputs}
    used = {n: by_summary[turn.inputs[n].summary] for n in names if turn.inputs[n].summary in by_summary}
    by_order = dict(zip(names, outputs, strict=True)) if len(names) == len(outputs) else used
    return [used, by_order] if len(set(used.values())) == len(names) and used != by_order else [by_order]


def crossed_from(outputs: Mapping[str, Any], link: Link, pairing: Pairing) -> dict[str, Array]:
    batch = link.root.turn.batch
    return {name: in_rows(outputs[out], Layout(0, 1), batch, link.root_rows) for name, out in pairing.items()}


def changed_since_first(link: Link, crossed: Pairing) -> list[str]:
    """The lasting feeds whose ranges are not those that the first call had or gave."""
    first, inputs = link.root.turn, link.turn.inputs
    ports = {name: first.inputs[name] for name in repeated_feeds(link)}
    ports |= {name: first.outputs[output] for name, output in crossed.items()}
    if len(set(link.root_rows.tolist())) < first.batch:  # the range went with a row that has left
        return []
    return [name for name, port in ports.items() if port.summary != inputs[name].summary]
