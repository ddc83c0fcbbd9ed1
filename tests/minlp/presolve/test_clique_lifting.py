"""Big-M models of random disjunctions, against one LP per combination of alternatives."""

import itertools

import numpy as np
import pytest
from scipy.optimize import linprog

from thalweg.minlp.presolve.pipeline import presolve
from thalweg.minlp.problem import Problem


@pytest.mark.parametrize("big_m", [1e3, 1e6, 1e9])
@pytest.mark.parametrize("seed", range(12))
def test_disjunctions_agree_with_enumeration(seed, big_m):
    rng = np.random.default_rng(seed)
    column_count, sizes, is_exhaustive = 4, (3, 2, 2), seed % 2 == 0
    problem, alternatives = Problem(), []
    x = problem.continuous("x", -2, 5, shape=column_count)
    cost = rng.normal(size=column_count)
    objective = cost @ x
    for index, size in enumerate(sizes):
        choice, charges = problem.binary(f"choice{index}", shape=size), rng.normal(size=size)
        problem.require(choice.sum() == 1 if is_exhaustive else choice.sum() <= 1)
        objective = objective + charges @ choice
        source, target = rng.choice(column_count, 2, replace=False)
        alternatives.append([] if is_exhaustive else [(0.0, np.zeros((1, column_count)), np.zeros(1))])
        for member in range(size):
            rows, sides = np.zeros((3, column_count)), np.round(rng.normal(size=3), 2)
            rows[0, [source, target]] = np.round(rng.uniform(-2, 2), 2), 1.0
            rows[1], sides[1] = -rows[0], -sides[0] + rng.integers(2)
            rows[2, rng.integers(column_count)], sides[2] = rng.choice([-1, 1]), 1 + abs(sides[2])
            problem.require(rows @ x <= sides + big_m * (1 - choice[member]))
            alternatives[-1].append((charges[member], rows, sides))
    problem.minimize(objective)
    values = []
    for combination in itertools.product(*alternatives):
        charges, rows, sides = zip(*combination, strict=True)
        solution = linprog(cost, np.vstack(rows), np.concatenate(sides), bounds=(-2, 5))
        values += [solution.fun + sum(charges)] if solution.success else []
    result = problem.solve()
    assert result.status == ("optimal" if values else "infeasible")
    if values:
        assert result.objective == pytest.approx(min(values), rel=2e-4, abs=1e-5)
        assert result.bound <= min(values) + 1e-5


def test_a_big_m_row_gets_one_coefficient_per_alternative():
    problem = Problem()
    feed, product = problem.continuous("feed", 0, 10), problem.continuous("product", 0, 100)
    choice = problem.binary("choice", shape=3)
    problem.require(choice.sum() == 1)
    for member, conversion in enumerate([0.5, 0.7, 0.9]):
        problem.require(product <= conversion * feed + 100 * (1 - choice[member]))
    problem.maximize(product - 0.1 * feed - np.array([1.0, 2.0, 5.0]) @ choice)
    tape = presolve(problem.build_instance()).relaxed_tape
    matrix = np.zeros((tape.row_count, tape.column_count))
    matrix[np.repeat(range(tape.row_count), np.diff(tape.row_start)), tape.index] = tape.coefficient
    is_inequality = np.isinf(tape.row_lower) & np.isfinite(tape.row_upper)
    relaxation = linprog(
        matrix[-1],
        matrix[is_inequality],
        tape.row_upper[is_inequality],
        [[0, 0, 1, 1, 1]],
        [1],
        [(0, 10), (0, 100), *[(0, 1)] * 3],
    )
    assert -relaxation.fun == pytest.approx(0.7 * 10 - 1 - 2)
