"""The optimum is invariant to the units of rows, variables and the objective, and to moving a constant."""

import numpy as np
import pytest
from scipy.optimize import linprog

import thalweg as tw
from thalweg.support.errors import InputError

FACTORS = [1e-9, 1e-6, 1e-3, 1e3, 1e6, 1e9]


def formulate_blend(x, y, n):
    return [x * y - 6, n + 0.5 - y], [], x + y + 0.5 * n


def formulate_circle(x, y, n):
    return [n + 0.3 - x], [x**2 + y**2 - 13], (x - 1) ** 2 + (y - 5) ** 2 + 0.7 * n


def formulate_linear(x, y, n):
    return [x + 2 * y - 7.3, 3 * n - x, x - y], [], 2 * x + 3 * y + n


def formulate_exponential(x, y, n):
    return [5 + n - tw.exp(x) - tw.exp(0.5 * y)], [], 3 * n - 4 * x - 2 * y + 30


def compute_exponential_optimum():
    # The optimality conditions give exp(x) = exp(y / 2).
    return min(3 * n - 8 * np.log((5 + n) / 2) + 30 for n in range(11))


def compute_circle_optimum():
    points = [(min(n + 0.3, (13 / 26) ** 0.5), n) for n in range(11)]
    return min((x - 1) ** 2 + ((13 - x * x) ** 0.5 - 5) ** 2 + 0.7 * n for x, n in points)


# Each function returns rows that are at least zero, rows that are zero, and the objective.
CASES = {
    "blend": (formulate_blend, 1 + 2 * 6**0.5),
    "circle": (formulate_circle, compute_circle_optimum()),
    "linear": (formulate_linear, 5 * 7.3 / 3 + 1),
    "exponential": (formulate_exponential, compute_exponential_optimum()),
}


def solve_case(name, row=1.0, units=(1.0, 1.0), objective=1.0, constant=0.0, is_bounded=True):
    """Return the status, the objective in the original units, and the expected objective."""
    formulate, expected = CASES[name]
    p = tw.Problem()
    x, y = (
        p.continuous(label, 0, 10 * unit if is_bounded else None) / unit
        for label, unit in zip("xy", units, strict=True)
    )
    inequalities, equations, cost = formulate(x, y, p.integer("n", 0, 10))
    p.require([row * body + constant >= constant for body in inequalities])
    p.require([row * body + constant == constant for body in equations])
    p.minimize(objective * cost)
    result = p.solve(node_limit=2000)
    assert result.bound / objective <= expected * (1 + 1e-6)
    # The default absolute gap is scaled down only for an objective whose range is below 1e-3.
    tolerance = max(1.1e-4 * abs(expected), 1e-6 / objective if objective >= 1e-4 else 0.0)
    return result.status, (result.objective or 0.0) / objective, pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize("factor", FACTORS)
@pytest.mark.parametrize("name", CASES)
class TestOneChangeOfUnits:
    def test_rows(self, name, factor):
        status, objective, expected = solve_case(name, row=factor)
        assert (status, objective) == ("optimal", expected)

    def test_one_variable(self, name, factor):
        status, objective, expected = solve_case(name, units=(factor, 1.0))
        assert (status, objective) == ("optimal", expected)

    def test_objective(self, name, factor):
        status, objective, expected = solve_case(name, objective=factor)
        assert (status, objective) == ("optimal", expected)

    def test_constant_on_both_sides(self, name, factor):
        status, objective, expected = solve_case(name, constant=factor)
        assert (status, objective) == ("optimal", expected)


@pytest.mark.parametrize("seed", range(40))
def test_all_units_at_once_give_the_optimum_or_no_claim(seed):
    random = np.random.default_rng(seed)
    row, x_unit, y_unit, cost = (10.0 ** random.integers(-9, 10, 4)).tolist()
    name = list(CASES)[seed % len(CASES)]
    status, objective, expected = solve_case(name, row, (x_unit, y_unit), cost, is_bounded=seed % 8 < 4)
    assert status in ("failed", "limit") or (status, objective) == ("optimal", expected)


