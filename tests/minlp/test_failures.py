"""Known failure modes of global solvers, each as a small problem."""

import numpy as np
import pytest

import thalweg as tw
from thalweg.graph.elementwise import right_shift
from thalweg.minlp.problem import Problem
from thalweg.support.errors import InputError

METHODS = ["auto", "bb", "oa", "spatial"]


def assert_optimal(problem, value, **options):
    result = problem.solve(**options)
    assert result.status == "optimal", result.message
    assert result.objective == pytest.approx(value, rel=1.1e-4, abs=2e-6)
    assert result.instance.is_feasible(result.point)
    return result


class TestNoFalseInfeasible:
    def test_nonlinear_rows_that_meet_in_one_point(self):
        p = Problem()
        x, y = p.continuous("x"), p.continuous("y")
        p.require(x**2 + y**2 <= 2, x * y >= 1, x >= 0)
        p.minimize(x + y)
        assert_optimal(p, 2)

    def test_equations_whose_data_are_rounded(self):
        p = Problem()
        x = p.continuous("x", 0, 1, shape=3)
        p.require(x == 0.33333333, x.sum() == 1, x[0] * x[1] == 0.11111111)
        p.minimize(x.sum())
        assert_optimal(p, 1)

    def test_a_binary_that_switches_an_unbounded_variable(self):
        p = Problem()
        on, x, y = p.binary("on"), p.continuous("x"), p.continuous("y", lower=0)
        p.require(on * x >= 3, y >= x - 10 * on)
        p.minimize(y + x**2)
        assert_optimal(p, 9)

    @pytest.mark.parametrize("coefficient", [0, 1, 1e6])
    def test_the_objective_does_not_change_feasibility(self, coefficient):
        p = Problem()
        x, n = p.continuous("x", 0.1, 10), p.integer("n", 1, 9)
        p.require(x * n == 7, tw.log(x) + n <= 3.9)
        p.minimize(coefficient * tw.exp(x))
        assert_optimal(p, coefficient * np.exp(7 / 3))

    def test_a_start_at_which_the_local_solver_stalls(self):
        p = Problem()
        x = p.continuous("x", -2, 2, shape=2, start=0)
        p.require((x**2).sum() >= 7)
        p.minimize(abs(x).sum())
        assert_optimal(p, 2 + 3**0.5)


