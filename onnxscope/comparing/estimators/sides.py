"""The estimator beside the file's outputs: ask it about other tables, and see whether it then agrees."""

import copy
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.comparing import measure
from onnxscope.comparing.estimators import answers
from onnxscope.comparing.estimators.answers import Answer
from onnxscope.comparing.kinds import HaltedError
from onnxscope.comparing.records import Agreement


@dataclass(frozen=True)
class Sides:
    estimator: Any
    table: Any  # the feeds, as the estimator takes them
    taken: Mapping[str, Answer]  # by the outputs that hold them
    outputs: Mapping[str, Array]  # the file's
    agreement: Agreement
    halt: threading.Event

    @property
    def who(self) -> str:
        return self.agreement.who

    @property
    def telling(self) -> str:
        """The output to explain. Scores tell more than the labels that are made of them."""
        names = [pair.value.name for pair in self.agreement.differing if pair.value.name in self.taken]
        return max(names, key=lambda name: measure.is_float(self.outputs[name]))

    def asked(self, estimator: Any, table: Any, name: str) -> Array | None:
        """The answer that an output holds, by the whole estimator or by its last step; None if it raises."""
        if self.halt.is_set():
            raise HaltedError
        key = self.taken[name].key
        try:
            found = answers.answers(estimator, key[0], copy.deepcopy(table))
        except Exception:
            return None
        return next((answer.array for answer in found if answer.key == key), None)

    def agree(self, estimator: Any, table: Any) -> bool:
        """Whether it gives every output of the file."""
        for name, answer in self.taken.items():
            array, ours = self.asked(estimator, table, name), self.outputs[name]
            if array is None or not self.are_near(ours, answers.laid_out(answer._replace(array=array), ours)):
                return False
        return True

    def are_near(self, ours: Array, theirs: Array) -> bool:
        return measure.error(ours, theirs) <= self.agreement.tolerance.whole

    def by_rows(self) -> tuple[Array, Array] | None:
        """The telling output and its answer, each with one line for a row; None if their sizes differ."""
        ours, theirs = self.outputs[self.telling], self.taken[self.telling].array
        if ours.size != theirs.size or not ours.size or not theirs.ndim:
            return None
        return ours.reshape(len(theirs), -1), theirs.reshape(len(theirs), -1)

    def rows_apart(self, ours: Array, theirs: Array) -> Array:
        """For tables of one shape, whether each row differs."""
        if not (measure.is_float(ours) and measure.is_float(theirs)):
            return np.asarray((ours != theirs).any(1))
        shares = measure.Gap.between(ours, theirs).shares(None).distances
        return np.asarray((shares > self.agreement.tolerance.whole).any(1))
