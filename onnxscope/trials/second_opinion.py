"""Ask the CPU about a run in a browser, as a part of its evidence."""

import threading
from dataclasses import replace

from onnxscope.comparing.native import second_opinion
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