def test_small_values_within_wide_bounds():
    p = tw.Problem()
    acid, base = p.continuous("acid", 0, 1), p.continuous("base", 0, 1)
    p.require(acid + base >= 3e-9, acid >= 2 * base)
    p.minimize(1e9 * (2 * acid + base))
    result = p.solve()
    assert (result.status, result.objective) == ("optimal", pytest.approx(5, rel=1e-4))


@pytest.mark.parametrize("tolerance", [1e-3, 1e-6, 1e-10])
def test_max_violation_is_the_unscaled_violation_and_obeys_the_tolerance(tolerance):
    p = tw.Problem()
    x = p.continuous("x", -50, 50, shape=2)
    p.require((x**2).sum() <= 1000, tw.exp(0.1 * x[0]) - x[1] == -9)
    p.maximize(x.sum())
    result = p.solve(feasibility_tolerance=tolerance)
    a, b = result[x]
    expected = max(a * a + b * b - 1000, abs(np.exp(0.1 * a) - b + 9))
    assert result.status == "optimal" and result.max_violation == pytest.approx(expected, abs=1e-12)
    assert result.max_violation <= tolerance + 1e-10


def test_the_tolerance_decides_whether_rounded_data_are_feasible():
    p = tw.Problem()
    x = p.continuous("x", 0, 1, shape=3)
    p.require(x == 0.33333333, x.sum() == 1)
    assert p.solve().max_violation <= 1.1e-8
    result = p.solve(feasibility_tolerance=1e-10)
    assert (result.status, result.max_violation) == ("infeasible", None)
    p = tw.Problem()
    x = p.continuous("x", 0, 1, shape=3)
    p.require(x == 0.33333, x.sum() == 1)
    assert p.solve().status == "infeasible"
    assert p.solve(feasibility_tolerance=1e-3).status == "optimal"


@pytest.mark.parametrize("tolerance", [0, -1e-6, 1, float("nan"), "1e-6"])
def test_an_invalid_tolerance_is_rejected(tolerance):
    with pytest.raises(InputError, match="feasibility tolerance"):
        tw.Problem().solve(feasibility_tolerance=tolerance)


def test_variables_fixed_at_a_rounded_solution_stay_feasible():
    p = tw.Problem()
    x, y = p.continuous("x", 1.41421356, 1.41421356), p.continuous("y", 0, 1)
    p.require(x**2 == 2)
    p.minimize(x + y)
    assert p.solve().status == "optimal"


def test_an_optimum_at_which_every_row_vanishes():
    """Each row is judged against its own terms, which a local solver leaves at noise level."""
    random = np.random.default_rng(0)
    p = tw.Problem()
    x, cost = p.continuous("x", -1.3, 1.7, shape=40), p.continuous("cost")
    p.require(cost == (x**2).sum(), (random.normal(size=(8, 20)) @ (x[:20] * x[20:])) == 0)
    p.minimize(cost)
    result = p.solve(node_limit=20)
    assert (result.status, result.objective) == ("optimal", pytest.approx(0, abs=1e-6))


@pytest.mark.parametrize("seed", range(20))
def test_a_linear_program_with_unbounded_variables_in_mixed_units(seed):
    random = np.random.default_rng(seed)
    matrix = random.normal(size=(4, 5)).round(1)
    sides = matrix @ random.uniform(0, 3, 5) + random.uniform(0, 1, 4)
    costs = random.uniform(0.1, 2, 5) - random.uniform(0, 1, 4) @ matrix
    p = tw.Problem()
    x = p.continuous("x", 0, shape=5) / 10.0 ** random.integers(-9, 10, 5)
    p.require(matrix @ x <= sides)
    p.minimize(costs @ x)
    result = p.solve(node_limit=100)
    expected = linprog(costs, matrix, sides).fun
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=1.1e-4, abs=1e-6))
