"""The dual simplex phase, with projected steepest-edge pricing and bound flipping. Kernel code.

An iteration makes a violated constraint active. See Koberstein (2005) for the techniques.
"""

from thalweg.minlp.core.tolerances import FAR_BOUND, INF, LP_FEASIBILITY_TOLERANCE
from thalweg.minlp.subsolvers.simplex.factors import (
    DROP_TOLERANCE,
    solve_lower_transposed,
    solve_upper_transposed,
)
from thalweg.minlp.subsolvers.simplex.state import (
    CUTOFF,
    FAILED,
    INFEASIBLE,
    MAX_FIXED_WIDTH,
    MIN_PIVOT,
    RUNNING,
    SimplexState,
    compute_activities,
    compute_edge_direction,
    compute_multipliers,
    exchange_constraints,
    expand_direction,
    express_constraint,
    express_cost,
    get_target,
    shift_active_constraints,
    take_step,
    update_multipliers,
    verify_pivot,
)

_PERTURBATION = 5e-8
_PERTURBATION_DECAY = 0.3  # for each later phase
_GOLDEN_FRACTION = 0.6180339887498949
_MIN_WEIGHT = 1e-4
_MIN_PIVOT_FRACTION = 0.1  # of the largest pivot that the ratio test has passed, up to one
_CUTOFF_CHECK_INTERVAL = 4  # iterations after a check that failed


def start_dual_phase(state: SimplexState) -> None:
    """Make the basis dual feasible: flip a constraint with two near sides, and otherwise shift the cost.

    Every multiplier is also perturbed, which breaks the ties of a degenerate LP.
    """
    factors = state.factors
    compute_multipliers(state)
    perturbation = _PERTURBATION * _PERTURBATION_DECAY ** float(state.phase_count)
    state.is_dual_phase, state.phase_count = 1, state.phase_count + 1
    for constraint in range(state.constraint_count):
        state.weight[constraint] = 1.0
        state.is_reference[constraint] = 1.0 * (factors.constraint_pivot[constraint] < 0)
    noise = 0.0
    for pivot in range(factors.pivot_count):
        if factors.inverse_pivot[pivot] == 0.0:
            continue
        constraint = factors.pivot_constraint[pivot]
        width, multiplier = state.upper[constraint] - state.lower[constraint], state.multiplier[constraint]
        if width > MAX_FIXED_WIDTH:
            if state.side[constraint] * multiplier < -LP_FEASIBILITY_TOLERANCE and width < FAR_BOUND:
                state.side[constraint] = -state.side[constraint]
            side = state.side[constraint]
            noise += _GOLDEN_FRACTION - (noise >= 1.0 - _GOLDEN_FRACTION)
            state.multiplier[constraint] = side * (max(side * multiplier, 0.0) + perturbation * (1.0 + noise))
    compute_activities(state)


def select_violated_constraint(state: SimplexState) -> int:
    """Return the inactive constraint with the largest weighted violation, or -1 if none is violated."""
    best_constraint, best_score = -1, 0.0
    for constraint in range(state.constraint_count):
        activity = state.activity[constraint]
        excess = (
            max(state.lower[constraint] - activity, activity - state.upper[constraint])
            - LP_FEASIBILITY_TOLERANCE
        )
        if (
            excess * abs(excess) > best_score * state.weight[constraint]
            and state.factors.constraint_pivot[constraint] < 0
        ):
            best_constraint, best_score = constraint, excess * excess / state.weight[constraint]
    return best_constraint


def _get_constraint(state: SimplexState, entry: int) -> int:
    return int(state.factors.pivot_constraint[state.factors.solution_pivot[entry]])


def _collect_candidates(state: SimplexState, sign: float) -> int:
    """List the entries of the factors' solution whose multipliers approach zero, and return their number."""
    count = 0
    for entry in range(state.factors.solution_count):
        constraint, value = _get_constraint(state, entry), state.factors.solution_value[entry]
        state.candidates[count] = entry
        count += (
            (abs(value) > MIN_PIVOT)
            & (sign * state.side[constraint] * value >= 0.0)
            & (state.upper[constraint] - state.lower[constraint] > MAX_FIXED_WIDTH)
        )
    return count


def _run_ratio_test(state: SimplexState, sign: float, violation: float) -> tuple[int, int]:
    """Return the leaving entry of the factors' solution, or -1, and how many `candidates` flip their side.

    Breakpoints are passed in groups within Harris's tolerance, while flipping them leaves some `violation`.
    """
    values, candidates = state.factors.solution_value, state.candidates
    count, passed_count = _collect_candidates(state, sign), 0
    best_entry, flip_count, max_pivot = -1, 0, 0.0
    while passed_count < count and violation > LP_FEASIBILITY_TOLERANCE:
        max_step = INF
        for index in range(passed_count, count):
            constraint = _get_constraint(state, candidates[index])
            slack = max(state.side[constraint] * state.multiplier[constraint], 0.0)
            max_step = min(max_step, (slack + LP_FEASIBILITY_TOLERANCE) / abs(values[candidates[index]]))
        group_start, group_entry, group_pivot = passed_count, -1, 0.0
        for index in range(group_start, count):
            entry = candidates[index]
            constraint, magnitude = _get_constraint(state, entry), abs(values[entry])
            if not state.side[constraint] * state.multiplier[constraint] > max_step * magnitude:
                candidates[index], candidates[passed_count] = candidates[passed_count], entry
                passed_count += 1
                width = state.upper[constraint] - state.lower[constraint]
                violation -= magnitude * width if width < FAR_BOUND and state.side[constraint] else INF
                if magnitude > group_pivot:
                    group_entry, group_pivot = entry, magnitude
        if group_entry < 0:
            break
        max_pivot = max(max_pivot, group_pivot)
        if group_pivot >= _MIN_PIVOT_FRACTION * min(max_pivot, 1.0):
            best_entry, flip_count = group_entry, group_start
    return -1 if violation > LP_FEASIBILITY_TOLERANCE else best_entry, flip_count


