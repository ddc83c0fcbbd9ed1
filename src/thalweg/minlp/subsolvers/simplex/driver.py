"""The simplex method's kernels: load an LP, alternate the two phases, and write the result into the LP."""

import math

from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import FAR_BOUND, INF, LP_FEASIBILITY_TOLERANCE, SOLVER_INFINITY
from thalweg.minlp.subsolvers.linear_program import AT_LOWER, AT_UPPER, AT_ZERO, BASIC
from thalweg.minlp.subsolvers.simplex.dual import (
    run_dual_iteration,
    select_violated_constraint,
    start_dual_phase,
)
from thalweg.minlp.subsolvers.simplex.elimination import factorize_basis
from thalweg.minlp.subsolvers.simplex.factors import count_entries
from thalweg.minlp.subsolvers.simplex.primal import (
    run_primal_iteration,
    select_released_constraint,
    start_primal_phase,
)
from thalweg.minlp.subsolvers.simplex.state import (
    CUTOFF,
    FAILED,
    OPTIMAL,
    RUNNING,
    SimplexState,
    compute_activities,
    compute_multipliers,
    express_constraint,
)

LOAD, CONTINUE, RESUME, CHANGE_COST = range(4)
"""The commands of `run_simplex`: solve from the LP's statuses, or go on after RUNNING, CUTOFF or OPTIMAL."""

_BASE_ITERATIONS = PARAMETERS.subsolvers.base_simplex_iterations
_ITERATIONS_PER_CONSTRAINT = 4
_MAX_DUAL_PHASES = 8
_MAX_BOUND_LOSS = 1e-7
_MIN_DUAL_TOLERANCE = 1e-13
_WORK_PER_CALL = 10_000_000  # about 10 ms, after which the caller checks its deadline
_FACTORIZATION_WORK = 10  # for each entry and pivot of the factors


def _load_matrix(state: SimplexState) -> None:
    lp, normals, incidences = state.lp, state.normals, state.incidences
    column_count, entry_count = lp.column_count, lp.row_start[lp.row_count]
    incidences.start[1] = 0
    for column in range(column_count):
        normals.start[column], normals.index[column], normals.value[column] = column, column, 1.0
        incidences.start[column + 2] = 0
    for row in range(lp.row_count + 1):
        normals.start[column_count + row] = column_count + lp.row_start[row]
    for entry in range(entry_count):
        normals.index[column_count + entry] = lp.index[entry]
        normals.value[column_count + entry] = lp.coefficient[entry]
        incidences.start[lp.index[entry] + 2] += 1
    for column in range(column_count):
        incidences.start[column + 2] += incidences.start[column + 1]
    for row in range(lp.row_count):
        for entry in range(lp.row_start[row], lp.row_start[row + 1]):
            target = incidences.start[lp.index[entry] + 1]
            incidences.start[lp.index[entry] + 1] = target + 1
            incidences.index[target], incidences.value[target] = column_count + row, lp.coefficient[entry]
    state.work += 4 * (entry_count + state.constraint_count)


def _load_constraint(state: SimplexState, constraint: int, low: float, high: float, status: int) -> None:
    state.lower[constraint] = low if low > -SOLVER_INFINITY else -INF
    state.upper[constraint] = high if high < SOLVER_INFINITY else INF
    state.factors.constraint_pivot[constraint] = -1 if status == BASIC else 0
    # A start at a far side would swamp the solution with rounding errors.
    has_lower, has_upper = low > -FAR_BOUND, high < FAR_BOUND
    state.side[constraint] = -1.0 if has_upper and (status == AT_UPPER or not has_lower) else 1.0 * has_lower


def _load_program(state: SimplexState, artificial_bound: float) -> None:
    lp = state.lp
    state.factors.size = lp.column_count
    state.constraint_count = state.elimination.constraint_count = lp.column_count + lp.row_count
    max_width = 1.0
    for column in range(lp.column_count):
        low, high = max(lp.lower[column], -artificial_bound), min(lp.upper[column], artificial_bound)
        max_width = max(max_width, high - low)
        _load_constraint(state, column, low, high, lp.column_status[column])
    for row in range(lp.row_count):
        _load_constraint(
            state, lp.column_count + row, lp.row_lower[row], lp.row_upper[row], lp.row_status[row]
        )
    # The safe bound loses a multiplier of wrong sign times a column's range.
    state.dual_tolerance = min(
        max(_MAX_BOUND_LOSS / max_width, _MIN_DUAL_TOLERANCE), LP_FEASIBILITY_TOLERANCE
    )
    _load_matrix(state)
    state.needs_factorization = 1


