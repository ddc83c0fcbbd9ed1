import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import preprocessing
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline

import thalweg as tw
from tests.surrogate.helpers import X, evaluate_embedded
from thalweg import graph

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

Y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]
LABELS = np.digitize(Y, np.quantile(Y, [0.3, 0.7]))
MLP_PARAMS = {"hidden_layer_sizes": (6, 5), "max_iter": 5, "random_state": 0}


@pytest.mark.parametrize(
    "model",
    [
        *(MLPRegressor(activation=name, **MLP_PARAMS) for name in ("relu", "tanh", "logistic", "identity")),
        *(tw.MLPRegressor(activation=name, **MLP_PARAMS) for name in ("relu", "logistic")),
        make_pipeline(preprocessing.StandardScaler(), MLPRegressor(**MLP_PARAMS)),
        make_pipeline(
            preprocessing.StandardScaler(with_mean=False),
            preprocessing.MaxAbsScaler(),
            MLPRegressor(**MLP_PARAMS),
        ),
        make_pipeline(
            preprocessing.StandardScaler(with_std=False), "passthrough", tw.MLPRegressor(**MLP_PARAMS)
        ),
        make_pipeline("passthrough", preprocessing.StandardScaler(), MLPRegressor(**MLP_PARAMS)),
        make_pipeline(
            preprocessing.RobustScaler(),
            preprocessing.MinMaxScaler((-1, 2), clip=True),
            MLPRegressor(**MLP_PARAMS),
        ),
        TransformedTargetRegressor(MLPRegressor(**MLP_PARAMS), transformer=preprocessing.StandardScaler()),
        TransformedTargetRegressor(MLPRegressor(**MLP_PARAMS)),
        GridSearchCV(MLPRegressor(**MLP_PARAMS), {"alpha": [0.1, 1]}, cv=2),
    ],
)
def test_regressors_match_their_predictions(model):
    model.fit(X, Y)
    np.testing.assert_allclose(evaluate_embedded(model, 2 * X[:9]), model.predict(2 * X[:9]), rtol=1e-7)


@pytest.mark.parametrize("classifier_type", [MLPClassifier, tw.MLPClassifier])
@pytest.mark.parametrize("labels", [LABELS, LABELS > 0, np.column_stack([LABELS > 0, LABELS > 1])])
def test_classifiers_return_probabilities(classifier_type, labels):
    model = classifier_type(**MLP_PARAMS).fit(X, labels)
    np.testing.assert_allclose(evaluate_embedded(model, X[:5]), model.predict_proba(X[:5]), rtol=1e-7)


def test_output_shapes_and_inputs_that_mix_numbers_and_variables():
    model = MLPRegressor(**MLP_PARAMS).fit(pd.DataFrame(X, columns=["a", "b", "c"]), Y)
    a = graph.variable("a")
    expected = model.predict(pd.DataFrame({"a": [0.5], "b": [2.0], "c": [1.0]}))[0]
    for x in ([a, 2, 2 * a], {"c": 2 * a, "a": a, "b": 2}):
        assert tw.embed(model, x).shape == ()
        assert graph.evaluate_graph([tw.embed(model, x)], {a: 0.5})[0] == pytest.approx(expected)
    assert tw.embed(MLPRegressor(**MLP_PARAMS).fit(X, X[:, :2]), [a, a, a]).shape == (2,)
    assert tw.embed(MLPRegressor(**MLP_PARAMS).fit(X[:, :1], Y), a).shape == ()


@pytest.mark.parametrize(
    ("model", "input_count", "message"),
    [
        (make_pipeline(preprocessing.Normalizer(), MLPRegressor(**MLP_PARAMS)), 3, "the step Normalizer"),
        (KNeighborsRegressor(), 3, "Cannot embed a KNeighborsRegressor.*linear regressors"),
        (MLPRegressor(**MLP_PARAMS), 4, r"shape \(3,\).*not the shape \(4,\)"),
    ],
)
def test_error_names_the_unsupported_part(model, input_count, message):
    with pytest.raises(tw.InputError, match=message):
        tw.embed(model.fit(X, Y), graph.variable("x", input_count))


def test_unfitted_model_is_rejected():
    with pytest.raises(tw.InputError, match="not fitted"):
        tw.embed(MLPRegressor(), [1.0])


@pytest.mark.parametrize("drop", [None, "first"])
@pytest.mark.parametrize("labels", [["x", "y", "z"], [10, 20, 30]])
@pytest.mark.parametrize("frame_type", [pd.DataFrame, pl.DataFrame])
def test_column_transformer_with_categories(drop, labels, frame_type):
    rng = np.random.default_rng(0)
    table = frame_type(
        {"a": rng.random(60), "kind": rng.choice(labels, 60), "b": 9 * rng.random(60), "id": range(60)}
    )
    transformer = make_column_transformer(
        (preprocessing.OneHotEncoder(drop=drop), ["kind"]),
        (preprocessing.StandardScaler(), ["b"]),
        ("drop", ["id"]),
        remainder="passthrough",
    )
    model = make_pipeline(transformer, MLPRegressor(**MLP_PARAMS)).fit(table, rng.random(60))
    problem = tw.Problem()
    one_hot = problem.binary("one_hot", 3)
    problem.require(one_hot.sum() == 1)
    row = {"a": 0.3, "b": 4, "id": 0}
    problem.minimize(tw.embed(model, row | {"kind": dict(zip(labels, one_hot, strict=True))}))
    expected = model.predict(pd.DataFrame(row | {"kind": labels})[list(table.columns)])
    assert problem.solve().objective == pytest.approx(expected.min())
    assert graph.evaluate_graph([tw.embed(model, row | {"kind": labels[1]})])[0] == pytest.approx(expected[1])
    with pytest.raises(tw.InputError, match="no category 'w'"):
        tw.embed(model, row | {"kind": "w"})


class SquaredRegressor(MLPRegressor):
    def predict(self, X):
        return super().predict(X) ** 2


class ClippedScaler(preprocessing.StandardScaler):
    def transform(self, X):
        return super().transform(X).clip(-0.1, 0.1)


@pytest.mark.parametrize(
    "model",
    [
        SquaredRegressor(**MLP_PARAMS),
        make_pipeline(ClippedScaler(), MLPRegressor(activation="tanh", **MLP_PARAMS)),
    ],
)
def test_subclass_that_computes_another_function_is_rejected(model):
    with pytest.raises(tw.InputError, match="does not match its source"):
        tw.embed(model.fit(X, Y), X[0])


@pytest.mark.parametrize("regressor_type", [MLPRegressor, tw.MLPRegressor])
@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e4)])
def test_float32_model_in_extreme_units_is_accepted(regressor_type, scale, offset):
    inputs, targets = (np.float32(offset + scale * values) for values in (X, Y))
    pipeline = make_pipeline(preprocessing.StandardScaler(), regressor_type(**MLP_PARAMS))
    model = TransformedTargetRegressor(pipeline, transformer=preprocessing.StandardScaler()).fit(
        inputs, targets
    )
    (actual,) = graph.evaluate_graph([tw.embed(model, inputs[:5])])
    np.testing.assert_allclose(actual, model.predict(inputs[:5]), rtol=0, atol=0.02 * scale)
