"""What holding a run against its reference has shown, and which of its tensors stands for which output."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Number
from typing import Any

from onnxscope.base.claims import Claim
from onnxscope.base.tensors import Array
from onnxscope.comparing import measure as closeness
from onnxscope.comparing.comparison import for_json
from onnxscope.comparing.measure import Scale, Tolerance
from onnxscope.model.source import Source
from onnxscope.runtime.failure import Failure
from onnxscope.trace.content import Outcome
from onnxscope.trace.steps import Step, Value

_DEEPEST = 6
ON_THE_CPU = "the CPU"


@dataclass(frozen=True, eq=False)
class Pair:
    """A value of the trace, and the reference's tensor for it."""

    value: Value
    label: str  # what made the reference's tensor, such as "conv2d in blocks.1.conv1"
    error: float  # as `closeness.error` gives it
    agrees: bool
    theirs: Array | None  # laid out as the value is, if it has as many numbers; None if beyond `memory=`
    text: str = ""  # how they differ, if they do; it goes on from the value's name


@dataclass(frozen=True)
class Reason:
    """Why the two part, and what to do about that."""

    said: str | Claim  # a text is read in the two traces
    help: str = ""
    sizes: tuple[int, int] | None = None  # a size that PyTorch has here, and the one that the file holds
    is_complete: bool = False  # whether it accounts for the difference, so that no other size need be run
    rule: str = ""  # of a slip: the rule that words it, if it has one of its own

    @property
    def text(self) -> str:
        return str(self.said)


@dataclass(frozen=True, eq=False)
class Parting:
    """The first call of a module whose inputs agree with the trace and whose result does not."""

    module: str  # its path in named_modules()
    title: str  # such as "blocks.1.pool (AvgPool2d), in its call 2 of 3"
    operation: str  # PyTorch's function; empty if only the file does something here
    source: Source
    steps: tuple[Step, ...]  # the file's, from where they agree to `pair`
    pair: Pair | None  # the first tensor that is seen to stand for PyTorch's, and differs
    reasons: tuple[Reason, ...] = ()
    remarks: tuple[str, ...] = ()
    inputs_agree: bool = True  # False if the file was not seen to have them, as after a fusion

    @property
    def is_left_out(self) -> bool:
        """Whether `pair` has a value that agreed with an earlier tensor. `steps` then go on with it."""
        return bool(self.pair and not self.pair.value.is_literal and self.pair.value.step not in self.steps)


@dataclass(frozen=True, eq=False)
class Departure:
    """The first node whose inputs agree with another file's values and whose result does not."""

    step: Step
    steps: tuple[Step, ...]  # from where the files agree to `pair`; several if one of them has fused nodes
    pair: Pair
    seen: str | Claim  # what makes it the origin; it goes on from the step's title
    reasons: tuple[Reason, ...] = ()
    is_rounding: bool = False  # both files do the same here, and only their rounding differs
    is_at_a_feed: bool = False  # the files read different feeds here, so they may only be fed in another way


@dataclass(frozen=True, eq=False)
class Flip:
    """Every operation agrees on the same operands, and here a difference of rounding becomes a large one."""

    module: str
    title: str
    operation: str
    source: Source
    pair: Pair
    is_choice: bool  # whether the operation picks or rounds, as an argmax does
    seen: str = "given the file's values, PyTorch agrees at each operation and at the outputs"


@dataclass(frozen=True)
class Unused:
    """Feeds that the file computes with, and that were seen to change nothing in the reference."""

    feeds: tuple[str, ...]
    unnamed: tuple[str, ...]  # those for which it has no parameter
    call: str  # how it was called


@dataclass(frozen=True)
class Refusal:
    """The reference raises on feeds that the file takes."""

    said: str
    call: str = ""  # how it was called; empty for another file
    title: str = ""  # of the module that raised; empty if the call did not fit its parameters
    source: Source = field(default_factory=Source)
    is_guessed: bool = False  # whether the feeds were nested or placed on a guess


@dataclass(frozen=True, eq=False)
class Agreement:
    who: str  # such as "PyTorch", "old.onnx" or "the reference"
    tolerance: Tolerance
    expected: dict[str, Array] = field(default_factory=dict)  # by the names of the model's outputs
    outputs: tuple[Pair, ...] = ()  # of the plain run, if there was one
    precision: str = "float32"  # the reference's own
    refusal: str = ""  # what the reference raised
    refused: Refusal | None = None  # if the model runs on those feeds
    unused: Unused | None = None
    is_unfair: bool = False  # whether an output that differs is computed from those feeds
    stepping_agrees: bool = False  # although the plain run does not
    cpu_agrees: bool | None = None  # although a browser does not; None unless the browser has a part in it
    pairs: tuple[Pair, ...] = ()  # inner values, in the order of the steps
    parting: Parting | None = None
    flip: Flip | None = None
    departure: Departure | None = None  # from another file
    matched: str = ""  # how many inner values have a counterpart in that file
    slip: Reason | None = None  # a change to the feeds or the outputs that was seen to make them agree
    elsewhere: Reason | None = None  # other feeds on which they agree, where no module is named
    remarks: tuple[str, ...] = ()
    unplaced: Reason = Reason("")  # what to say if they differ, and no place is seen at which they part
    lesson: str = ""  # of the course, on this kind of reference

    @property
    def differing(self) -> list[Pair]:
        return [pair for pair in self.outputs if not pair.agrees]

    @cached_property
    def by_value(self) -> dict[Value, Pair]:
        return {pair.value: pair for pair in (*self.pairs, *self.outputs)}

    def to_dict(self) -> dict[str, Any]:
        outputs = [
            {"name": pair.value.name, "agrees": pair.agrees, "error": for_json(pair.error)}
            for pair in self.outputs
        ]
        return {
            "agrees": not self.differing if self.outputs else None,
            "outputs": outputs,
            "tolerance": self.tolerance.whole,
            "precision": self.tolerance.precision,
            "slip": self.slip and self.slip.text,
            "reference_error": self.refusal or None,
        }


