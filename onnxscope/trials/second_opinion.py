"""The further runs that the evidence on a run in a browser needs."""

import threading
from dataclasses import replace

from onnxscope.comparing.kinds import HaltedError
from onnxscope.comparing.native import refusal_without_data, second_opinion
from onnxscope.diagnosis.evidence import Evidence


def with_second_opinion(
    evidence: Evidence, memory: int, halt: threading.Event, keeps_values: bool = False
) -> Evidence:
    """Any other runtime's evidence stays as it is. Raises HaltedError."""
    trace = evidence.trace
    if not trace.backend.web or trace.model.flaws:
        return evidence
    outputs = evidence.plain_outputs() if evidence.plain and not evidence.plain.failed else {}
    return replace(evidence, native=second_opinion(trace, outputs, memory, halt, keeps_values))


def with_page_needs(evidence: Evidence, halt: threading.Event) -> Evidence:
    """Load a model that loads once more, as a page would that knows of no other file. Raises HaltedError."""
    trace, plain = evidence.trace, evidence.plain
    if plain is None or plain.stage not in ("", "run"):
        return evidence
    refusal = refusal_without_data(trace.model, trace.feeds.given, trace.backend, halt)
    if refusal is None and trace.backend.web and halt.is_set():
        raise HaltedError
    return replace(evidence, without_data=refusal) if refusal else evidence
