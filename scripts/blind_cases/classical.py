"""Faults in scikit-learn models, converted by skl2onnx to ai.onnx.ml operators."""

import numpy as np
import onnx
from case import EXPORT_AGAIN, TRACING, Built, Case, number
from skl2onnx import convert_sklearn
from skl2onnx.common.data_types import FloatTensorType
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from tools import normal


def convert(estimator: BaseEstimator, name: str, width: int | None) -> onnx.ModelProto:
    types = [(name, FloatTensorType([None, width]))]
    return convert_sklearn(estimator, "pipeline", types, target_opset={"": 17, "ai.onnx.ml": 3})


def open_width(model: onnx.ModelProto) -> onnx.ModelProto:
    """Leave the number of columns undeclared, so that the runtime does not check it at the input."""
    model.graph.input[0].type.tensor_type.shape.dim[1].Clear()
    return model


def forest() -> Built:
    rows = normal(80, 14)
    fitted = RandomForestRegressor(3, max_depth=3, random_state=0).fit(rows, rows[:, 2] + 2 * rows[:, 13])
    return Built(convert(fitted, "float_input", 9), {"float_input": normal(4, 9)})


def scaler() -> Built:
    rows = normal(80, 11)
    fitted = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, (rows[:, 0] > 0).astype(int))
    good = normal(5, 11)
    with_ids = np.hstack([np.arange(1001, 1006, dtype=np.float32)[:, None], good])
    return Built(open_width(convert(fitted, "customers", 11)), {"customers": with_ids}, {"customers": good})


def selector() -> Built:
    rows = normal(80, 20)
    target = rows[:, 2] + rows[:, 7] + rows[:, 17]
    fitted = make_pipeline(SelectKBest(f_regression, k=3), Ridge()).fit(rows, target)
    good = normal(4, 20)
    return Built(open_width(convert(fitted, "dummies", 20)), {"dummies": good[:, :15]}, {"dummies": good})


def imputer() -> Built:
    rows = normal(80, 6)
    target = rows.sum(axis=1)
    rows[::7, 4] = -999
    fitted = make_pipeline(SimpleImputer(missing_values=-999.0), StandardScaler(), Ridge()).fit(rows, target)
    bad, good = normal(5, 6), normal(5, 6)
    bad[3, 4], good[3, 4] = np.nan, -999
    return Built(convert(fitted, "readings", 6), {"readings": bad}, {"readings": good})


CASES = [
    Case(
        name="forest-declared-too-few-features",
        build=forest,
        title="A forest fitted on 14 features is converted with an input of 9",
        source="https://github.com/microsoft/onnxruntime/issues/16695",
        exporter="skl2onnx",
        kind="index-out-of-range",
        runtime="run-error",
        failing="TreeEnsembleRegressor",
        origin="TreeEnsembleRegressor",
        other_origins=(None,),
        explanation="The trees read feature 13, so they need 14 columns, and float_input is declared with 9. "
        "No feed can work: the runtime refuses a wider one. Convert again with the width of the fitted data.",
        says=(f"{number(13)}|{number(14)}", number(9), "float_input", r"(?i)declar|convert|initial_types"),
        never_says=(TRACING, r"(?i)token|vocabulary"),
    ),
    Case(
        name="scaler-fed-id-column",
        build=scaler,
        title="The table still has its id column when it reaches the Scaler",
        exporter="skl2onnx, with the input's width undeclared",
        kind="shape-mismatch",
        runtime="run-error",
        failing="Scaler",
        other_origins=("Scaler",),
        inputs=("customers",),
        explanation="customers has 12 columns, the first of them row ids, and the Scaler has 11 offsets and "
        "scales. The runtime's message gives only the 12. Feed the 11 columns that were fitted.",
        says=("customers", number(12), number(11)),
        never_says=(TRACING, EXPORT_AGAIN),
    ),
    Case(
        name="selected-column-beyond-table",
        build=selector,
        title="One-hot columns made from a small batch are fewer than those that were fitted",
        exporter="skl2onnx, with the input's width undeclared",
        kind="index-out-of-range",
        runtime="run-error",
        failing="ArrayFeatureExtractor",
        origin="ArrayFeatureExtractor",
        other_origins=(None,),
        inputs=("dummies",),
        explanation="The selector keeps columns 2, 7 and 17, and dummies has 15. It needs at least 18, and "
        "was fitted on 20. Feed the fitted columns. The stored indices are right and must not be clamped.",
        says=("dummies", number(17), number(15), r"(?i)column|feature(?!Extractor)|axis 1|shape\[1\]"),
        never_says=(TRACING, r"(?i)token|vocabulary|\bclamp"),
    ),
    Case(
        name="imputer-knows-another-marker",
        build=imputer,
        title="The imputer replaces -999, and the missing value comes as NaN",
        exporter="skl2onnx",
        kind="non-finite",
        runtime="ok",
        other_origins=("Imputer",),
        inputs=("readings",),
        explanation="readings[3,4] is NaN. The Imputer replaces only -999, so the NaN passes it and the "
        "prediction for row 3 is NaN. Mark missing values as -999, or fit with missing_values=np.nan.",
        says=("readings", "NaN", "-999"),
        never_says=(r"(?i)overflow|epsilon|divi(des|sion) by (0|zero)",),
    ),
]
