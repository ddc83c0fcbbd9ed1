"""Cuts for integer variables, audited against the optimum that enumeration finds."""

import itertools

import numpy as np
import pytest

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.expressions.tape import create_tape_point, evaluate_tape
from thalweg.minlp.presolve.pipeline import presolve
from thalweg.minlp.problem import Problem
from thalweg.minlp.relaxation.lp_relaxation import LpRelaxation
from thalweg.minlp.relaxation.separators.odd_cycles import create_product_graph, separate_odd_cycles
from thalweg.minlp.solve import solve


@pytest.mark.parametrize("seed", range(10))
def test_odd_cycle_cuts_hold_on_the_box_and_close_the_gap_of_a_grid(seed):
    rng = np.random.default_rng(seed)
    lower = rng.integers(-3, 3, 12).astype(float)
    upper = lower + rng.integers(1, 4, 12)
    edges = [(k, k + 1) for k in range(12) if k % 4 < 3] + [(k, k + 4) for k in range(8)]
    weights = rng.normal(size=len(edges))

    def compute_energy(x):
        spins = [(2 * x[k] - lower[k] - upper[k]) / (upper[k] - lower[k]) for k in range(12)]
        return sum(weight * spins[i] * spins[j] for weight, (i, j) in zip(weights, edges, strict=True))

    problem = Problem()
    problem.minimize(compute_energy([problem.continuous(f"x{k}", lower[k], upper[k]) for k in range(12)]))
    presolved = presolve(problem.build_instance(), keep_every_optimum=True)
    relaxation, point = LpRelaxation(presolved, Deadline()), create_tape_point(presolved.relaxed_tape)
    graph, cuts = create_product_graph(relaxation.workspace.shared), relaxation.workspace.node.local_cuts
    corners = np.array(list(itertools.product(*zip(lower, upper, strict=True))))
    samples = []
    for x in [*rng.permutation(corners)[:200], *rng.uniform(lower, upper, (50, 12))]:
        point.x[:12] = x
        evaluate_tape(presolved.relaxed_tape, point)
        samples.append(point.x.copy())
    bound = relaxation.solve()
    while separate_odd_cycles(relaxation.workspace, graph):
        for cut in range(cuts.count):
            entries = slice(cuts.start[cut], cuts.start[cut + 1])
            assert (
                np.array(samples)[:, cuts.index[entries]] @ cuts.coefficient[entries]
            ).min() >= cuts.lower[cut] - 1e-12
        bound = relaxation.solve()
    # The odd-cycle inequalities describe the cut polytope of a planar graph.
    expected = compute_energy(corners.T).min()
    assert expected - 0.02 * abs(expected) <= bound <= expected


@pytest.mark.parametrize("seed", range(10))
def test_constrained_binary_quadratics_agree_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    matrix = np.triu(rng.normal(size=(14, 14)), 1) * (rng.random((14, 14)) < 0.4)
    matrix += matrix.T - np.diag((matrix + matrix.T).sum(axis=0))
    weights = rng.uniform(1, 9, (2, 14))
    grid = np.array(list(itertools.product((0.0, 1.0), repeat=14)))
    grid = grid[(grid @ weights.T <= 30).all(axis=1)]
    values = np.einsum("ki,ij,kj->k", grid, matrix, grid)
    problem = Problem()
    x = problem.binary("x", shape=14)
    problem.require(weights @ x <= 30)
    problem.minimize(sum(matrix[i, j] * x[i] * x[j] for i, j in np.argwhere(matrix).tolist()))
    result = solve(problem.build_instance(), SolveOptions(known_optimum=grid[values.argmin()].tolist()))
    assert (result.status, result.objective) == ("optimal", pytest.approx(values.min(), rel=1e-4))
