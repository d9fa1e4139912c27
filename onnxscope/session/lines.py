"""The source code that a debugger has for its model, and the moves and breakpoints that go by its lines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import PureWindowsPath

from onnxscope.base import words
from onnxscope.base.errors import NotFoundError, OnnxscopeError
from onnxscope.model.graph import Model
from onnxscope.model.lines import Call, Line, Program
from onnxscope.model.listing import Listing, Text, listings
from onnxscope.session.cursor import Breakpoint
from onnxscope.trace.steps import Step

NO_LINES = (
    "This model notes no lines of source code. PyTorch writes them with torch.onnx.export(..., dynamo=True), "
    "or with dynamo=False and verbose=True. Tools that rewrite the file may remove them."
)


class Code:
    """Nothing is worked out before it is asked for. Edits keep the notes of the nodes that they leave."""

    def __init__(self, model: Callable[[], Model], texts: Sequence[Text]) -> None:
        self.texts = texts
        self._model = model
        self._program = lru_cache(1)(Program)
        self._listings = lru_cache(1)(lambda program: listings(program, texts))

    @property
    def program(self) -> Program:
        return self._program(self._model())

    @property
    def listings(self) -> dict[str, Listing]:
        return self._listings(self.program)

    def with_lines(self) -> Program:
        if not self.program.lines:
            raise NotFoundError(NO_LINES)
        return self.program

    def line(self, given: int | str) -> Line:
        """A number is a line in the file of the outermost forward. `net.py:21` names the file too."""
        lines = self.with_lines().lines
        name, _, digits = str(given).rpartition(":")
        if not digits.isdecimal():
            raise OnnxscopeError(f"line= takes a number, or a place such as 'net.py:21', not {given!r}.")
        files, parts = list(dict.fromkeys(file for file, _ in lines)), PureWindowsPath(name).parts
        found = [f for f in files if PureWindowsPath(f).parts[-len(parts) :] == parts] if parts else files[:1]
        if len(found) != 1:
            problem = "several files" if found else "no file"
            raise NotFoundError(f"The model names {problem} {name}: it has {words.listing(found or files)}.")
        line = found[0], int(digits)
        if line not in lines:
            known = sorted((n for file, n in lines if file == line[0]), key=lambda n: abs(n - line[1]))
            nearest = words.listing([str(number) for number in sorted(known[:3])])
            raise NotFoundError(
                f"No node comes from {place_of(line)}. The nearest lines with one: {nearest}."
            )
        return line


def place_of(line: Line) -> str:
    return f"{PureWindowsPath(line[0]).name}:{line[1]}"


@dataclass(eq=False, frozen=True, repr=False)
class LineBreakpoint(Breakpoint):
    line: Line = ("", 0)


def breakpoint_at(code: Code, line: Line, condition: Breakpoint | None = None) -> LineBreakpoint:
    """It stops on the line's last node, where the line has run and its result can be read."""

    def holds(step: Step) -> bool:
        is_there = any(visit.line == line for visit in code.program.ended_by(step.spec))
        return is_there and (condition is None or bool(condition.holds(step)))

    description = f"the line {place_of(line)}" + (f", {condition.description}" if condition else "")
    return LineBreakpoint(description, holds, line=line)


def calls_around(call: Call) -> list[Call]:
    """This one and those that have led to it."""
    calls = [call]
    while caller := calls[-1].caller:
        calls.append(caller.call)
    return calls


def ends_a_line(program: Program, within: Call | None = None) -> Callable[[Step], bool]:
    """Of any function, or with `within` only of that call and of those around it."""
    calls = calls_around(within) if within else None
    return lambda step: any(
        calls is None or visit.call in calls or visit.call.caller is None
        for visit in program.ended_by(step.spec)
    )
