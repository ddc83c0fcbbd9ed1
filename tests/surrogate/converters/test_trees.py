"""Tree models of each library, compared with that library's own `predict`."""

import itertools

import lightgbm as lgb
import numpy as np
import onnxruntime
import pandas as pd
import pyomo.environ as pyo
import pytest
import xgboost as xgb
from skl2onnx import to_onnx
from sklearn import ensemble, tree
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import thalweg as tw
import thalweg.minlp.pyomo_plugin
from thalweg import graph
from thalweg.support.errors import InputError
from thalweg.surrogate.converters.trees.model import convert_thresholds

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")

RNG = np.random.default_rng(0)
X = RNG.integers(-6, 7, (300, 2)) / 10  # gridded, so that thresholds fall on round numbers
Y = 3 + np.sin(4 * X[:, 0]) + X[:, 0] * X[:, 1] + 0.1 * RNG.normal(size=300)
TARGETS = {
    "real": Y,
    "two_outputs": np.c_[Y, X[:, 1] - Y],
    "binary": (Y > 3.2).astype(int),
    "three_classes": np.digitize(Y, [2.6, 3.4]),
}
LGB = {"n_estimators": 4, "num_leaves": 6, "n_jobs": 1, "verbose": -1}
XGB = {"n_estimators": 4, "max_depth": 3, "n_jobs": 1}
FOREST = {"n_estimators": 3, "max_depth": 4, "random_state": 0}
HISTOGRAM = {"max_iter": 4, "max_leaf_nodes": 6}

MODELS = [
    (tree.DecisionTreeRegressor(max_depth=5), "two_outputs"),
    (tree.ExtraTreeClassifier(max_depth=5, random_state=0), "three_classes"),
    (ensemble.RandomForestRegressor(**FOREST), "real"),
    (ensemble.RandomForestClassifier(**FOREST), "binary"),
    (ensemble.ExtraTreesRegressor(**FOREST), "real"),
    (ensemble.ExtraTreesClassifier(**FOREST), "three_classes"),
    (ensemble.GradientBoostingRegressor(**FOREST, loss="huber"), "real"),
    (ensemble.GradientBoostingClassifier(**FOREST, loss="exponential"), "binary"),
    (ensemble.GradientBoostingClassifier(**FOREST, init="zero"), "three_classes"),
    (ensemble.HistGradientBoostingRegressor(**HISTOGRAM, loss="poisson"), "real"),
    (ensemble.HistGradientBoostingClassifier(**HISTOGRAM), "binary"),
    (ensemble.HistGradientBoostingClassifier(**HISTOGRAM), "three_classes"),
    (lgb.LGBMRegressor(**LGB), "real"),
    (lgb.LGBMRegressor(**LGB, reg_sqrt=True), "real"),
    (lgb.LGBMRegressor(**LGB, objective="tweedie"), "real"),
    (lgb.LGBMRegressor(**LGB, objective="cross_entropy_lambda"), "binary"),
    (lgb.LGBMRegressor(**LGB, boosting_type="rf", subsample=0.5, subsample_freq=1), "real"),
    (lgb.LGBMRegressor(**LGB, min_child_samples=1000), "real"),  # no split
    (lgb.LGBMClassifier(**LGB, sigmoid=0.7), "binary"),
    (lgb.LGBMClassifier(**LGB), "three_classes"),
    (lgb.LGBMClassifier(**LGB, objective="multiclassova"), "three_classes"),
    (xgb.XGBRegressor(**XGB), "two_outputs"),
    (xgb.XGBRegressor(**XGB, multi_strategy="multi_output_tree"), "two_outputs"),
    (xgb.XGBRegressor(**XGB, objective="reg:gamma", booster="dart", rate_drop=0.5), "real"),
    (xgb.XGBRegressor(**XGB, objective="reg:quantileerror", quantile_alpha=0.8), "real"),
    (xgb.XGBRegressor(**XGB, objective="binary:logitraw"), "binary"),
    (xgb.XGBRFRegressor(**XGB), "real"),
    (xgb.XGBRegressor(**XGB, tree_method="exact", gamma=1), "real"),  # has deleted nodes
    (xgb.XGBClassifier(**XGB), "binary"),
    (xgb.XGBClassifier(**XGB, objective="multi:softmax"), "three_classes"),
    (make_pipeline(StandardScaler(), ensemble.HistGradientBoostingRegressor(**HISTOGRAM)), "real"),
    (make_pipeline(MinMaxScaler(clip=True), xgb.XGBRegressor(**XGB)), "real"),
]