def _get_status(state: SimplexState, constraint: int) -> int:
    if state.factors.constraint_pivot[constraint] < 0:
        return BASIC
    return AT_LOWER if state.side[constraint] > 0.0 else AT_UPPER if state.side[constraint] < 0.0 else AT_ZERO


def _store_result(state: SimplexState) -> None:
    lp, count = state.lp, 0
    for column in range(lp.column_count):
        lp.x[column], lp.column_status[column] = state.activity[column], _get_status(state, column)
        if lp.column_status[column] == BASIC:
            lp.basic_variables[count] = column
            count += 1
    for row in range(lp.row_count):
        lp.dual[row] = state.multiplier[lp.column_count + row]
        lp.row_status[row] = _get_status(state, lp.column_count + row)
        if lp.row_status[row] == BASIC:
            lp.basic_variables[count] = -1 - row
            count += 1
    lp.basic_count = count


def _start_next_phase(state: SimplexState) -> None:
    if select_violated_constraint(state) >= 0:
        start_dual_phase(state)
    else:
        start_primal_phase(state)


def _refactorize(state: SimplexState) -> bool:
    factors = state.factors
    if not factorize_basis(factors, state.elimination):
        return False
    state.needs_factorization = state.update_work = 0
    state.work += _FACTORIZATION_WORK * (count_entries(factors, factors.size) + factors.size)
    if state.elimination.is_repaired or not state.phase_count:
        for column in range(factors.size):
            if not math.isfinite(state.upper[column] if state.side[column] < 0.0 else state.lower[column]):
                state.side[column] = 0.0
        start_dual_phase(state)
    else:
        compute_activities(state)
        if not state.is_dual_phase:
            _start_next_phase(state)
    return True


def _advance(state: SimplexState) -> int:
    """Perform one iteration or change of phase, and return the status."""
    if state.needs_factorization and not _refactorize(state):
        return FAILED
    if state.is_dual_phase:
        entering = select_violated_constraint(state)
        if entering >= 0:
            return run_dual_iteration(state, entering)
        if not state.is_solution_fresh:
            compute_activities(state)
        else:
            start_primal_phase(state)
        return RUNNING
    released = select_released_constraint(state)
    if released >= 0:
        return run_primal_iteration(state, released)
    if not state.is_solution_fresh:
        compute_activities(state)
        _start_next_phase(state)
        return RUNNING
    return OPTIMAL if math.isfinite(state.objective) else FAILED


@kernel
def run_simplex(state: SimplexState, command: int, artificial_bound: float, cutoff: float) -> int:
    """Execute `command` on `state` for a limited time, and return the status. Results go into the LP.

    LOAD clips the columns' bounds to plus or minus `artificial_bound`. The dual phase stops at `cutoff`.
    """
    state.work, state.cutoff = 0, cutoff
    if command == LOAD:
        state.phase_count = state.iteration_count = state.next_cutoff_check = state.polishing_count = 0
        _load_program(state, artificial_bound)
    elif command == RESUME:
        start_dual_phase(state)
    elif command == CHANGE_COST:
        state.phase_count, state.iteration_count, state.polishing_count = 1, 0, 0
        start_primal_phase(state)
    status = RUNNING
    while status == RUNNING and state.work < _WORK_PER_CALL:
        state.iteration_count += 1
        if (
            state.iteration_count > _BASE_ITERATIONS + _ITERATIONS_PER_CONSTRAINT * state.constraint_count
            or state.phase_count > _MAX_DUAL_PHASES
        ):
            return FAILED
        status = _advance(state)
    if status == CUTOFF:
        compute_multipliers(state)
    if status != RUNNING and status != FAILED:
        _store_result(state)
    return status


@kernel
def compute_basis_inverse_row(state: SimplexState, position: int) -> None:
    """Store the row multipliers of the tableau row of `lp.basic_variables[position]` in `direction`."""
    factors, basic = state.factors, state.lp.basic_variables[position]
    constraint = basic if basic >= 0 else factors.size - 1 - basic
    express_constraint(state, constraint)
    for other in range(state.constraint_count):
        state.direction[other] = 0.0
    state.direction[constraint] = 1.0
    for entry in range(factors.solution_count):
        value = factors.solution_value[entry]
        state.direction[factors.pivot_constraint[factors.solution_pivot[entry]]] = (
            value if basic >= 0 else -value
        )
