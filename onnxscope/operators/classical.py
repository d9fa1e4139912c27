"""The operators of classical machine learning, as scikit-learn's converter writes them."""

import difflib
import math
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxscope.base import words
from onnxscope.base.tensors import Array
from onnxscope.model.graph import Node, text
from onnxscope.operators.call import Call, Dims, element_at, element_of, shape_of
from onnxscope.operators.demands import need
from onnxscope.operators.indexing import in_range
from onnxscope.operators.terms import Ref, Relation, Term, product

ENCODERS = "ai.onnx.ml::OneHotEncoder ai.onnx.ml::LabelEncoder ai.onnx.ml::CategoryMapper"
_KEYS = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "keys_floats", "classes_strings")
COLUMNS_ADVICE = (
    "give it the columns that the model was fitted on, in their order, with a row for each sample"
)


def known(node: Node, strings: bool | None = None) -> list[Any]:
    """An encoder's categories. A CategoryMapper has two lists, so `strings` says which kind is asked for."""
    lists = [node.attribute(name) for name in _KEYS]
    if isinstance(tensor := node.attribute("keys_tensor"), TensorProto):
        lists.append(numpy_helper.to_array(tensor).ravel().tolist())
    for given in lists:
        if isinstance(given, list) and given and strings in (None, isinstance(given[0], bytes | str)):
            return [text(key) if isinstance(key, bytes) else key for key in given]
    return []


def known_for(node: Node, values: Array) -> list[Any]:
    return known(node, values.dtype.kind in "OU")


def unknown(node: Node, values: Array) -> Array:
    """A mask of the values that are no category. A OneHotEncoder cuts floats to integers first."""
    keys = known_for(node, values)
    if values.dtype.kind in "OU":
        names = set(keys)
        return np.array([value not in names for value in values.flat], bool).reshape(values.shape)
    if values.dtype.kind != "f":
        return ~np.isin(values, keys)
    if node.op == "OneHotEncoder":
        values = np.trunc(values)
    return np.asarray(~(np.isin(values, keys) | (np.isnan(values) & np.isnan(keys).any())))


def nearest(given: Any, known: list[Any]) -> list[Any]:
    """The category that is most like a value, in a list that is empty if none is much like it."""
    if isinstance(given, str):
        plain = {key.strip().casefold(): key for key in known}
        return [plain[key] for key in difflib.get_close_matches(given.strip().casefold(), plain, n=1)]
    return sorted(known, key=lambda key: abs(key - given))[:1] if math.isfinite(given) else []


def _in_ml(operators: str) -> str:
    return " ".join(f"ai.onnx.ml::{name}" for name in operators.split())


def _rows(call: Call) -> Term:
    dims = call.shape(0)
    return dims[0] if len(dims) > 1 else Term(1, note="a vector is one sample")


def features(call: Call) -> Term:
    return call.size(0, 1 if len(call.shape(0)) > 1 else 0)


def _need_features(call: Call, relation: Relation, fitted: int, why: str) -> None:
    data, given = call.value(0), features(call)
    if len(data.shape) == 1 and call.op.startswith("Tree"):
        given, why = Term(1, also=(Ref("data", data),)), f"{why}, and it takes a vector as one feature"
    wanted = f"at least {fitted}" if relation == ">=" else fitted
    text = f"got {words.count(given.number, 'feature')} in {data.name} {data.label}, and needs {wanted}"
    need(call, given, relation, fitted, text, why, COLUMNS_ADVICE)


@shape_of(_in_ml("FeatureVectorizer"))
def _per_sample(call: Call) -> tuple[Dims, ...]:
    """One row for each sample. The attributes fix how many classes or targets a row has."""
    shapes = [call.recorded(slot) or () for slot in range(len(call.step.spec.outputs))]
    return tuple([_rows(call), *map(Term, shape[1:])] for shape in shapes)