class TestNoFalseOptimal:
    @pytest.mark.parametrize("method", METHODS)
    def test_a_linear_row_that_cannot_hold(self, method):
        p = Problem()
        x, y = p.continuous("x", 0, 1), p.integer("y", 0, 5)
        p.require(x - x >= 1)
        p.minimize((x - y) ** 2)
        assert p.solve(method=method).status == "infeasible"

    def test_integers_that_cannot_meet_an_equation(self):
        p = Problem()
        n = p.integer("n", -20, 20, shape=2)
        p.require(n[0] ** 2 - 4 * n[1] == 2)
        assert p.solve().status == "infeasible"

    def test_an_unbounded_integer_in_a_square(self):
        p = Problem()
        n = p.integer("n")
        p.minimize(n**2 - 2000.6 * n)
        assert assert_optimal(p, 1000**2 - 2000600, gap=1e-9)[n] == 1000

    def test_an_unbounded_integer_in_a_product(self):
        p = Problem()
        n, x = p.integer("n", lower=0), p.continuous("x", 0.001, 1)
        p.require(n * x <= 5.0005)
        p.maximize(n + x)
        assert_optimal(p, 5000.0010001)

    @pytest.mark.parametrize("method", ["bb", "oa"])
    def test_a_convex_method_on_a_nonconvex_problem(self, method):
        p = Problem()
        x, n = p.continuous("x", -3, 3), p.integer("n", -3, 3)
        p.minimize(tw.sin(3 * x) * n + x**2)
        result = p.solve(method=method)
        assert result.status == "local" and "spatial" in result.message
        assert result.bound <= p.solve().objective

    @pytest.mark.parametrize("method", ["bb", "oa"])
    def test_a_convex_method_without_an_incumbent_does_not_report_infeasible(self, method):
        p = Problem()
        x = p.continuous("x", -5, 5, shape=2)
        p.require(tw.sin(x[0]) + tw.cos(x[0]) + x[0] * x[1] - x[1] * tw.tanh(x[0]) * 5 >= 13.5)
        assert p.solve(method=method).status in ("failed", "local")

    def test_a_tiny_integrality_error_times_a_big_coefficient(self):
        p = Problem()
        on, x = p.binary("on"), p.continuous("x", lower=0)
        p.require(x <= 1e9 * on, x >= 1 - on)
        p.minimize(100 * on + x)
        assert_optimal(p, 100)

    def test_an_implied_integer_with_fractional_bounds(self):
        p = Problem()
        n, x, z = p.integer("n", 0, 3, shape=2), p.continuous("x", 0, 4), p.continuous("z", 0.6, 3.8)
        p.require(z == n.sum(), x + 2.9 * z >= 3.6)
        p.minimize(0.9 * x + 0.8 * z)
        assert_optimal(p, 1.43)

    @pytest.mark.parametrize(
        ("objective", "low", "high", "minimum"),
        [
            (
                lambda x, y: tw.sqrt(x * x + y * y + x * y + (x * y) ** 2) + 0.4 * x + 0.1 * y - 0.4 * x * y,
                -2,
                2,
                0,
            ),
            (
                lambda x, y: tw.log(tw.exp(x) + tw.exp(tw.exp(x))) - tw.exp(x),
                -3,
                1,
                np.log1p(np.exp(-3 - np.exp(-3))),
            ),
        ],
    )
    def test_a_convex_structure_with_a_term_that_is_also_a_leaf(self, objective, low, high, minimum):
        p = Problem()
        p.minimize(objective(p.continuous("x", low, high), p.continuous("y", low, high)))
        assert_optimal(p, minimum)

    @pytest.mark.parametrize(
        ("output", "maximum"),
        [(lambda x, y: tw.sqrt(x) * tw.sqrt(y), 1), (lambda x, y: x**0.3 * y**0.6, 2.1 * 0.9 ** (3 / 7) - 1)],
    )
    def test_a_concave_product_whose_slopes_are_infinite_at_zero(self, output, maximum):
        p = Problem()
        x, y = p.continuous("x", 0, 1), p.continuous("y", 0, 1)
        p.maximize(3 * output(x, y) - x - y)
        assert_optimal(p, maximum)

    def test_a_convex_structure_with_a_very_steep_term(self):
        p = Problem()
        x = p.continuous("x", -60, 60)
        p.minimize(tw.log(tw.exp(x) + tw.exp(-x)) - 0.6 * x)
        assert_optimal(p, np.log(2.5) - 0.6 * np.log(2))

    def test_a_negative_base_with_a_variable_exponent(self):
        p = Problem()
        x, n = p.continuous("x", -2, 2), p.integer("n", 1, 3)
        p.minimize(x**n)
        result = p.solve(node_limit=300)
        assert result.status != "optimal" and result.bound <= -8 and "base" in result.message


