"""Find where a module and a trace part. It takes four eager runs, or a few more.

1. Match each tensor with a value, and go on with the file's numbers.
2. If an output still differs, keep the first operations that lead to it, and find the cut among them.
3. Put the file's value in at the cut, and match the rest.
4. Let the module run by itself, for its true tensors and the error at each step.
"""

import math
import statistics
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from onnxscope.base import words
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.eager import ways
from onnxscope.comparing.eager.blame import Blame, Blaming
from onnxscope.comparing.eager.cut import Cut, Scene
from onnxscope.comparing.eager.observers import Keeping, Matches, Matching, Watching
from onnxscope.comparing.eager.operations import Call, Made, Operation, source_at
from onnxscope.comparing.eager.reasons import reasons_for
from onnxscope.comparing.eager.running import Run, Stepper
from onnxscope.comparing.kinds import ReferenceFailedError
from onnxscope.comparing.matching import Matcher
from onnxscope.comparing.records import Agreement, Flip, Pair, Parting
from onnxscope.trace.steps import Step, Value
from onnxscope.trace.trace import Trace

_MOST_KEPT = 160  # operations
_STANDS_OUT = 30  # times the usual error of an operation
_CHOOSING = (
    "argmax", "argmin", "argsort", "max", "min", "sort", "topk", "nms", "bucketize", "searchsorted", "ceil",
    "floor", "round", "sign", "trunc", "long", "int", "floordiv", "eq", "ne", "ge", "gt", "le", "lt",
)  # fmt: skip
_NO_CUT = "no value of the file was seen to stand for its result, so the place is less certain"
_AFTER_THE_CUT = {
    False: "given the file's value here, PyTorch agrees with all that follows",
    True: "given the file's value here, PyTorch's outputs still differ",
}


