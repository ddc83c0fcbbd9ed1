import pickle

import numpy as np
import pytest
from scipy.optimize import linprog

import thalweg as tw


def build_quadratic_problem(maximize=False, unit=1.0, objective_unit=1.0):
    """By Lagrange: x = 4/3, y = 2/3, z at its bound, and the dual is 8/3."""
    problem = tw.Problem()
    x = problem.continuous("x", [0, 0, unit], 10 * unit)
    problem.require(x[0] + x[1] >= 2 * unit, name="demand")
    problem.require(x[0] <= 5 * unit, name="capacity")
    cost = objective_unit * ([1, 2, 3] * (x / unit) ** 2).sum()
    problem.maximize(-cost) if maximize else problem.minimize(cost)
    return problem, x


@pytest.mark.parametrize("method", ["auto", "bb", "spatial", "local"])
@pytest.mark.parametrize(
    ("maximize", "unit", "objective_unit"), [(False, 1, 1), (True, 1, 1e6), (False, 1e-6, 1), (True, 1, 1e-8)]
)
def test_polished_point_and_multipliers_of_a_quadratic(method, maximize, unit, objective_unit):
    problem, x = build_quadratic_problem(maximize, unit, objective_unit)
    result = problem.solve(method=method)
    scale = (-1 if maximize else 1) * objective_unit / unit
    assert result.status == ("local" if method == "local" else "optimal")
    assert result[x] / unit == pytest.approx([4 / 3, 2 / 3, 1], abs=1e-6)
    assert result.get_dual("demand") / scale == pytest.approx(8 / 3, abs=1e-5)
    assert result.get_dual("capacity") / scale == pytest.approx(0, abs=1e-5)
    assert result.get_reduced_cost(x) / scale == pytest.approx([0, 0, 6], abs=1e-5)
    assert result.get_reduced_cost(x[2]) == result.get_reduced_cost("x[2]")


@pytest.mark.parametrize("size", [6, 22])  # the larger one is beyond SQP's size limit
def test_transport_duals_match_linprog(size):
    rng = np.random.default_rng(0)
    costs, demand = rng.uniform(1, 9, (size, size)), rng.uniform(1, 2, size)
    supply = rng.uniform(1.6, 2.4, size)
    problem = tw.Problem()
    flow = problem.continuous("flow", 0, shape=(size, size))
    problem.require(flow.sum(1) <= supply, name="supply")
    problem.require(flow.sum(0) == demand, name="demand")
    problem.minimize((costs * flow).sum())
    result = problem.solve()
    rows, columns = np.kron(np.eye(size), np.ones(size)), np.kron(np.ones(size), np.eye(size))
    expected = linprog(costs.ravel(), rows, supply, columns, demand)
    assert result.get_dual("supply") == pytest.approx(expected.ineqlin.marginals, abs=1e-5)
    assert result.get_dual("demand") == pytest.approx(expected.eqlin.marginals, abs=1e-5)
    assert result.get_reduced_cost(flow).ravel() == pytest.approx(expected.lower.marginals, abs=1e-5)


@pytest.mark.parametrize("quadratic_weight", [0, 0.1])
@pytest.mark.parametrize("method", ["auto", "local"])
def test_duals_stay_moderate_without_an_interior_point(method, quadratic_weight):
    costs, is_open = np.random.default_rng(0).uniform(1, 9, (8, 60)), np.arange(8) < 3
    problem = tw.Problem()
    flow = problem.continuous("flow", 0, shape=(8, 60))
    problem.require(flow.sum(0) == 1, name="demand")
    problem.require(flow.sum(1) <= 20 * is_open, name="capacity")
    problem.minimize((costs * flow + quadratic_weight * flow**2).sum())
    result = problem.solve(method=method)
    demand, capacity = result.get_dual("demand"), result.get_dual("capacity")
    dual_objective = demand.sum() + 20 * capacity @ is_open - quadratic_weight * (result[flow] ** 2).sum()
    assert dual_objective == pytest.approx(result.objective, rel=1e-5)
    assert max(abs(demand).max(), abs(capacity).max()) < 100