class TestUnbounded:
    @pytest.mark.parametrize("method", METHODS)
    def test_an_unbounded_ray_is_proved(self, method):
        p = Problem()
        x, n, y = p.continuous("x", 0, 1), p.integer("n"), p.continuous("y")
        p.require(x**2 + 2 * n - 3 * y <= 0.5)
        p.maximize(n - y)
        result = p.solve(method=method)
        assert (result.status, result.bound) == ("unbounded", np.inf)

    def test_a_ray_without_a_feasible_point_is_not_unbounded(self):
        p = Problem()
        n, y = p.integer("n", 0, 9, shape=2), p.continuous("y")
        p.require(2 * n[0] - 2 * n[1] == 1)
        p.minimize(y)
        assert p.solve().status == "infeasible"

    @pytest.mark.parametrize(
        "objective",
        [lambda v: -(v**2), lambda v: v**3, lambda v: -tw.log(abs(v) + 1), lambda v: v * tw.sin(v)],
    )
    def test_the_message_names_a_variable_that_lacks_a_bound(self, objective):
        p = Problem()
        p.minimize(p.continuous("other", 0, 1) ** 2 + objective(p.continuous("flow")))
        result = p.solve(node_limit=5000)
        assert result.status in ("failed", "limit") and "'flow'" in result.message
        assert result.bound == -np.inf

    @pytest.mark.parametrize(
        ("objective", "minimum"),
        [
            (lambda x, y: (x - 3) ** 2 + tw.exp(y) - y, 1),
            (lambda x, y: x**2 + x * y + y**2 - 3 * x, -3),
            (lambda x, y: 100 * (y - x**2) ** 2 + (1 - x) ** 2, 0),
            (lambda x, y: tw.sin(x) + abs(y - 1e6), -1),
            (lambda x, y: x**4 - 2 * x**2 + y**2, -1),
            (lambda x, y: x**4 + y**4 - 4 * x * y, -2),
            (lambda x, y: 4 * x**2 - 2.1 * x**4 + x**6 / 3 + x * y - 4 * y**2 + 4 * y**4, -1.0316284535),
        ],
    )
    def test_free_variables_with_a_finite_optimum(self, objective, minimum):
        p = Problem()
        p.minimize(objective(p.continuous("x"), p.continuous("y")))
        result = p.solve(node_limit=5000)
        assert result.objective == pytest.approx(minimum, abs=1e-3) and result.bound <= minimum + 1e-9
        assert result.status == "optimal"

    def test_free_variables_bounded_only_by_a_polynomial_row(self):
        p = Problem()
        x, y = p.continuous("x"), p.integer("y")
        p.require(x**4 + y**4 <= 50 * x * y)
        p.maximize(x + y)
        assert_optimal(p, 10)


class TestDomainBoundaries:
    @pytest.mark.parametrize(
        ("objective", "minimum"),
        [
            (lambda x: x - tw.log(x), 1),
            (lambda x: x + 1 / x, 2),
            (lambda x: x * tw.log(x), -np.exp(-1)),
            (lambda x: tw.sqrt(x) - 0.1 * x, 0),
            (lambda x: x - tw.sqrt(x), -0.25),
            (lambda x: x**x, np.exp(-np.exp(-1))),
        ],
    )
    def test_a_range_that_starts_at_zero(self, objective, minimum):
        p = Problem()
        p.minimize(objective(p.continuous("x", 0, 4)))
        assert_optimal(p, minimum)

    @pytest.mark.parametrize(("objective", "low"), [(tw.log, 0), (lambda x: 1 / x, -1)])
    def test_a_pole_at_which_the_objective_diverges_is_named(self, objective, low):
        p = Problem()
        p.minimize(objective(p.continuous("depth", low, 1)))
        result = p.solve()
        assert (result.status, result.bound) == ("failed", -np.inf) and "'depth'" in result.message

    def test_an_integer_skips_the_pole(self):
        p = Problem()
        p.minimize(1 / p.integer("n", -3, 3))
        assert_optimal(p, -1)

    def test_a_pole_is_not_feasible_even_where_floating_point_has_a_value(self):
        p = Problem()
        p.minimize(tw.exp(-1 / p.integer("n", 0, 3, start=0)))
        assert_optimal(p, np.exp(-1))

    def test_a_divisor_on_both_sides_of_zero(self):
        p = Problem()
        x = p.continuous("x", -2, 3)
        p.require(1 / x <= -4)
        p.minimize(x)
        assert_optimal(p, -0.25)

    def test_a_domain_that_the_bounds_exclude(self):
        p = Problem()
        p.minimize(tw.log(p.continuous("x", -2, -1)))
        assert p.solve().status == "infeasible"

    def test_a_division_by_the_number_zero_is_named(self):
        p = Problem()
        p.require(p.continuous("x", 0, 1, shape=2) / np.array([2.0, 0.0]) <= 1, name="speed")
        result = p.solve()
        assert result.status == "infeasible" and "division by zero in speed[1]" in result.message

    def test_zero_divided_by_zero_does_not_cancel(self):
        p = Problem()
        x = p.continuous("x", 0, 1, shape=2)
        p.minimize(x[0] * x[1] + (np.array([1.0, 0.0]) * x / np.array([2.0, 0.0])).sum())
        result = p.solve(node_limit=100)
        assert result.status == "infeasible" and "division by zero in the objective" in result.message

    def test_a_domain_that_simplification_hides(self):
        p = Problem()
        x = p.continuous("x", -1, 1)
        p.minimize(x + tw.sqrt(x) - tw.sqrt(x))
        result = p.solve()
        assert result.bound <= 0 and (result.point is None or result[x] >= 0)
        assert result.status == "failed" and "cancels" in result.message