def predict(model, rows):
    outputs = model.predict_proba(rows) if is_classifier(model) else model.predict(rows)
    return np.reshape(outputs, (len(rows), -1))


def evaluate_embedding(model, rows):
    x = graph.variable("x", np.shape(rows))
    return graph.evaluate_graph([tw.embed(model, x)], {x: rows})[0].reshape(len(rows), -1)


@pytest.mark.parametrize(("model", "target"), MODELS, ids=lambda value: type(value).__name__)
def test_optimum_agrees_with_predict(model, target):
    model = clone(model).fit(X, TARGETS[target])
    values = np.arange(-14, 15) / 20
    grid = np.array(list(itertools.product(values, values)))
    rows = np.vstack([grid, np.nextafter(grid, 1), grid * (1 - 3e-8), grid * (1 + 3e-8)])
    expected = predict(model, rows)
    np.testing.assert_allclose(evaluate_embedding(model, rows), expected, rtol=2e-6, atol=1e-6)

    problem = tw.Problem()
    x = problem.continuous("x", -1, 1, 2)
    # The cost on x[0] moves the optimum to the edge of its leaves.
    problem.maximize(tw.embed(model, x).reshape(-1)[-1] + 0.01 * x[0])
    result = problem.solve(gap=1e-7)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(
        predict(model, [result[x]])[0, -1] + 0.01 * result[x][0], abs=3e-6
    )
    assert result.objective >= (expected[:, -1] + 0.01 * rows[:, 0]).max() - 3e-6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("is_strict", [False, True])
def test_converted_threshold_is_the_last_float_that_goes_left(dtype, is_strict):
    thresholds = np.concatenate(
        [RNG.normal(size=99), RNG.normal(size=99).astype(np.float32), [0, 1, -2, 1e-40]]
    )
    compare = np.less if is_strict else np.less_equal
    converted = convert_thresholds(thresholds, dtype, is_strict)
    assert compare(converted.astype(dtype), thresholds).all()
    assert not compare(np.nextafter(converted, np.inf).astype(dtype), thresholds).any()


def test_boosters_and_early_stopping():
    validation = X[:50], RNG.normal(3, size=50)
    lightgbm_model = lgb.train(
        {"verbose": -1, "num_threads": 1, "early_stopping_round": 3},
        lgb.Dataset(X, Y),
        30,
        valid_sets=[lgb.Dataset(*validation)],
        keep_training_booster=True,
    )
    xgboost_model = xgb.XGBRegressor(n_estimators=30, early_stopping_rounds=3, n_jobs=1)
    booster = xgboost_model.fit(X, Y, eval_set=[validation], verbose=False).get_booster()
    assert lightgbm_model.best_iteration < lightgbm_model.num_trees()
    assert xgboost_model.best_iteration + 1 < booster.num_boosted_rounds()
    for model, expected in (
        (lightgbm_model, lightgbm_model.predict(X)),
        (xgboost_model, xgboost_model.predict(X)),
        (booster, booster.predict(xgb.DMatrix(X))),
    ):
        np.testing.assert_allclose(evaluate_embedding(model, X)[:, 0], expected, rtol=2e-6)


LABELS = ["east", "north", "south", "up", "west"]
CODES = RNG.integers(0, 5, 300)
CATEGORY_TARGET = Y + np.array([0.5, -1, 1, -0.5, 0.2])[CODES] * (1 + X[:, 0])
CATEGORICAL_MODELS = [
    lgb.LGBMRegressor(**LGB, min_data_per_group=5, cat_smooth=1),
    xgb.XGBRegressor(**XGB, enable_categorical=True),
    ensemble.HistGradientBoostingRegressor(**HISTOGRAM),
    make_pipeline(
        make_column_transformer((OneHotEncoder(), ["burner"]), remainder=StandardScaler()),
        ensemble.RandomForestRegressor(**FOREST),
    ),
]


