"""From a model's feeds to the table that an estimator takes, and between its tables and plain arrays."""

import copy
import importlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from onnxscope.base.tensors import Array
from onnxscope.comparing.estimators import is_booster
from onnxscope.inputs.convert import input_name


def feature_names(estimator: Any) -> list[str]:
    """Those that it was fitted with; none if it was fitted on an array."""
    if is_booster(estimator):
        names = getattr(estimator, "feature_names", None) or getattr(estimator, "feature_name", list)()
    else:
        names = getattr(estimator, "feature_names_in_", ())
    made_up = [f"Column_{at}" for at in range(len(names))]  # by LightGBM
    return [] if list(names) == made_up else list(map(str, names))


def tables_for(feeds: Mapping[str, Any], names: list[str]) -> Iterator[Any]:
    """The forms in which an estimator may take these feeds, the likeliest first. Each is a copy."""
    first, *others = feeds.values()
    if not isinstance(first, np.ndarray):  # a map, for a DictVectorizer
        yield copy.deepcopy([first] if isinstance(first, dict) else first)
        return
    columns = {name: feeds.get(name, feeds.get(input_name(name))) for name in names}
    named = {name: feed.ravel().copy() for name, feed in columns.items() if feed is not None}
    if len(named) == len(feeds) and all(feed.size == len(feed) for feed in feeds.values() if feed.ndim):
        yield from _frame(named)  # a column that the estimator drops has no input
    table = _side_by_side(list(feeds.values())) if others else first
    if table.ndim == 2 and table.shape[1] == len(names):
        yield from _frame(dict(zip(names, table.T.copy(), strict=True)))
    if table.dtype == object and table.shape[1:] == (1,):
        yield table.copy()
        yield table.ravel().copy()  # texts
        return
    yield table.copy()
    if table.ndim == 1:
        yield table[:, None].copy()
    if table.dtype == np.float32:  # some take only the type that they were fitted with
        yield table.astype(np.float64)


def _side_by_side(arrays: list[Array]) -> Array:
    return np.hstack([array.reshape(len(array) if array.ndim else 1, -1) for array in arrays])


def _frame(columns: Mapping[str, Array]) -> Iterator[Any]:
    """Whoever has fitted on a DataFrame has one of these."""
    for library in ("pandas", "polars"):
        try:
            frame = importlib.import_module(library).DataFrame(columns)
        except ImportError:
            continue
        yield frame.infer_objects() if library == "pandas" else frame
        return


def is_sparse(table: Any) -> bool:
    return hasattr(table, "toarray")


def as_array(table: Any) -> Array:
    """A dense copy. Objects that are all numbers become numbers, and texts are Python's."""
    array = np.array(table.toarray() if is_sparse(table) else table)
    if array.dtype == object and all(isinstance(item, int | float | np.number) for item in array.flat):
        return np.array(array.tolist()).reshape(array.shape)
    return array.astype(object) if array.dtype.kind in "US" else array


def like(table: Any, array: Array) -> Any:
    """A copy of the array, in the kind of container that `table` is."""
    if is_sparse(table):
        return type(table)(array)
    if not hasattr(table, "columns"):
        return array.copy()
    frame = type(table)(dict(zip(table.columns, array.T.copy(), strict=True)))
    if hasattr(table, "index") and len(table) == len(frame):  # pandas joins branches by it
        frame.index = table.index
    return frame


def rounded(table: Any) -> Any:
    """With float32 in place of float64; the table itself if it has none."""
    if hasattr(table, "select_dtypes"):
        wide = table.select_dtypes("float64").columns
        return table.astype(dict.fromkeys(wide, np.float32)) if len(wide) else table
    return table.astype(np.float32) if isinstance(table, np.ndarray) and table.dtype == np.float64 else table


def feature(table: Any, column: int) -> str:
    """Such as `feature 2 (“age”)`."""
    return f"feature {column}" + (f" (“{table.columns[column]}”)" if hasattr(table, "columns") else "")
