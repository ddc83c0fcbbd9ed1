"""Discontinuous operations, against optima by inspection and by enumeration."""

import itertools

import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import thalweg as tw
from thalweg.support.errors import InputError


def solve_scalar(build_objective, lower, upper, build_constraint=None, **options):
    p = tw.Problem()
    x = p.continuous("x", lower, upper)
    p.minimize(objective := build_objective(x))
    if build_constraint:
        p.require(build_constraint(x))
    result = p.solve(**options)
    if result.point is not None:
        assert result[objective] == result.objective
    return result


CASES = {
    "closed side": (lambda x: tw.where(x >= 1, 0, 5) + x, 0, 4, None, 1),
    "open side": (lambda x: tw.where(x > 1, 0, 5) + x, 0, 4, None, 1),
    "open side past a bound": (lambda x: tw.where(x > 1, 0, 5) + x, 0, 1, None, 5),
    "open side past a row": (lambda x: -tw.ceil(x), 0, 4, lambda x: 0.1 * x <= 0.2, -2),
    "open side past a curve": (lambda x: -tw.ceil(x), 0, 4, lambda x: x**2 <= 4, -2),
    "equation on the jump": (lambda x: tw.floor(x), 0, 4, lambda x: 3 * x == 6, 2),
    "sliver": (lambda x: tw.where(x > 1, 0, 5), 0, 1 + 1e-9, None, 0),
    "sliver at zero": (lambda x: tw.where(x > 0, 0, 5), 0, 1, lambda x: x <= 1e-9, 0),
    "single point": (lambda x: tw.where(x == 1 / 3, -1, 0) + (x - 0.5) ** 2, 0, 1, None, -1 + 1 / 36),
    "punctured": (lambda x: tw.where(x != 1, 0, 5) + (x - 1) ** 2, 0, 2, None, 0),
    "opposite sides": (lambda x: -(x > 1) - (x <= 1) - (x * 2 >= 2) - (x * 2 < 2) + 0 * x, 0, 2, None, -2),
    "unattained": (lambda x: x - tw.ceil(x), 0, 3, None, -1),
    "large values": (lambda x: tw.floor(x / 1e6) - x / 2e6, 0, 3e6, None, -0.5),
    "fixed cost": (lambda x: tw.where(x > 0, 3 - x, 0), 0, 2, None, 0),
    "sign": (lambda x: tw.sign(x) + (x - 0.5) ** 2, -1, 1, None, -0.75),
    "modulo": (lambda x: (x % 3 - 1) ** 2 - x / 100, 0, 8, None, -0.070025),
    "unselected logarithm": (lambda x: tw.where(x >= 1, tw.log(x), x), -2, 3, None, -2),
    "unselected quotient": (lambda x: tw.where(x == 0, -1, 1 / abs(x)), -2, 2, None, -1),
    "short circuit": (lambda x: ((x >= 1) & (tw.sqrt(x) <= 2)) + x, -3, 9, None, -3),
    "conjunction": (lambda x: tw.where((x > 1) & ~(x >= 2) | (x < -5), -x, 0), -6, 6, None, -2),
    "no upper bound": (lambda x: tw.where(x > 5, 0, 9) + x, 0, None, None, 5),
}


@pytest.mark.parametrize("name", CASES)
def test_the_optimum_holds_for_the_users_own_expression(name):
    *arguments, expected = CASES[name]
    result = solve_scalar(*arguments)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(expected, rel=1e-4, abs=1e-6)
    assert result.bound <= expected + 1e-7


def test_a_constraint_that_holds_only_in_the_closure_is_infeasible():
    result = solve_scalar(lambda x: x, 0, 4, lambda x: [tw.floor(x) <= 1, x >= 2])
    assert result.status == "infeasible"


def test_a_branch_behind_an_array_operation_keeps_the_other_branch_feasible():
    p = tw.Problem()
    x = p.continuous("x", -1, 4, shape=2)
    p.minimize(tw.where(x[::-1] >= 1, tw.sqrt(x)[::-1], x).sum() - 0.1 * x[0])
    result = p.solve()
    assert (result.status, result.objective) == ("optimal", pytest.approx(-1.9))


