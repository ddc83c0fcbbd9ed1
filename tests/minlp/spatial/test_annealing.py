import itertools

import numpy as np
import pytest

import thalweg as tw
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.presolve.pipeline import presolve
from thalweg.minlp.spatial.heuristics.local_search.search import LocalSearch


def run_local_search(problem, start=0.0):
    """Return the objective of the best point, as the instance evaluates it, or None."""
    instance = problem.build_instance()
    with np.errstate(all="ignore"):
        search = LocalSearch(presolve(instance, keep_every_optimum=True), Deadline())
        point, _ = search.run(np.full(instance.column_count, start), 3e4, np.random.default_rng(0))
    if point is None:
        return None
    assert instance.is_feasible(point)
    return instance.evaluate_objective(point)


@pytest.mark.parametrize("is_equation", [False, True])
def test_binary_polynomial_behind_an_objective_variable_reaches_the_enumerated_optimum(is_equation):
    rng, problem = np.random.default_rng(0), tw.Problem()
    monomials = [(rng.normal(), rng.choice(14, 3, replace=False)) for _ in range(60)]

    def evaluate(x):
        return sum(coefficient * x[i] * x[j] * x[k] for coefficient, (i, j, k) in monomials)

    bits, cost = problem.binary("bits", shape=14), problem.continuous("cost")
    problem.require(cost == evaluate(bits) if is_equation else cost >= evaluate(bits))
    problem.minimize(cost)
    expected = evaluate(np.array(list(itertools.product([0, 1], repeat=14))).T).min()
    assert run_local_search(problem) == pytest.approx(expected)


def test_quadratic_assignment_reaches_the_enumerated_optimum():
    rng, problem = np.random.default_rng(1), tw.Problem()
    flows, distances = rng.integers(0, 9, (2, 6, 6)) * (1.0 - np.eye(6))
    x = problem.binary("x", shape=(6, 6))
    problem.require(x.sum(axis=0) == 1, x.sum(axis=1) == 1)
    problem.minimize(((flows @ x) * (x @ distances)).sum())
    permutations = (np.eye(6)[list(order)] for order in itertools.permutations(range(6)))
    expected = min(((flows @ matrix) * (matrix @ distances)).sum() for matrix in permutations)
    assert run_local_search(problem) == pytest.approx(expected)


def test_continuous_variables_follow_the_integers_in_both_directions():
    rng, problem = np.random.default_rng(2), tw.Problem()
    loads, costs, prices = rng.uniform(1, 3, 7), rng.uniform(1, 4, (3, 7)), rng.uniform(0.1, 0.3, 3)
    x, capacity = problem.binary("x", shape=(3, 7)), problem.continuous("capacity", 0, 60, shape=3)
    problem.require(x.sum(axis=0) == 1, x @ loads <= tw.sqrt(capacity))
    problem.minimize((costs * x).sum() + prices @ capacity)
    assignments = (np.eye(3)[list(servers)].T for servers in itertools.product(range(3), repeat=7))
    expected = min(
        (costs * matrix).sum() + prices @ (matrix @ loads) ** 2
        for matrix in assignments
        if (matrix @ loads).max() ** 2 <= 60
    )
    assert run_local_search(problem) == pytest.approx(expected, rel=0.02)


def test_moves_to_undefined_points_are_rejected():
    problem = tw.Problem()
    counts = problem.integer("counts", 0, 9, shape=2)
    problem.minimize(tw.log(counts[0] + counts[1] - 3) + 0.1 * counts[0])
    assert run_local_search(problem, start=9.0) == pytest.approx(0.0)


def test_infeasible_problem_gives_no_point():
    problem = tw.Problem()
    counts = problem.integer("counts", -50, 50, shape=3)
    problem.require(2 * counts.sum() == 7)
    problem.minimize((counts**2).sum())
    assert run_local_search(problem) is None
