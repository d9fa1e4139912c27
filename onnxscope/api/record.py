"""Record a model's run, without a diagnosis."""

import warnings
from typing import Any, Unpack

from onnxscope.base import words
from onnxscope.base.limits import how_to_raise
from onnxscope.engine.record import Options, finish
from onnxscope.trace.trace import Trace
from onnxscope.trials.starting import start


def record(model: Any, inputs: Any = None, **options: Unpack[Options]) -> Trace:
    """Run a model node by node, and return the trace of every step.

    A node that fails is a step like any other. An interrupt ends the recording and returns what there is.
    """
    recorder = start(model, inputs, options)
    trace, faults = recorder.trace, recorder.trace.feeds.faults
    notices = [f"{fault.message}; recording with that repaired" for fault in faults if fault.repair]
    notices += [fault.message for fault in faults if fault.problem == "missing" and not fault.repair]
    try:
        finish(recorder)
    except KeyboardInterrupt:
        notices.append(f"Interrupted: the trace ends after {words.count(len(trace.steps), 'step')}")
    notices += map(str, [*trace.model.flaws[:1], *list(trace.unreadable.values())[:1]])
    backend = trace.backend
    notices += filter(None, [backend.installation_fault, backend.used.shortfall(backend.provider_names)])
    if trace.at_step_limit:
        steps = words.count(len(trace.steps), "step")
        notices.append(f"The trace ends at the limit of {steps}; {how_to_raise('steps')}")
    if trace.repetition:
        loop = trace.repetition.earlier.graph.owner
        notices.append(f"The trace ends in {loop}, which repeats itself for ever")
    for notice in notices:
        warnings.warn(words.plain(notice), stacklevel=2)
    return trace
