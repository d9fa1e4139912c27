"""What an estimator answers, in the forms that converters give it, and which answer each output holds."""

import copy
import importlib
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.comparing import measure
from onnxscope.comparing.estimators import is_booster, library_of, tables
from onnxscope.comparing.estimators.stages import last_of

RAW = "decision_function"
_METHODS = ("predict", "predict_proba", RAW, "transform", "score_samples")
_SCORES = ("predict_proba", RAW)  # a file holds one of these at most
_NEAR = 1e-3  # this only chooses an answer, and the judge says whether it agrees


class Answer(NamedTuple):
    method: str
    array: Array
    form: str = ""  # how the converter writes it, if not as it is

    @property
    def key(self) -> tuple[str, str]:
        return self.method, self.form

    @property
    def role(self) -> str:
        return "scores" if self.method in _SCORES else self.method


def methods_of(estimator: Any) -> list[str]:
    if is_booster(estimator):
        return ["predict", "predict_proba"]
    return [method for method in _METHODS if hasattr(estimator, method)]


def answers(estimator: Any, method: str, table: Any) -> list[Answer]:
    """Raises what the estimator raises."""
    array = _asked(estimator, method, table)
    if is_booster(estimator):
        return list(_of_a_booster(method, array))
    if method == "predict" and _gives_labels(estimator) and measure.is_float(array):  # such as 0.0 and 1.0
        return [Answer(method, array), Answer(method, array.astype(np.int64), "labels")]
    if method != RAW or array.ndim != 1:
        return [Answer(method, array)]
    found = [Answer(method, array), Answer(method, np.stack([-array, array], 1), "both classes")]
    if hasattr(last_of(estimator), "dual_coef_"):  # libsvm counts the other way round
        found.append(Answer(method, np.stack([array, -array], 1), "libsvm"))
    return found


def _gives_labels(estimator: Any) -> bool:
    return hasattr(last_of(estimator), "classes_")


def _asked(estimator: Any, method: str, table: Any) -> Array:
    if not is_booster(estimator):
        return tables.as_array(getattr(estimator, method)(table))
    if library_of(estimator) == "XGBoost":
        table = importlib.import_module("xgboost").DMatrix(table, feature_names=estimator.feature_names)
    return tables.as_array(estimator.predict(table))


def _of_a_booster(method: str, array: Array) -> Iterator[Answer]:
    """It has one answer, from which a classifier's file makes two outputs."""
    both = np.stack([1 - array, array], 1) if array.ndim == 1 else array
    if method == "predict":
        yield Answer(method, array)
        yield Answer(method, both.argmax(1) if _are_shares(both) else array.astype(np.int64), "labels")
    elif _are_shares(both) and not np.isin(array, (0, 1)).all():  # or else they are labels
        yield Answer(method, both)


def _are_shares(array: Array) -> bool:
    return bool(((array >= 0) & (array <= 1)).all())


def all_answers(estimator: Any, table: Any) -> list[Answer]:
    """Only the first method must work. Each gets a copy, since a step may write into its table."""
    first, *others = methods_of(estimator)
    found = answers(estimator, first, copy.deepcopy(table))
    for method in others:
        with suppress(Exception):  # such as probabilities that it was not fitted for
            found += answers(estimator, method, copy.deepcopy(table))
    return found


def chosen(found: list[Answer], outputs: Mapping[str, Array]) -> dict[str, Answer]:
    """By their numbers, since a converter calls raw scores "probabilities" too. Near ones are taken first."""
    taken: dict[str, Answer] = {}
    for stage in ("near", "of its size", "of its kind"):
        for name, output in outputs.items():
            roles = {answer.role for answer in taken.values()}
            free = [each for each in found if each.role not in roles and _may_hold(output, each, found)]
            sized = [each for each in free if each.array.size == output.size]
            if name in taken:
                continue
            if stage == "near":
                free = [each for each in sized if measure.error(output, laid_out(each, output)) <= _NEAR]
            elif stage == "of its size":
                free = sorted(_like_it(sized, output), key=partial(_distance, output))
            elif taken or len(outputs) > 1:  # a further output, such as the leaves or the deviations
                free = []
            if free:
                taken[name] = free[0]
    return {name: taken[name] for name in outputs if name in taken}


def _may_hold(output: Array, answer: Answer, found: list[Answer]) -> bool:
    is_the_only_method = all(each.method == answer.method == "transform" for each in found)
    return is_the_only_method or measure.is_float(output) == measure.is_float(answer.array)


def _like_it(sized: list[Answer], output: Array) -> list[Answer]:
    """A converter may add probabilities to a classifier that has none, and then no score stands for them."""
    if not (measure.is_float(output) and output.ndim == 2 and output.shape[1] > 1 and _are_shares(output)):
        return sized
    if not np.allclose(output.sum(1), 1, atol=_NEAR):
        return sized
    return [each for each in sized if each.method != RAW]


def _distance(output: Array, answer: Answer) -> float:
    if not measure.is_float(output):
        return 0
    return mean_distance(output, laid_out(answer, output))


def mean_distance(ours: Array, theirs: Array) -> float:
    """For ranking alone. An infinite distance is capped, or all that have one would tie."""
    return float(np.minimum(measure.Gap.between(ours, theirs).distances, 1e30).mean())


def laid_out(answer: Answer, output: Array) -> Array:
    """A converter writes [n] as [n,1], and several targets as one column."""
    array = answer.array
    if array.dtype == bool and output.dtype != bool:
        array = array.astype(np.int64)
    is_one_column = array.size in (math.prod(output.shape[:1]), math.prod(array.shape[:1]))
    is_squeezed = array.squeeze().shape == output.squeeze().shape
    return (
        array.reshape(output.shape) if array.size == output.size and (is_one_column or is_squeezed) else array
    )
