"""Reports and traces for a terminal, and the trace as JSON."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from onnxscope.base import tensors, words
from onnxscope.diagnosis.report import SCHEMA, Report
from onnxscope.trace.steps import Value
from onnxscope.trace.trace import Trace

_COLOURS = {
    "error": "red",
    "fails": "red",
    "warning": "yellow",
    "suspect": "yellow",
    "unknown": "yellow",
    "note": "cyan",
    "healthy": "green",
}


def _line(*parts: tuple[str, str]) -> Text:
    return Text.assemble(*((words.plain(text), style) for text, style in parts))


def report_lines(report: Report) -> Iterator[Text]:
    for finding in report.unfolded:
        yield _line((finding.heading, f"bold {_COLOURS[finding.severity]}"), (f": {finding.message}", "bold"))
        for label, line in finding.rows():
            yield _line((f"  {label:<8}", "blue"), (line, ""))
        yield Text()
    yield _line((report.verdict, f"bold {_COLOURS[report.verdict]}"), (f": {report.headline}", ""))
    for remark in report.closing_lines:
        yield _line((f"  {remark}", "dim"))


def trace_lines(trace: Trace) -> Iterator[Text]:
    width = len(str(len(trace.steps)))
    for step in trace.steps:
        iteration = "" if step.frame.iteration is None else f"#{step.frame.iteration} "
        outcome = (_labels(step.outputs), "yellow" * any(value.is_empty for value in step.outputs))
        yield _line(
            (f"{step.index:>{width}} {'│ ' * step.frame.depth}{iteration}", "dim"),
            (step.op, "bold"),
            (f" {step.node}  ", ""),
            (f"{_labels(step.inputs)} → ".lstrip(), "dim"),
            (f"failed: {step.error}", "bold red") if step.error else outcome,
        )
    ending = "" if trace.complete else ", cut short"
    yield _line((f"{words.count(len(trace.steps), 'step')}, {len(trace.failures)} failed{ending}", "bold"))


def _labels(values: tuple[Value, ...]) -> str:
    labels = [value.label for value in values]
    return ", ".join(words.abridged(labels, 8, by=labels))


def trace_dict(trace: Trace) -> dict[str, Any]:
    def records(values: tuple[Value, ...]) -> list[dict[str, Any]]:
        return [{"name": v.name, "dtype": tensors.type_label(v.type), "shape": list(v.shape)} for v in values]

    steps = [
        {
            "node": step.node,
            "op": step.op,
            "path": [enclosing._asdict() for enclosing in step.path],
            "inputs": records(step.inputs),
            "outputs": records(step.outputs),
            "seconds": step.seconds,
            "error": step.error,
        }
        for step in trace.steps
    ]
    return {
        "schema": SCHEMA,
        "complete": trace.complete,
        "inputs_generated": trace.feeds.generated,
        "steps": steps,
    }
