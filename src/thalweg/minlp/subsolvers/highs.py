"""LPs and MILPs through HiGHS."""

import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any

import numpy as np
from highspy import _core as highs
from numpy.typing import NDArray
from scipy.sparse import csr_array

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF, LP_FEASIBILITY_TOLERANCE
from thalweg.minlp.subsolvers.linear_program import LinearProgram
from thalweg.support.executors import wait_for_result
from thalweg.support.types import Floats

_MODEL_STATUS, _CALLBACK_TYPE = highs.HighsModelStatus, highs.cb.HighsCallbackType
_BASIS_STATUSES = np.array([highs.HighsBasisStatus(code) for code in range(4)], object)
_ROW_WISE, _MINIMIZE = int(highs.MatrixFormat.kRowwise), int(highs.ObjSense.kMinimize)
_DUAL_SIMPLEX = 1
_PRIMAL_SIMPLEX = 4
_REFINEMENT_FACTOR = 2.0**20  # brings the dual tolerance down to a few rounding errors

# Steepest-edge weights and scaling cost more to set up than the few pivots of a warm start.
_LP_OPTIONS = {
    "presolve": "off",
    "solver": "simplex",
    "simplex_dual_edge_weight_strategy": 1,
    "simplex_scale_strategy": 0,
    "primal_feasibility_tolerance": LP_FEASIBILITY_TOLERANCE,
    "dual_feasibility_tolerance": LP_FEASIBILITY_TOLERANCE,
}


class LpStatus(Enum):
    OPTIMAL = auto()
    INFEASIBLE = auto()
    UNBOUNDED = auto()
    CUTOFF = auto()
    """At the cutoff, with multipliers that prove some bound."""
    UNKNOWN = auto()


_LP_STATUSES = {
    _MODEL_STATUS.kOptimal: LpStatus.OPTIMAL,
    _MODEL_STATUS.kInfeasible: LpStatus.INFEASIBLE,
    _MODEL_STATUS.kUnbounded: LpStatus.UNBOUNDED,
    _MODEL_STATUS.kUnboundedOrInfeasible: LpStatus.UNBOUNDED,
    _MODEL_STATUS.kObjectiveBound: LpStatus.CUTOFF,
}


def _start_single_thread_scheduler() -> bool:
    """Start a scheduler without workers on this thread. Return False if one with workers exists there."""
    solver = highs._Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", 1)
    return bool(solver.run() == highs.HighsStatus.kOk)


@contextmanager
def use_temporary_scheduler() -> Iterator[None]:
    """Leave the calling thread's HiGHS scheduler as the user's own `Highs` objects expect it.

    HiGHS has one scheduler for each calling thread. The first run fixes its thread count, and a later run
    that requests another count fails. So a scheduler started here has no workers and is reset on exit. An
    existing multi-threaded scheduler is retained: the serial simplex gives its workers no task.
    """
    # Inside a highspy callback, a single-threaded scheduler belongs to the run that is in progress.
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(None))
    is_in_callback = any(module.startswith("highspy.") for module in modules)
    should_reset = not is_in_callback and _start_single_thread_scheduler()
    try:
        yield
    finally:
        if should_reset:
            highs._Highs.resetGlobalScheduler(True)


def _create_solver(options: dict[str, Any], deadline: Deadline) -> Any:
    """Return a HiGHS instance with `options`, whose callbacks, once started, check `deadline`."""

    def interrupt_if_expired(_kind: Any, _message: str, _state: Any, response: Any, _data: Any) -> None:
        response.user_interrupt = deadline.is_expired

    solver = highs._Highs()
    common_options: dict[str, Any] = {"output_flag": False, "parallel": "off", "small_matrix_value": 1e-12}
    for name, value in (common_options | options).items():
        solver.setOptionValue(name, value)
    solver.setCallback(interrupt_if_expired, None)
    return solver


def _pass_model(solver: Any, lp: LinearProgram, lower: Floats, upper: Floats, integrality: Any) -> bool:
    """Load `lp` with the bounds `lower` and `upper` into `solver`. Return False if HiGHS rejects it."""
    status = solver.passModel(
        lp.column_count, lp.row_count, int(lp.row_start[lp.row_count]), _ROW_WISE, _MINIMIZE, 0.0,
        lp.cost, lower, upper, lp.row_lower, lp.row_upper,
        lp.row_start, lp.index, lp.coefficient, integrality,
    )  # fmt: skip
    return bool(status != highs.HighsStatus.kError)


