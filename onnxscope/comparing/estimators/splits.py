"""Where rounding to float32 sends a row down the other side of a split: the row, feature and threshold."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxscope.base import words
from onnxscope.base.claims import observed
from onnxscope.base.tensors import Array
from onnxscope.comparing.estimators import tables
from onnxscope.comparing.estimators.sides import Sides
from onnxscope.comparing.estimators.stages import Stage
from onnxscope.comparing.records import Reason
from onnxscope.trace.trace import Trace

_MOST_ROWS = 3  # that are named
_MOST_FEATURES = 64  # of one row, that are changed one at a time
_PARTS = 64  # into which one call of the estimator cuts the range around a threshold
_ROUNDS = 9  # enough for float64's 52 bits
_LEAF = b"LEAF"
_INPUTS = (
    "the file computes in float32: compare it with the predictions for X.astype(np.float32), "
    "and fit on inputs that are rounded so"
)
_EARLIER = (
    "let both round alike: convert with double inputs and cast to float32 after that step on both sides, "
    "as skl2onnx.sklapi.CastTransformer does, or drop a scaler in front of trees, which do not need one"
)
_ON_IT = (
    "the file's float32 threshold, or its comparison, does not keep the two apart; "
    "convert with double inputs if the converter can, or check the node's nodes_modes"
)


def rounding(
    sides: Sides, stage: Stage, ours: Array | None, rounded: list[Stage], trace: Trace
) -> list[Reason]:
    """`ours` is the file's value for what the last step gets, and `rounded` the steps that are not exact."""
    split = _Splits(sides, stage, thresholds(trace))
    if not split.apart.size:
        return []
    start = split.theirs if ours is None else ours
    is_rounded = not np.array_equal(start, split.theirs, equal_nan=True)
    if is_rounded and split.agree_with(start):
        return [_rounded_inputs(sides) or _rounded_before(sides, start, rounded), *split.rows(start, start)]
    for side, moved in split.moved_off(start):
        if split.agree_with(moved):
            once = "the inputs are rounded to float32, and " * is_rounded
            said = (
                f"the two agree once {once}each input that lies on a float32 threshold of the file "
                f"is moved just {side} it for {sides.who}"
            )
            return [Reason(observed(said, moved), _ON_IT), *split.rows(start, moved)]
    return []


def rounding_of_the_feeds(sides: Sides) -> list[Reason]:
    """Where it shows before the last step. The thresholds are then in the units of the feeds."""
    if not (cause := _rounded_inputs(sides)):
        return []
    split = _Splits(sides, Stage((), sides.estimator, (), sides.table), {})
    narrow = tables.as_array(tables.rounded(sides.table))
    return [cause, *split.rows(narrow, narrow)]


def rounding_in_a_step(sides: Sides, last: Stage, ours: Array, trace: Trace) -> list[Reason]:
    """The splits that a step's magnified rounding flips, if its result goes straight into the last."""
    return _Splits(sides, last, thresholds(trace)).rows(ours, ours)


def _rounded_inputs(sides: Sides) -> Reason | None:
    narrow = tables.rounded(sides.table)
    if narrow is sides.table or not sides.agree(sides.estimator, narrow):
        return None
    return Reason(observed("the two agree once the inputs are rounded to float32", narrow), _INPUTS)


def _rounded_before(sides: Sides, ours: Array, rounded: list[Stage]) -> Reason:
    if not rounded:
        return Reason(observed("the two agree once this step's inputs are rounded to float32", ours), _INPUTS)
    said = (
        f"the two agree once {sides.who} goes on with the file's float32 result for {rounded[-1].title}, "
        "which differs from its own only as rounding does"
    )
    return Reason(observed(said, ours), _EARLIER)


def thresholds(trace: Trace) -> dict[int, Array]:
    """Those of the file's trees, by feature."""
    features: list[int] = []
    values: list[float] = []
    for node in (node for node in trace.model.nodes if node.op.startswith("TreeEnsemble")):
        listed = (node.attribute(name) for name in ("nodes_values", "nodes_values_as_tensor", "nodes_splits"))
        held: Any = next((each for each in listed if each is not None), [])
        numbers = numpy_helper.to_array(held).tolist() if isinstance(held, TensorProto) else held
        modes = node.attribute("nodes_modes")
        modes = modes if isinstance(modes, list) else [None] * len(numbers)
        for feature, number, mode in zip(
            node.attribute("nodes_featureids", []), numbers, modes, strict=False
        ):
            if mode != _LEAF:
                features.append(feature)
                values.append(number)
    by_feature, every = np.array(features, int), np.array(values, float)
    return {int(feature): np.unique(every[by_feature == feature]) for feature in np.unique(by_feature)}