@dataclass(frozen=True, eq=False)
class SecondOpinion:
    """What ONNX Runtime on the CPU makes of a run in a browser."""

    runtime: str  # its name and version
    agreement: Agreement  # the inner values are those on the browser's own operands
    whole: Outcome | None  # of its plain run, without the outputs
    failing: tuple[Step, ...]  # in the browser alone
    refused: Mapping[Step, Failure]  # by the CPU alone, for what their operands hold
    unasked: tuple[Step, ...]  # which the CPU cannot run at all, or which make noise
    spoiled: frozenset[Step] = frozenset()  # unlike the CPU's own in failing, in a shape, or in NaN and Inf
    drift: Pair | None = None  # where the two stepped runs part, if no node deviates

    @property
    def differing(self) -> list[Pair]:
        return [pair for pair in self.agreement.pairs if not pair.agrees]

    @property
    def deviates(self) -> bool:
        """Whether some node fails or differs in the browser alone."""
        return bool(self.failing or self.differing)


def leaves(result: Any, key: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    """The tensors and numbers in nested results, in the order of an export, each with its key if any."""
    if hasattr(result, "dtype") and (hasattr(result, "ndim") or hasattr(result, "shape")):
        yield key, result
    elif isinstance(result, Number):
        yield from [(key, result)] if depth < 2 else []  # deeper ones are an object's settings
    elif depth < _DEEPEST and not (isinstance(result, str | bytes) or callable(result)):
        for name, item in _items(result):
            yield from leaves(item, "" if depth else name, depth + 1)


def _items(result: Any) -> list[tuple[str, Any]]:
    if isinstance(result, Mapping):
        return [(str(name), item) for name, item in result.items()]
    if isinstance(result, Sequence):
        names = getattr(result, "_fields", [""] * len(result))
        return list(zip(names, result, strict=True))
    return list(getattr(result, "__dict__", {}).items())  # a dataclass, or a decoder's cache


class Unordered(list[tuple[str, Array]]):
    """The outputs of another file. Its exporter chose their order, and perhaps their names."""


def assigned(ours: Mapping[str, Any], theirs: Sequence[tuple[str, Array]]) -> dict[str, int]:
    """For each output that has one, the position of the reference's tensor.

    Names count first, then the order. Where one side has more tensors, the nearest of the same shape does.
    `ours` has None for an output that was not made.
    """
    ours = {name: closeness.as_table(output) for name, output in ours.items()}
    found = {key: at for at, (key, _) in enumerate(theirs) if key in ours}
    if isinstance(theirs, Unordered) and len(found) < min(len(ours), len(theirs)):
        return _by_numbers(ours, theirs)
    names = [name for name in ours if name not in found]
    free = [at for at in range(len(theirs)) if at not in found.values()]
    if len(names) == len(free):
        return found | dict(zip(names, free, strict=True))
    for name in names:
        output = ours[name]
        alike = [at for at in free if theirs[at][1].shape == getattr(output, "shape", None)]
        if alike:
            found[name] = min(alike, key=lambda at: closeness.error(output, theirs[at][1]))
            free.remove(found[name])
    if not found and names and free:
        found[names[0]] = free[0]
    return found


def _by_numbers(ours: Mapping[str, Any], theirs: Unordered) -> dict[str, int]:
    """Outputs that agree go together first, then those of one name, then those of one shape, in order."""

    def rank(name: str, at: int) -> tuple[bool, bool, bool, int]:
        key, array = theirs[at]
        is_alike = array.shape == getattr(ours[name], "shape", None)
        agrees = is_alike and closeness.error(ours[name], array) <= closeness.PRINTED
        return not agrees, key != name, not is_alike, abs(at - list(ours).index(name))

    found: dict[str, int] = {}
    for (*unlike, _), name, at in sorted((rank(n, at), n, at) for n in ours for at in range(len(theirs))):
        is_likely = not all(unlike) or len(ours) == len(theirs) or not found
        if is_likely and name not in found and at not in found.values():
            found[name] = at
    return found


def pair(value: Value, ours: Array, theirs: Array, label: str, bound: float, who: str, scale: Scale) -> Pair:
    error = closeness.error(ours, theirs, scale)
    text = closeness.in_words(ours, theirs, bound, who, scale) if error > bound else ""
    return Pair(value, label, error, error <= bound, theirs, text)