def _flip_constraints(state: SimplexState, flip_count: int) -> None:
    for index in range(flip_count):
        constraint = _get_constraint(state, state.candidates[index])
        change = state.side[constraint] * (state.upper[constraint] - state.lower[constraint])
        state.pivot_vector[state.factors.constraint_pivot[constraint]] = change
        state.side[constraint] = -state.side[constraint]
    shift_active_constraints(state)


def _compute_exact_weight(state: SimplexState, entering: int) -> float:
    weight = state.is_reference[entering]
    for entry in range(state.factors.solution_count):
        weight += state.is_reference[_get_constraint(state, entry)] * state.factors.solution_value[entry] ** 2
    return float(max(weight, _MIN_WEIGHT))


def _update_weights(state: SimplexState, leaving: int, coefficient: float, entering_weight: float) -> None:
    """Update the squared norms of the tableau rows, restricted to the reference constraints."""
    factors = state.factors
    scaled_weight = entering_weight / coefficient**2
    first_pivot = factors.pivot_count
    for entry in range(factors.solution_count):
        if state.is_reference[_get_constraint(state, entry)]:
            first_pivot = factors.solution_pivot[entry]  # the entries are in decreasing order
            state.pivot_vector[first_pivot] = factors.solution_value[entry]
    solve_upper_transposed(factors, state.pivot_vector, first_pivot)
    solve_lower_transposed(factors, state.pivot_vector)
    expand_direction(state, state.second_direction, DROP_TOLERANCE)
    factor = -2.0 / coefficient
    for constraint in range(state.constraint_count):
        slope = state.direction[constraint]
        state.weight[constraint] = max(
            state.weight[constraint]
            + slope * (slope * scaled_weight + factor * state.second_direction[constraint]),
            _MIN_WEIGHT + state.is_reference[constraint],
        )
    state.weight[leaving] = max(scaled_weight, _MIN_WEIGHT)


def _store_dual_ray(state: SimplexState, entering: int, sign: float) -> None:
    for constraint in range(state.constraint_count):
        state.multiplier[constraint] = 0.0
    state.multiplier[entering] = sign
    update_multipliers(state, sign)


def _is_cutoff_proved(state: SimplexState) -> bool:
    """Return whether the objective exceeds the cutoff by more than the multipliers of wrong sign may lose."""
    factors, normals, bound = state.factors, state.normals, state.objective
    express_cost(state)
    for entry in range(factors.solution_count):
        constraint, multiplier = _get_constraint(state, entry), factors.solution_value[entry]
        if state.side[constraint] * multiplier <= 0.0 and abs(multiplier) > DROP_TOLERANCE:
            width = state.upper[constraint] - state.lower[constraint]
            if width == INF:
                width = 0.0
                for offset in range(normals.start[constraint], normals.start[constraint + 1]):
                    variable = normals.index[offset]
                    width += abs(normals.value[offset]) * (state.upper[variable] - state.lower[variable])
            bound -= abs(multiplier) * width
    return bound > state.cutoff


def run_dual_iteration(state: SimplexState, entering: int) -> int:
    """Try to make the violated constraint `entering` active, and return the status."""
    factors = state.factors
    if state.objective > state.cutoff and state.iteration_count >= state.next_cutoff_check:
        if _is_cutoff_proved(state):
            return CUTOFF
        state.next_cutoff_check = state.iteration_count + _CUTOFF_CHECK_INTERVAL
    sign = state.side[entering] = 1.0 if state.activity[entering] < state.lower[entering] else -1.0
    target = get_target(state, entering)
    express_constraint(state, entering)
    entry, flip_count = _run_ratio_test(state, sign, abs(target - state.activity[entering]))
    if entry < 0:
        if not state.is_solution_fresh:
            compute_activities(state)
            return RUNNING
        _store_dual_ray(state, entering, sign)
        return INFEASIBLE
    pivot, coefficient = factors.solution_pivot[entry], factors.solution_value[entry]
    leaving = factors.pivot_constraint[pivot]
    compute_edge_direction(state, pivot)
    if not verify_pivot(state, entering, coefficient):
        return FAILED if factors.pivot_count == factors.size else RUNNING
    direction_cost = state.direction_cost
    if flip_count:
        _flip_constraints(state, flip_count)
    _update_weights(state, leaving, coefficient, _compute_exact_weight(state, entering))
    state.direction_cost = direction_cost
    take_step(state, state.direction, (target - state.activity[entering]) / state.direction[entering])
    step = sign * max(sign * state.multiplier[leaving] / coefficient, 0.0)
    update_multipliers(state, step)
    state.multiplier[entering], state.multiplier[leaving], state.is_solution_fresh = step, 0.0, 0
    exchange_constraints(state, pivot, entering, coefficient)
    return RUNNING
