"""Which values stand for a line of source code, and where they may not be what the line gives in PyTorch."""

from typing import NamedTuple

from onnxscope.model.lines import Made, Program, Visit, is_returned, readers
from onnxscope.model.listing import Listing
from onnxscope.model.source import is_two_in_one
from onnxscope.render.marks import is_few_numbers
from onnxscope.render.picture import Picture
from onnxscope.trace.steps import Value

_VIEWS = ("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze")
# The methods whose nodes exporters merge into later ones, with the operators that they become.
_MERGED = {
    **dict.fromkeys(_VIEWS, ("Reshape", "Flatten", "Squeeze", "Unsqueeze")),
    **dict.fromkeys(("transpose", "permute", "t", "movedim", "swapaxes"), ("Transpose",)),
    "pad": ("Pad",),
}


class Caveat(NamedTuple):
    mark: str  # to stand after the shape
    reason: str


def value_of(picture: Picture, made: Made) -> Value | None:
    """In the iteration that the graph shows."""
    return picture.index.value(made[1], made[0].graph, picture.position)


def tensors(picture: Picture, visit: Visit) -> list[Made]:
    values = {made: value_of(picture, made) for made in visit.results}
    return [made for made, value in values.items() if not (value and is_few_numbers(value))]


def results(picture: Picture, visit: Visit) -> list[Made]:
    """Exporters put arithmetic on sizes on any line nearby, so it counts only where there is nothing else."""
    return tensors(picture, visit) or visit.results


def caveat(picture: Picture, program: Program, listings: dict[str, Listing], visit: Visit) -> Caveat | None:
    """What shows that the line's last operation is not among its nodes."""
    made = tensors(picture, visit)
    if not made:
        return None
    ops = {node.op for node, _ in made}
    for method in _last_methods(program, listings, visit, made[-1]):
        if method in _MERGED and ops.isdisjoint(_MERGED[method]) and not made[-1][0].bodies:
            reason = f"The exporter has merged .{method}() into a later node, or has left it out."
            return Caveat(f"before .{method}", reason)
    return _doubtful_reader(picture, program, made[-1])


def _last_methods(program: Program, listings: dict[str, Listing], visit: Visit, made: Made) -> list[str]:
    """That which the line ends in, and those that end the functions from which its result has come."""
    around = program.visits[made[0]]
    inner = [each for each in around[around.index(visit) + 1 :] if made in each.results]
    methods = [listings[each.call.file].last_method(each.site.line) for each in (visit, *inner)]
    return methods + [listings[each.call.file].returning_method(each.site.line) for each in inner]


def _doubtful_reader(picture: Picture, program: Program, made: Made) -> Caveat | None:
    """A node that alone reads the result and changes its shape, and whose line is not known in full."""
    graph, name = made[0].graph, made[1]
    if len(readers(graph, name)) != 1 or is_returned(graph, name):
        return None
    (reader,) = readers(graph, name)
    if (
        reader.bodies
        or reader.op in ("Shape", "Size")
        or (reader in program.visits and not is_two_in_one(reader))
    ):
        return None
    value, step = value_of(picture, made), picture.index.step(reader, picture.position)
    if value and step and [result.shape for result in step.outputs] == [value.shape]:
        return None
    why = "The exporter has merged two nodes into it" if reader in program.visits else "It has no line"
    return Caveat(f"› {reader.op}", f"{reader} follows. {why}, so this line may go on in it.")
