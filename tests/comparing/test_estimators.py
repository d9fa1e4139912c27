"""scikit-learn's estimators and boosted trees as references."""

import pickle
import re

import numpy as np
import onnx
import pytest

import onnxscope

pytest.importorskip("skl2onnx")

from skl2onnx import to_onnx
from skl2onnx.common.data_types import StringTensorType
from sklearn.cluster import KMeans
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingClassifier, IsolationForest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

pytestmark = pytest.mark.filterwarnings("ignore")  # the converters' own

OPSETS = {"": 18, "ai.onnx.ml": 3}
X = np.random.default_rng(0).normal(3, 2, (120, 4)).astype("f")
TWO, THREE = (X[:, 0] > X[:, 1]).astype(int), np.array(["c", "a", "b"])[X[:, :3].argmax(1)]
SUMS = X @ [1.0, 2, 3, 4]


def converted(estimator, x=X, **options):
    return to_onnx(estimator, x[:1], target_opset=OPSETS, options=options or None)


def boosted(estimator, features=4):
    tools = pytest.importorskip("onnxmltools")
    types = [("X", tools.convert.common.data_types.FloatTensorType([None, features]))]
    convert = tools.convert_xgboost if "xgboost" in type(estimator).__module__ else tools.convert_lightgbm
    return convert(estimator, initial_types=types)


def spoiled(model, name, change):
    for attribute in (each for node in model.graph.node for each in node.attribute if each.name == name):
        attribute.CopyFrom(
            onnx.helper.make_attribute(name, change(onnx.helper.get_attribute_value(attribute)))
        )
    return model


def difference(model, inputs, estimator):
    report = onnxscope.check(model, inputs, reference=estimator)
    (finding,) = (each for each in report.findings if each.kind == "wrong-numbers")
    assert not re.search("torch|trac(e|ing)", str(report), re.IGNORECASE)
    return finding, "\n".join(finding.cause)


def assert_agrees(model, inputs, estimator):
    report = onnxscope.check(model, inputs, reference=estimator)
    compared = [each["name"] for each in report.to_dict()["agreement"]["outputs"] if each["agrees"]]
    assert (report.verdict, compared) == ("healthy", [output.name for output in model.graph.output])
    return report


@pytest.mark.parametrize(
    ("estimator", "y", "options"),
    [
        (LogisticRegression(), THREE, {}),
        (LogisticRegression(), TWO * 1.0, {"zipmap": False}),
        (SVC(), TWO, {}),
        (GridSearchCV(LogisticRegression(), {"C": [1, 2]}, cv=2), TWO, {}),
        (Ridge(), SUMS, {}),
        (Ridge(), np.c_[SUMS, TWO], {}),
        (PCA(2), None, {}),
        (KMeans(3, random_state=0), None, {}),
        (IsolationForest(n_estimators=2, random_state=0), None, {}),
    ],
    ids=lambda each: type(each).__name__,
)
def test_every_output_of_a_sound_conversion_agrees(estimator, y, options):
    assert_agrees(converted(estimator.fit(X, y), **options), X[:20], estimator)


def test_raw_scores_are_said_to_be_raw():
    estimator = LogisticRegression().fit(X, TWO)
    report = assert_agrees(converted(estimator, raw_scores=True), X[:20], estimator)
    assert any("compared with the raw scores" in remark for remark in report.remarks)


def nested():
    both = FeatureUnion([("reduce", PCA(2)), ("range", MinMaxScaler())])
    prepare = Pipeline([("scale", StandardScaler(copy=False)), ("both", both)])
    return Pipeline([("prepare", prepare), ("classify", LogisticRegression())]).fit(X.copy(), THREE)


@pytest.mark.parametrize(
    ("step", "attribute", "op"),
    [
        ("prepare__scale", "mean_", "Scaler"),
        ("prepare__both__reduce", "components_", "MatMul"),
        ("prepare__both__range", "min_", "Add"),
        ("classify", "coef_", "LinearClassifier"),
    ],
)
def test_the_step_that_has_changed_is_named_and_nothing_is_touched(step, attribute, op):
    pipeline = nested()
    model, changed = converted(pipeline), pipeline.get_params()[step]
    setattr(changed, attribute, getattr(changed, attribute)[..., ::-1] * 1.5)
    before, inputs = pickle.dumps(pipeline), X[:20].copy()
    finding, cause = difference(model, inputs, pipeline)
    assert (finding.module, finding.origin.op, finding.lesson) == (step, op, "")
    assert f"its {attribute} has numbers that the file lacks" in cause
    assert pickle.dumps(pipeline) == before and np.array_equal(inputs, X[:20])