def _get_iteration_count(solver: Any) -> int:
    status, count = solver.getInfoValue("simplex_iteration_count")
    return max(count, 0) if status == highs.HighsStatus.kOk else 0  # otherwise the count is uninitialized


class HighsLpSolver:
    """Solves `lp` in its current state, and writes the solution, the multipliers and the basis into it.

    Each solve passes the entire model with a starting basis. That costs little more than changing bounds, and
    lets every row depend on the current box. HiGHS's results are not trusted: `compute_safe_bound` verifies
    them.
    """

    def __init__(self, lp: LinearProgram, deadline: Deadline) -> None:
        self.lp, self.deadline = lp, deadline
        self.work = 0.0
        """A deterministic estimate of the microseconds spent, from problem sizes and iteration counts."""
        self._default_solver = _create_solver(_LP_OPTIONS, deadline)
        self._fallback_solver: Any = None
        self._solver = self._default_solver
        self._basis = highs.HighsBasis()
        self._continuous = np.zeros(len(lp.cost), np.int32)
        self._column_indices = np.arange(len(lp.cost), dtype=np.int32)

    def solve(self, artificial_bound: float = INF, cutoff: float = INF) -> LpStatus:
        """Run the dual simplex from the LP's basis, until the objective reaches `cutoff`.

        Column bounds are clipped to plus or minus `artificial_bound`.
        """
        lp, basis = self.lp, self._basis
        self._solver = self._default_solver
        lower, upper = lp.lower, lp.upper
        if artificial_bound < INF:
            lower, upper = np.maximum(lower, -artificial_bound), np.minimum(upper, artificial_bound)
        if not _pass_model(self._solver, lp, lower, upper, self._continuous):
            return LpStatus.UNKNOWN
        basis.col_status = _BASIS_STATUSES[lp.column_status[: lp.column_count]].tolist()
        basis.row_status = _BASIS_STATUSES[lp.row_status[: lp.row_count]].tolist()
        basis.alien = lp.basic_count != lp.row_count
        self._solver.setBasis(basis)
        self.work += 40 + 0.6 * (lp.row_count + lp.column_count)
        return self._run_simplex(_DUAL_SIMPLEX, cutoff)

    def resume(self) -> LpStatus:
        """Continue the last solve without a cutoff."""
        return self._run_simplex(_DUAL_SIMPLEX)

    def solve_from_scratch(self) -> LpStatus:
        """Solve without a starting basis, with HiGHS's default scaling and tolerances."""
        self._fallback_solver = self._solver = self._fallback_solver or _create_solver(
            {"presolve": "off"}, self.deadline
        )
        lp = self.lp
        is_accepted = _pass_model(self._solver, lp, lp.lower, lp.upper, self._continuous)
        return self._run_simplex(_DUAL_SIMPLEX) if is_accepted else LpStatus.UNKNOWN

    def resolve_with_new_cost(self) -> LpStatus:
        """Run the primal simplex from the last solution, after a change to the cost only."""
        lp = self.lp
        self._solver.changeColsCost(lp.column_count, self._column_indices, lp.cost)
        return self._run_simplex(_PRIMAL_SIMPLEX)

    def refine(self) -> LpStatus:
        """Continue with magnified costs, so that HiGHS pivots on reduced costs within its dual tolerance."""
        lp = self.lp
        self._solver.changeColsCost(
            lp.column_count, self._column_indices, _REFINEMENT_FACTOR * lp.cost[: lp.column_count]
        )
        status = self._run_simplex(_PRIMAL_SIMPLEX)
        lp.dual[: lp.row_count] /= _REFINEMENT_FACTOR
        return status

    def read_basis(self) -> bool:
        """Copy the basic variables into the LP. Return False if HiGHS has no basis."""
        lp = self.lp
        status, basic = self._solver.getBasicVariables()
        lp.basic_variables[: len(basic)] = basic
        return bool(status == highs.HighsStatus.kOk)

    def get_basis_inverse_row(self, position: int) -> Floats:
        """Return the row multipliers that yield the tableau row of the basic variable at `position`."""
        row: Floats = self._solver.getBasisInverseRow(position)[1]
        return row

    def _run_simplex(self, strategy: int, cutoff: float = INF) -> LpStatus:
        solver, lp = self._solver, self.lp
        self.deadline.check()
        solver.setOptionValue("simplex_strategy", strategy)
        solver.setOptionValue("objective_bound", cutoff)
        solver.setOptionValue(
            "simplex_iteration_limit",
            PARAMETERS.subsolvers.base_simplex_iterations
            + PARAMETERS.subsolvers.simplex_iterations_per_dimension * (lp.row_count + lp.column_count),
        )
        solver.setOptionValue("time_limit", solver.getRunTime() + max(self.deadline.remaining_seconds, 0.0))
        if lp.row_count > PARAMETERS.subsolvers.min_rows_for_interrupt_callback:
            solver.startCallback(_CALLBACK_TYPE.kCallbackSimplexInterrupt)
        solver.run()
        pivot_count = _get_iteration_count(solver)
        self.work += 30 + 0.2 * lp.row_count + pivot_count * (2 + 60 * lp.row_count / (lp.row_count + 1500))
        status = _LP_STATUSES.get(solver.getModelStatus(), LpStatus.UNKNOWN)
        if status is LpStatus.UNKNOWN:
            self.deadline.check()
        elif status is LpStatus.CUTOFF:
            solution = solver.getSolution()
            lp.dual[: lp.row_count] = solution.row_dual if solution.dual_valid else 0.0
        elif status is LpStatus.OPTIMAL:
            solution = solver.getSolution()
            lp.x[: lp.column_count], lp.dual[: lp.row_count] = solution.col_value, solution.row_dual
        elif status is LpStatus.INFEASIBLE:
            _, has_ray, ray = solver.getDualRay()
            lp.dual[: lp.row_count] = ray if has_ray else 0.0
        return status


