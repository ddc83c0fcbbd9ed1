"""The simplex method's state, and the steps that its dual and primal phases share. Kernel code."""

import numpy as np

from thalweg.codegen.numba_kernel.struct import Struct, allocate_floats
from thalweg.minlp.core.tolerances import INF, LP_FEASIBILITY_TOLERANCE
from thalweg.minlp.subsolvers.linear_program import LinearProgram
from thalweg.minlp.subsolvers.simplex.elimination import Elimination, create_elimination
from thalweg.minlp.subsolvers.simplex.factors import (
    DROP_TOLERANCE,
    MAX_UPDATES,
    LuFactors,
    SparseVectors,
    add_multiple,
    commit_update,
    count_entries,
    create_lu_factors,
    create_sparse_vectors,
    solve_forward,
    solve_lower_transposed,
    solve_unit_transposed,
    solve_upper_transposed,
)
from thalweg.support.types import Floats, Ints

RUNNING, OPTIMAL, INFEASIBLE, UNBOUNDED, CUTOFF, FAILED = range(6)

MIN_PIVOT = 1e-9
MAX_FIXED_WIDTH = 0.1 * LP_FEASIBILITY_TOLERANCE  # a constraint with a narrower range is an equation
_MAX_PIVOT_ERROR = 1e-7  # relative, between the pivot's values from its row and from its column
_MAX_RESIDUAL = 0.01 * LP_FEASIBILITY_TOLERANCE
_FILL_FACTOR = 8  # the storage of the factors, relative to the LP's capacity
_EXTRA_ENTRIES = 200_000
_REFACTORIZATION_COST = 12  # in solves with the new factors


class SimplexState(Struct):
    """A basis of `lp` and its basic solution. Arrays are indexed by constraint."""

    lp: LinearProgram
    factors: LuFactors
    elimination: Elimination
    normals: SparseVectors
    incidences: SparseVectors
    constraint_count: int = 0
    lower: Floats
    upper: Floats
    activity: Floats
    multiplier: Floats
    """In the dual phase, these belong to a perturbed cost."""
    side: Floats
    """For an active constraint: 1 at its lower side, -1 at its upper side, and 0 if it is held between."""
    weight: Floats
    """The pricing weights."""
    objective: float = 0.0

    direction: Floats
    """The change of each activity per unit step."""
    direction_cost: float = 0.0
    pivot_vector: Floats
    """The argument of transposed solves, by pivot. It is zero between solves."""
    candidates: Ints
    group_end: Ints
    second_direction: Floats
    is_reference: Floats
    """One for the constraints that were inactive when the dual phase started, and otherwise zero."""
    dual_tolerance: float = LP_FEASIBILITY_TOLERANCE
    polishing_count: int = 0
    """The number of iterations on multipliers within LP_FEASIBILITY_TOLERANCE of the right sign."""

    is_dual_phase: int = 1
    phase_count: int = 0
    needs_factorization: int = 0
    is_solution_fresh: int = 0
    """Whether no iteration has updated `activity` since it was computed from the factors."""
    update_work: int = 0
    """The number of entries of updates that solves have visited since the last factorization."""
    cutoff: float = INF
    next_cutoff_check: int = 0
    iteration_count: int = 0
    work: int = 0
    """An estimate of the number of entries visited."""


def create_simplex_state(lp: LinearProgram) -> SimplexState:
    """Return a state with capacity for any contents of `lp`."""
    max_columns = len(lp.cost)
    max_constraints = max_columns + len(lp.dual) + 1
    max_factor_entries = _FILL_FACTOR * (len(lp.index) + max_constraints) + _EXTRA_ENTRIES
    normals = create_sparse_vectors(max_constraints, max_columns + len(lp.index))
    incidences = create_sparse_vectors(max_columns, len(lp.index))
    return SimplexState(
        lp=lp,
        factors=create_lu_factors(max_columns, max_constraints, max_factor_entries),
        elimination=create_elimination(normals, incidences, max_factor_entries),
        normals=normals,
        incidences=incidences,
        lower=np.empty(max_constraints),
        upper=np.empty(max_constraints),
        activity=np.empty(max_constraints),
        multiplier=np.empty(max_constraints),
        side=np.empty(max_constraints),
        weight=np.empty(max_constraints),
        direction=np.empty(max_constraints),
        second_direction=np.empty(max_constraints),
        is_reference=np.empty(max_constraints),
        pivot_vector=allocate_floats(max_columns + MAX_UPDATES + 1),
        candidates=np.empty(max_constraints, np.int64),
        group_end=np.empty(max_constraints, np.int64),
    )


def get_target(state: SimplexState, constraint: int) -> float:
    """Return the value at which the active `constraint` is held."""
    low, high, side = state.lower[constraint], state.upper[constraint], state.side[constraint]
    return float(low if side > 0.0 else high if side < 0.0 else min(max(0.0, low), high))


def express_constraint(state: SimplexState, constraint: int) -> None:
    """Store the normal of `constraint`, as a combination of the active normals, in the factors' solution."""
    factors, normals = state.factors, state.normals
    for entry in range(normals.start[constraint], normals.start[constraint + 1]):
        factors.right_side[factors.variable_pivot[normals.index[entry]]] = normals.value[entry]
    solve_forward(factors, DROP_TOLERANCE)


