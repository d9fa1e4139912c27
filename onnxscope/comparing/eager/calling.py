"""Find the form in which a module is to be called. An export does not keep that, so the runs decide.

A form that gives the file's outputs is right. Otherwise the one counts under which the file has the most of
PyTorch's tensors.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from onnxscope.base import words
from onnxscope.comparing.eager import hugging_face, programs, ways
from onnxscope.comparing.eager.arithmetic import Arithmetic, differ
from onnxscope.comparing.eager.forms import Form, Signature, unwrapped
from onnxscope.comparing.eager.observers import Matching
from onnxscope.comparing.eager.running import RaisedError, Run, Stepper
from onnxscope.comparing.eager.tape import Observer, Tape
from onnxscope.comparing.kinds import Question, ReferenceFailedError, Results
from onnxscope.comparing.matching import Matcher
from onnxscope.comparing.records import Refusal
from onnxscope.model.source import Source

_MOST_FORMS, _MOST_CALLS, _MOST_FINISHED = 2000, 120, 30
_MEMORY = 2**26  # bytes of the trace that are kept at hand
_PICKING = {"getitem", "iter", "reversed", "unbind"}  # what a list does too


def forms_of(module: torch.nn.Module, feeds: Mapping[str, Any], outputs: Sequence[str]) -> Iterator[Form]:
    """There is at least one."""
    inner, names = unwrapped(module), {name: name for name in feeds}
    if programs.is_program(inner):
        yield from programs.forms(inner, list(feeds))
    general, theirs = Signature(inner).forms(names), hugging_face.forms(inner, feeds, outputs)
    if hugging_face.is_their_model(inner):
        yield next(theirs)
        if encoder := hugging_face.encoder_of(inner, feeds):
            yield next(Signature(encoder).forms(names))
        general = itertools.islice(general, 1)  # in case that the feeds were no cache
    for found in itertools.zip_longest(general, theirs):
        yield from filter(None, found)


@dataclass
class Attempt:
    """A call that has finished."""

    stepper: Stepper
    results: Results
    run: Run | None  # None if the module cannot bear the tape
    question: Question
    agrees: bool = False

    @cached_property
    def unused(self) -> tuple[str, ...]:
        """The feeds that the file computes with and the module does not. Other numbers confirm that."""
        if self.run is None:
            return ()
        feeds, used = self.stepper.feeds, ways.feeds_behind(self.run.tape, self.run.records)
        names = [name for name in feeds if name not in used and _has_numbers(feeds[name])]
        wanted = ways.inputs_behind(self.question.trace.results) if names else ()
        if names := [name for name in names if name in wanted]:
            others = {name: _other_numbers(feeds[name]) for name in names}
            with suppress(ReferenceFailedError):
                again = replace(self.stepper, feeds={**feeds, **others}).run(Observer()).results
                if not differ(again, self.results):
                    return tuple(names)
        return ()

    @cached_property
    def support(self) -> tuple[bool, int]:
        """Whether the file has a tensor that was computed from each feed, and how many it has in all."""
        matching = Matching(Matcher(self.question.trace, self.question.tolerance, _MEMORY), {})
        try:
            tape = self.stepper.run(matching).tape
        except ReferenceFailedError:
            return False, 0
        found = [tape.tensors[index] for index in matching.telling if matching.matches[index].value.step]
        found = [made for made in found if made.operation and made.from_feeds and not ways.is_moved(made)]
        fed = {name for name, feed in self.stepper.feeds.items() if _has_numbers(feed)}
        return fed <= ways.feeds_behind(tape, found), len({matching.matches[m.index].value for m in found})

    @property
    def has_the_shapes(self) -> bool:
        shapes = {array.shape for _, array in self.results}
        return all(
            value.shape in shapes for value in self.question.trace.results if value and value.is_tensor
        )


def _has_numbers(feed: Any) -> bool:
    return isinstance(feed, np.ndarray) and feed.size > 0


def _other_numbers(feed: Any) -> Any:
    return (feed == 0).astype(feed.dtype)


def _lacking(form: Form) -> ReferenceFailedError:
    names = words.listing(list(form.made_up))
    error = ReferenceFailedError(
        "PyTorch", TypeError(f"forward needs {names}, for which the file has no input")
    )
    error.refusal = Refusal(error.said, str(form), "", Source(), is_guessed=True)
    return error


class Search:
    def __init__(self, module: torch.nn.Module, arithmetic: Arithmetic, question: Question) -> None:
        self._module, self._arithmetic, self._question = module, arithmetic, question
        self._tensors: set[str] = set()  # the feeds that were seen to be used as no container can be
        self._finished: list[Attempt] = []
        self._errors: list[tuple[Stepper, RaisedError]] = []

    def among(self, forms: Iterator[Form]) -> Attempt:
        """Raises what the module raised for the likeliest form, if it takes none."""
        for form in itertools.islice(forms, _MOST_FORMS):
            if form.wrapped & self._tensors:
                continue
            if self._has_seen_enough():
                break
            if (attempt := self._attempt(form)) and attempt.agrees:
                return attempt
        credible = list(filter(self._is_credible, self._finished))
        if credible[1:]:
            return max(credible, key=lambda each: (each.support, each.has_the_shapes, not each.unused))
        return credible[0] if credible else self._untaped()

    def _is_credible(self, attempt: Attempt) -> bool:
        """The export may have had any value for an argument that the file lacks, so that must not matter."""
        form = attempt.stepper.form
        rivals = [each.results for each in self._finished if each.stepper.form.made_up]
        if form.made_up and (
            "True" in form.made_up.values() or any(differ(attempt.results, each) for each in rivals)
        ):
            return False
        return not form.needs_proof or attempt.support[0]

    def _has_seen_enough(self) -> bool:
        finished = self._finished
        if len(finished) >= _MOST_FINISHED or len(finished) + len(self._errors) >= _MOST_CALLS:
            return True
        latest = [each for each in finished[-1:] if not each.stepper.form.made_up]
        return any(each.has_the_shapes and each.support[0] for each in latest)

    def _attempt(self, form: Form) -> Attempt | None:
        question = self._question
        stepper = Stepper(self._module, form, question.trace.feeds.values, question.halt, self._arithmetic)
        try:
            run = stepper.run(Observer())
        except RaisedError as error:
            self._note_tensors(error.tape)
            self._errors.append((stepper, error))
            return None
        self._note_tensors(run.tape)
        self._finished.append(self._judged(stepper, run.results, run))
        return self._finished[-1]

    def _judged(self, stepper: Stepper, results: Results, run: Run | None) -> Attempt:
        agrees = self._question.agrees
        if agrees(results):
            return Attempt(stepper, results, run, self._question, True)
        if not self._finished:
            again = (lambda: stepper.run(Observer()).results) if run else stepper.untaped
            if (exact := self._arithmetic.settle(results, again, agrees)) is not results:
                return Attempt(stepper, exact, run, self._question, agrees(exact))
        return Attempt(stepper, results, run, self._question)

    def _note_tensors(self, tape: Tape | None) -> None:
        done = (
            [each for each in tape.operations if each.results and each.name not in _PICKING] if tape else []
        )
        operands = {operand for operation in done for operand in operation.operands}
        self._tensors.update(name for name, made in (tape.feeds if tape else []) if made in operands)

    def _untaped(self) -> Attempt:
        """The tape itself may be what the module cannot bear. The form that came furthest counts."""
        likely = [pair for pair in self._errors if not pair[0].form.needs_proof] or self._errors
        if invented := [each.stepper.form for each in self._finished if each.stepper.form.made_up]:
            raise _lacking(invented[0])
        if not likely:
            return self._finished[0]
        stepper, error = max(likely, key=lambda pair: pair[1].progress)
        try:
            return self._judged(stepper, stepper.untaped(), None)
        except ReferenceFailedError as again:
            raise error if again.said == error.said else again from again.__cause__