@shape_of(_in_ml("Binarizer CategoryMapper Imputer LabelEncoder"))
def same(call: Call) -> Dims:
    return call.shape(0)


@shape_of(_in_ml("Normalizer"))
def normalize(call: Call) -> Dims:
    call.need_ranks(0, 1, 2)
    return call.shape(0)


@shape_of(_in_ml("Scaler"))
def scale(call: Call) -> Dims:
    call.need_ranks(0, 1)
    if (count := len(call.attribute("scale", []))) > 1:
        _need_features(call, "==", count, f"it has a scale and an offset for each of {count} features")
    return call.shape(0)


def fitted_features(call: Call) -> int | None:
    """How many coefficients a linear model has for each of its scores."""
    count = len(call.attribute("coefficients", []))
    is_regressor = call.op == "LinearRegressor"
    scores = call.attribute("targets", 1) if is_regressor else len(call.attribute("intercepts", []))
    return count // scores if scores > 0 and count % scores == 0 else None


@shape_of(_in_ml("LinearClassifier LinearRegressor"))
def linear(call: Call) -> tuple[Dims, ...]:
    call.need_ranks(0, 1, 2)
    if (fitted := fitted_features(call)) is not None:
        _need_features(call, "<=", fitted, f"it has {words.count(fitted, 'coefficient')} for each score")
    return _per_sample(call)


@shape_of(_in_ml("SVMClassifier SVMRegressor"))
def support_vectors(call: Call) -> tuple[Dims, ...]:
    call.need_ranks(0, 1, 2)
    vectors = call.attribute("n_supports", 0) or sum(call.attribute("vectors_per_class", []))
    if vectors > 0:
        width = len(call.attribute("support_vectors", [])) // vectors
        _need_features(call, "==", width, f"each of its support vectors has {width} features")
    return _per_sample(call)


@shape_of(_in_ml("TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor"))
def trees(call: Call) -> tuple[Dims, ...]:
    call.need_ranks(0, 1, 2)
    if asked := call.attribute("nodes_featureids", []):
        _need_features(call, ">=", max(asked) + 1, f"its trees read columns up to number {max(asked)}")
    return _per_sample(call)


@shape_of(_in_ml("ZipMap"))
def zip_map(call: Call) -> tuple[Dims, ...]:
    call.need_ranks(0, 1, 2)
    labels = len(call.attribute("classlabels_int64s") or call.attribute("classlabels_strings", []))
    scores = call.size(0, -1)
    text = f"got {words.count(scores.number, 'score')} for each sample, and has {labels} class labels"
    need(call, scores, "==", labels, text, advice="give it one label for each class, or remove the ZipMap")
    return _per_sample(call)


@shape_of(_in_ml("CastMap DictVectorizer"))
def from_map(call: Call) -> Dims:
    recorded = call.recorded() or ()
    return [Term(size, note="a map is one sample, and the attributes fix its width") for size in recorded]


@shape_of(_in_ml("ArrayFeatureExtractor"))
def extract(call: Call) -> Dims:
    in_range(call, 1, call.size(0, -1), f"the last axis of {call.value(0).name}", from_end=False)
    return [*(call.shape(0)[:-1] or [Term(1)]), product(call.shape(1))]


@element_of(_in_ml("ArrayFeatureExtractor"))
def extracted_element(call: Call, position: tuple[int, ...], slot: int) -> Term:
    index = call.element(1, position[-1])
    return element_at(call, 0, [*position[:-1], call.pin(index)]).but(also=tuple(index.operands))


@shape_of(_in_ml("OneHotEncoder"))
def one_hot(call: Call) -> Dims:
    names = known(call.step.spec)
    if not call.attribute("zeros", 1):
        count = int(np.sum(unknown(call.step.spec, call.array(0))))
        strays = Term(count, how="data", also=(Ref("data", call.value(0)),))
        need(call, strays, "==", 0, f"got {words.count(count, 'value')} outside its categories")
    return [*call.shape(0), Term(len(names))]
