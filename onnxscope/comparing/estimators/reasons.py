"""Why a step of an estimator and the file part, as far as that can be read or seen."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
from onnx import AttributeProto, numpy_helper

from onnxscope.base import words
from onnxscope.base.claims import observed, possible
from onnxscope.base.tensors import Array
from onnxscope.comparing import measure
from onnxscope.comparing.estimators import tables
from onnxscope.comparing.estimators.sides import Sides
from onnxscope.comparing.estimators.stages import Stage
from onnxscope.comparing.records import Reason
from onnxscope.model.graph import text
from onnxscope.trace.steps import Step
from onnxscope.trace.trace import Trace

_AGAIN = (
    "convert the estimator again as it is now; if the difference stays, report it to the converter's makers"
)
REFITTED = Reason(
    possible("it may have been fitted again since the conversion, or be converted wrongly"), _AGAIN
)
MORE_DIGITS = "convert with double inputs, or centre such features before they are rounded to float32"
_CHECK_BASE = "compare the base score or the intercept on both sides"
# What converters copy into a file, as it is, negated or inverted.
_FITTED = (
    "mean_", "center_", "scale_", "min_", "statistics_", "idf_", "components_", "cluster_centers_",
    "coef_", "intercept_", "support_vectors_",
)  # fmt: skip
_SWITCHES = {"mean_": "with_mean"}
_LABELS = ("classlabels_ints", "classlabels_int64s", "classlabels_strings")
_BASES = ("base_values", "intercepts", "rho")
_ALL_ORDERS = 5  # columns; of more, only the usual mistakes are looked at
_MOST_ORDERS = 2000
_SAMPLE = 4  # rows, on which each order is screened
_FEWEST_ROWS = 3  # fewer may show a pattern by chance


def for_a_transformer(
    stage: Stage, ours: Array, theirs: Array, steps: list[Step], sides: Sides, trace: Trace
) -> list[Reason]:
    if not steps:
        return [Reason("the file has no node for this step", _AGAIN)]
    found = _reordered(ours, theirs, sides) or _magnified_rounding(stage, ours, theirs, sides)
    if found:
        return [found]
    lacking = words_that_the_file_lacks(stage, trace.steps) or _numbers_that_they_lack(stage, steps, trace)
    return [*filter(None, [lacking]), REFITTED]


def for_the_last(stage: Stage, steps: list[Step], sides: Sides, trace: Trace) -> list[Reason]:
    rows = sides.by_rows()
    found = rows and (
        _only_labels(sides)
        or _absent_entries(stage, sides)
        or _missing_values(stage, sides, sides.rows_apart(*rows))
        or _reordered(*rows, sides)
        or (stage.result is not None and _magnified_rounding(stage, *rows, sides))
    )
    if found:
        return [found]
    lacking = words_that_the_file_lacks(stage, trace.steps) or _numbers_that_they_lack(
        stage, trace.steps, trace
    )
    return offset(sides, steps) or [*filter(None, [lacking]), REFITTED]


def changed_afterwards(steps: list[Step], sides: Sides) -> Reason:
    return Reason(
        f"the file first computes what {sides.who} answers, and changes it from {steps[0].title} on",
        "do the same after the estimator, or take that out of the file",
    )


# What the file holds


def _numbers_that_they_lack(stage: Stage, steps: list[Step], trace: Trace) -> Reason | None:
    held = np.unique(np.abs(np.concatenate([np.zeros(1), np.ones(1), *_constants(steps, trace)])))
    names = []
    for name in _FITTED:
        numbers = vars(stage.estimator).get(name) if hasattr(stage.estimator, "__dict__") else None
        if isinstance(numbers, np.ndarray | float) and getattr(
            stage.estimator, _SWITCHES.get(name, ""), True
        ):
            with suppress(ValueError, TypeError):  # they are texts
                sizes = np.abs(np.asarray(numbers, float)).ravel()
                sizes = sizes[np.isfinite(sizes)]
                names += [name] * (not (_are_among(sizes, held) | _are_among(1 / sizes, held)).all())
    said = f"its {words.listing(names)} {'have' if names[1:] else 'has'} numbers that the file lacks there"
    return Reason(said) if names else None


def _constants(steps: Iterable[Step], trace: Trace) -> Iterator[Array]:
    for step in steps:
        for attribute in step.spec.proto.attribute:
            yield np.array([attribute.f, *attribute.floats])
            if attribute.type == AttributeProto.TENSOR and attribute.t.double_data:
                yield numpy_helper.to_array(attribute.t).ravel()
        for value in step.inputs:
            if value.is_literal and value.is_tensor and value.dtype.kind in "fiu":
                yield trace.read(value).ravel().astype(float)


def _are_among(numbers: Array, held: Array) -> Array:
    above = np.searchsorted(held, numbers).clip(1, len(held) - 1)
    gaps = np.minimum(np.abs(held[above] - numbers), np.abs(held[above - 1] - numbers))
    return np.asarray(
        np.isfinite(numbers) & (gaps <= 8 * measure.epsilon(np.dtype("f")) * np.maximum(numbers, 1e-6))
    )


def words_that_the_file_lacks(stage: Stage, steps: list[Step]) -> Reason | None:
    """Categories, or the words of a vocabulary."""
    lists = (each.strings for step in steps for each in step.spec.proto.attribute if each.strings)
    held = {text(each) for texts in lists for each in texts}
    categories = itertools.chain(*getattr(stage.estimator, "categories_", ()))
    terms = (word for term in getattr(stage.estimator, "vocabulary_", ()) for word in str(term).split(" "))
    is_of_words = getattr(stage.estimator, "analyzer", "") == "word"
    texts = dict.fromkeys(
        str(each) for each in (*categories, *(terms if is_of_words else ())) if isinstance(each, str)
    )
    lacking = [repr(each) for each in texts if each not in held]
    if not (lacking and held):
        return None
    return Reason(f"it knows {words.listing(lacking)}, which no node of the file lists", _AGAIN)


def other_classes(stage: Stage, steps: list[Step]) -> tuple[Step, Reason] | None:
    """The first node whose labels are of the classes' type, and are not they."""
    classes = getattr(stage.estimator, "classes_", None)
    if not isinstance(classes, np.ndarray) or classes.ndim != 1:
        return None
    for step, name in itertools.product(steps, _LABELS):
        labels = [text(each) if isinstance(each, bytes) else each for each in step.spec.attribute(name, [])]
        is_comparable = labels and isinstance(labels[0], str) == isinstance(classes[0], str)
        is_inner = labels == list(range(len(labels))) and step.op != "ZipMap"  # of one of several classifiers
        if is_comparable and not is_inner and labels != classes.tolist():
            ours, theirs = (words.shorten(repr(each), 80) for each in (labels, classes.tolist()))
            return step, Reason(f"{step.title} has the classes {ours}, and classes_ is {theirs}", _AGAIN)
    return None


