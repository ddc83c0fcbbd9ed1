import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn import neural_network
from sklearn.datasets import load_iris, make_classification, make_regression
from sklearn.metrics import log_loss, recall_score
from sklearn.utils.estimator_checks import check_estimator

import thalweg as tw
from thalweg import nn

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
ESTIMATOR_NAMES = ["MLPClassifier", "MLPRegressor"]


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_check_estimator(name):
    results = check_estimator(getattr(tw, name)(max_iter=100), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_scikit_learns_own_tests_pass_with_our_classes():
    test_path = Path(neural_network.__file__).parent / "tests" / "test_mlp.py"
    # test_gradient calls a private method.
    options = ["-q", "--noconftest", "-p", "tests.nn.sklearn_patch_plugin", "-k", "not test_gradient"]
    command = [sys.executable, "-m", "pytest", test_path, "-p", "no:cacheprovider", *options]
    process = subprocess.run(
        command, capture_output=True, text=True, cwd=Path(__file__).parents[2], check=False
    )
    assert process.returncode == 0, process.stdout[-4000:]
    assert int(re.search(r"(\d+) passed", process.stdout)[1]) >= 54


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_signatures_start_as_scikit_learns_do(name):
    for method in ("__init__", "fit", "partial_fit"):
        reference, actual = (
            inspect.signature(getattr(getattr(module, name)(), method)).parameters
            for module in (neural_network, tw)
        )
        assert {key: (p.kind, p.default) for key, p in reference.items()} == {
            key: (actual[key].kind, actual[key].default) for key in reference
        }
        positional = [key for key, p in reference.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        assert list(actual)[: len(positional)] == positional


def make_dataset(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(257, 7))
    scores = X @ rng.normal(size=(7, 3))
    return X, {
        "binary": np.where(scores[:, 0] > 0, "yes", "no"),
        "classes": scores.argmax(1) * 10,
        "labels": (scores > 0).astype(int),
        "value": scores[:, 0],
        "values": scores,
        "counts": rng.poisson(np.exp(0.3 * scores[:, 0])),
    }[kind]


@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("binary", {"early_stopping": True, "max_iter": 60}),
        ("classes", {"activation": "tanh", "hidden_layer_sizes": (17, 5), "alpha": 0.3}),
        ("classes", {"solver": "lbfgs", "alpha": 0.5, "max_iter": 8}),
        ("labels", {"activation": "logistic", "solver": "sgd", "learning_rate": "invscaling"}),
        ("value", {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.1, "n_iter_no_change": 2}),
        ("values", {"early_stopping": True, "batch_size": 50, "alpha": 1.0}),
        ("values", {"solver": "sgd", "nesterovs_momentum": False, "shuffle": False}),
        ("counts", {"loss": "poisson", "hidden_layer_sizes": ()}),
    ],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_a_seed_gives_scikit_learns_model(kind, parameters, weighted):
    X, y = make_dataset(kind)
    weights = np.random.default_rng(1).uniform(0, 3, len(X)) if weighted else None
    name = ESTIMATOR_NAMES[kind in ("value", "values", "counts")]
    reference, actual = (
        getattr(module, name)(**{"max_iter": 25, "random_state": 3} | parameters).fit(X, y, weights)
        for module in (neural_network, tw)
    )
    for attribute, expected in vars(reference).items():
        if attribute.endswith("_") and not attribute.startswith("_"):
            for actual_item, expected_item in zip(
                *(v if type(v) is list else [v] for v in (getattr(actual, attribute), expected)), strict=True
            ):
                if np.asarray(expected_item).dtype.kind == "f":
                    np.testing.assert_allclose(
                        actual_item, expected_item, rtol=1e-6, atol=1e-9, err_msg=attribute
                    )
                else:
                    np.testing.assert_equal(actual_item, expected_item, err_msg=attribute)
    assert actual.predict(X).shape == reference.predict(X).shape
    assert actual.score(X, y) == pytest.approx(reference.score(X, y))


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("density", [0.01, 0.3])
def test_sparse_input_gives_the_dense_result(solver, density, monkeypatch):
    monkeypatch.setattr("thalweg.nn.inputs._DENSE_BLOCK_ELEMENTS", 2000)
    X = sparse.random_array((450, 600), density=density, format="csc", rng=0)
    y = X @ np.linspace(-1, 1, 600)
    fits = [
        tw.MLPRegressor(hidden_layer_sizes=20, solver=solver, max_iter=5, random_state=0).fit(x, y)
        for x in (X, X.toarray())
    ]
    np.testing.assert_allclose(fits[0].predict(X), fits[1].predict(X.toarray()), atol=1e-8)


def test_explicit_validation_set_gives_its_loss_curve():
    X, y = load_iris(return_X_y=True)
    mlp = tw.MLPClassifier(max_iter=30, dropout=0.3, random_state=0).fit(
        X[::2], y[::2], X_val=X[1::2], y_val=y[1::2]
    )
    assert len(mlp.validation_loss_curve_) == 30
    assert mlp.validation_loss_curve_[-1] == pytest.approx(log_loss(y[1::2], mlp.predict_proba(X[1::2])))
    mlp.set_params(early_stopping=True).fit(X[::2], y[::2], X_val=X[1::2], y_val=y[1::2])
    assert mlp.t_ == 75 * mlp.n_iter_
    assert mlp.score(X[1::2], y[1::2]) == max(mlp.validation_scores_)


def test_class_weight_increases_recall_of_a_rare_class():
    X, y = make_classification(2000, weights=[0.95], class_sep=0.5, flip_y=0, random_state=0)
    unweighted, balanced = (
        recall_score(
            y, tw.MLPClassifier(8, max_iter=40, class_weight=weight, random_state=0).fit(X, y).predict(X)
        )
        for weight in (None, "balanced")
    )
    assert balanced > unweighted + 0.3


@pytest.mark.parametrize(
    "loss", ["absolute_error", "huber", nn.Huber(0.5), lambda p, y: tw.log1p((p - y) ** 2)]
)
def test_robust_losses_ignore_outliers(loss):
    X, y, coefficients = make_regression(400, 3, coef=True, random_state=0)
    y = y / 100 + 50 * (np.arange(400) % 10 == 0)
    mlp = tw.MLPRegressor(loss, (), learning_rate_init=0.01, max_iter=400, random_state=0).fit(X, y)
    np.testing.assert_allclose(mlp.coefs_[0][:, 0], coefficients / 100, atol=0.05)


def test_batch_with_zero_weight_contributes_no_gradient():
    X, y = make_dataset("value")
    mlp = tw.MLPRegressor(batch_size=1, max_iter=3, random_state=0).fit(X, y, np.arange(len(y)) % 2)
    assert mlp.score(X, y) > 0.9


def test_divergence_names_the_step_and_leaves_no_model():
    X, y = make_dataset("value")
    mlp = tw.MLPRegressor(solver="sgd", activation="identity", learning_rate_init=100, random_state=0)
    with pytest.raises(ValueError, match=r"the loss diverged at step \d+\. Try a lower"):
        mlp.fit(X, y)
    with pytest.raises(ValueError, match="not fitted"):
        mlp.predict(X)


def test_assigned_weights_are_used_and_checked():
    X, y = make_dataset("value")
    mlp = tw.MLPRegressor(hidden_layer_sizes=(), max_iter=1).fit(X, y)
    mlp.predict(X)
    mlp.coefs_[0][:], mlp.intercepts_ = 1, [np.array([2.0])]
    np.testing.assert_allclose(mlp.predict(X), X.sum(1) + 2)
    mlp.coefs_ = [np.ones((3, 1))]
    with pytest.raises(ValueError, match=r"needs weights\[0\] of shape \(7, 1\)"):
        mlp.predict(X)


@pytest.mark.parametrize(
    ("parameters", "fit_arguments", "message"),
    [
        ({"early_stopping": True, "validation_fraction": 0.001}, {}, "test_size|too small"),
        ({"device": "abacus"}, {}, "device"),
        ({"loss": nn.cross_entropy}, {}, "an output for each class"),
        ({}, {"X_val": np.ones((2, 3)), "y_val": ["no", "no"]}, "In X_val"),
        ({}, {"sample_weight_val": [1]}, "needs both"),
    ],
)
def test_rejected_fit_leaves_the_fitted_model_unchanged(parameters, fit_arguments, message):
    X, y = make_dataset("classes")
    mlp = tw.MLPClassifier(5, max_iter=3).fit(X, y)
    before = mlp.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        mlp.set_params(**parameters).fit(*make_dataset("binary"), **fit_arguments)
    np.testing.assert_equal(mlp.set_params(device="cpu").predict_proba(X), before)
    assert mlp.classes_.tolist() == [0, 10, 20]


def test_lbfgs_gives_a_coupling_loss_all_sparse_rows_at_once(monkeypatch):
    monkeypatch.setattr("thalweg.nn.inputs._DENSE_BLOCK_ELEMENTS", 200)
    X, y = make_dataset("value")
    for loss in (lambda p, t: ((p[1:] - p[:-1] - t[1:]) ** 2).mean(), lambda p, t: (p - p.mean() - t) ** 2):
        mlp = tw.MLPRegressor(loss, (), solver="lbfgs", random_state=0)
        assert mlp.fit(sparse.csr_array(X), y).loss_ == pytest.approx(mlp.fit(X, y).loss_)


def test_each_estimator_traces_its_own_loss_for_partial_fit():
    X, y, quantile = np.zeros((1000, 1)), np.linspace(0, 1, 1000), [0.0]

    def compute_pinball_loss(p, t):
        return tw.maximum(quantile[0] * (t - p), (quantile[0] - 1) * (t - p))

    for quantile[0] in (0.2, 0.8):
        mlp = tw.MLPRegressor(compute_pinball_loss, (), learning_rate_init=0.02, random_state=0)
        for _ in range(60):
            mlp.partial_fit(X, y)
        assert mlp.predict(X[:1]) == pytest.approx(quantile, abs=0.03)


@pytest.mark.parametrize("row_count", [1, 5, 450])
def test_sparse_predictions_are_scikit_learns(row_count):
    X = sparse.random_array((450, 600), density=0.02, format="csr", rng=0)
    y = X @ np.linspace(-1, 1, 600) > 0
    actual, reference = (
        module.MLPClassifier(max_iter=2, random_state=0).fit(X, y) for module in (tw, neural_network)
    )
    np.testing.assert_allclose(actual.predict_proba(X[:row_count]), reference.predict_proba(X[:row_count]))


@pytest.mark.parametrize("weighted", [False, True])
def test_the_validation_score_is_r2(weighted):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 3)), np.column_stack([rng.normal(size=(40, 2)), np.ones(40)])
    weights = rng.integers(1, 4, 40) if weighted else None
    mlp = tw.MLPRegressor(early_stopping=True, max_iter=3).fit(
        X, y, X_val=X, y_val=y, sample_weight_val=weights
    )
    assert mlp.best_validation_score_ == pytest.approx(mlp.score(X, y, weights))


