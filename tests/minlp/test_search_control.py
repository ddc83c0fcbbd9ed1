import itertools

import numpy as np
import pytest

import thalweg as tw
from thalweg import nn

WEIGHTS, VALUES = np.random.default_rng(3).integers(10, 60, (2, 12))


def build_knapsack():
    problem = tw.Problem()
    x = problem.binary("x", 12, start=0)
    problem.require(WEIGHTS @ x <= 170)
    problem.maximize(VALUES @ x)
    points = np.array(list(itertools.product((0, 1), repeat=12)))
    return problem, (points @ VALUES)[points @ WEIGHTS <= 170].max()


def build_multimodal_problem():
    problem = tw.Problem()
    x = problem.continuous("x", 0, 20)
    problem.minimize(tw.sin(x) + 0.05 * x)
    grid = np.linspace(0, 20, 400_001)
    return problem, (np.sin(grid) + 0.05 * grid).min()


def build_network_problem():
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) for shape in [(1, 40), 40, (40, 1), 1]]
    model = nn.Model(nn.Sequential(nn.Dense(40), tw.tanh, nn.Dense(1)), weights)
    problem = tw.Problem()
    problem.minimize(tw.embed(model, problem.continuous("x", -2, 2, shape=1)))
    grid = np.linspace(-2, 2, 40_001)[:, None]
    return problem, (np.tanh(grid @ weights[0] + weights[1]) @ weights[2] + weights[3]).min()


def build_discontinuous_problem():
    problem = tw.Problem()
    x = problem.continuous("x", 0, 4)
    problem.minimize(tw.floor(x) + (x - 2.5) ** 2)
    return problem, 1.25  # the infimum, as x rises to 2


def build_binary_quadratic_problem():
    problem, weights = tw.Problem(), np.random.default_rng(0).normal(size=9)
    x = problem.binary("x", 10)
    problem.minimize((weights * x[:-1] * x[1:]).sum() + 0.1 * x.sum())
    points = np.array(list(itertools.product((0, 1), repeat=10)))
    return problem, ((points[:, :-1] * points[:, 1:]) @ weights + 0.1 * points.sum(1)).min()


def build_tree_problem():
    from sklearn.tree import DecisionTreeRegressor

    inputs = np.random.default_rng(0).random((60, 2))
    model, problem = DecisionTreeRegressor().fit(inputs, np.sin(5 * inputs).sum(1)), tw.Problem()
    problem.minimize(tw.embed(model, problem.continuous("x", 0, 1, shape=2)))
    return problem, model.predict(inputs).min()


@pytest.mark.parametrize(
    "build",
    [
        build_knapsack,
        build_multimodal_problem,
        build_network_problem,
        build_discontinuous_problem,
        build_binary_quadratic_problem,
        build_tree_problem,
    ],
)
@pytest.mark.parametrize("offset", [np.inf, 0.5, 0, -1e-2, -1e3, -np.inf])
def test_a_cutoff_never_changes_the_optimum_or_claims_infeasibility(build, offset):
    problem, optimum = build()
    sign = -1 if build is build_knapsack else 1
    cutoff, solutions = optimum + sign * offset, []
    result = problem.solve(cutoff=cutoff, callback=solutions.append)
    assert sign * result.bound <= sign * optimum + 1e-5
    if offset >= 0:
        assert (result.status, result.objective) == ("optimal", pytest.approx(optimum, rel=1e-4))
        assert all(sign * (solution.objective - cutoff) <= 1e-3 for solution in solutions)
    else:
        assert (result.status, result.limit, result.objective) == ("limit", "cutoff", None)
        assert sign * result.bound >= sign * cutoff and solutions == result.solutions == []


def test_solution_limit_and_callback_stop_the_search():
    problem, optimum = build_knapsack()
    solutions = []
    assert problem.solve(callback=lambda solution: solutions.append(solution) or 7).objective == optimum
    objectives = [solution.objective for solution in solutions]
    assert len(objectives) > 1 and objectives == sorted(set(objectives)) and objectives[-1] == optimum
    assert all(VALUES @ solution[problem["x"]] == solution.objective for solution in solutions)
    result = problem.solve(solution_limit=1)
    assert (result.status, result.limit, result.objective) == ("limit", "solutions", objectives[0])
    result = problem.solve(callback=lambda solution: solution.objective >= 0)
    assert (result.status, result.limit, result.objective) == ("limit", "callback", objectives[0])


def test_an_exception_in_the_callback_propagates():
    with pytest.raises(ZeroDivisionError):
        build_knapsack()[0].solve(callback=lambda _: 1 / 0)


def test_the_pool_holds_distinct_feasible_points_best_first():
    problem, optimum = build_knapsack()
    solutions = problem.solve().solutions
    objectives = [solution.objective for solution in solutions]
    assert objectives[0] == optimum and objectives == sorted(objectives, reverse=True)
    assert 1 < len({solution.point.tobytes() for solution in solutions}) == len(solutions) <= 10
    assert all(WEIGHTS @ solution.point <= 170 for solution in solutions)
    assert [solution.objective for solution in problem.solve(pool_size=2).solutions] == objectives[:2]


@pytest.mark.parametrize(
    "options",
    [{"cutoff": np.nan}, {"cutoff": "1"}, {"solution_limit": 0}, {"pool_size": None}, {"callback": 1}],
)
def test_invalid_options_are_refused_by_name(options):
    with pytest.raises(tw.InputError, match=next(iter(options))):
        build_knapsack()[0].solve(**options)