@pytest.mark.parametrize("seed", range(6))
def test_integer_problems_match_enumeration(seed):
    weights = np.random.default_rng(seed).integers(-5, 6, (4, 3)).astype(float)

    def compute_cost(n):
        selected = np.where(weights[0] @ n > 1, weights[1] @ n, n[0] * n[1])
        return selected + weights[2] @ (n // 3) + 4 * (n[0] == n[2]) + np.ceil(weights[3] @ n / 4) % 3

    p = tw.Problem()
    p.minimize(compute_cost(p.integer("n", -3, 4, shape=3)))
    expected = min(compute_cost(np.array(n, float)) for n in itertools.product(range(-3, 5), repeat=3))
    result = p.solve()
    assert (result.status, result.objective) == ("optimal", expected)


@pytest.mark.parametrize("seed", range(4))
def test_continuous_problems_are_no_worse_than_a_grid_that_includes_the_jumps(seed):
    a, b, c = np.random.default_rng(seed).uniform(-2, 2, (3, 2))

    def compute_cost(x, y):
        steps = a[0] * np.floor(x) + a[1] * np.ceil(x + y) + b[0] * (y > x) + b[1] * (y <= 1)
        return steps + np.where(x >= 2, c[0] * x * y, (y - c[1]) ** 2)

    p = tw.Problem()
    x, y = p.continuous("x", 0, 3), p.continuous("y", 0, 2)
    p.minimize(compute_cost(x, y))
    result = p.solve()
    grid_minimum = compute_cost(*np.meshgrid(np.arange(769) / 256, np.arange(513) / 256)).min()
    assert result.status == "optimal" and result.bound <= grid_minimum + 1e-9
    assert result.objective == pytest.approx(compute_cost(result[x], result[y]), abs=1e-12)
    assert result.objective == pytest.approx(grid_minimum, abs=0.05)


def test_callbacks_see_only_verified_points_and_one_final_status():
    solutions, reports = [], []
    result = solve_scalar(
        *CASES["open side past a row"][:4], callback=solutions.append, progress_callback=reports.append
    )
    assert solutions[-1].objective == result.objective == min(solution.objective for solution in solutions)
    assert list(solutions[-1].values) == ["x"]
    assert [report.note for report in reports].count("optimal") == 1


@pytest.mark.parametrize("lower, upper", [(0, 9), (-3, 12)])
def test_piecewise_linear_matches_numpy_interp(lower, upper):
    rng = np.random.default_rng(0)
    breakpoints, values, slopes = np.arange(10.0), rng.normal(size=10), np.array([0.3, -0.2, 0.05])
    p = tw.Problem()
    x = p.continuous("x", lower, upper, shape=3)
    curve = tw.piecewise_linear(x, breakpoints, values)
    p.minimize(curve.sum() + slopes @ x)
    result, grid = p.solve(), np.arange(lower, upper + 1)
    expected = sum((np.interp(grid, breakpoints, values) + slope * grid).min() for slope in slopes)
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=1e-4))
    np.testing.assert_allclose(result[curve], np.interp(result[x], breakpoints, values), atol=1e-12)


def test_piecewise_linear_compiles_and_differentiates():
    def interpolate(x):
        return tw.piecewise_linear(x, [0, 1, 3], [1, 3, 2])

    x = np.array([-1, 0.5, 2, 4])
    np.testing.assert_allclose(tw.jit(interpolate)(x), [1, 2, 2.5, 2])
    np.testing.assert_allclose(tw.grad(lambda x: interpolate(x).sum())(x), [0, 2, -0.5, 0])
    np.testing.assert_allclose(tw.jacobian(interpolate)(x), np.diag([0, 2, -0.5, 0]))


@pytest.mark.parametrize(
    "breakpoints, values, message",
    [([0, 1], [1], "same length"), ([0, 1, 1], [0, 1, 2], "1 follows 1"), ([0, 1], [0, np.nan], "finite")],
)
def test_piecewise_linear_rejects_invalid_tables(breakpoints, values, message):
    with pytest.raises(InputError, match=message):
        tw.piecewise_linear(0.5, breakpoints, values)


def test_a_fixed_cost_combines_with_a_tree_ensemble():
    grid = np.linspace(0, 4, 41)[:, None]
    model = DecisionTreeRegressor(max_depth=3).fit(grid, np.sin(2 * grid[:, 0]))
    p = tw.Problem()
    x = p.continuous("x", 0, 4, shape=1)
    p.minimize(tw.embed(model, x).sum() + tw.where(x[0] > 1, 5, 0))
    result = p.solve()
    assert (result.status, result.objective) == ("optimal", pytest.approx(model.predict(grid[:11]).min()))


def test_a_closure_point_that_cannot_be_repaired_is_replaced():
    p = tw.Problem()
    x = p.continuous("x", 0, 5, shape=3)
    p.require(x.sum() <= 4)
    p.maximize((tw.ceil(x) - 0.1 * x * x).sum())  # the closure reaches 6.4, at (2, 1, 1)
    result = p.solve()
    assert (result.status, result.objective) == ("optimal", pytest.approx(5.7, rel=1e-4))
