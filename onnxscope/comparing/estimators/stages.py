"""The steps of a Pipeline, a ColumnTransformer or a FeatureUnion, and what goes into and out of each."""

import copy
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from onnxscope.base.tensors import Array
from onnxscope.comparing.estimators import is_booster, tables

_IN_A_ROW = "steps"
_LISTS = (_IN_A_ROW, "transformers_", "transformer_list")


@dataclass(eq=False)
class Stage:
    path: tuple[str, ...]
    estimator: Any
    after: tuple["Stage", ...]  # all whose results go into its own
    table: Any = None  # what it got; None if it was not called
    result: Any = None  # None for the step that predicts

    @property
    def name(self) -> str:
        return "__".join(self.path)

    @property
    def title(self) -> str:
        kind = type(self.estimator).__name__
        return f"{self.name} ({kind})" if self.path else kind

    @property
    def inner(self) -> list["Stage"]:
        return [stage for stage in self.after if stage.path[: len(self.path)] == self.path]


def _list_of(estimator: Any) -> str:
    """The attribute that holds its steps; empty if it has none."""
    held = getattr(estimator, "__dict__", {})
    lists = (name for name in _LISTS if isinstance(held.get(name), list | tuple) and held[name])
    return next((name for name in lists if all(isinstance(item, tuple | list) for item in held[name])), "")


def _is_a_step(estimator: Any) -> bool:
    """It may also be "drop" or "passthrough", or a sampler, which works only while fitting."""
    return not (estimator is None or isinstance(estimator, str) or hasattr(estimator, "fit_resample"))


def private_copy(estimator: Any) -> Any:
    """One that can be run and taped without a trace in the user's own. A search is its best estimator."""
    estimator = getattr(estimator, "__dict__", {}).get("best_estimator_", estimator)
    if not (attribute := _list_of(estimator)):
        try:
            return copy.deepcopy(estimator)
        except Exception:  # it holds a lock or a connection
            return copy.copy(estimator)
    copied = copy.copy(estimator)
    steps = [(name, private_copy(step), *rest) for name, step, *rest in getattr(estimator, attribute)]
    setattr(copied, attribute, steps)
    if "n_jobs" in vars(copied):
        copied.n_jobs = 1  # or its steps would run in other processes
    return copied


def last_of(estimator: Any) -> Any:
    while _list_of(estimator) == _IN_A_ROW:
        estimator = estimator.steps[-1][1]
    return estimator


def stages_of(estimator: Any, path: tuple[str, ...] = (), after: tuple[Stage, ...] = ()) -> list[Stage]:
    """In running order. A step that joins branches comes after them."""
    attribute = _list_of(estimator)
    found: list[Stage] = []
    for name, step, *_ in getattr(estimator, attribute) if attribute else ():
        if _is_a_step(step):
            found += stages_of(step, (*path, name), (*after, *found) if attribute == _IN_A_ROW else after)
    if attribute == _IN_A_ROW and found:
        return found
    return [*found, Stage(path, estimator, (*after, *found))]


@contextmanager
def _replaced(estimator: Any, method: str, function: Callable[..., Any]) -> Iterator[None]:
    before = vars(estimator).get(method)
    vars(estimator)[method] = function
    try:
        yield
    finally:
        del vars(estimator)[method]
        vars(estimator).update({method: before} if before else {})


@contextmanager
def taping(stages: list[Stage], method: str) -> Iterator[None]:
    """Fill in the stages during a call of `method`. The estimator itself chooses each step's columns."""
    with ExitStack() as stack:
        for stage in stages:
            if is_booster(stage.estimator):  # it gets a wrapper of the table, which cannot be copied
                continue
            name = method if stage is stages[-1] else "transform"
            if hasattr(stage.estimator, name) and hasattr(stage.estimator, "__dict__"):
                stack.enter_context(_replaced(stage.estimator, name, _taped(stage, name)))
        yield


def _taped(stage: Stage, method: str) -> Callable[..., Any]:
    original = getattr(stage.estimator, method)

    def taped(table: Any, *args: Any, **kwargs: Any) -> Any:
        stage.table = copy.deepcopy(table)
        result = original(table, *args, **kwargs)
        stage.result = copy.deepcopy(result) if method == "transform" else None
        return result

    return taped


@contextmanager
def giving(stage: Stage, array: Array) -> Iterator[None]:
    """The stage gives these numbers in place of its own."""
    with _replaced(stage.estimator, "transform", lambda *_, **__: tables.like(stage.result, array)):
        yield
