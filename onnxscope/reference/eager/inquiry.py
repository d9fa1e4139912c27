"""Find where a module and a trace part. It takes up to four eager runs.

1. Match each tensor with a value, and go on with the file's numbers.
2. If an output still differs, keep the first operations that lead to it, and find the cut among them.
3. Put the file's value in at the cut, and match the rest.
4. Let the module run by itself, for its true tensors and the error at each step.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from onnxscope import words
from onnxscope.reference import outputs
from onnxscope.reference.eager import ways
from onnxscope.reference.eager.blame import Blame, Blaming
from onnxscope.reference.eager.cut import Cut, Scene
from onnxscope.reference.eager.observers import Keeping, Matches, Matching, Watching
from onnxscope.reference.eager.operations import Call, Made, source_at
from onnxscope.reference.eager.reasons import reasons_for
from onnxscope.reference.eager.running import Run, Runner
from onnxscope.reference.kinds import ReferenceFailedError
from onnxscope.reference.matching import Matcher
from onnxscope.reference.records import Agreement, Flip, Pair, Parting
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_MOST_KEPT = 160  # operations
_CHOOSING = {
    *("argmax", "argmin", "argsort", "max", "min", "sort", "topk", "nms", "bucketize", "searchsorted"),
    *(
        "ceil",
        "floor",
        "round",
        "sign",
        "trunc",
        "long",
        "int",
        "floordiv",
        "eq",
        "ne",
        "ge",
        "gt",
        "le",
        "lt",
    ),
}


class Inquiry:
    def __init__(
        self, runner: Runner, agreement: Agreement, trace: Trace, positions: Mapping[str, int], memory: int
    ) -> None:
        self._runner, self._agreement, self._positions = runner, agreement, positions
        self._memory = memory // 3  # for the values that were read, the kept operations, and the pairs
        self._matcher = Matcher(trace, agreement.tolerance.local, self._memory)

    def run(self) -> Agreement:
        matching = Matching(self._matcher, {})
        try:
            run = self._runner.run(matching)
        except ReferenceFailedError as error:
            remark = f"PyTorch could not go on with the file's values, so no module is named. {error}"
            return replace(self._agreement, remarks=(*self._agreement.remarks, remark))
        differing = self._differing(run) if self._agreement.differing else {}
        if differing:
            return self._with_parting(run, matching, differing)
        pairs = self._watched(run, matching.matches)
        flip = self._flip(run, pairs) if self._agreement.differing else None
        return replace(self._agreement, pairs=_in_order(pairs), flip=flip)

    def _differing(self, run: Run) -> dict[Made | None, Value]:
        """PyTorch's results that are not the file's outputs, each with that output."""
        found = {}
        for pair in self._agreement.differing:
            at, ours = self._positions[pair.value.name], self._matcher.read(pair.value)
            theirs = {"": run.results[at][1]} if at < len(run.results) else {}
            if not outputs.all_agree({"": ours}, theirs, self._agreement.tolerance.whole):
                found[run.records[at] if theirs else None] = pair.value
        return found

    def _with_parting(self, run: Run, matching: Matching, differing: dict[Made | None, Value]) -> Agreement:
        matches = matching.matches
        ends = {made: value for made, value in differing.items() if made}
        theirs = ways.unmatched_behind(ends, matches)
        if not theirs:
            return self._beyond_the_module(run, matches, ends)
        ours = ways.values_behind(ends.values(), {match.value.content for match in matches.values()})
        by_index = {made.index: value for made, value in ends.items()}
        scene = Scene(self._matcher, matches, theirs, ours, by_index, self._runner.halt)
        wanted = [operation.index for operation in ways.operations_of(theirs)[:_MOST_KEPT]]
        keeping = Keeping(self._matcher, matches, wanted, self._memory)
        self._runner.run(keeping)
        scene.kept, scene.arrays = keeping.kept, keeping.arrays
        blame = Blaming(scene, run.tape, ways.vouched_for(run.tape.tensors, matching.telling)).blame()
        return self._worded(run, scene, blame)

    def _beyond_the_module(self, run: Run, matches: Matches, ends: dict[Made, Value]) -> Agreement:
        """PyTorch's result is in the file, which then goes on with it, or gives another value out."""
        scene = Scene(self._matcher, matches, [], [], {}, self._runner.halt)
        for made, value in ends.items():
            if made.operation and made.index in matches:
                values = scene.values_before(value)
                blame = Blaming(scene, run.tape, set()).after_the_end(made, value, values)
                return self._worded(run, scene, blame)
        return replace(self._agreement, pairs=_in_order(self._watched(run, matches)))

    def _worded(self, run: Run, scene: Scene, blame: Blame) -> Agreement:
        cut, call, operation = blame.cut, blame.call, blame.operation
        healed, matches, remarks = self._past(cut, run, scene.matches) if cut else (run, scene.matches, [])
        pairs = self._watched(healed, matches, cut)
        if others := [op.call.name for op in blame.operations if call not in op.call.lineage and op.weights]:
            remarks.append(
                f"the file has no value between this and {words.listing(list(dict.fromkeys(others)))}"
            )
        if cut is None:
            remarks.append(
                "no value of the file was seen to stand for its result, so the place is less certain"
            )
        parting = Parting(
            call.path,
            _title(call, run),
            operation.name if operation else "",
            source_at(operation.line if operation else call.line),
            tuple(ways.steps_of(blame.values) or self._readers(cut, scene)),
            pairs.get(cut.made.index) if cut else None,
            tuple(reasons_for(blame, scene, run.tape)),
            tuple(remarks),
        )
        return replace(self._agreement, pairs=_in_order(pairs), parting=parting)

    def _readers(self, cut: Cut | None, scene: Scene) -> list[Step]:
        """Where the file leaves work out, the step that goes on without it."""
        content = cut.match.value.content if cut else None
        return ways.steps_of(v for v in scene.ours if any(o.content is content for o in ways.operands_of(v)))[
            :1
        ]

    def _past(self, cut: Cut, run: Run, known: Matches) -> tuple[Run, Matches, list[str]]:
        """Go on from the cut with the file's value, which shows whether the rest is right."""
        index = cut.made.index
        matching = Matching(
            self._matcher, known | {index: replace(cut.match, error=math.inf)}, until=index + 1
        )
        with suppress(ReferenceFailedError):
            healed = self._runner.run(matching)
            if self._differing(healed):
                return (
                    healed,
                    matching.matches,
                    ["given the file's value here, PyTorch's outputs still differ"],
                )
            return (
                healed,
                matching.matches,
                ["given the file's value here, PyTorch agrees with all that follows"],
            )
        return run, known | {index: cut.match}, []

    def _watched(self, run: Run, matches: Matches, cut: Cut | None = None) -> dict[int, Pair]:
        shapes = [made.shape for made in run.tape.tensors]
        favoured = [cut.made.index] if cut else []
        bound = self._agreement.tolerance.whole
        watching = Watching(self._matcher, matches, shapes, bound, self._memory, favoured)
        self._runner.run(watching)
        return watching.pairs

    def _flip(self, run: Run, pairs: dict[int, Pair]) -> Flip | None:
        index = next((index for index, pair in pairs.items() if not pair.agrees), None)
        operation = run.tape.tensors[index].operation if index is not None else None
        if index is None or operation is None:
            return None
        call, source = operation.call, source_at(operation.line)
        return Flip(
            call.path, _title(call, run), operation.name, source, pairs[index], operation.name in _CHOOSING
        )


def _title(call: Call, run: Run) -> str:
    calls = [other for other in run.tape.calls if other.module is call.module]
    which = f", in its call {calls.index(call) + 1} of {len(calls)}" if calls[1:] else ""
    return f"{call.name} ({type(call.module).__name__}){which}"


def _in_order(pairs: dict[int, Pair]) -> tuple[Pair, ...]:
    """One for each value. Where PyTorch has several tensors for one, the last counts."""
    by_value = {pair.value: pair for pair in pairs.values() if pair.value.step}
    return tuple(sorted(by_value.values(), key=lambda pair: pair.value.at))