def test_of_several_refitted_steps_the_first_is_named():
    pipeline = nested()
    model = converted(pipeline)
    assert difference(model, X[:20], pipeline.fit(X[60:].copy(), THREE[60:]))[0].module == "prepare__scale"


def test_a_step_that_the_converter_has_merged_into_the_next_is_not_blamed():
    pipeline = Pipeline([("scale", StandardScaler()), ("reduce", PCA(2)), ("fit", Ridge())]).fit(X, SUMS)
    merged, scale = PCA(2).fit(X), pipeline["scale"]
    merged.mean_, merged.components_ = scale.mean_, pipeline["reduce"].components_ / scale.scale_
    model = converted(Pipeline([("reduce", merged), ("fit", pipeline["fit"])]))
    assert_agrees(model, X[:20], pipeline)
    pipeline["fit"].coef_ *= 2
    assert difference(model, X[:20], pipeline)[0].module == "fit"


def test_a_scaler_that_is_merged_into_the_last_step_is_not_blamed():
    pipeline = Pipeline([("scale", StandardScaler()), ("fit", Ridge(0))]).fit(X, SUMS)
    model = converted(Ridge(0).fit(X, SUMS))
    assert_agrees(model, X[:20], pipeline)
    assert difference(model, X[:20], pipeline.fit(X, SUMS + X[:, 0]))[0].module == "fit"


def test_a_step_with_another_number_of_columns_is_named():
    pipeline = Pipeline([("scale", StandardScaler()), ("reduce", PCA(2)), ("fit", Ridge())]).fit(X, SUMS)
    model = converted(pipeline)
    finding, cause = difference(model, X[:20], pipeline.set_params(reduce__n_components=3).fit(X, SUMS))
    assert (finding.module, "gets [20,3], and in the file float32[20,2]" in cause) == ("reduce", True)


def test_a_scalers_magnified_rounding_does_not_hide_a_later_fault():
    x = X.astype(np.float64) + 1e5
    pipeline = Pipeline([("scale", StandardScaler()), ("reduce", PCA(2)), ("fit", Ridge())]).fit(x, SUMS)
    model = converted(pipeline)
    pipeline["fit"].coef_ *= 2
    assert difference(model, x[:20], pipeline)[0].module == "fit"


def test_the_rounding_of_large_sums_is_a_note():
    x = np.abs(X) * 20 + 400
    estimator = MultinomialNB().fit(x, TWO)
    report = onnxscope.check(converted(estimator), x, reference=estimator)
    assert (report.verdict, [each.rule for each in report.findings]) == ("healthy", ["rounding-flip"])
    assert "PyTorch" not in str(report)


def test_a_tie_between_two_classes_is_a_note():
    estimator = LogisticRegression().fit(X, TWO)
    estimator.coef_, estimator.intercept_ = np.zeros((1, 4)), np.array([1e-60])  # which float32 makes 0
    report = onnxscope.check(converted(estimator), X[:5], reference=estimator)
    assert (report.verdict, [each.rule for each in report.findings]) == ("healthy", ["rounding-flip"])


def test_a_dataframe_feeds_one_input_for_each_column():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame({"size (cm)": X[:, 0], "age": X[:, 1], "kind": THREE})
    branches = [("numbers", StandardScaler(), ["age", "size (cm)"]), ("kinds", OneHotEncoder(), ["kind"])]
    pipeline = Pipeline([("prepare", ColumnTransformer(branches)), ("fit", Ridge())]).fit(frame, SUMS)
    model = converted(pipeline, frame)
    assert_agrees(model, frame[:20], pipeline)
    finding, cause = difference(spoiled(model, "cats_strings", lambda cats: cats[::-1]), frame[:20], pipeline)
    assert (finding.module, finding.origin.op) == ("prepare__kinds", "OneHotEncoder")
    assert "same columns in another order: [2,1,0]" in cause


