"""A PyTorch module as a reference, and a callable that holds some."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch

from onnxscope.base import words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.comparing.eager import ways
from onnxscope.comparing.eager.arithmetic import Arithmetic, narrow_types
from onnxscope.comparing.eager.calling import Attempt, Search, forms_of
from onnxscope.comparing.eager.forms import Form
from onnxscope.comparing.eager.guard import left_as_it_was
from onnxscope.comparing.eager.inquiry import Inquiry
from onnxscope.comparing.eager.running import Stepper, uncompiled
from onnxscope.comparing.eager.tape import Observer
from onnxscope.comparing.kinds import (
    RUNNING,
    Answer,
    Detail,
    Function,
    Question,
    Reference,
    ReferenceFailedError,
    Results,
)
from onnxscope.comparing.measure import narrowest
from onnxscope.comparing.records import Agreement, Reason, Unused
from onnxscope.model.graph import Model
from onnxscope.trace.trace import Trace


class Module(Reference):
    who = "PyTorch"
    unplaced = Reason("no module could be seen to part from the file")

    def __init__(self, module: torch.nn.Module, model: Model) -> None:
        _require_weights(module)
        self._module: torch.nn.Module = getattr(module, "_orig_mod", module)  # torch.compile wraps it
        self._outputs, self._arithmetic = [each.name for each in model.graph.outputs], Arithmetic()
        self._forms: dict[tuple[str, ...], Form] = {}  # the latest that was chosen, by the names of the feeds
        self._proven: set[Form] = set()  # those that were seen to give the file's outputs
        self.precision = narrowest(narrow_types(module.parameters()))

    def answer(self, question: Question) -> Answer:
        feeds = question.trace.feeds.values
        with RUNNING:
            known, forms = self._forms.get(tuple(feeds)), forms_of(self._module, feeds, self._outputs)
            search = Search(self._module, self._arithmetic, question)
            attempt = search.among(iter([known]) if known and known in self._proven else forms)
            self._forms[tuple(feeds)] = form = attempt.stepper.form
            if attempt.agrees:
                self._proven.add(form)
            narrow = [self.precision, *self._arithmetic.narrow, *(attempt.run.narrow if attempt.run else ())]
            self.precision = narrowest(narrow)
            return Answer(attempt.results, self.precision, self._remarks(attempt), _unused(attempt))

    def _remarks(self, attempt: Attempt) -> tuple[str, ...]:
        form, remarks = attempt.stepper.form, list(self._arithmetic.remarks)
        if kinds := words.listing(sorted(self._arithmetic.narrow)):
            remarks.append(f"PyTorch has tensors of {kinds} under autocast, so their rounding is allowed for")
        if not (form.is_plain or attempt.agrees):
            remarks.append(f"PyTorch was called as {words.shorten(str(form), 200)}")
        return tuple(remarks)

    def results(self, feeds: Mapping[str, Any]) -> Results:
        """Every run is taped, since some layers take a fused path otherwise, which no export does."""
        stepper = self._stepper(feeds, threading.Event())
        try:
            return stepper.run(Observer()).results
        except ReferenceFailedError:  # the tape itself may be what the module cannot bear
            return stepper.untaped()

    def _stepper(self, feeds: Mapping[str, Any], halt: threading.Event) -> Stepper:
        form = self._forms.get(tuple(feeds)) or next(forms_of(self._module, feeds, self._outputs))
        return Stepper(self._module, form, feeds, halt, self._arithmetic)

    def looked_into(
        self,
        agreement: Agreement,
        trace: Trace,
        positions: Mapping[str, int],
        memory: int,
        halt: threading.Event,
        detail: Detail,
    ) -> Agreement:
        if unused := agreement.unused:
            behind = ways.inputs_behind(pair.value for pair in agreement.differing)
            if feeds := tuple(name for name in unused.feeds if name in behind):
                return replace(agreement, unused=replace(unused, feeds=feeds), is_unfair=True)
        inquiry = Inquiry(self._stepper(trace.feeds.values, halt), agreement, trace, positions, memory)
        with self._arithmetic.flags():
            return inquiry.run(only_module=detail == "module")


def _unused(attempt: Attempt) -> Unused | None:
    form = attempt.stepper.form
    return Unused(attempt.unused, form.unnamed, words.shorten(str(form), 200)) if attempt.unused else None


class Holding(Function):
    """Its modules are put back after each call, and compute as a module that is the reference does."""

    def __init__(self, function: Callable[..., Any], model: Model, modules: list[torch.nn.Module]) -> None:
        super().__init__(function, model, self._guarded_modules)
        self._modules, self._arithmetic = modules, Arithmetic()

    @contextmanager
    def _guarded_modules(self) -> Iterator[None]:
        with ExitStack() as exits:
            exits.enter_context(left_as_it_was(*self._modules))
            if self._arithmetic.is_changed:
                exits.enter_context(uncompiled(self._modules[0]))
            exits.enter_context(self._arithmetic.applied())
            yield

    def answer(self, question: Question) -> Answer:
        feeds = question.trace.feeds.values
        with RUNNING:
            if not question.agrees(results := self.results(feeds)):
                results = self._arithmetic.settle(results, lambda: self.results(feeds), question.agrees)
            self.precision = narrowest(self._arithmetic.narrow)
            return Answer(results, self.precision, self._arithmetic.remarks)


def _require_weights(module: torch.nn.Module) -> None:
    """A run would fill a lazy module with random weights, for good."""
    for name, weight in (*module.named_parameters(), *module.named_buffers()):
        if torch.nn.parameter.is_lazy(weight):
            raise OnnxscopeError(
                f"The reference's {name} is lazy, and has no numbers yet. "
                "Load the weights that the file was exported with."
            )
        if weight.is_meta:
            raise OnnxscopeError(
                f"The reference's {name} is on the meta device, and has no numbers. "
                "Load the weights that the file was exported with, on a real device."
            )
