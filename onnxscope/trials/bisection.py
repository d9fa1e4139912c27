"""Find the first node whose result an optimized run gets wrong.

A value that is made an output stops fusions across it and leaves those before it alone. So a wrong fusion
shows from its last node on, and halving the suspects finds that node in a few runs.
"""

from collections.abc import Callable

from onnxscope.base.walks import reached
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_MOST_RUNS = 20


def first_wrong(trace: Trace, output: Value, is_wrong: Callable[[Step], bool | None]) -> Step | None:
    """`is_wrong` makes one run, and gives None if that settles nothing."""
    made = {
        value.name: step
        for step in trace.steps
        if step.frame.parent is None and not step.spec.is_constant
        for value in step.outputs
    }

    def makers(step: Step) -> list[Step]:
        return [made[name] for name in (*step.spec.inputs, *step.spec.captures) if name in made]

    def before(last: Step) -> set[Step]:
        return set(reached(makers(last), makers))

    culprit = made.get(output.name)
    suspects = before(culprit) if culprit else set()
    for _ in range(_MOST_RUNS):
        if not suspects:
            break
        middle = sorted(suspects, key=lambda step: step.index)[len(suspects) // 2]
        if (wrong := is_wrong(middle)) is None:
            break
        if wrong:
            culprit, suspects = middle, suspects & before(middle)
        else:
            suspects -= {middle, *before(middle)}
    return None if suspects else culprit
