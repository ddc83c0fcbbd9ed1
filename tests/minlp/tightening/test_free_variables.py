import numpy as np
import pytest

import thalweg as tw
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.expressions.fbbt import create_domain, propagate_bounds
from thalweg.minlp.presolve.pipeline import presolve
from thalweg.minlp.tightening.monomial_bounds import bound_by_monomials
from thalweg.minlp.tightening.polynomial_bounds import bound_by_leading_powers


def test_divergent_propagation_is_proved_infeasible():
    problem = tw.Problem()
    x, y = problem.continuous("x"), problem.continuous("y")
    problem.require(y == tw.exp(x), x == y**2)
    assert problem.solve().status == "infeasible"


def test_a_solution_beyond_the_lp_range_is_not_reported_as_infeasible():
    problem = tw.Problem()
    x, y = problem.continuous("x", lower=60), problem.continuous("y")
    problem.require(y == tw.exp(x), y >= x**2)
    assert problem.solve(node_limit=200).status != "infeasible"


def test_open_box_has_the_volume_of_its_kkt_point():
    problem = tw.Problem()
    side, height = problem.continuous("side", lower=0), problem.continuous("height", lower=0)
    problem.require(side * side + 4 * side * height <= 27)
    problem.maximize(side * side * height)
    result = problem.solve()
    assert (result.status, result.objective) == ("optimal", pytest.approx(13.5, rel=1e-4))


@pytest.mark.parametrize(
    "objective",
    [
        lambda x: x**2 + 2 * abs(x) - abs(x - 3),
        lambda x: x**2 - 40 * tw.maximum(x, 1 - 2 * x),
        lambda x: x**2 - 9 * tw.softplus(x - 2),
        lambda x: x**4 - 7 * abs(x) ** 2.5,
    ],
)
def test_a_leading_power_dominates_slower_functions(objective):
    problem = tw.Problem()
    x = problem.continuous("x")
    problem.minimize(objective(x))
    expected = tw.jit(objective)(np.linspace(-100, 100, 200_001)).min()
    result = problem.solve(node_limit=2000)
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=2e-4))


def test_convex_miqp_with_nearly_parallel_rows():
    rows = np.array([[1.9798, 1.7695, 1.6701], [-1.9798, -1.7703, -1.6699], [1.9804, 1.7699, 1.6699]])
    problem = tw.Problem()
    x, y, z = problem.continuous("x"), problem.integer("y"), problem.continuous("z")
    problem.require(
        *(a * x + b * y + c * z <= side for (a, b, c), side in zip(rows, [-6, 7, -6], strict=True))
    )
    problem.minimize(x**2 + 1e-6 * y**2 + 1e-6 * z**2 - 3 * x - 2 * y)
    scip = pytest.importorskip("pyscipopt")
    model = scip.Model()
    model.hideOutput()
    x, y, z, cost = (model.addVar(vtype=kind, lb=None) for kind in "CICC")
    for (a, b, c), side in zip(rows, [-6, 7, -6], strict=True):
        model.addCons(a * x + b * y + c * z <= side)
    model.addCons(x**2 + 1e-6 * y**2 + 1e-6 * z**2 - 3 * x - 2 * y <= cost)
    model.setObjective(cost)
    model.setParam("limits/gap", 1e-5)
    model.optimize()
    result = problem.solve(node_limit=2000)
    assert (result.status, result.objective) == ("optimal", pytest.approx(model.getObjVal(), rel=2e-4))


def test_the_message_does_not_deny_a_declared_bound():
    problem = tw.Problem()
    problem.minimize(tw.sin(problem.continuous("x", 1e12, 1e12 + 7)))
    result = problem.solve(node_limit=200)
    assert result.status == "optimal" or "The bounds of 'x' exceed" in result.message


def draw_monomial_rows(rng, x):
    exponents = rng.integers(0, 3, (4, 3))
    return [x[0] ** a * x[1] ** b * x[2] ** c for a, b, c in exponents[exponents.sum(axis=1) > 1].tolist()]


def draw_dominated_rows(rng, x):
    functions = abs, tw.relu, tw.softplus, lambda v: abs(v) ** 1.5, lambda v: tw.maximum(v, x[0])
    slower = (rng.normal(0, 30) * functions[rng.integers(5)](x[i] - rng.normal(0, 9)) for i in range(3))
    return [(x**2).sum() + sum(slower)]


@pytest.mark.parametrize(
    ("draw_rows", "tighten"),
    [(draw_monomial_rows, bound_by_monomials), (draw_dominated_rows, bound_by_leading_powers)],
)
def test_derived_bounds_contain_a_feasible_point(draw_rows, tighten):
    tightened_count = 0
    for seed in range(60):
        rng, problem = np.random.default_rng(seed), tw.Problem()
        point = rng.choice([-1, 0, 1], 3, p=[0.4, 0.1, 0.5]) * 10 ** rng.uniform(-2, 3, 3)
        rows = draw_rows(rng, problem.continuous("x", shape=3))
        for row, value in zip(rows, problem.build_instance().evaluate(rows, point), strict=True):
            problem.require(row <= value + 1e-3 * abs(value), row >= value - 1e-3 * abs(value))
        with np.errstate(all="ignore"):
            presolved = presolve(problem.build_instance(), keep_every_optimum=True)
            box = create_domain(presolved.relaxed_tape, presolved.lower, presolved.upper)
            assert propagate_bounds(box)
            infinite_count = np.isinf(box.upper[:3]).sum()
            assert tighten(box, Deadline()) is not False
        assert (box.lower[:3] <= point).all() and (point <= box.upper[:3]).all()
        tightened_count += np.isinf(box.upper[:3]).sum() < infinite_count
    assert tightened_count >= 10
