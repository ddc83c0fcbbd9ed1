"""scikit-learn's models, steps and wrappers, and their ONNX exports, against their own predictions."""

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn import cross_decomposition, decomposition, ensemble, impute, linear_model, preprocessing, svm
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, PowerTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import thalweg as tw
from thalweg import graph

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).uniform([1, 0.5, 2], [3, 2, 4], (50, 3))
Y = 3 + np.sin(3 * X[:, 0]) + X[:, 1] * np.cos(2 * X[:, 2])
TARGETS = np.c_[Y, X[:, 0] * X[:, 1]]
LABELS = np.digitize(Y, np.quantile(Y, [0.3, 0.7]))
TEST_ROWS = np.random.default_rng(1).uniform(X.min(0), X.max(0), (6, 3))


def evaluate(model, x):
    return graph.evaluate_graph([tw.embed(model, x)])[0]


def predict(model, rows):
    return model.predict_proba(rows) if is_classifier(model) else model.predict(rows)


def describe(value):
    return "".join(repr(value).split())[:70] if hasattr(value, "fit") else ""


EXPORTABLE_CASES = [
    (Ridge(), Y),
    (linear_model.LinearRegression(fit_intercept=False), TARGETS),
    (linear_model.PoissonRegressor(), Y),
    (cross_decomposition.PLSRegression(), TARGETS),
    *((svm.SVR(kernel=name, gamma=0.1, coef0=-0.5), Y) for name in ("linear", "poly", "rbf", "sigmoid")),
    (make_pipeline(StandardScaler(), PolynomialFeatures(3), Ridge()), Y),
    (make_pipeline(impute.SimpleImputer(), decomposition.PCA(2, whiten=True), Ridge()), Y),
    (make_pipeline(preprocessing.MinMaxScaler(), SelectKBest(f_regression, k=2), svm.NuSVR()), Y),
    (ensemble.VotingRegressor([("a", Ridge()), ("b", "drop"), ("c", svm.SVR())], weights=[1, 5, 2]), Y),
    (MultiOutputRegressor(linear_model.HuberRegressor()), TARGETS),
    *((LogisticRegression(), labels) for labels in (LABELS, np.where(LABELS > 0, "pass", "fail"))),
    (make_pipeline(StandardScaler(), MLPClassifier(4, max_iter=5, random_state=0)), LABELS),
]
OTHER_CASES = [
    (linear_model.Lasso(0.01), Y),
    (linear_model.BayesianRidge(), Y),
    (linear_model.SGDRegressor(random_state=0), Y),
    (linear_model.RANSACRegressor(random_state=0, max_trials=3), Y),
    (linear_model.GammaRegressor(), Y),
    *((linear_model.TweedieRegressor(power=power), Y) for power in (0, 1.5)),
    (svm.LinearSVR(random_state=0), Y),
    (svm.SVR(epsilon=100), Y),  # it has no support vectors
    (svm.SVR(kernel="poly", degree=25, gamma=0.03, max_iter=100), Y),  # too many monomials to expand
    *((KernelRidge(kernel=name), TARGETS) for name in ("linear", "polynomial", "rbf", "laplacian", "cosine")),
    (LinearDiscriminantAnalysis(), LABELS),
    (linear_model.SGDClassifier("log_loss", alpha=0.1, random_state=0), LABELS),
    *(
        (make_pipeline(step, Ridge()), Y)
        for step in (
            PolynomialFeatures((2, 3), interaction_only=True, include_bias=False),
            FunctionTransformer(np.log),
            FunctionTransformer(np.log2),
            FunctionTransformer(lambda x: np.stack([np.log(x[:, 0] - 0.99), x[:, 1] / x[:, 2]], axis=1)),
            PowerTransformer("box-cox"),
            make_pipeline(StandardScaler(), PowerTransformer()),
            make_union(decomposition.TruncatedSVD(1), FunctionTransformer(np.sqrt), "passthrough"),
            impute.KNNImputer(),
        )
    ),
    (make_pipeline(FunctionTransformer(np.log), DecisionTreeRegressor(max_depth=2)), Y),
    (TransformedTargetRegressor(Ridge(), func=np.log, inverse_func=np.exp), Y),
    (TransformedTargetRegressor(Ridge(), func=np.log10, inverse_func=lambda y: 10**y), TARGETS),
    (TransformedTargetRegressor(Ridge(), transformer=PowerTransformer()), Y - 3),
    (TransformedTargetRegressor(Ridge(), transformer=preprocessing.MinMaxScaler()), Y),
    (ensemble.BaggingRegressor(Ridge(), 3, max_features=2, random_state=0), Y),
    (ensemble.BaggingRegressor(DecisionTreeRegressor(max_depth=2), 2, random_state=0), Y),
    (ensemble.BaggingClassifier(LogisticRegression(), 2, random_state=0), LABELS),
    (ensemble.VotingClassifier([("a", LogisticRegression())], voting="soft"), LABELS),
    (ensemble.StackingRegressor([("a", Ridge()), ("b", svm.SVR())], cv=2, passthrough=True), Y),
]


