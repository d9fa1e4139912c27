"""An estimator, a Pipeline or a Booster as a reference."""

import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from onnxscope.base import tensors, words
from onnxscope.base.errors import OnnxscopeError
from onnxscope.base.tensors import Array
from onnxscope.comparing import kinds, measure
from onnxscope.comparing.estimators import answers, library_of, tables
from onnxscope.comparing.estimators.answers import Answer
from onnxscope.comparing.estimators.inquiry import Inquiry
from onnxscope.comparing.estimators.sides import Sides
from onnxscope.comparing.estimators.stages import private_copy
from onnxscope.comparing.kinds import RUNNING, Detail, Question, Reference, ReferenceFailedError
from onnxscope.comparing.records import Agreement, Reason
from onnxscope.model.graph import Declared, Model
from onnxscope.trace.trace import Trace

_IS_RAW = "was compared with the raw scores, which it is nearer to than to the probabilities"


class Estimator(Reference):
    lesson = ""
    takes_wider_feeds = True
    unplaced = Reason(
        "no step could be seen to part from the file",
        "check that the estimator is the one that was converted, and was not fitted again since",
    )

    def __init__(self, estimator: Any, model: Model) -> None:
        self._estimator, self._model = private_copy(estimator), model
        self.who = library_of(self._estimator) or "the estimator"
        if not answers.methods_of(self._estimator):
            raise OnnxscopeError(
                f"This {type(estimator).__name__} has neither predict nor transform, so it cannot be the "
                "reference. Pass the fitted estimator that was converted."
            )
        self._keys: dict[str, tuple[str, str]] = {}  # the answer that each output was last seen to hold

    def results(self, feeds: Mapping[str, Any]) -> list[tuple[str, Array]]:
        return self._results(feeds, {})

    def answer(self, question: Question) -> kinds.Answer:
        with RUNNING:  # until `_keys` is read
            results = self._results(self._feeds_of(question.trace), question.outputs)
            raw = [name for name, (method, _) in self._keys.items() if method == answers.RAW]
        if not results:
            outputs = words.listing([f"{each.name} ({each})" for each in self._model.graph.outputs])
            raise OnnxscopeError(
                f"Nothing that the {type(self._estimator).__name__} answers has the type and size of "
                f"{outputs}. Pass the estimator that was converted."
            )
        remarks = [f"{name} {_IS_RAW}" for name in raw if hasattr(self._estimator, "predict_proba")]
        return kinds.Answer(results, self.precision, tuple(remarks))

    def _feeds_of(self, trace: Trace) -> Mapping[str, Any]:
        return trace.feeds.given if self.is_given_wider_feeds(trace) else trace.feeds.values

    def _results(self, feeds: Mapping[str, Any], ours: Mapping[str, Any]) -> list[tuple[str, Array]]:
        with _quietly():
            found = self._answers(feeds)[1]
            outputs = self._outputs(ours, len(found[0].array))
            taken = self._taken(found, outputs, ours)
            return [
                (name, self._as_output(each, outputs[name], ours.get(name))) for name, each in taken.items()
            ]

    def _taken(
        self, found: list[Answer], outputs: dict[str, Array], ours: Mapping[str, Any]
    ) -> dict[str, Answer]:
        if any(output is not None for output in ours.values()):
            taken = answers.chosen(found, outputs)
            self._keys = {name: answer.key for name, answer in taken.items()}
            return taken
        by_key = {answer.key: answer for answer in found}
        known = {name: by_key[key] for name, key in self._keys.items() if key in by_key and name in outputs}
        return known or _by_declared_types(found, outputs)

    def _answers(self, feeds: Mapping[str, Any]) -> tuple[Any, list[Answer]]:
        """The table that it takes, and what it answers to that."""
        in_order = {each.name: feeds[each.name] for each in self._model.required if each.name in feeds}
        errors: list[Exception] = []
        try:
            for table in tables.tables_for(in_order, tables.feature_names(self._estimator)):
                try:
                    return table, answers.all_answers(self._estimator, table)
                except Exception as error:
                    errors.append(error)
        except ValueError as error:  # the feeds make no table
            errors.append(error)
        raise ReferenceFailedError(f"the {type(self._estimator).__name__}", errors[0]) from errors[0]

    def _outputs(self, ours: Mapping[str, Any], rows: int) -> dict[str, Array]:
        """Each as a tensor. An empty one of the declared type stands for an output that was not made."""
        found = {}
        for declared in self._model.graph.outputs:
            made = measure.as_table(ours.get(declared.name))
            if made is None:
                found[declared.name] = _stand_in(declared, rows)
            elif isinstance(made, np.ndarray):
                found[declared.name] = made
        return found

    def _as_output(self, answer: Answer, output: Array, made: Any) -> Array:
        if not output.size and output.ndim == 2 and answer.array.ndim == 1:
            return answer.array[:, None]
        array, classes = answers.laid_out(answer, output), getattr(self._estimator, "classes_", ())
        if not (isinstance(made, list) and made and array.shape[1:] == (len(classes),) == (len(made[0]),)):
            return array
        column = {label: at for at, label in enumerate(np.asarray(classes).tolist())}
        absent = np.full(len(array), np.nan)  # a class that only the file has
        return np.stack([array[:, column[key]] if key in column else absent for key in sorted(made[0])], 1)

    def looked_into(
        self,
        agreement: Agreement,
        trace: Trace,
        positions: Mapping[str, int],
        memory: int,
        halt: threading.Event,
        detail: Detail,
    ) -> Agreement:
        with _quietly():
            table, found = self._answers(self._feeds_of(trace))
            ours = dict(zip((each.name for each in trace.model.graph.outputs), trace.outputs, strict=True))
            outputs = self._outputs(ours, len(found[0].array))
            sides = Sides(self._estimator, table, answers.chosen(found, outputs), outputs, agreement, halt)
            return Inquiry(sides, trace, memory).run(only_the_step=detail == "module")


@contextmanager
def _quietly() -> Iterator[None]:
    """Its warnings are about our tables and our probes, which the user cannot change."""
    with RUNNING, warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield


def _stand_in(declared: Declared, rows: int) -> Array:
    element = tensors.element_of(declared.type) if declared.type.startswith("tensor") else 0
    shape = (rows, 0) if len(declared.dims or ()) == 2 else (0,)
    return np.empty(shape, tensors.dtype_of(element) if element else np.float32)


def _by_declared_types(found: list[Answer], outputs: dict[str, Array]) -> dict[str, Answer]:
    """For a model that has not run: each output gets the next answer of its kind."""
    taken: dict[str, Answer] = {}
    for name, output in outputs.items():
        free = (each for each in found if each.role not in {other.role for other in taken.values()})
        if fitting := [each for each in free if measure.is_float(each.array) == measure.is_float(output)]:
            taken[name] = fitting[0]
    return taken or dict.fromkeys(list(outputs)[:1], found[0])
