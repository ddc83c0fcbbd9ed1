"""The primal simplex phase, with Devex pricing and Harris's ratio test. Kernel code.

An iteration releases an active constraint whose multiplier has the wrong sign. This phase removes the dual
phase's perturbation, and solves again after a change of the cost.
"""

import math

from thalweg.minlp.core.tolerances import FAR_BOUND, INF, LP_FEASIBILITY_TOLERANCE
from thalweg.minlp.subsolvers.simplex.state import (
    FAILED,
    MAX_FIXED_WIDTH,
    MIN_PIVOT,
    RUNNING,
    UNBOUNDED,
    SimplexState,
    compute_edge_direction,
    compute_multipliers,
    exchange_constraints,
    express_constraint,
    refine_multipliers,
    take_step,
    update_multipliers,
    verify_pivot,
)

_MAX_POLISHING = 20
_HARRIS_TOLERANCE = 0.5 * LP_FEASIBILITY_TOLERANCE


def start_primal_phase(state: SimplexState) -> None:
    """Compute the multipliers of the unperturbed cost, and reset the pricing weights."""
    state.is_dual_phase = 0
    compute_multipliers(state)
    refine_multipliers(state)
    for constraint in range(state.constraint_count):
        state.weight[constraint] = 1.0


def select_released_constraint(state: SimplexState) -> int:
    """Return the active constraint with the largest weighted multiplier of wrong sign, or -1."""
    factors, best_constraint, best_score = state.factors, -1, 0.0
    tolerance = state.dual_tolerance if state.polishing_count < _MAX_POLISHING else LP_FEASIBILITY_TOLERANCE
    for pivot in range(factors.pivot_count):
        constraint = factors.pivot_constraint[pivot]
        multiplier = state.multiplier[constraint]
        if (
            (abs(multiplier) > tolerance)
            & (state.side[constraint] * multiplier <= 0.0)
            & (state.upper[constraint] - state.lower[constraint] > MAX_FIXED_WIDTH)
            & (multiplier * multiplier > best_score * state.weight[constraint])
        ):
            best_constraint, best_score = constraint, multiplier * multiplier / state.weight[constraint]
    return best_constraint


def _compute_slack(state: SimplexState, constraint: int, slope: float) -> float:
    activity = state.activity[constraint]
    slack = state.upper[constraint] - activity if slope > 0.0 else activity - state.lower[constraint]
    return float(max(slack, 0.0))


def _run_ratio_test(state: SimplexState, released: int, sign: float) -> int:
    """Return the constraint, possibly `released`, that blocks a step along `sign` * `direction`, or -1."""
    count, max_step = 0, INF
    for constraint in range(state.constraint_count):
        state.candidates[count] = constraint
        count += (abs(state.direction[constraint]) > MIN_PIVOT) & (
            (state.factors.constraint_pivot[constraint] < 0) | (constraint == released)
        )
    for index in range(count):
        slope = sign * state.direction[state.candidates[index]]
        slack = _compute_slack(state, state.candidates[index], slope)
        max_step = min(max_step, (slack + _HARRIS_TOLERANCE) / abs(slope))
    best_constraint, best_pivot = -1, 0.0
    for index in range(count if max_step < INF else 0):
        constraint = state.candidates[index]
        slope = sign * state.direction[constraint]
        if _compute_slack(state, constraint, slope) / abs(slope) <= max_step and abs(slope) > best_pivot:
            best_constraint, best_pivot = constraint, abs(slope)
    return best_constraint


def run_primal_iteration(state: SimplexState, released: int) -> int:
    """Try to move along the edge that leaves the active constraint `released`, and return the status."""
    factors = state.factors
    pivot, sign = factors.constraint_pivot[released], -math.copysign(1.0, state.multiplier[released])
    compute_edge_direction(state, pivot)
    entering = _run_ratio_test(state, released, sign)
    slope, coefficient = sign * state.direction[max(entering, 0)], 0.0
    length = _compute_slack(state, entering, slope) / abs(slope) if entering >= 0 else INF
    if abs(state.multiplier[released]) <= LP_FEASIBILITY_TOLERANCE:
        state.polishing_count += 1
        if length > FAR_BOUND:  # the multiplier may be a rounding error
            state.polishing_count = _MAX_POLISHING
            return RUNNING
    if entering < 0:
        return UNBOUNDED
    if entering != released:
        express_constraint(state, entering)
        for entry in range(factors.solution_count):
            if factors.solution_pivot[entry] == pivot:
                coefficient = factors.solution_value[entry]
        if not verify_pivot(state, entering, coefficient):
            return FAILED if factors.pivot_count == factors.size else RUNNING
    take_step(state, state.direction, sign * length)
    state.side[entering], state.is_solution_fresh = -math.copysign(1.0, slope), 0
    if entering != released:
        step, weight = state.multiplier[released] / coefficient, state.weight[released] / coefficient**2
        update_multipliers(state, step)
        state.multiplier[entering], state.multiplier[released] = step, 0.0
        for entry in range(factors.solution_count):
            constraint = factors.pivot_constraint[factors.solution_pivot[entry]]
            state.weight[constraint] = max(
                state.weight[constraint], factors.solution_value[entry] ** 2 * weight
            )
        state.weight[entering] = max(weight, 1.0)
        exchange_constraints(state, pivot, entering, coefficient)
    return RUNNING
