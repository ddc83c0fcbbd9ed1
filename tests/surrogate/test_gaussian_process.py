"""Gaussian processes, against scikit-learn's own predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import thalweg as tw
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.reduced_space.detection import extract_network
from thalweg.support.errors import InputError

X = np.random.default_rng(0).uniform(size=(40, 2))
Y = np.sin(5 * X[:, 0]) + X[:, 0] * np.cos(4 * X[:, 1]) + 3
GRID = np.stack(np.meshgrid(*[np.linspace(0, 1, 120)] * 2), -1).reshape(-1, 2)
KERNELS = {
    "cancelling weights": 4.0 * RBF([0.7, 0.9]),
    "short length scale": RBF(0.03),
    "matern 5/2": 2.0 * Matern([0.4, 0.8], nu=2.5) + WhiteKernel(0.01),
    "matern 3/2": Matern(0.5, nu=1.5),
    "sum": 0.5 * (RBF(0.3) + Matern(1.0, nu=2.5) + WhiteKernel(1e-3)) + 2.0,
}


def fit_process(kernel, y=Y):
    return GaussianProcessRegressor(kernel, alpha=1e-8, optimizer=None, normalize_y=True).fit(X, y)


def build_problem(model):
    problem = tw.Problem()
    x = problem.continuous("x", 0, 1, shape=2)
    return problem, x, *tw.embed(model, x, return_std=True)


@pytest.mark.parametrize("name", KERNELS)
def test_bounds_enclose_the_predictions(name):
    process, rng = fit_process(KERNELS[name]), np.random.default_rng(1)
    problem, _, mean, deviation = build_problem(process)
    problem.minimize(mean)
    problem.require(deviation <= 0)
    network = extract_network(problem.build_instance(), Deadline())
    centers, radii = rng.uniform(size=(2, 300)), 10 ** rng.uniform(-3.5, 0, 300) * rng.uniform(size=(2, 300))
    radii = radii[:, radii.max(0).argsort()]
    for boxes in np.split(np.arange(300), 6):
        center, radius = centers[:, boxes], radii[:, boxes]
        enclosure = network.enclose(center - radius, center + radius)
        offsets = rng.uniform(-2, 2, center.shape).clip(-1, 1)
        points, bounds = center + radius * offsets, enclosure.outputs
        expected = np.array(process.predict(points.T, return_std=True))
        assert (abs(bounds.center + (bounds.slopes * offsets).sum(1) - expected) <= bounds.error).all()
        weights = rng.normal(size=expected.shape)
        plane = enclosure.compute_underestimator(weights, np.inf)
        assert (plane.constant + (plane.slopes * points).sum(0) <= (weights * expected).sum(0)).all()


@pytest.mark.parametrize("name", KERNELS)
def test_confidence_bound_is_proved(name):
    process = fit_process(KERNELS[name])
    problem, x, mean, deviation = build_problem(process)
    problem.maximize(mean + 2 * deviation)
    result = problem.solve()
    assert result.status == "optimal"
    assert result.objective == pytest.approx(np.dot([1, 2], process.predict([result[x]], return_std=True))[0])
    assert result.bound >= np.dot([1, 2], process.predict(GRID, return_std=True)).max()


def test_constraint_and_unbounded_output_variable():
    cost, limit = fit_process(KERNELS["cancelling weights"]), fit_process(RBF(0.6), X.sum(1) ** 2)
    problem, x, mean, _ = build_problem(cost)
    y = problem.continuous("y")
    problem.require(y == mean, tw.embed(limit, x) <= 0.5)
    problem.minimize(y)
    result, grid_minimum = problem.solve(), cost.predict(GRID[limit.predict(GRID) <= 0.5]).min()
    assert result.status == "optimal"
    assert limit.predict([result[x]]) <= 0.5 + 1e-6
    assert result.bound <= grid_minimum <= result.objective + 0.05


@pytest.mark.parametrize("kernel", [Matern(0.5, nu=0.5), RBF(1.0)], ids=str)
def test_pipeline_with_names_and_two_targets(kernel):
    frame = pd.DataFrame(50 + 10 * X, columns=["feed", "speed"])
    model = make_pipeline(StandardScaler(), GaussianProcessRegressor(kernel, alpha=0.01, optimizer=None))
    model.fit(frame, np.c_[Y, Y**2])
    predict = tw.jit(lambda x: tw.embed(model, {"speed": x[1], "feed": x[0]}, return_std=True))
    expected = model.predict(pd.DataFrame({"feed": [53.0], "speed": [57.5]}), return_std=True)
    np.testing.assert_allclose(predict(np.array([53.0, 57.5])), np.squeeze(expected), rtol=1e-8)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (fit_process(RBF() * DotProduct()), "kernel DotProduct.*supported kernels"),
        (fit_process(RBF() * RBF()), r"kernel RBF\(length_scale=1\) \* RBF"),
        (fit_process(Matern(nu=1.0)), "nu=1"),
        (GaussianProcessRegressor(), "not fitted"),
        (Ridge().fit(X, Y), "return_std needs a GaussianProcessRegressor.*not a Ridge"),
    ],
)
def test_unsupported_models_are_refused_by_name(model, message):
    with pytest.raises(InputError, match=message):
        build_problem(model)