# Columns


def _reordered(ours: Array, theirs: Array, sides: Sides) -> Reason | None:
    if ours.shape != theirs.shape or ours.ndim != 2 or len(ours) < _FEWEST_ROWS or ours.dtype == object:
        return None
    free, order = list(range(ours.shape[1])), []
    for column in ours.T:
        order.append(next((at for at in free if sides.are_near(column, theirs[:, at])), -1))
        if order[-1] < 0:
            return None
        free.remove(order[-1])
    if order == sorted(order):
        return None
    return Reason(f"the file has the same columns in another order: {_shown(order)}", _AGAIN)


def _shown(order: Iterable[int]) -> str:
    return words.shorten(words.brackets(order), 120)


def columns_in_another_order(sides: Sides) -> Reason | None:
    """One call of the estimator screens all orders, on a few rows that differ."""
    given, rows = tables.as_array(sides.table), sides.by_rows()
    if rows is None or given.ndim != 2 or given.dtype.kind not in "iuf" or len(given) != len(rows[0]):
        return None
    sample = np.flatnonzero(sides.rows_apart(*rows))[:_SAMPLE]
    names = [str(name) for name in getattr(sides.table, "columns", ())]
    orders = list(
        itertools.islice(_orders(given.shape[1], names), min(_MOST_ORDERS, 2**20 // given.shape[1]))
    )
    if not (orders and len(sample) >= _FEWEST_ROWS):
        return None
    stacked = np.concatenate([given[sample][:, order] for order in orders])
    found = sides.asked(sides.estimator, tables.like(sides.table, stacked), sides.telling)
    if found is None:
        return None
    screened = zip(orders, found.reshape(len(orders), len(sample), -1), strict=True)
    for order in itertools.islice(
        (order for order, each in screened if sides.are_near(rows[0][sample], each)), 8
    ):
        if sides.agree(sides.estimator, tables.like(sides.table, given[:, order])):
            back = np.argsort(order).tolist()
            listed = words.shorten(", ".join(names[at] for at in back), 120) if names else _shown(back)
            said = (
                f"the columns are in another order: the two agree if {sides.who} gets X[:, {_shown(order)}]"
            )
            return Reason(
                observed(said, order), f"feed the file the columns in the order {listed}", is_complete=True
            )
    return None


def _orders(count: int, names: list[str]) -> Iterator[list[int]]:
    """The fewest changes first."""
    same = list(range(count))
    if names:
        by_name = sorted(same, key=names.__getitem__)
        yield from (order for order in (by_name, np.argsort(by_name).tolist()) if order != same)
    if count > 2:
        yield from (same[::-1], [*same[1:], 0], [same[-1], *same[:-1]])
    for one, other in sorted(itertools.combinations(same[:256], 2), key=lambda pair: pair[1] - pair[0]):
        yield [other if at == one else one if at == other else at for at in same]
    if count <= _ALL_ORDERS + 1:
        yield from map(list, itertools.islice(itertools.permutations(same), 1, None))


# Patterns in the differences


def _magnified_rounding(stage: Stage, ours: Array, theirs: Array, sides: Sides) -> Reason | None:
    """As when a scaler takes a large mean from numbers that hardly vary."""
    given = tables.as_array(stage.table)
    if given.dtype.kind != "f" or ours.shape != theirs.shape or ours.dtype == object:
        return None
    with suppress(Exception):  # the step is the user's own code
        moved = given.astype(np.float64) * (1 + measure.epsilon(given.dtype))
        other = tables.as_array(stage.estimator.transform(tables.like(stage.table, moved)))
        if (np.abs(ours - theirs) <= 2 * np.abs(other - theirs).max(0) + 1e-6 * np.abs(theirs)).all():
            said = "its result moves as much if its inputs change in the last bit of a float32"
            return Reason(observed(said, other), MORE_DIGITS)
    return None


def _only_labels(sides: Sides) -> Reason | None:
    scores = [name for name, answer in sides.taken.items() if answer.role == "scores"]
    if not scores or measure.is_float(sides.outputs[sides.telling]):
        return None
    return Reason(
        f"{scores[0]} agrees, so the labels are named or chosen in another way",
        "see whether the estimator has a threshold of its own, and choose the labels from the scores",
    )


def _absent_entries(stage: Stage, sides: Sides) -> Reason | None:
    if not (tables.is_sparse(stage.table) and sides.agree(stage.estimator, stage.table.toarray())):
        return None
    return Reason(
        observed(
            "the two agree if this step gets its sparse table as a dense one, as the file does", stage.table
        ),
        "an absent entry is missing for this step, and 0 for the file: make the table dense before fitting",
    )


def _missing_values(stage: Stage, sides: Sides, apart: Array) -> Reason | None:
    given = tables.as_array(stage.table)
    if given.ndim != 2 or given.dtype.kind != "f" or len(given) != len(apart) or not apart.any():
        return None
    marker = getattr(stage.estimator, "missing", None)
    missing = np.isnan(given) | (given == marker if isinstance(marker, int | float) else False)
    whole = int((~missing.any(1)).sum())
    if not (whole >= _FEWEST_ROWS and missing[apart].any(1).all()):
        return None
    row = int(apart.argmax())
    features = words.listing(
        [tables.feature(stage.table, at) for at in np.flatnonzero(missing[row]).tolist()], 3
    )
    said = (
        f"only rows with a missing value differ, as row {row} with {features}; "
        f"the {whole:,} rows without one agree"
    )
    return Reason(
        said,
        "see which way the file sends a missing value (nodes_missing_value_tracks_true in a tree), "
        "or fill them in before the model",
    )


def offset(sides: Sides, steps: list[Step]) -> list[Reason]:
    """One difference in all rows, as a wrong base score or intercept makes."""
    rows = sides.by_rows()
    if rows is None or not all(map(measure.is_float, rows)) or len(np.unique(rows[1], axis=0)) < _FEWEST_ROWS:
        return []
    ours, theirs = (each.astype(np.float64) for each in rows)
    how = _constant_gap(ours, theirs, sides.taken[sides.telling].method == "predict_proba", sides)
    if not how:
        return []
    if " times " in how:
        return [Reason(f"in all {len(ours):,} rows, {how}", _AGAIN if steps else "")]
    bases = [(step, name, step.spec.attribute(name)) for step in steps for name in _BASES]
    held = [f"; its {step.op} has {name} {_numbers(numbers)}" for step, name, numbers in bases if numbers]
    return [
        Reason(
            f"in all {len(ours):,} rows, {how}{''.join(held[:1])}",
            f"{_CHECK_BASE}; {_AGAIN}" if steps else "",
        )
    ]


def _constant_gap(ours: Array, theirs: Array, are_shares: bool, sides: Sides) -> str:
    """Each guess is made on the rows' median, and must then give every row."""
    if are_shares:
        factors = np.nanmedian((ours / ours[:, :1]) / (theirs / theirs[:, :1]), 0)
        moved = theirs * factors
        if ours.shape[1] > 1 and sides.are_near(ours, moved / moved.sum(1, keepdims=True)):
            return f"the file's log-odds are off by the same {_numbers(np.log(factors[1:]))}"
        return _scaled_odds(ours, theirs, sides)
    gaps, factors = np.median(ours - theirs, 0), np.nanmedian(ours / theirs, 0)
    if sides.are_near(ours, theirs + gaps) and np.ptp(ours - theirs, axis=0).max() < np.abs(gaps).max() / 10:
        return f"the file's answer is off by the same {_numbers(gaps)}"
    if sides.are_near(ours, theirs * factors):
        return f"the file's answer is {_numbers(factors)} times that of {sides.who}"
    return ""


def _scaled_odds(ours: Array, theirs: Array, sides: Sides) -> str:
    factor = np.nanmedian(np.log(ours[:, 1:] / ours[:, :1]) / np.log(theirs[:, 1:] / theirs[:, :1]))
    moved = theirs**factor
    if not sides.are_near(ours, moved / moved.sum(1, keepdims=True)):
        return ""
    return f"the file's log-odds are {factor:.3g} times those of {sides.who}"


def _numbers(numbers: Iterable[float]) -> str:
    return words.listing([f"{number:.5g}" for number in numbers], 6)