@pytest.mark.parametrize("row_scale", [1e-4, 1, 1e9])
@pytest.mark.parametrize("unit", [1e-5, 1, 1e7])
def test_badly_scaled_rows_and_columns(row_scale, unit):
    p = Problem()
    x, y, n = p.continuous("x", 0, 10 * unit), p.continuous("y", 0, 10), p.integer("n", 0, 10)
    p.require(row_scale * (x / unit) * y >= 600 * row_scale / 100, row_scale * (y - n) <= 0.5 * row_scale)
    p.minimize(x / unit + y + 0.5 * n)
    result = p.solve()
    assert result.status == "optimal"
    assert result.objective == pytest.approx(1 + 2 * 6**0.5, rel=1e-4 if row_scale >= 1 else 1e-2)


@pytest.mark.parametrize(("sign", "minimum"), [(1, np.exp(50)), (-1, -np.exp(100))])
def test_values_beyond_the_sub_solvers_infinity(sign, minimum):
    p = Problem()
    p.minimize(sign * tw.exp(p.continuous("x", 50, 100)))
    assert_optimal(p, minimum)


def test_sides_beyond_the_sub_solvers_infinity(capfd):
    p = Problem()
    x, y = p.continuous("x", 50, 100), p.continuous("y", 0, 1)
    p.require(tw.exp(x) * y >= 1e25, x * y <= 1e30)
    p.minimize(x + y)
    result = p.solve(node_limit=300)
    assert result.bound <= 25 * np.log(10) + 1 and not capfd.readouterr().out


def test_tiny_terms_with_huge_coefficients():
    p = Problem()
    n = p.integer("n", 0, 50, shape=3)
    p.minimize(1e9 * ((1e-5 * (n - np.array([3.3, 20.6, 41.1]) + 0.5 * n[::-1] * [1, 0, 0])) ** 2).sum())
    assert_optimal(p, 0.1 * min((0.5 * k - 3.3) ** 2 + (k - 41.1) ** 2 + 0.16 for k in range(7, 51)))


class TestBasicProblems:
    @pytest.mark.parametrize("method", METHODS)
    @pytest.mark.parametrize(("is_integer", "expected"), [(False, 21), (True, 20)])
    def test_linear(self, method, is_integer, expected):
        p = Problem()
        x = (p.integer if is_integer else p.continuous)("x", lower=0, shape=2)
        p.require(np.array([[6, 4], [1, 2]]) @ x <= [24, 6])
        p.maximize(np.array([5, 4]) @ x)
        assert_optimal(p, expected, method=method)

    @pytest.mark.parametrize("method", METHODS)
    def test_continuous(self, method):
        p = Problem()
        x = p.continuous("x", shape=2)
        p.require((x**2).sum() <= 2)
        p.maximize(x.sum())
        assert_optimal(p, 2, method=method)

    @pytest.mark.parametrize("method", METHODS)
    def test_a_trivial_problem(self, method):
        p = Problem()
        p.minimize(tw.tanh(p.continuous("x", 2, 2)) + 0 * p.integer("unused"))
        assert_optimal(p, np.tanh(2), method=method)

    def test_no_integer_within_the_bounds(self):
        p = Problem()
        p.minimize(p.continuous("x", 0, 1) + p.integer("n", 0, 1))
        p.require(p["n"] >= 0.2, p["n"] <= 0.8)
        assert p.solve().status == "infeasible"

    def test_an_operation_without_bounds_is_named(self):
        p = Problem()
        x = p.continuous("x", 0, 1)
        p.minimize(right_shift(x, 1))
        with pytest.raises(InputError, match="right_shift"):
            p.solve()
