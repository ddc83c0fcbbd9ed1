import numpy as np
import pytest
from scipy.optimize import linprog

import thalweg as tw


@pytest.mark.parametrize("seed", range(4))
def test_a_linear_conflict_is_infeasible_and_irreducible(seed):
    rng = np.random.default_rng(seed)
    matrix, sides = rng.normal(size=(25, 4)), rng.normal(size=25) + 0.3
    problem = tw.Problem()
    problem.require(matrix @ problem.continuous("x", -0.5, 0.5, shape=4) <= sides, name="row")
    inequalities = {f"row[{row}]": (matrix[row], sides[row]) for row in range(25)}
    for column, unit_vector in enumerate(np.eye(4)):
        inequalities[f"lower bound of x[{column}]"] = -unit_vector, 0.5
        inequalities[f"upper bound of x[{column}]"] = unit_vector, 0.5

    def is_feasible(names):
        rows, limits = zip(*(inequalities[name] for name in names), strict=True)
        return linprog(np.zeros(4), np.array(rows), limits, bounds=(None, None)).status == 0

    conflict = set(problem.find_conflict())
    assert not is_feasible(conflict)
    assert all(is_feasible(conflict - {name}) for name in conflict)


def test_a_nonlinear_conflict_names_constraints_and_bounds():
    problem = tw.Problem()
    x, y, z = problem.continuous("x", 0, 2), problem.continuous("y", 0, 9), problem.continuous("z", 0, 1)
    problem.require(z + x <= 2.5, name="spare")
    problem.require(x * y >= 7, name="area")
    problem.require(y <= 3, name="height")
    expected = ["area", "height", "lower bound of y", "upper bound of x"]
    assert problem.find_conflict() in (expected, [*expected[:2], "lower bound of x", expected[3]])


def test_integrality_is_part_of_the_variables():
    problem = tw.Problem()
    on, count = problem.binary("on", 2), problem.integer("n", 0, 5)
    problem.require(count >= on[0], name="link")
    problem.require(2 * on.sum() == 1, name="parity")
    assert problem.find_conflict() == ["parity"]
    problem = tw.Problem()
    problem.integer("n", 0.2, 0.8)
    problem.require(problem.continuous("x", 0, 1) >= 0.5)
    assert problem.find_conflict() == ["lower bound of n", "upper bound of n"]


def test_a_feasible_or_undecided_problem_is_refused():
    problem = tw.Problem()
    problem.require(problem.continuous("x", 0, 1) ** 2 >= 0.5)
    with pytest.raises(tw.InputError, match="no conflict"):
        problem.find_conflict()
    with pytest.raises(tw.InputError, match=r"limit \(time\)"):
        problem.find_conflict(time_limit=0)