def test_diverging_warm_start_leaves_the_curves_unchanged():
    X, y = make_dataset("value")
    mlp = tw.MLPRegressor(activation="identity", solver="sgd", max_iter=3, warm_start=True, random_state=0)
    curve = list(mlp.fit(X, y / y.std()).loss_curve_)
    with pytest.raises(ValueError, match="diverged"):
        mlp.set_params(learning_rate_init=3, max_iter=100).fit(X, y / y.std())
    assert mlp.loss_curve_ == curve


def test_repeated_fits_share_no_state_and_trace_a_custom_loss_again():
    X, y = make_regression(60, 4, random_state=0)
    options = {"hidden_layer_sizes": (5,), "max_iter": 3, "random_state": 0}
    for alpha, targets in (0.1, y), (0.1, -y), (3.0, y):
        expected = neural_network.MLPRegressor(alpha=alpha, **options).fit(X, targets)
        model = tw.MLPRegressor(alpha=alpha, **options).fit(X, targets)
        np.testing.assert_allclose(model.loss_curve_, expected.loss_curve_, rtol=1e-9)

    def compute_loss(output, target):
        return settings["factor"] * (output - target) ** 2

    settings = {"factor": 3.0}
    first_loss = tw.MLPRegressor(loss=compute_loss, alpha=0, **options).fit(X, y).loss_curve_[0]
    settings["factor"] = 6.0
    second_loss = tw.MLPRegressor(loss=compute_loss, alpha=0, **options).fit(X, y).loss_curve_[0]
    assert second_loss == pytest.approx(2 * first_loss)