def test_a_word_that_the_file_does_not_know_is_named():
    texts, y = np.array(["good fine day", "bad day", "fine thing", "bad thing"], object), [1, 0, 1, 0]
    pipeline = Pipeline([("words", TfidfVectorizer()), ("classify", LogisticRegression())]).fit(texts, y)
    types, options = [("text", StringTensorType([None, 1]))], {TfidfVectorizer: {"locale": "C"}}
    model = to_onnx(pipeline, initial_types=types, target_opset=OPSETS, options=options)
    assert_agrees(model, texts[:, None], pipeline)
    finding, cause = difference(model, texts[:, None], pipeline.fit(texts + " new", y))
    assert (finding.module, finding.origin.op, "it knows 'new'" in cause) == (
        "words",
        "TfIdfVectorizer",
        True,
    )


def test_the_order_of_columns_that_is_advised_works():
    pipeline = make_pipeline(StandardScaler(), Ridge())
    model = converted(pipeline.fit(X[:, [1, 2, 0, 3]], SUMS))
    finding, _ = difference(model, X[:20], pipeline.fit(X, SUMS))
    assert finding.help.endswith("in the order [1,2,0,3]")


def test_a_wrong_base_score_is_one_offset_in_the_log_odds():
    estimator = GradientBoostingClassifier(n_estimators=4).fit(X, TWO)
    model = spoiled(converted(estimator), "base_values", lambda values: [each + 0.25 for each in values])
    finding, cause = difference(model, X[:40], estimator)
    assert (finding.module, finding.origin.op) == ("", "TreeEnsembleClassifier")
    assert "log-odds are off by the same 0.25" in cause


def test_classes_in_another_order_are_named():
    estimator = LogisticRegression().fit(X, THREE)
    model = spoiled(converted(estimator), "classlabels_strings", lambda labels: labels[::-1])
    assert "['c', 'b', 'a'], and classes_ is ['a', 'b', 'c']" in difference(model, X[:20], estimator)[1]


def test_a_split_that_rounding_after_a_scaler_flips_is_named():
    x = np.random.default_rng(0).integers(0, 40, (300, 3)).astype("f") * np.float32(0.37)
    pipeline = Pipeline([("scale", StandardScaler()), ("tree", DecisionTreeRegressor(random_state=0))])
    pipeline.fit(x[:60], np.sin(x[:60]).sum(1))
    finding, cause = difference(converted(pipeline, x), x, pipeline)
    row, feature, threshold = re.search(r"row (\d+), feature (\d): .* threshold (\S+),", cause).groups()
    tree, scaled = pipeline["tree"].tree_, pipeline["scale"].transform(x)[int(row), int(feature)]
    assert (finding.module, "float32 result for scale" in cause) == ("tree", True)
    assert np.abs(tree.threshold[tree.feature == int(feature)] - float(threshold)).min() < 2e-7
    assert abs(scaled - float(threshold)) < 3e-7


def test_inputs_that_are_rounded_across_a_threshold_are_named():
    lightgbm = pytest.importorskip("lightgbm")
    x = np.c_[np.zeros(40), np.repeat([0.1, 0.3], 20)]
    estimator = lightgbm.LGBMRegressor(n_estimators=1, min_child_samples=1, verbose=-1).fit(x, x[:, 1])
    threshold = estimator.booster_.dump_model()["tree_info"][0]["tree_structure"]["threshold"]
    below = float(np.nextafter(np.float32(threshold), np.float32(0)))
    model = spoiled(boosted(estimator, 2), "nodes_values", lambda values: [below] * len(values))
    finding, cause = difference(model, np.array([[0, 0.1], [0, threshold - 1e-12]]), estimator)
    assert "the two agree once the inputs are rounded to float32 (tried)" in cause
    assert re.search(rf"row 1, feature 1: .* threshold {threshold!r},", cause)
    assert finding.origin.op == "TreeEnsembleRegressor"


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_boosted_trees_and_their_boosters_agree(library):
    module = pytest.importorskip(library)
    kinds = [
        getattr(module, ("XGB" if library == "xgboost" else "LGBM") + each)
        for each in ("Classifier", "Regressor")
    ]
    for kind, y in zip(kinds, (TWO, SUMS), strict=True):
        estimator = kind(n_estimators=3, n_jobs=1, verbosity=0).fit(X, y)
        booster = estimator.get_booster() if library == "xgboost" else estimator.booster_
        for reference in (estimator, booster):
            assert_agrees(boosted(estimator), X[:20], reference)