class Inquiry:
    def __init__(
        self, stepper: Stepper, agreement: Agreement, trace: Trace, positions: Mapping[str, int], memory: int
    ) -> None:
        self._stepper, self._agreement, self._positions = stepper, agreement, positions
        self._memory = memory // 3  # for the values that were read, the kept operations, and the pairs
        self._matcher = Matcher(trace, agreement.tolerance, self._memory)
        self._only_module = False

    def run(self, only_module: bool = False) -> Agreement:
        """`only_module` leaves out the last two runs, and the search for reasons."""
        self._only_module = only_module
        try:
            return self._inquire()
        except ReferenceFailedError as error:
            remark = f"no module is named, since following PyTorch with the file's values raised {error.said}"
            return replace(self._agreement, remarks=(*self._agreement.remarks, remark))

    def _inquire(self) -> Agreement:
        matching = Matching(self._matcher, {})
        run = self._stepper.run(matching)
        if differing := self._differing(run):
            return self._with_parting(run, matching, differing)
        pairs = self._watched(run, matching.matches)
        flip = self._flip(run, pairs) if self._agreement.differing else None
        if self._agreement.differing and not (flip and flip.is_choice):
            closer = self._at_a_closer_look(matching.matches)
            if closer and closer.parting and closer.parting.reasons:
                return closer
        return replace(self._agreement, pairs=_in_order(pairs), flip=flip)

    def _at_a_closer_look(self, matches: Matches) -> Agreement | None:
        """A fault as small as a GELU's approximation passes for rounding, and yet stands out from it."""
        errors = [match.error for match in matches.values() if 0 < match.error < math.inf]
        if not errors or max(errors) < _STANDS_OUT * statistics.median(errors):
            return None
        self._matcher.tolerance = max(errors) / 4
        matching = Matching(self._matcher, {})
        run = self._stepper.run(matching)
        differing = self._differing(run)
        return self._with_parting(run, matching, differing) if differing else None

    def _differing(self, run: Run) -> dict[Value, Made | None]:
        """The outputs that differed and still do, each with PyTorch's record for it if there is one."""
        found: dict[Value, Made | None] = {}
        for pair in self._agreement.differing:
            at, ours = self._positions[pair.value.name], self._matcher.read(pair.value)
            scale = self._matcher.scales.of(pair.value)
            if at >= len(run.results):
                found[pair.value] = None
            elif closeness.error(ours, run.results[at][1], scale) > self._agreement.tolerance.whole:
                found[pair.value] = run.records[at]
        return found

    def _with_parting(self, run: Run, matching: Matching, differing: dict[Value, Made | None]) -> Agreement:
        matches = matching.matches
        ends = {made: value for value, made in differing.items() if made}
        theirs = ways.unmatched_behind(ends, matches)
        ours = ways.values_behind(ends.values(), {match.value.content for match in matches.values()})
        by_index = {made.index: value for made, value in ends.items()}
        scene = Scene(self._matcher, matches, theirs, ours, by_index, self._stepper.halt)
        blaming = Blaming(scene, run.tape, ways.vouched_for(run.tape.tensors, matching.telling))
        if not ends:
            return replace(self._agreement, pairs=_in_order(self._watched(run, matches)))
        if not theirs:
            return self._worded(run, scene, blaming.after_the_end(*next(iter(ends.items()))))
        wanted = [operation.index for operation in ways.operations_of(theirs)[:_MOST_KEPT]]
        keeping = Keeping(self._matcher, matches, wanted, self._memory)
        self._stepper.run(keeping)
        scene.kept, scene.arrays = keeping.kept, keeping.arrays
        return self._worded(run, scene, blaming.blame())

    def _worded(self, run: Run, scene: Scene, blame: Blame) -> Agreement:
        cut, call, operation = blame.cut, blame.call, blame.operation
        if self._only_module:
            steps = ways.steps_of([cut.match.value] if cut else blame.values)
            parting = Parting(call.path, _title(call, run), "", source_at(call.line), tuple(steps), None)
            return replace(self._agreement, parting=parting)
        healed, matches, remark = run, scene.matches, _NO_CUT
        if cut:
            healed, matches, remark = self._past(cut, run, matches)
        pairs = self._watched(healed, matches, cut)
        parting = Parting(
            call.path,
            _title(call, run),
            operation.name if operation else "",
            source_at(operation.line if operation else call.own_line),
            tuple(ways.steps_of(blame.values) or _going_on(cut, scene)),
            pairs.get(cut.made.index) if cut else None,
            tuple(reasons_for(blame, scene, run.tape)),
            tuple(filter(None, [_on_the_neighbours(blame), remark])),
            inputs_agree=not any(each.index < call.start for each in _computed_elsewhere(blame)),
        )
        return replace(self._agreement, pairs=_in_order(pairs), parting=parting)

    def _past(self, cut: Cut, run: Run, known: Matches) -> tuple[Run, Matches, str]:
        """Go on from the cut with the file's value, which shows whether the rest is right."""
        put_in = {each.made.index: replace(each.match, error=math.inf) for each in (cut, *cut.beside)}
        matching = Matching(self._matcher, known | put_in, until=max(put_in) + 1)
        with suppress(ReferenceFailedError):
            healed = self._stepper.run(matching)
            if not healed.tape.unwritten.intersection(put_in):
                return healed, matching.matches, _AFTER_THE_CUT[bool(self._differing(healed))]
        return run, known | put_in, ""

    def _watched(self, run: Run, matches: Matches, cut: Cut | None = None) -> dict[int, Pair]:
        """After the cut, a tensor counts only if both runs have the same operations up to it."""
        favoured = [cut.made.index] if cut else []
        bound = self._agreement.tolerance.whole
        watching = Watching(self._matcher, matches, run.tape.tensors, bound, self._memory, favoured)
        self._stepper.run(watching)
        return watching.pairs

    def _flip(self, run: Run, pairs: dict[int, Pair]) -> Flip | None:
        for index, pair in pairs.items():
            if (operation := run.tape.tensors[index].operation) and not pair.agrees:
                call, name, source = operation.call, operation.name, source_at(operation.line)
                return Flip(call.path, _title(call, run), name, source, pair, name in _CHOOSING)
        return None


def _going_on(cut: Cut | None, scene: Scene) -> list[Step]:
    """Where the file leaves work out, the step that goes on without it."""
    content = cut.match.value.content if cut else None
    readers = [v for v in scene.ours if any(operand.content is content for operand in ways.operands_of(v))]
    return ways.steps_of(readers)[:1]


def _computed_elsewhere(blame: Blame) -> list[Operation]:
    """The operations of other calls whose results were not found in the file either.

    Exports fold what does not depend on the feeds, so that counts only if the difference is in such a table.
    """
    is_table = blame.cut is not None and not blame.cut.made.from_feeds
    return [
        each
        for each in blame.operations
        if blame.call not in each.call.lineage
        and any((made.from_feeds or is_table) and not made.is_view for made in each.results)
    ]


def _on_the_neighbours(blame: Blame) -> str:
    others = words.listing(list(dict.fromkeys(each.call.name for each in _computed_elsewhere(blame))))
    return f"no value of the file was seen to agree between this and {others}" if others else ""


def _title(call: Call, run: Run) -> str:
    calls = [other for other in run.tape.calls if other.module is call.module]
    which = f", in its call {calls.index(call) + 1} of {len(calls)}" if calls[1:] else ""
    return f"{call.name} ({type(call.module).__name__}){which}"


def _in_order(pairs: dict[int, Pair]) -> tuple[Pair, ...]:
    """One for each value. Where PyTorch has several tensors for one, the last counts."""
    by_value = {pair.value: pair for pair in pairs.values() if pair.value.step}
    return tuple(sorted(by_value.values(), key=lambda pair: pair.value.at))