def build_frame(feed, labels, categories=LABELS):
    return pd.DataFrame({"feed rate": feed, "burner": pd.Categorical(labels, categories)})


@pytest.mark.parametrize("model", CATEGORICAL_MODELS, ids=lambda model: type(model).__name__)
def test_categorical_input_by_label(model):
    model = clone(model).fit(build_frame(X[:, 0], np.array(LABELS)[CODES]), CATEGORY_TARGET)
    candidates = build_frame(*zip(*itertools.product(np.arange(-6, 7) / 10, LABELS), strict=True))
    predictions = model.predict(candidates)
    for allowed_labels in LABELS, ["east", "up"]:
        problem = tw.Problem()
        feed, choices = problem.continuous("feed", -0.6, 0.6), problem.binary("choices", len(allowed_labels))
        problem.require(choices.sum() == 1)
        burner = dict(zip(allowed_labels, choices, strict=True))
        problem.maximize(tw.embed(model, {"feed rate": feed, "burner": burner}))
        result = problem.solve()
        best_row = build_frame([result[feed]], [allowed_labels[result[choices].argmax()]])
        assert result.status == "optimal"
        assert result.objective == pytest.approx(model.predict(best_row)[0])
        assert result.objective == pytest.approx(predictions[candidates.burner.isin(allowed_labels)].max())
    fixed = tw.embed(model, {"feed rate": 0.3, "burner": "west"})
    assert graph.evaluate_graph([fixed])[0] == pytest.approx(model.predict(build_frame([0.3], ["west"]))[0])
    with pytest.raises(InputError, match="no category 'down'"):
        tw.embed(model, {"feed rate": 0.3, "burner": "down"})
    with pytest.raises(InputError, match="dict from labels to binar"):
        tw.embed(model, {"feed rate": 0.3, "burner": feed})


