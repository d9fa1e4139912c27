"""Say how far an edit reaches: it changes the model, and not the one step at which it was made."""

from onnxscope.base import words
from onnxscope.model.graph import Graph


def places(graph: Graph) -> str:
    """Such as `every iteration of Loop /Loop`. It is empty for a graph that runs at most once."""
    found = []
    while owner := graph.owner:
        if owner.is_call:  # All calls share the function's nodes, wherever they stand.
            found.append(f"every call of the function {owner.op}")
            break
        if owner.op in ("Loop", "Scan"):
            found.append(f"every iteration of {owner}")
        graph = owner.graph
    return words.listing(found) if found else ""


def is_computed(graph: Graph, name: str) -> bool:
    """Whether an edit of that value puts a constant in the place of a computation."""
    producer = graph.producers.get(name)
    return producer is not None and not producer.is_constant


def beforehand(graph: Graph, name: str = "") -> str:
    """What to know before editing a node of a graph, or one of its values. It may be empty."""
    effects = [f"makes {name} a constant of the model"] if is_computed(graph, name) else []
    effects += [f"applies to {where}"] if (where := places(graph)) else []
    return f"An edit here {', and '.join(effects)}." if effects else ""