def test_a_wrong_way_for_missing_values_is_named():
    xgboost = pytest.importorskip("xgboost")
    x = np.where(np.arange(120)[:, None] % 5 == [9, 9, 9, 0], np.nan, X)
    estimator = xgboost.XGBRegressor(n_estimators=3, n_jobs=1).fit(x, SUMS)
    model = spoiled(
        boosted(estimator), "nodes_missing_value_tracks_true", lambda ways: [1 - each for each in ways]
    )
    assert "with feature 3; the 24 rows without one agree" in difference(model, x[:30], estimator)[1]


def test_an_estimator_of_another_kind_is_an_error():
    with pytest.raises(onnxscope.OnnxscopeError, match="Nothing that the Ridge answers"):
        onnxscope.check(converted(LogisticRegression().fit(X, TWO)), X[:3], reference=Ridge().fit(X, SUMS))


def test_a_function_beside_a_converted_file_gets_zipmaps_table_and_no_lesson():
    estimator = LogisticRegression().fit(X, THREE)
    model = converted(estimator)
    assert_agrees(model, X[:20], lambda x: (estimator.predict(x), estimator.predict_proba(x)))
    finding, _ = difference(model, X[:20], lambda x: (estimator.predict(x), estimator.predict_proba(x) ** 2))
    assert finding.lesson == ""


@pytest.mark.parametrize(("given", "said"), [(Ridge(), "not fitted"), (Ridge, "got the class Ridge")])
def test_an_estimator_that_cannot_answer_is_an_error(given, said):
    with pytest.raises(onnxscope.OnnxscopeError, match=said):
        onnxscope.check(converted(Ridge().fit(X, SUMS)), X[:3], reference=given)


def test_a_step_that_only_the_file_has_is_not_blamed_on_the_last():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, THREE)
    finding, cause = difference(converted(pipeline), X, pipeline[-1])
    assert finding.origin.node == "Scaler" and "has no step" in cause and "fitted again" not in cause


def test_a_booster_of_xgboost_that_differs_is_reported():
    xgboost = pytest.importorskip("xgboost")
    short, long = (xgboost.XGBRegressor(n_estimators=n, n_jobs=1).fit(X, SUMS) for n in (2, 3))
    finding, _ = difference(boosted(short), X, long.get_booster())
    assert finding.module == ""


def test_the_maps_of_probabilities_stand_for_a_table():
    classifier = LogisticRegression().fit(X, THREE)
    model = converted(classifier)
    for reference in (classifier.predict_proba, converted(classifier, zipmap=False), model):
        report = onnxscope.check(model, X, reference=reference)
        assert report.verdict == "healthy"
        assert "output_probability" in [pair.value.name for pair in report.evidence.agreement.outputs]
    shifted = spoiled(converted(classifier), "intercepts", lambda old: [old[0] + 0.01, *old[1:]])
    (finding,) = onnxscope.check(shifted, X[:3], reference=model).findings
    assert finding.origin.node == "LinearClassifier" and "output_probability" in finding.message


def test_too_few_features_are_no_frozen_size():
    (finding,) = onnxscope.check(converted(LogisticRegression().fit(X, THREE)), X[:5, :3]).findings
    assert (finding.rule, finding.fix, finding.lesson) == ("feed-shape", None, "")
    assert finding.help == "axis 1 must be 4, not 3" and "was fitted on 4" in finding.also[0]


@pytest.mark.parametrize("zipped", [True, False])
def test_a_file_with_maps_is_held_against_one_with_a_table(zipped):
    classifier = LogisticRegression().fit(X, THREE)
    old = converted(classifier, zipmap=not zipped)
    new = spoiled(
        converted(classifier, zipmap=zipped), "coefficients", lambda c: [*c[:5], c[5] + 0.01, *c[6:]]
    )
    finding, cause = difference(new, X[:3], old)
    assert finding.origin.node == "LinearClassifier" and "its attribute coefficients[5] is" in cause
    assert "the outputs agree" not in str(onnxscope.compare(new, old, X[:3]))
