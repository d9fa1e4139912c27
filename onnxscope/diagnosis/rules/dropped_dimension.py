"""An output declares the same dimension as an input, but its size does not follow that input.

For example, the input and the output both have an axis named `batch`, and the output's axis has the same
size whatever batch you feed. The origin is the node after which no axis follows the input's any more. This
is a warning if the lost axis is the first one, or if it is left with size 1. Otherwise it is only a note,
because exporters often give such a name to the wrong axis.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from onnxscope.base.walks import way_from, ways_back
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place
from onnxscope.diagnosis.rule import Explained, Rule, Symptom, rule
from onnxscope.operators.terms import Ref
from onnxscope.provenance.links import Provenance
from onnxscope.trace.steps import Step, Value


@dataclass(frozen=True)
class Dropped:
    name: str
    axis: Ref  # of the output
    feed: Ref  # an axis of that name
    operand: Value  # the last value on the way that follows the feed's axis
    route: tuple[Value, ...]  # from the result of the node that dropped it to the output

    @property
    def step(self) -> Step | None:
        return self.route[0].step

    @property
    def text(self) -> str:
        output, size = self.axis.value, self.feed.value.shape[self.feed.at]
        return (
            f"output “{output.name}” is {output.label}, but its axis {self.axis.at} is declared as "
            f"{self.name}, which is {size} in the input {self.feed.value.name}"
        )


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    for found in dropped(evidence):
        if not any(value.step in explained.steps for value in found.route):
            yield Symptom("dropped-dimension", found, (found.axis.value.step,))


def dropped(evidence: Evidence) -> Iterator[Dropped]:
    """Exporters reuse a name for a size that is computed from it, so only one that is lost counts."""
    trace, provenance = evidence.trace, evidence.provenance
    named = {} if trace.feeds.faults else _named_axes(evidence)
    for declared, output in zip(trace.model.graph.outputs, trace.results, strict=True):
        dims = declared.dims or ()
        if not (output and output.is_tensor and len(dims) == len(output.shape)) or output.is_empty:
            continue
        for at, name in enumerate(dims):
            axis, feeds = Ref("axis", output, at), named.get(name, [])
            if not feeds or output.shape[at] == feeds[0].value.shape[feeds[0].at]:
                continue
            if _is_constant(provenance, axis) and (way := _way_from_loss(provenance, output, feeds)):
                yield Dropped(str(name), axis, _followed(provenance, way[0], feeds)[0], way[0], way[1:])


def _named_axes(evidence: Evidence) -> dict[object, list[Ref]]:
    found: dict[object, list[Ref]] = {}
    for name, declared in evidence.model.feedable.items():
        for value in evidence.trace.named.get(name, ()):
            if value.role == "input" and value.is_tensor:
                for at, dim in enumerate((declared.dims or ())[: len(value.shape)]):
                    if isinstance(dim, str) and dim.isidentifier():
                        found.setdefault(dim, []).append(Ref("axis", value, at))
    return found


def _is_constant(provenance: Provenance, axis: Ref) -> bool:
    behind = provenance.ways([axis], lambda link: link.operands)
    if any(provenance.link(ref).kind in ("data", "guess") for ref in behind):
        return False
    return all(provenance.is_fixed(ref) for ref in provenance.feeds_behind([axis]))


def _followed(provenance: Provenance, value: Value, feeds: list[Ref]) -> list[Ref]:
    """Those of the feeds' axes that a value's shape depends on."""
    behind = provenance.feeds_behind([Ref("axis", value, at) for at in range(len(value.shape))])
    return [feed for feed in feeds if feed in behind]


def _way_from_loss(provenance: Provenance, output: Value, feeds: list[Ref]) -> tuple[Value, ...]:
    """From the nearest value that still has the dimension. Empty if the output has it on another axis."""
    towards = ways_back([output], _operands)
    nearest = next(
        (value for value in towards if value.is_tensor and _followed(provenance, value, feeds)), output
    )
    way = way_from(nearest, towards)
    return tuple(way) if len(way) > 1 and way[1].step else ()


def _operands(value: Value) -> tuple[Value, ...]:
    return value.sources or (
        value.step.inputs if value.step and value.step.op not in ("Shape", "Size") else ()
    )


@rule("shape-mismatch", "make the node keep the axis; if the size is meant, correct the output's declaration")
def word(self: Rule, evidence: Evidence, found: Dropped) -> Finding:
    step, output, result = found.step, found.axis.value, found.route[0]
    assert step
    is_suspect = found.axis.at == 0 or output.shape[found.axis.at] == 1
    return self.finding(
        f"The {found.text}",
        "warning" if is_suspect else "note",
        help=f"make {step.node} keep {found.name}; if the size is meant, correct the shape that is declared "
        f"for {output.name}",
        symptom=output.step and Place.at(output.step, output),
        origin=Place.at(step, result),
        inputs=evidence.inputs([found.feed]),
        cause=(
            f"{step.title}: it made {result.label} of {found.operand.name} {found.operand.label}, "
            f"and no axis of that follows {found.feed.name}",
        ),
        routes=(found.route,),
        roots=(found.feed,),
    )