def test_multipliers_match_finite_differences_with_integers_fixed():
    def solve(side=2.5, fixed_value=0.7, count_bounds=(0, 3)):
        problem = tw.Problem()
        x, fixed = problem.continuous("x", 0.1, 4, shape=(2, 2)), problem.continuous("f", *[fixed_value] * 2)
        count = problem.integer("n", *count_bounds)
        problem.require(x * fixed + 0.1 * count >= side * np.array([[1, 0.5], [0.01, 0.8]]), name="load")
        problem.minimize((x**2).sum() + tw.sin(x[0, 0]) + (count - 1.2) ** 2)
        return problem.solve(gap=1e-9)

    result, step = solve(), 1e-3
    duals = result.get_dual("load")
    assert duals.shape == (2, 2) and duals[1, 0] == 0 and duals[0, 1] == result.get_dual("load[0,1]")
    slope = (solve(side=2.5 + step).objective - solve(side=2.5 - step).objective) / (2 * step)
    assert (duals * [[1, 0.5], [0.01, 0.8]]).sum() == pytest.approx(slope, rel=1e-4)
    slope = (solve(fixed_value=0.7 + step).objective - solve(fixed_value=0.7 - step).objective) / (2 * step)
    assert result.get_reduced_cost("f") == pytest.approx(slope, rel=1e-4)
    assert result.get_reduced_cost("n") == pytest.approx(2 * (result["n"] - 1.2) - 0.1 * duals.sum())


def test_a_pickled_result_still_computes_duals():
    result = pickle.loads(pickle.dumps(build_quadratic_problem()[0].solve()))
    assert result.get_dual("demand") == pytest.approx(8 / 3)


@pytest.mark.parametrize(
    ("build_constraint", "build_objective", "message"),
    [
        (lambda x: x >= 3, lambda x: x, "status is infeasible"),
        (lambda x: x <= 3, lambda x: abs(x - 0.3) + 0.5 * x, "kink"),
        (lambda x: x**2 <= 0, lambda x: x, "vanish"),
    ],
)
def test_missing_duals_give_the_reason(build_constraint, build_objective, message):
    problem = tw.Problem()
    x = problem.continuous("x", -1, 1)
    problem.require(build_constraint(x), name="row")
    problem.minimize(build_objective(x))
    result = problem.solve()
    with pytest.raises(tw.InputError, match=message):
        result.get_dual("row")


def test_unknown_names_and_expressions_are_refused():
    problem, x = build_quadratic_problem()
    result = problem.solve()
    with pytest.raises(tw.InputError, match="no constraint named 'dem'"):
        result.get_dual("dem")
    with pytest.raises(tw.InputError, match="must be a variable"):
        result.get_reduced_cost(2 * x)


@pytest.mark.parametrize("capacity", [4, 10])  # an inner breakpoint, and the last
@pytest.mark.parametrize("is_bound", [True, False])
def test_capacity_at_a_breakpoint_keeps_its_multiplier(capacity, is_bound):
    """Own output costs 1, then 2, and purchases cost 5: the last unit of capacity saves 4, or 3."""
    problem = tw.Problem()
    output = problem.continuous("output", 0, capacity if is_bound else 20)
    purchase = problem.continuous("purchase", 0, 100)
    problem.require(output <= (15 if is_bound else capacity), name="capacity")
    problem.require(output + purchase >= 30, name="demand")
    problem.minimize(tw.piecewise_linear(output, [0, 4, 10], [0, 4, 16]) + 5 * purchase)
    result = problem.solve()
    multiplier = result.get_reduced_cost(output) if is_bound else result.get_dual("capacity")
    assert multiplier == pytest.approx({4: -4, 10: -3}[capacity], abs=1e-6)
    assert result.get_dual("demand") == pytest.approx(5, abs=1e-6)


@pytest.mark.parametrize(("revenue", "expected"), [(0.5, 0), (1.5, 0), (3, 3)])
def test_duals_at_a_kink_and_beyond_the_breakpoints(revenue, expected):
    problem = tw.Problem()
    x = problem.continuous("x", 0, 20)
    problem.require(x <= 11, name="capacity")
    problem.maximize(revenue * x - tw.piecewise_linear(x, [0, 4, 10], [0, 4, 18]))
    assert problem.solve().get_dual("capacity") == pytest.approx(expected, abs=1e-6)
