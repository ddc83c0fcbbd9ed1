"""The compiled simplex method against SciPy, from arbitrary starting bases and without the HiGHS fallback."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from thalweg.minlp.core.deadline import Deadline, LimitReached
from thalweg.minlp.subsolvers import safe_bound
from thalweg.minlp.subsolvers.highs import LpStatus
from thalweg.minlp.subsolvers.linear_program import BASIC, create_linear_program
from thalweg.minlp.subsolvers.lp_solver import LpSolver
from thalweg.minlp.subsolvers.safe_bound import compute_safe_bound


@pytest.fixture(autouse=True)
def forbid_fallback(monkeypatch):
    monkeypatch.setattr(LpSolver, "solve_with_highs", lambda *_: pytest.fail("The simplex method failed."))


def build_random_program(rng, column_count, row_count, free_fraction=0.0):
    """Return a feasible, degenerate LP with equations, ranges, duplicate rows and random statuses."""
    shape = (row_count, column_count)
    matrix = rng.integers(-3, 4, shape) * (rng.random(shape) < rng.uniform(2, 8) / column_count) * 1.0
    matrix[range(row_count), rng.integers(0, column_count, row_count)] = 1.0
    matrix[-1] = matrix[0]
    point, rows = rng.integers(0, 3, column_count), sparse.csr_array(matrix)
    lp = create_linear_program(column_count, row_count, rows.nnz)
    lp.column_count, lp.row_count = column_count, row_count
    lp.row_start[:], lp.index[:], lp.coefficient[:] = rows.indptr, rows.indices, rows.data
    lp.cost[:] = rng.integers(-2, 3, column_count)
    lp.lower[:] = np.where(rng.random(column_count) < free_fraction, -np.inf, 0)
    lp.upper[:] = np.where(rng.random(column_count) < free_fraction, np.inf, 2)
    lp.row_lower[:] = matrix @ point - rng.choice([0, 1, 3, np.inf], row_count)
    lp.row_upper[:] = matrix @ point + rng.choice([0, 2, np.inf, np.inf], row_count)
    lp.column_status[:], lp.row_status[:] = rng.integers(0, 3, column_count), rng.integers(0, 3, row_count)
    return lp, matrix


def compute_expected_objective(lp, matrix):
    """Return the optimal value, which is inf if the LP is infeasible and -inf if it is unbounded."""
    arguments = {
        "constraints": LinearConstraint(matrix, lp.row_lower, lp.row_upper),
        "bounds": Bounds(lp.lower, lp.upper),
    }
    result = milp(lp.cost, **arguments)
    return result.fun if result.success else -np.inf if milp(0 * lp.cost, **arguments).success else np.inf


def assert_result(lp, matrix, status):
    expected = compute_expected_objective(lp, matrix)
    assert status is {np.inf: LpStatus.INFEASIBLE, -np.inf: LpStatus.UNBOUNDED}.get(
        expected, LpStatus.OPTIMAL
    )
    if status is LpStatus.INFEASIBLE:
        assert compute_safe_bound(lp, with_cost=False) > 0
    if status is LpStatus.OPTIMAL:
        values = np.r_[lp.x, matrix @ lp.x]
        assert (values >= np.r_[lp.lower, lp.row_lower] - 1e-8).all()
        assert (values <= np.r_[lp.upper, lp.row_upper] + 1e-8).all()
        assert lp.cost @ lp.x == pytest.approx(expected, abs=1e-7)
        if np.isfinite(lp.upper - lp.lower).all():
            assert compute_safe_bound(lp) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("seed", range(40))
def test_solves_match_scipy_after_changes_of_cost_and_bounds(seed):
    rng = np.random.default_rng(seed)
    size = 200 if seed < 2 else 40  # the large LPs need more updates than one factorization allows
    lp, matrix = build_random_program(rng, *rng.integers(size // 8, size, 2), free_fraction=0.4 * (seed % 2))
    solver = LpSolver(lp, Deadline())
    assert_result(lp, matrix, solver.solve())
    lp.cost[:] = rng.normal(size=lp.column_count)
    assert_result(lp, matrix, solver.resolve_with_new_cost())
    for column in rng.integers(0, lp.column_count, 3):
        lp.lower[column] = lp.upper[column] = rng.integers(0, 3)
        assert_result(lp, matrix, solver.solve())


def test_cutoff_stops_with_a_valid_bound_and_resume_completes():
    lp, matrix = build_random_program(np.random.default_rng(0), 60, 60)
    lp.column_status[:], lp.row_status[:] = 0, BASIC
    solver, expected = LpSolver(lp, Deadline()), compute_expected_objective(lp, matrix)
    assert solver.solve(cutoff=expected - 5) is LpStatus.CUTOFF
    assert expected - 5 - 1e-7 <= compute_safe_bound(lp) < expected
    assert_result(lp, matrix, solver.resume())


def test_basis_inverse_rows_invert_the_basis():
    lp, matrix = build_random_program(np.random.default_rng(1), 20, 25)
    solver = LpSolver(lp, Deadline())
    assert solver.solve() is LpStatus.OPTIMAL
    columns = np.where(lp.basic_variables >= 0, lp.basic_variables, 20 - 1 - lp.basic_variables)
    inverse = np.array([solver.get_basis_inverse_row(position) for position in range(25)])
    assert inverse @ np.c_[matrix, np.eye(25)][:, columns] == pytest.approx(np.eye(25), abs=1e-9)


def test_expired_deadline_stops_a_solve():
    with pytest.raises(LimitReached):
        LpSolver(build_random_program(np.random.default_rng(0), 5, 5)[0], Deadline(0)).solve()


def test_bound_on_a_half_unbounded_basic_column_needs_no_repair(monkeypatch):
    monkeypatch.setattr(safe_bound, "_estimate_repair_loss", lambda _: pytest.fail("A repair was attempted."))
    lp = create_linear_program(1, 1, 1)
    lp.column_count = lp.row_count = lp.row_start[1] = 1
    lp.cost[0], lp.upper[0], lp.index[0], lp.coefficient[0] = 0.7, np.inf, 0, 0.3
    lp.row_lower[0], lp.row_upper[0], lp.row_status[0] = 3.0, np.inf, BASIC
    assert LpSolver(lp, Deadline()).solve() is LpStatus.OPTIMAL
    assert 7.0 - 1e-9 < compute_safe_bound(lp) <= 7.0