def expand_direction(state: SimplexState, direction: Floats, drop_tolerance: float) -> None:
    """Set `direction` from the result of a transposed solve in `pivot_vector`, and clear that."""
    factors, vector, incidences = state.factors, state.pivot_vector, state.incidences
    for constraint in range(state.constraint_count):
        direction[constraint] = 0.0
    cost, work = 0.0, 0
    for variable in range(factors.size):
        value = vector[factors.variable_pivot[variable]]
        if abs(value) > drop_tolerance:
            direction[variable] = value
            cost += value * state.lp.cost[variable]
            add_multiple(incidences, variable, value, direction)
            work += 8 + incidences.start[variable + 1] - incidences.start[variable]
    for pivot in range(factors.size):
        vector[pivot] = 0.0
    state.direction_cost = cost
    state.work += work + 2 * factors.size + count_entries(factors, factors.pivot_count)


def compute_edge_direction(state: SimplexState, pivot: int) -> None:
    """Set `direction` to the edge on which the constraint of `pivot` rises and other active ones stay."""
    solve_unit_transposed(state.factors, state.pivot_vector, pivot)
    expand_direction(state, state.direction, DROP_TOLERANCE)


def take_step(state: SimplexState, direction: Floats, step: float) -> None:
    """Move the solution by `step` times `direction`, which was expanded last."""
    for constraint in range(state.constraint_count):
        state.activity[constraint] += step * direction[constraint]
    state.objective += step * state.direction_cost


def shift_active_constraints(state: SimplexState) -> None:
    """Move the solution so that each active constraint changes by its element of `pivot_vector`."""
    solve_upper_transposed(state.factors, state.pivot_vector, 0)
    solve_lower_transposed(state.factors, state.pivot_vector)
    expand_direction(state, state.second_direction, 0.0)
    take_step(state, state.second_direction, 1.0)


def compute_activities(state: SimplexState) -> None:
    """Compute the basic solution from the factors, with iterative refinement."""
    factors = state.factors
    for constraint in range(state.constraint_count):
        state.activity[constraint] = 0.0
    state.objective, state.is_solution_fresh = 0.0, 1
    for round_index in range(3):
        max_residual = 0.0
        for pivot in range(factors.pivot_count):
            if factors.inverse_pivot[pivot] != 0.0:
                constraint = factors.pivot_constraint[pivot]
                state.pivot_vector[pivot] = get_target(state, constraint) - state.activity[constraint]
                max_residual = max(max_residual, abs(state.pivot_vector[pivot]))
        if round_index and max_residual <= _MAX_RESIDUAL:
            break
        shift_active_constraints(state)
    for pivot in range(factors.pivot_count):
        state.pivot_vector[pivot] = 0.0


def express_cost(state: SimplexState) -> None:
    """Store the multipliers of the unperturbed cost in the factors' solution."""
    factors = state.factors
    for variable in range(factors.size):
        factors.right_side[factors.variable_pivot[variable]] = state.lp.cost[variable]
    solve_forward(factors, 0.0)


def update_multipliers(state: SimplexState, step: float) -> None:
    """Subtract `step` times the factors' solution from the multipliers."""
    factors = state.factors
    for entry in range(factors.solution_count):
        constraint = factors.pivot_constraint[factors.solution_pivot[entry]]
        state.multiplier[constraint] -= step * factors.solution_value[entry]


def compute_multipliers(state: SimplexState) -> None:
    """Compute the multipliers of the unperturbed cost from the factors."""
    for constraint in range(state.constraint_count):
        state.multiplier[constraint] = 0.0
    express_cost(state)
    update_multipliers(state, -1.0)


def refine_multipliers(state: SimplexState) -> None:
    """Apply one step of iterative refinement to the multipliers of the unperturbed cost."""
    factors, residual = state.factors, state.second_direction
    for variable in range(factors.size):
        residual[variable] = state.lp.cost[variable]
    for entry in range(factors.pivot_count):
        constraint = factors.pivot_constraint[entry]
        if factors.inverse_pivot[entry] != 0.0 and state.multiplier[constraint] != 0.0:
            add_multiple(state.normals, constraint, -state.multiplier[constraint], residual)
    max_residual = 0.0
    for variable in range(factors.size):
        max_residual = max(max_residual, abs(residual[variable]))
    state.needs_factorization |= (
        max_residual > LP_FEASIBILITY_TOLERANCE and factors.pivot_count > factors.size
    )
    if max_residual > DROP_TOLERANCE:
        for variable in range(factors.size):
            factors.right_side[factors.variable_pivot[variable]] = residual[variable]
        solve_forward(factors, 0.0)
        update_multipliers(state, -1.0)


def verify_pivot(state: SimplexState, entering: int, coefficient: float) -> bool:
    """Return whether `direction` confirms the pivot `coefficient`. If not, request a factorization."""
    factors = state.factors
    error = abs(state.direction[entering] - coefficient)
    state.needs_factorization = not error <= _MAX_PIVOT_ERROR * abs(coefficient)
    return not state.needs_factorization or (
        factors.pivot_count == factors.size and error < 0.1 * abs(coefficient)
    )


def exchange_constraints(state: SimplexState, leaving_pivot: int, entering: int, coefficient: float) -> None:
    """Make `entering` active in place of the constraint of `leaving_pivot`, on the pivot `coefficient`."""
    factors = state.factors
    commit_update(factors, leaving_pivot, entering, coefficient)
    entry_count, initial_count = (
        count_entries(factors, factors.pivot_count),
        count_entries(factors, factors.size),
    )
    update_count = factors.pivot_count - factors.size
    state.update_work += entry_count - initial_count
    state.work += state.constraint_count + 2 * factors.size
    # Refactorize when the next iteration would cost more than the average since the last factorization.
    state.needs_factorization |= (
        update_count == MAX_UPDATES
        or entry_count > factors.max_entries
        or update_count * (entry_count - initial_count) - state.update_work
        > _REFACTORIZATION_COST * (initial_count + 4 * factors.size)
    )