@pytest.mark.parametrize(("model", "targets"), EXPORTABLE_CASES + OTHER_CASES, ids=describe)
def test_model_matches_its_predictions(model, targets):
    model = clone(model).fit(X, targets)
    np.testing.assert_allclose(evaluate(model, TEST_ROWS), predict(model, TEST_ROWS), rtol=1e-8)


@pytest.mark.parametrize(("model", "targets"), EXPORTABLE_CASES, ids=describe)
def test_onnx_export_matches_the_predictions(model, targets):
    model = clone(model).fit(X, targets)
    actual = evaluate(to_onnx(model, np.float32(X[:1])), TEST_ROWS)
    np.testing.assert_allclose(actual, predict(model, TEST_ROWS), rtol=1e-4)


def test_onnx_export_with_an_input_for_each_column():
    table = pd.DataFrame(np.float32(X), columns=["a", "b", "c"])
    transformer = make_column_transformer((StandardScaler(), ["c", "a"]), remainder="passthrough")
    model = make_pipeline(transformer, Ridge()).fit(table, Y)
    export = to_onnx(model, table[:1])
    for x in X[0], {"b": X[0, 1], "c": X[0, 2], "a": X[0, 0]}:
        assert evaluate(export, x) == pytest.approx(model.predict(table)[0], rel=1e-5)


@pytest.mark.parametrize(
    ("model", "targets"),
    [
        (make_pipeline(StandardScaler(), PolynomialFeatures(3), Ridge(0.01)), Y),
        *((make_pipeline(StandardScaler(), svm.SVR(kernel=name)), Y) for name in ("poly", "rbf", "sigmoid")),
        (TransformedTargetRegressor(KernelRidge(0.01, kernel="rbf"), func=np.log, inverse_func=np.exp), Y),
        (LogisticRegression(), LABELS),
    ],
    ids=describe,
)
def test_proved_maximum_agrees_with_predict_and_exceeds_a_sample(model, targets):
    model.fit(X, targets)
    problem = tw.Problem()
    x = problem.continuous("x", X.min(0), X.max(0), shape=3)
    problem.maximize(tw.embed(model, x).ravel()[-1])
    result = problem.solve(time_limit=120)
    rows = np.vstack([result[x], np.random.default_rng(0).uniform(X.min(0), X.max(0), (3000, 3))])
    predictions = predict(model, rows).reshape(len(rows), -1)[:, -1]
    assert result.status == "optimal"
    assert result.objective == pytest.approx(predictions[0], rel=1e-6)
    assert result.bound >= predictions.max() - 1e-6


@pytest.mark.filterwarnings("ignore:Skipping features without any observed values")
@pytest.mark.parametrize("encoder", [preprocessing.OneHotEncoder(), preprocessing.OrdinalEncoder()])
def test_imputers_fill_missing_constants_drop_empty_columns_and_add_indicators(encoder):
    table = pd.DataFrame({"a": X[:, 0], "empty": np.nan, "b": X[:, 1], "kind": np.array(list("xyz"))[LABELS]})
    table.loc[::7, ["b", "kind"]] = np.nan
    transformer = make_column_transformer(
        (make_pipeline(impute.SimpleImputer(add_indicator=True), StandardScaler()), ["a", "empty", "b"]),
        (make_pipeline(impute.SimpleImputer(strategy="most_frequent"), encoder), ["kind"]),
    )
    model = make_pipeline(transformer, Ridge()).fit(table, Y)
    for index in 0, 1:
        row = table.iloc[index].to_dict()
        for x in row, list(row.values()):
            assert evaluate(model, x) == pytest.approx(model.predict(table)[index])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KernelRidge(kernel="chi2", gamma=1), "KernelRidge with kernel='chi2'.*'rbf'"),
        (svm.SVC(), "SVC: a classifier needs predict_proba"),
        (make_pipeline(preprocessing.SplineTransformer(), Ridge()), "step SplineTransformer.*PCA"),
        (make_pipeline(FunctionTransformer(np.cbrt), Ridge()), "function cbrt"),
        (make_pipeline(impute.SimpleImputer(missing_values=0), Ridge()), "missing_values=0"),
        (TransformedTargetRegressor(Ridge(), transformer=decomposition.PCA()), "target transformer PCA"),
    ],
    ids=describe,
)
def test_unsupported_part_is_refused_by_name(model, message):
    with pytest.raises(tw.InputError, match=message):
        tw.embed(model.fit(X, LABELS), X[0])


@pytest.mark.parametrize(("x", "message"), [([1, 2], "takes 3 inputs"), ([1, None, 2], "where None")])
def test_bad_row_is_refused(x, message):
    with pytest.raises(tw.InputError, match=message):
        tw.embed(Ridge().fit(X, Y), x)


def test_kernel_model_is_verified_near_its_data():
    class ConstantSVR(svm.SVR):
        def predict(self, X):
            return np.full(len(X), self.intercept_[0])  # right only far from the support vectors

    with pytest.raises(tw.InputError, match="does not match its source"):
        tw.embed(ConstantSVR().fit(X + 500, Y), X[0])
