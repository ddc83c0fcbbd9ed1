"""Random MILPs with doubletons, parallel rows and dominated columns, against SciPy's `milp`."""

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

from thalweg.minlp.presolve.granularity import compute_objective_granularity
from thalweg.minlp.presolve.pipeline import presolve
from thalweg.minlp.problem import Problem

INTEGER_COUNT, COLUMN_COUNT = 4, 14


@pytest.mark.parametrize("seed", range(40))
def test_reduced_problems_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    lower, upper = rng.integers(-3, 1, COLUMN_COUNT) + 0.0, rng.integers(2, 6, COLUMN_COUNT) + 0.0
    upper[-2], lower[-1] = np.inf, -np.inf
    matrix = np.round(rng.normal(size=(7, COLUMN_COUNT)), 1) * (rng.random((7, COLUMN_COUNT)) < 0.4)
    matrix[:, -2:] = 0.0
    matrix[:2, -2], matrix[1:3, -1] = -1.0, 2.0
    doubletons = np.zeros((4, COLUMN_COUNT))
    for row in doubletons:
        row[rng.choice(COLUMN_COUNT - 2, 2, replace=False)] = rng.choice([-1.0, 1.0, 0.3, -2.5], 2)
    matrix = np.vstack([matrix, -matrix[3], 3 * matrix[4], doubletons])
    activities = matrix @ np.clip(rng.integers(-1, 3, COLUMN_COUNT), lower, upper)
    is_equation = np.arange(len(matrix)) >= 9
    sides = activities + np.where(is_equation, 0.0, rng.uniform(0, 2, len(matrix)))
    cost = np.append(rng.normal(size=COLUMN_COUNT - 2), [0.0, 0.0])
    expected = milp(
        cost,
        integrality=np.arange(COLUMN_COUNT) < INTEGER_COUNT,
        bounds=Bounds(lower, upper),
        constraints=LinearConstraint(matrix, np.where(is_equation, sides, -np.inf), sides),
    ).fun

    problem = Problem()
    x = [
        (problem.integer if column < INTEGER_COUNT else problem.continuous)(
            f"x{column}", lower[column], upper[column]
        )
        for column in range(COLUMN_COUNT)
    ]
    for row, side, is_equal in zip(matrix, sides, is_equation, strict=True):
        if row.any():
            activity = sum(row[column] * x[column] for column in np.flatnonzero(row))
            problem.require(activity == side if is_equal else activity <= side)
    problem.minimize(sum(map(np.multiply, cost, x)))
    result = problem.solve()
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=3e-4, abs=1e-5))
    assert result.instance.is_feasible(result.point)
    assert not presolve(problem.build_instance()).convexity.is_column_used[:COLUMN_COUNT].all()


@pytest.mark.parametrize(("lower", "expected"), [(-np.inf, (0.25, 1.5)), (1.0, (0.0, 0.0))])
def test_granularity_is_found_through_an_objective_variable_unless_its_bound_can_be_active(lower, expected):
    problem = Problem()
    x, cost = problem.integer("x", -5, 5, shape=2), problem.continuous("cost", lower)
    problem.require(2 * cost >= 6 * x[0] * x[1] + 9 * x[0] + 0.5)
    problem.minimize(cost)
    instance = problem.build_instance()
    assert compute_objective_granularity(presolve(instance).original_tape, instance) == expected
    assert problem.solve().objective == pytest.approx(max(lower, -97.25))
