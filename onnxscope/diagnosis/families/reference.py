"""Outputs that differ from the reference's, and the words that their rules share."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from onnxscope.base import words
from onnxscope.base.claims import as_claims
from onnxscope.base.walks import way_from, ways_back
from onnxscope.comparing.records import Agreement, Departure
from onnxscope.diagnosis.evidence import Evidence
from onnxscope.diagnosis.finding import Finding, Place, Severity
from onnxscope.diagnosis.rule import Explained, Rule, Symptom
from onnxscope.model.source import Source
from onnxscope.trace.steps import Value


def find(evidence: Evidence, explained: Explained) -> Iterator[Symptom]:
    agreement = evidence.agreement
    is_misread = any(fault.is_misread for fault in evidence.trace.feeds.faults)
    native = evidence.native
    if agreement and agreement.cpu_agrees and native and (native.deviates or native.agreement.differing):
        return  # the browser's own finding tells it
    if agreement and agreement.refused:
        yield Symptom("reference-refuses", agreement)
    elif agreement and agreement.is_unfair:
        yield Symptom("unused-feed", agreement)
    elif agreement and agreement.slip and agreement.slip.rule:
        yield Symptom(agreement.slip.rule, agreement)
    elif agreement and agreement.differing and not (is_misread and agreement.stepping_agrees):
        is_rounding = agreement.flip or (agreement.departure and agreement.departure.is_rounding)
        yield Symptom("rounding-flip" if is_rounding and not agreement.slip else "wrong-numbers", agreement)


def finding(rule: Rule, agreement: Agreement, severity: Severity = "warning", **fields: Any) -> Finding:
    first, *others = agreement.differing
    names = words.listing([pair.value.name for pair in others])
    also = (
        *fields.pop("also", ()),
        *([f"of the other outputs, these differ too: {names}"] if others else []),
    )
    fields.setdefault("lesson", agreement.lesson if rule.lesson else "")
    step = first.value.step
    message = f"The output “{first.value.name}” {first.text}" + f". {agreement.matched}" * bool(
        agreement.matched
    )
    return rule.finding(message, severity, symptom=step and Place.at(step, first.value), also=also, **fields)


def at_departure(
    rule: Rule, agreement: Agreement, departure: Departure, severity: Severity = "warning", advice: str = ""
) -> Finding:
    """The finding on the node at which the file parts from another."""
    step, pair = departure.step, departure.pair
    reasons = (*([agreement.slip] if agreement.slip else []), *departure.reasons)
    seen = as_claims(departure.seen, "read")[0]
    result = pair.value if pair.value.step is step else step.outputs[0]
    read = [(operand, step.outputs[0]) for operand in step.inputs if operand in agreement.by_value]
    return finding(
        rule,
        agreement,
        severity,
        origin=Place.at(step, result),
        cause=(
            replace(seen, text=f"{step.title}: {seen.text}"),
            *(reason.said for reason in reasons),
            *([f"{pair.value.name} {pair.text}"] if pair.text else []),
        ),
        help=next((reason.help for reason in reasons if reason.help), advice),
        routes=(way_to_output(agreement, (result,)), (), (), *read),
    )


def written(operation: str, source: Source) -> str:
    """Where PyTorch's operation stands in the user's code."""
    if not source.file:
        return ""
    return f"{operation or 'the call'} at {source.place}" + (f": {source.code}" if source.code else "")


def way_to_output(agreement: Agreement, start: tuple[Value, ...]) -> tuple[Value, ...]:
    """The values at the origin, and a shortest way from the last of them to the output that differs."""
    towards = ways_back([agreement.differing[0].value], _operands)
    return (*start[:-1], *way_from(start[-1], towards)) if start else ()


def _operands(value: Value) -> tuple[Value, ...]:
    return value.sources or (value.step.inputs if value.step and value.step.op != "Shape" else ())