def compute_basic_duals(
    cost: Floats, matrix: csr_array, bounds: Floats, row_sides: Floats, deadline: Deadline
) -> Floats | None:
    """Return the row duals of an optimal basis, or None if none is found by `deadline`.

    The LP minimises `cost` within the lower and upper `bounds`, with `matrix` between the two `row_sides`.
    """
    row_count, column_count = matrix.shape
    solver = _create_solver(
        {"solver": "simplex", "time_limit": max(deadline.remaining_seconds, 0.0)}, deadline
    )
    solver.passModel(
        column_count, row_count, matrix.nnz, _ROW_WISE, _MINIMIZE, 0.0, cost, *bounds, *row_sides,
        matrix.indptr, matrix.indices, matrix.data, np.zeros(column_count, np.int32),
    )  # fmt: skip
    with use_temporary_scheduler():
        solver.run()
    is_optimal = solver.getModelStatus() == _MODEL_STATUS.kOptimal
    return np.array(solver.getSolution().row_dual) if is_optimal else None


def solve_milp(
    lp: LinearProgram,
    integer_mask: NDArray[np.bool_],
    deadline: Deadline,
    node_limit: int,
    cutoff: float = INF,
    max_solutions: int = highs.kHighsIInf,
) -> tuple[Floats | None, bool, float]:
    """Solve `lp` with the columns in `integer_mask` integral, within `node_limit` and `deadline`.

    It stops after `max_solutions` improving points. Return the best point below `cutoff` or None, whether the
    search finished, and the work. HiGHS's dual bound is not safe, so it is not returned.
    """
    solver = _create_solver(
        {
            "time_limit": max(deadline.remaining_seconds, 0.0),
            "threads": 1,
            "mip_rel_gap": PARAMETERS.subsolvers.sub_milp_relative_gap,
            "objective_bound": cutoff,
            "mip_max_nodes": node_limit,
            "mip_max_improving_sols": max_solutions,
            "mip_allow_restart": False,
            "mip_pscost_minreliable": 0,
            "mip_heuristic_run_feasibility_jump": False,
            "mip_heuristic_run_rins": False,
            "mip_heuristic_run_rens": False,
            "mip_heuristic_run_root_reduced_cost": False,
        },
        deadline,
    )
    if not _pass_model(solver, lp, lp.lower, lp.upper, integer_mask.astype(np.int32)):
        return None, False, 0.0
    solver.startCallback(_CALLBACK_TYPE.kCallbackMipInterrupt)
    # A new thread has its own scheduler. The caller's may have workers that did not survive a fork.
    with ThreadPoolExecutor(1) as thread:
        wait_for_result(thread.submit(solver.run))
    solution = solver.getSolution()
    work = 8000 + _get_iteration_count(solver) * (60 + 0.05 * lp.row_count)
    is_improving = solution.value_valid and solver.getObjectiveValue() < cutoff
    is_finished = solver.getModelStatus() != _MODEL_STATUS.kSolutionLimit
    return np.array(solution.col_value) if is_improving else None, is_finished, work