@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "sklearn"])
def test_categorical_input_as_an_integer_variable(library):
    rows = np.c_[X[:, 0], np.array([0, 2, 3, 7, 40])[CODES]]
    if library == "lightgbm":
        model = clone(CATEGORICAL_MODELS[0]).fit(rows, CATEGORY_TARGET, categorical_feature=[1])
    elif library == "xgboost":
        model = xgb.XGBRegressor(**XGB, enable_categorical=True, feature_types=["q", "c"]).fit(
            rows, CATEGORY_TARGET
        )
    else:
        model = ensemble.HistGradientBoostingRegressor(**HISTOGRAM, categorical_features=[1]).fit(
            rows, CATEGORY_TARGET
        )
    candidates = np.array(list(itertools.product(np.arange(-6, 7) / 10, range(-2, 45))))
    np.testing.assert_allclose(evaluate_embedding(model, candidates), predict(model, candidates), rtol=2e-6)
    for method in "auto", "bb":
        problem = tw.Problem()
        feed, code = problem.continuous("feed", -0.6, 0.6), problem.integer("code", -2, 44)
        problem.minimize(tw.embed(model, [feed, code]) - 0.02 * code)
        expected = (model.predict(candidates) - 0.02 * candidates[:, 1]).min()
        assert problem.solve(method=method).objective == pytest.approx(expected)
    problem.minimize(tw.embed(model, [feed, feed]))
    with pytest.raises(InputError, match="Input 1 of a tree model is categorical"):
        problem.solve()


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (ensemble.RandomForestRegressor(**FOREST), "two_outputs"),
        (ensemble.RandomForestClassifier(**FOREST), "binary"),
        (ensemble.GradientBoostingRegressor(**FOREST), "real"),
        (ensemble.GradientBoostingClassifier(**FOREST), "binary"),
        (ensemble.GradientBoostingClassifier(**FOREST), "three_classes"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_onnx_export_agrees_with_onnxruntime(model, target):
    model = clone(model).fit(X, TARGETS[target])
    exported = to_onnx(
        model, X[:1].astype(np.float32), options={"zipmap": False} if is_classifier(model) else None
    )
    values = np.arange(-14, 15) / 20
    grid = np.array(list(itertools.product(values, values)))
    rows = np.vstack([grid, grid * (1 - 3e-8), grid * (1 + 3e-8)])
    (tree_node,) = (node for node in exported.graph.node if node.op_type.startswith("TreeEnsemble"))
    (modes,) = (attribute.strings for attribute in tree_node.attribute if attribute.name == "nodes_modes")
    for mode in b"BRANCH_LEQ", b"BRANCH_LT", b"BRANCH_GT", b"BRANCH_GTE":
        modes[:] = [entry if entry == b"LEAF" else mode for entry in modes]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(exported.SerializeToString(), options)
        expected = session.run(None, {"X": rows.astype(np.float32)})[-1]
        np.testing.assert_allclose(evaluate_embedding(exported, rows), expected, rtol=1e-5, atol=1e-6)


def test_onnx_trees_after_a_scaler_are_refused():
    model = make_pipeline(StandardScaler(), tree.DecisionTreeRegressor(max_depth=2)).fit(X, Y)
    with pytest.raises(InputError, match="TreeEnsembleRegressor together with Scaler"):
        tw.embed(to_onnx(model, X[:1].astype(np.float32)), [0.0, 0.0])


def test_pyomo_model_with_trees():
    model = lgb.LGBMRegressor(**LGB).fit(X, Y)
    problem = pyo.ConcreteModel()
    problem.x = pyo.Var(range(2), bounds=(-1, 1))
    problem.objective = pyo.Objective(expr=tw.embed(model, list(problem.x.values())))
    pyo.assert_optimal_termination(pyo.SolverFactory("thalweg").solve(problem))
    assert model.predict([[entry.value for entry in problem.x.values()]])[0] == model.predict(X).min()


class ShiftedForest(ensemble.RandomForestRegressor):
    def predict(self, X):
        return super().predict(X) + 0.1


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (ShiftedForest(**FOREST), "real", "does not match its source"),
        (
            ensemble.AdaBoostRegressor(n_estimators=2),
            "real",
            "Cannot embed a AdaBoostRegressor.*forests",
        ),
        (
            ensemble.GradientBoostingRegressor(**FOREST, init=LinearRegression()),
            "real",
            "init is a LinearRegression",
        ),
        (lgb.LGBMRegressor(**LGB, linear_tree=True), "real", "linear_tree=True"),
        (lgb.LGBMRegressor(**LGB, zero_as_missing=True), "real", "zero_as_missing=True"),
        (xgb.XGBRegressor(n_estimators=2, booster="gblinear"), "real", "'gblinear'. Use 'gbtree'"),
        (xgb.XGBRegressor(**XGB, missing=0), "real", "missing=0"),
        (xgb.XGBClassifier(**XGB, objective="binary:hinge"), "binary", "'binary:hinge'.*binary:logistic"),
    ],
)
def test_unsupported_model_is_refused_by_name(model, target, message):
    with pytest.raises(InputError, match=message):
        tw.embed(clone(model).fit(X, TARGETS[target]), [0.0, 0.0])


def test_invalid_arguments():
    with pytest.raises(InputError, match="LGBMRegressor is not fitted"):
        tw.embed(lgb.LGBMRegressor(), [0.0, 0.0])
    model = tree.DecisionTreeRegressor(max_depth=2).fit(X, Y)
    for x, message in (
        ([0.0], "takes 2 inputs"),
        ({"a": 0.0}, "does not record"),
        (["a", 0], "takes a number"),
    ):
        with pytest.raises(InputError, match=message):
            tw.embed(model, x)
    with pytest.raises(InputError, match="tree ensemble cannot be compiled"):
        tw.jit(lambda x: tw.embed(model, x))(np.zeros(2))
