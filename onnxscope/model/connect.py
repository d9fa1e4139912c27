"""Connect the nodes of one graph by the values that they make and read, and put them in running order."""

import heapq

from onnxscope.base import words
from onnxscope.base.errors import ModelError
from onnxscope.model.graph import Graph, Node

_RENAME = "Rename one; models that are merged need a prefix each, as from onnx.compose.add_prefix."


def connect(graph: Graph) -> None:
    """Fill in producers, captures and last reads. The nodes come in the file's order, and are sorted."""
    given = {declared.name for declared in graph.inputs} | graph.initializers.keys()
    graph.producers = _producers(graph.nodes, given)
    graph.captures = _captures(graph, given | graph.producers.keys())
    graph.early_read = _early_read(graph)
    if graph.early_read:
        graph.nodes = _sorted(graph)
    needed = {"", *graph.captures, *(declared.name for declared in graph.outputs)}
    for node in reversed(graph.nodes):
        node.last_reads = tuple({*node.inputs, *node.captures, *node.outputs} - needed)
        needed.update(node.last_reads)


def refuse_captures(graph: Graph) -> None:
    """The main graph and a function have no graph around them to read from."""
    for name in graph.captures:
        reader = next((f"{node} reads" for node in graph.nodes if name in node.reads), "The graph returns")
        raise ModelError(
            f"{reader} the value {name!r}, which no node, input or initializer provides. "
            "Restore what made it, or export the model again."
        )


def _producers(nodes: list[Node], given: set[str]) -> dict[str, Node]:
    producers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in producers or name in given:
                first = f"by {producers[name]}" if name in producers else "as an input or initializer"
                raise ModelError(f"The value {name!r} is defined twice: {first}, and by {node}. {_RENAME}")
            producers[name] = node
    return producers


def _captures(graph: Graph, defined: set[str]) -> tuple[str, ...]:
    """The values that a graph reads or returns, and does not define."""
    read = [name for node in graph.nodes for name in node.reads if name not in defined]
    returned = sorted({declared.name for declared in graph.outputs} - defined)
    return tuple(dict.fromkeys(read + returned))


def _early_read(graph: Graph) -> tuple[Node, Node] | None:
    """The first reader that the file lists before its producer, and that producer."""
    listed: set[Node] = set()
    for node in graph.nodes:
        for name in node.reads:
            producer = graph.producers.get(name)
            if producer and producer not in listed:
                return node, producer
        listed.add(node)
    return None


def _sorted(graph: Graph) -> list[Node]:
    """Order nodes so that each follows what it reads, and otherwise as in the file."""
    position = {node: at for at, node in enumerate(graph.nodes)}
    waiting = {node: {graph.producers[n] for n in node.reads if n in graph.producers} for node in graph.nodes}
    followers: dict[Node, list[Node]] = {node: [] for node in graph.nodes}
    for node, producers in waiting.items():
        for producer in producers:
            followers[producer].append(node)
    ready = [position[node] for node in graph.nodes if not waiting[node]]
    order: list[Node] = []
    while ready:
        node = graph.nodes[heapq.heappop(ready)]
        order.append(node)
        for follower in followers[node]:
            waiting[follower].remove(node)
            if not waiting[follower]:
                heapq.heappush(ready, position[follower])
    if len(order) < len(graph.nodes):
        cycle = words.listing([str(member) for member in _cycle(waiting, position)])
        raise ModelError(
            f"The graph has a cycle through {cycle}, so it cannot run. Repeat with a Loop instead."
        )
    return order


def _cycle(waiting: dict[Node, set[Node]], position: dict[Node, int]) -> list[Node]:
    """Walk from a node that cannot run to what it waits for, until one comes up again."""
    walked: dict[Node, int] = {}
    node = next(node for node, producers in waiting.items() if producers)
    while node not in walked:
        walked[node] = len(walked)
        node = min(waiting[node], key=position.__getitem__)
    return list(walked)[walked[node] :]
