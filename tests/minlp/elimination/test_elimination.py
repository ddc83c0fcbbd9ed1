"""Variable elimination against enumeration."""

import itertools

import numpy as np
import pytest

from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.problem import Problem
from thalweg.minlp.solve import solve

VARIABLE_COUNT = 14
GRID = np.array(list(itertools.product((0.0, 1.0), repeat=VARIABLE_COUNT))).T


def make_polynomial(rng, term_count, max_degree, is_integral):
    """Return a random polynomial as a function of variables or of rows of numbers."""
    terms = [
        (
            float(rng.integers(-4, 5)) if is_integral else rng.normal(),
            rng.choice(VARIABLE_COUNT, rng.integers(1, max_degree + 1)).tolist(),
            rng.random() < 0.3,
        )
        for _ in range(term_count)
    ]

    def evaluate(x):
        total = 0.0
        for coefficient, factors, is_spin in terms:
            product = coefficient
            for factor in factors:
                product = product * (2 * x[factor] - 1 if is_spin else x[factor])
            total = total + product
        return total

    return evaluate


def solve_and_get_notes(problem, **options):
    notes = []
    return solve(
        problem.build_instance(), SolveOptions(**options), lambda progress: notes.append(progress.note)
    ), notes


@pytest.mark.parametrize("seed", range(24))
def test_constrained_polynomials_agree_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    offset, sign = float(seed % 3 - 1), 1 if seed % 4 else -1
    objective, squared = make_polynomial(rng, 40, 4, seed % 2), make_polynomial(rng, 3, 2, True)
    problem = Problem()
    x = [problem.integer(f"x{index}", offset, offset + 1) for index in range(VARIABLE_COUNT)]
    grid, is_feasible = GRID + offset, np.ones(GRID.shape[1], bool)
    for _ in range(seed % 5):
        row = make_polynomial(rng, 5, 2, True)
        side = float(np.quantile(row(grid), 0.6, method="nearest"))
        problem.require(row(x) <= side)
        is_feasible &= row(grid) <= side
    cost = objective(x) + squared(x) ** 2
    if seed % 2:
        epigraph = problem.continuous("epigraph")
        problem.require(sign * 2 * epigraph >= sign * 2 * cost)
        cost = epigraph
    (problem.minimize if sign > 0 else problem.maximize)(cost)
    result, notes = solve_and_get_notes(problem)
    expected = sign * (sign * (objective(grid) + squared(grid) ** 2))[is_feasible].min()
    assert (result.status, result.nodes, "elimination" in notes) == ("optimal", 1, True)
    assert result.objective == pytest.approx(expected, abs=1e-9)
    assert sign * result.bound <= sign * expected + 1e-12


def test_a_bound_on_the_epigraph_variable_is_respected():
    objective = make_polynomial(np.random.default_rng(0), 60, 3, False)
    values = np.unique(objective(GRID))
    problem = Problem()
    x = problem.binary("x", shape=VARIABLE_COUNT)
    cost = problem.continuous("cost", lower=(values[2] + values[3]) / 2)
    problem.require(cost == objective(x))
    problem.minimize(cost)
    result = problem.solve()
    assert (result.status, result.objective) == ("optimal", pytest.approx(values[3]))


def test_an_odd_cycle_of_disequalities_is_infeasible():
    problem = Problem()
    x = problem.binary("x", shape=31)
    problem.require(*(x[index] + x[index - 1] == 1 for index in range(31)))
    problem.minimize(sum(x[index] * x[index - 2] for index in range(31)))
    assert problem.solve().status == "infeasible"


def test_a_long_chain_is_solved_without_branching():
    weights = np.random.default_rng(0).normal(size=300)
    problem = Problem()
    spin = 2 * problem.binary("x", shape=302) - 1
    problem.minimize((weights * spin[:-2] * spin[1:-1] * spin[2:]).sum())
    result = problem.solve(node_limit=1)
    # Each spin after the second is free to make one more summand negative.
    assert (result.status, result.objective) == ("optimal", pytest.approx(-abs(weights).sum()))
