"""General second-order cones, and products that are far from the origin."""

import itertools

import numpy as np
import pytest

from thalweg.minlp.problem import Problem


@pytest.mark.parametrize("has_nappe_row", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_queueing_cones_agree_with_their_closed_form(seed, has_nappe_row):
    rng = np.random.default_rng(seed)
    reward, charge = rng.uniform(2, 9, 3), rng.uniform(0.2, 2, 3)
    problem = Problem()
    queue, load = problem.continuous("queue", 0, 50, shape=3), problem.continuous("load", 0, 1, shape=3)
    is_open = problem.binary("is_open", shape=3)
    problem.require(load * is_open + queue * load - queue * is_open <= 0)
    if has_nappe_row:
        problem.require(load <= is_open)
    problem.maximize(reward @ load - queue.sum() - charge @ is_open)
    # With load = queue / (1 + queue), the best queue is sqrt(reward) - 1. The other nappe allows load = 1.
    expected = np.maximum((np.sqrt(reward) - 1) ** 2 - charge, 0).sum() if has_nappe_row else reward.sum()
    result = problem.solve()
    assert (result.status, result.method) == ("optimal", "oa" if has_nappe_row else "spatial")
    assert result.objective == pytest.approx(expected, rel=2e-4, abs=1e-5)


@pytest.mark.parametrize("seed", range(16))
def test_a_quadratic_with_one_negative_eigenvalue_agrees_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(np.column_stack([rng.uniform(0.5, 1, 4), rng.normal(size=(4, 3))])).Q
    matrix, cost = rotation @ np.diag([-1.0, *rng.uniform(1, 4, 3)]) @ rotation.T, rng.normal(size=3)
    lower, upper = [(0, 9), (-9, 9), (-12, -3), (-1, 9)][seed % 4]
    problem = Problem()
    x = [problem.integer(f"x{index}", lower, upper) for index in range(3)]
    z = [*x, 1.0]
    problem.require(sum(matrix[i, j] * z[i] * z[j] for i in range(4) for j in range(4)) <= 0)
    problem.minimize(sum(map(np.multiply, cost, x)))
    grid = np.array(list(itertools.product(*[range(lower, upper + 1)] * 3, [1])), float)
    values = grid[np.einsum("ki,ij,kj->k", grid, matrix, grid) <= 0, :3] @ cost
    result = problem.solve()
    assert result.status == ("optimal" if len(values) else "infeasible")
    assert not len(values) or result.objective == pytest.approx(values.min(), rel=1e-4)


@pytest.mark.parametrize("offset", [0.0, 1e4, 1e6, -1e6, 1e7])
@pytest.mark.parametrize("is_expanded", [False, True])
def test_a_shifted_product_needs_no_branching(offset, is_expanded):
    problem, center = Problem(), offset + 5
    s, t = (problem.continuous(name, offset, offset + 10) for name in "st")
    problem.minimize(
        s * t - center * s - center * t + center**2 if is_expanded else (s - center) * (t - center)
    )
    result = problem.solve(node_limit=5)
    assert (result.status, result.nodes) == ("optimal", 1)
    assert result.objective == pytest.approx(-25, abs=2e-15 * offset**2 + 1e-9)