class _Splits:
    """The estimator is asked where its answer jumps, so no library's trees need be read."""

    def __init__(self, sides: Sides, stage: Stage, in_the_file: dict[int, Array]) -> None:
        self._sides, self._stage, self._in_the_file = sides, stage, in_the_file
        self.theirs, self.apart = tables.as_array(stage.table), np.empty(0, int)
        rows = sides.by_rows()
        is_numbers = self.theirs.ndim == 2 and self.theirs.dtype.kind in "iuf"
        if rows and is_numbers and len(self.theirs) == len(rows[0]):
            self.apart = np.flatnonzero(sides.rows_apart(*rows))

    def agree_with(self, array: Array) -> bool:
        return self._sides.agree(self._stage.estimator, tables.like(self._stage.table, array))

    def moved_off(self, array: Array) -> Iterator[tuple[str, Array]]:
        """Numbers that equal a threshold move by half a step of float32, or a whole one if that is lost."""
        narrow, on_one = array.astype(np.float32), np.zeros(array.shape, bool)
        for feature in self._in_the_file.keys() & range(array.shape[1]):
            on_one[:, feature] = np.isin(narrow[:, feature], self._in_the_file[feature])
        for side, end in (("below", -np.inf), ("above", np.inf)) if on_one.any() else ():
            beside = np.nextafter(narrow, np.float32(end)).astype(np.float64)
            halfway = (beside + narrow) / 2
            for moved in (halfway, np.nextafter(halfway, narrow), beside):
                yield side, np.where(on_one, moved, array)

    def rows(self, ours: Array, ends: Array) -> list[Reason]:
        """`ends` are numbers for which the estimator answers as the file does for `ours`."""
        lines = [self._line(row, ours[row], ends[row]) for row in self.apart[:_MOST_ROWS].tolist()]
        if any(lines) and (rest := list(map(str, self.apart[_MOST_ROWS:]))):
            lines.append(f"of the other rows, these differ too: {words.listing(rest, 8)}")
        return [Reason(line) for line in lines if line]

    def _line(self, row: int, ours: Array, end: Array) -> str:
        if not (found := self._crossing(self.theirs[row], end)):
            return ""
        (column, threshold), who = found, self._sides.who
        theirs, nearest = float(self.theirs[row, column]), self._nearest(column, threshold)
        side = "above" if theirs > threshold else "not above"
        is_the_same = abs(nearest - threshold) <= np.spacing(np.float32(abs(threshold)))
        return (
            f"row {row}, {tables.feature(self._stage.table, column)}: in {who} {theirs!r} is {side} "
            f"the threshold {threshold!r}, and the file goes the other way with {float(ours[column])!r}"
        ) + f" against {nearest!r}" * bool(is_the_same)

    def _crossing(self, start: Array, end: Array) -> tuple[int, float] | None:
        """The first feature whose change moves the answer, and the last number before it does."""
        start, end = start.astype(np.float64), end.astype(np.float64)
        changed: list[int] = np.flatnonzero((start != end) & np.isfinite(start - end)).tolist()
        changed.sort(key=lambda at: abs(self._nearest(at, end.item(at)) - end.item(at)))
        way = np.tile(start, (len(changed[:_MOST_FEATURES]) + 1, 1))
        for done, column in enumerate(changed[:_MOST_FEATURES], 1):
            way[done:, column] = end[column]
        if not (at := self._first_change(way)):
            return None
        column = changed[at - 1]
        low, high = sorted((start[column], end[column]))
        rows = np.tile(way[at - 1], (_PARTS + 1, 1))
        for _ in range(_ROUNDS):
            rows[:, column] = np.linspace(low, high, _PARTS + 1)
            if not (at := self._first_change(rows)):
                return None  # it changes little by little, as no tree does
            low, high = rows[at - 1 : at + 1, column]
            if np.nextafter(low, np.inf) >= high:
                break
        return column, float(low)

    def _nearest(self, column: int, number: float) -> float:
        """Of the file's thresholds."""
        known = self._in_the_file.get(column, np.array([np.inf]))
        return float(known[np.abs(known - number).argmin()])

    def _first_change(self, rows: Array) -> int:
        """The first row whose answer is not that of the row before; 0 if there is none."""
        found = self._sides.asked(
            self._stage.estimator, tables.like(self._stage.table, rows), self._sides.telling
        )
        if found is None:
            return 0
        found = found.reshape(len(rows), -1)
        jumps = self._sides.rows_apart(found[1:], found[:-1])
        return int(jumps.argmax()) + 1 if jumps.any() else 0
