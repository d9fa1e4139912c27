"""The operators of classical machine learning, as scikit-learn's converter writes them."""

from onnxscope.provenance.call import Call, Dims, shape_of
from onnxscope.provenance.operators.indexing import in_range
from onnxscope.provenance.terms import Term, product


def _in_ml(operators: str) -> str:
    return " ".join(f"ai.onnx.ml::{name}" for name in operators.split())


def _rows(call: Call) -> Term:
    dims = call.shape(0)
    return dims[0] if len(dims) > 1 else Term(1, note="a vector is one sample")


@shape_of(_in_ml("Binarizer CategoryMapper Imputer LabelEncoder Normalizer Scaler"))
def same(call: Call) -> Dims:
    return call.shape(0)


@shape_of(
    _in_ml("""FeatureVectorizer LinearClassifier LinearRegressor SVMClassifier SVMRegressor TreeEnsemble
    TreeEnsembleClassifier TreeEnsembleRegressor ZipMap""")
)
def per_sample(call: Call) -> tuple[Dims, ...]:
    """One row for each sample. The attributes fix how many classes or targets a row has."""
    shapes = [call.recorded(slot) or () for slot in range(len(call.step.spec.outputs))]
    return tuple([_rows(call), *map(Term, shape[1:])] for shape in shapes)


@shape_of(_in_ml("ArrayFeatureExtractor"))
def extract(call: Call) -> Dims:
    in_range(call, 1, call.size(0, -1), f"the last axis of {call.value(0).name}")
    return [*(call.shape(0)[:-1] or [Term(1)]), product(call.shape(1))]


@shape_of(_in_ml("OneHotEncoder"))
def one_hot(call: Call) -> Dims:
    return [*call.shape(0), Term(len(call.attribute("cats_int64s") or call.attribute("cats_strings", [])))]
