"""What the findings and the remarks on a reference share."""

from typing import Any

from onnxscope.base import words
from onnxscope.comparing.records import Agreement, Parting
from onnxscope.diagnosis.finding import Finding, Place, Severity
from onnxscope.diagnosis.rule import Rule
from onnxscope.model.source import Source
from onnxscope.trace.steps import Value

_MOST_STEPS = 24  # at the origin, that the Cause view draws


def finding(rule: Rule, agreement: Agreement, severity: Severity = "warning", **fields: Any) -> Finding:
    first, *others = agreement.differing
    names = words.listing([pair.value.name for pair in others])
    also = (
        *fields.pop("also", ()),
        *([f"of the other outputs, these differ too: {names}"] if others else []),
    )
    step = first.value.step
    message = f"The output “{first.value.name}” {first.text}"
    return rule.finding(message, severity, symptom=step and Place.at(step, first.value), also=also, **fields)


def written(operation: str, source: Source) -> str:
    """Where PyTorch's operation stands in the user's code."""
    if not source.file:
        return ""
    return f"{operation or 'the call'} at {source.place}" + (f": {source.code}" if source.code else "")


def routes(agreement: Agreement, parting: Parting) -> tuple[tuple[Value, ...], ...]:
    """The way from the origin to the output, and then each edge into the file's nodes at the origin."""
    results = [result for step in parting.steps for result in step.outputs[:1]]
    if parting.pair and parting.is_left_out:
        return (way_to_output(agreement, (parting.pair.value, *results)),)
    origin = [parting.pair.value] if parting.pair and parting.pair.value.step else results[:1]
    steps = parting.steps[-_MOST_STEPS:]
    edges = [
        (operand, result)
        for step in steps
        for result in step.outputs[:1]
        for operand in step.inputs
        if operand.step in steps or operand.role == "input" or operand in agreement.by_value
    ]
    return (way_to_output(agreement, tuple(origin)), (), (), *edges)


def way_to_output(agreement: Agreement, start: tuple[Value, ...]) -> tuple[Value, ...]:
    """The values at the origin, and a shortest way from the last of them to the output that differs."""
    output = agreement.differing[0].value
    towards: dict[Value, Value | None] = {output: None}
    order = [output]
    for value in order:
        operands = value.sources or (value.step.inputs if value.step and value.step.op != "Shape" else ())
        new = [operand for operand in operands if operand not in towards]
        towards |= dict.fromkeys(new, value)
        order += new
    way = list(start)
    while way and (following := towards.get(way[-1])):
        way.append(following)
    return tuple(way)


def on_the_reference(agreement: Agreement, is_failing: bool) -> list[str]:
    """The lines of a report that are no finding."""
    if agreement.slip and not agreement.outputs:
        return [f"against {agreement.who}, {agreement.slip.text}: {agreement.slip.help}"]
    if agreement.refusal:
        return [agreement.refusal]
    if is_failing and agreement.who == "PyTorch":
        return ["PyTorch takes these inputs, so the fault came in with the export"]
    if agreement.differing or not agreement.outputs:
        return list(agreement.remarks)
    names = words.listing([pair.value.name for pair in agreement.outputs])
    worst, tolerance = max(pair.error for pair in agreement.outputs), agreement.tolerance
    if not worst:
        return [f"the same as in {agreement.who}: {names}", *agreement.remarks]
    allowed = (
        f"{tolerance.precision} over {words.count(tolerance.depth, 'step')} allows {tolerance.whole:.2g}"
    )
    seen = (
        f"in agreement with {agreement.who}: {names}, with a relative error of {worst:.2g}, where {allowed}"
    )
    return [seen, *agreement.remarks]
