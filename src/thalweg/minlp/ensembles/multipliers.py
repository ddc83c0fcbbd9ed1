"""The Lagrange multipliers of the linear rows in the bound of `message_passing`."""

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.ensembles.axis_terms import NO_AXIS
from thalweg.minlp.ensembles.workspace import OUTPUT_COLUMN, EnsembleWorkspace

_INITIAL_STEP_FRACTION = PARAMETERS.ensembles.initial_step_fraction
_LINE_SEARCH_STEPS = PARAMETERS.ensembles.line_search_steps
_OVERRELAXATION = PARAMETERS.ensembles.overrelaxation
_STEP_GROWTH = PARAMETERS.ensembles.step_growth
_STEP_REDUCTION = PARAMETERS.ensembles.step_reduction


def _get_row_sides(work: EnsembleWorkspace, row: int) -> tuple[float, float]:
    column = work.side_column[row]
    lower, upper = work.row_lower[row], work.row_upper[row]
    if column >= 0:
        return lower + work.domain.lower[column], upper + work.domain.upper[column]
    return lower, upper


def reset_steps(work: EnsembleWorkspace) -> None:
    """Set each multiplier's step for a new box. A row with an unbounded or no free column gets none."""
    lower, upper = work.domain.lower, work.domain.upper
    objective_width = 0.0
    for column in range(work.domain.tape.column_count):
        if work.cost[column] != 0.0 and upper[column] - lower[column] < INF:
            objective_width += abs(work.cost[column]) * (upper[column] - lower[column])
    for row in range(work.row_count):
        width = 0.0
        for entry in range(work.row_start[row], work.row_start[row + 1]):
            column = work.row_column[entry]
            width += abs(work.row_coefficient[entry]) * (upper[column] - lower[column])
        work.step[row], work.direction[row] = 0.0, 0.0
        if not 0.0 < width < INF:
            work.multipliers[row] = 0.0
        elif work.multipliers[row] != 0.0:
            work.step[row] = _INITIAL_STEP_FRACTION * abs(work.multipliers[row])
        else:
            work.step[row] = (
                _INITIAL_STEP_FRACTION * (objective_width if objective_width > 0.0 else 1.0) / width
            )


def compute_reduced_costs(work: EnsembleWorkspace) -> tuple[float, float]:
    """Set the reduced costs. Return the part of the bound outside the trees and cells, and its magnitude."""
    domain = work.domain
    bound, magnitude = 0.0, 0.0
    for column in range(domain.tape.column_count):
        work.reduced_cost[column] = work.cost[column]
    for row in range(work.row_count):
        multiplier = work.multipliers[row]
        if multiplier != 0.0:
            lower, upper = _get_row_sides(work, row)
            term = multiplier * (upper if multiplier > 0.0 else lower)
            bound, magnitude = bound - term, magnitude + abs(term)
            for entry in range(work.row_start[row], work.row_start[row + 1]):
                column, term = work.row_column[entry], multiplier * work.row_coefficient[entry]
                work.reduced_cost[column] += term
                magnitude += abs(term) * max(-domain.lower[column], domain.upper[column])
    for column in range(domain.tape.column_count):
        cost = work.reduced_cost[column]
        if cost != 0.0 and work.column_axis[column] != OUTPUT_COLUMN:
            term = cost * (domain.lower[column] if cost > 0.0 else domain.upper[column])
            magnitude += abs(term)
            if work.column_axis[column] == NO_AXIS or term == -INF:
                bound += term
    return bound, magnitude


def _select_minimizer(cost: float, lower: float, upper: float) -> float:
    return lower if cost > 0.0 else upper if cost < 0.0 else 0.5 * (lower + upper)


def minimize_in_cell(work: EnsembleWorkspace, column: int, cell: int, cost: float) -> float:
    """Return the value of the axis term `column` in `cell` that minimises `cost` times that value."""
    index = work.term_offset[column] + cell
    lower, upper = work.domain.lower[column], work.domain.upper[column]
    low, high = min(max(work.term_lower[index], lower), upper), max(min(work.term_upper[index], upper), lower)
    return _select_minimizer(cost, low, high)


def _compute_relaxed_point(work: EnsembleWorkspace) -> None:
    lower, upper = work.domain.lower, work.domain.upper
    for column in range(work.domain.tape.column_count):
        axis, cost = work.column_axis[column], work.reduced_cost[column]
        if axis == OUTPUT_COLUMN:
            work.point[column] = 0.0
        elif axis == NO_AXIS:
            work.point[column] = _select_minimizer(cost, lower[column], upper[column])
        else:
            work.point[column] = minimize_in_cell(work, column, work.best_cell[axis], cost)
    for tree in range(work.tree_count):
        leaf = work.leaves[work.best_leaf_index[tree]]
        for entry in range(work.value_start[leaf], work.value_start[leaf + 1]):
            work.point[work.value_column[entry]] += work.value[entry]


def _compute_direction(work: EnsembleWorkspace, row: int, multiplier: float, activity: float) -> float:
    """Return the sign of the bound's derivative by the `multiplier` of `row`, whose value is `activity`."""
    lower, upper = _get_row_sides(work, row)
    side = upper if multiplier > 0.0 else lower if multiplier < 0.0 else min(max(activity, lower), upper)
    return 1.0 if activity > side else -1.0 if activity < side else 0.0


def _minimize_over_cells(work: EnsembleWorkspace, column: int, cost: float) -> float:
    """Return the value of the axis term `column` in the best cell, if its reduced cost becomes `cost`."""
    axis, old_cost, minimum, minimizer = work.column_axis[column], work.applied_cost[column], INF, 0.0
    for cell in range(work.first_cell[axis], work.last_cell[axis] + 1):
        value = minimize_in_cell(work, column, cell, cost)
        total = (
            work.cell_cost[cell] + cost * value - old_cost * minimize_in_cell(work, column, cell, old_cost)
        )
        if total < minimum:
            minimum, minimizer = total, value
    return float(minimizer)


def _probe_multiplier(work: EnsembleWorkspace, row: int, multiplier: float) -> float:
    """Return the direction of ascent at `multiplier` for `row`, with all messages fixed."""
    activity = 0.0
    for entry in range(work.row_start[row], work.row_start[row + 1]):
        column, coefficient = work.row_column[entry], work.row_coefficient[entry]
        cost = work.reduced_cost[column] + (multiplier - work.multipliers[row]) * coefficient
        if work.column_axis[column] >= 0:
            activity += coefficient * _minimize_over_cells(work, column, cost)
        else:
            activity += coefficient * _select_minimizer(
                cost, work.domain.lower[column], work.domain.upper[column]
            )
    return _compute_direction(work, row, multiplier, activity)


def _maximize_over_multiplier(work: EnsembleWorkspace, row: int) -> None:
    """Line search on the multiplier of `row`, which has no ensemble output. It stops at zero."""
    start = near = work.multipliers[row]
    direction, step = _probe_multiplier(work, row, start), work.step[row]
    if direction == 0.0:
        return
    far = near
    for _ in range(_LINE_SEARCH_STEPS):
        near, far = far, far + direction * step
        far, step = 0.0 if far * start < 0.0 else far, 2.0 * step
        if far == near or _probe_multiplier(work, row, far) != direction:
            break
    for _ in range(_LINE_SEARCH_STEPS):
        middle = 0.5 * (near + far)
        if _probe_multiplier(work, row, middle) == direction:
            near = middle
        else:
            far = middle
    updated = start + _OVERRELAXATION * (far - start)
    work.multipliers[row] = updated = 0.0 if updated * start < 0.0 or far == 0.0 else updated
    for entry in range(work.row_start[row], work.row_start[row + 1]):
        work.reduced_cost[work.row_column[entry]] += (updated - start) * work.row_coefficient[entry]


def update_multipliers(work: EnsembleWorkspace) -> bool:
    """Update every multiplier. Return whether that of a row with an ensemble output has moved.

    Such a multiplier scales the trees, so it takes a step that grows while its subgradient keeps its sign.
    """
    if work.row_count == 0:
        return False
    _compute_relaxed_point(work)
    has_moved = False
    for row in range(work.row_count):
        if work.step[row] == 0.0:
            continue
        activity, multiplier, has_output = 0.0, work.multipliers[row], False
        for entry in range(work.row_start[row], work.row_start[row + 1]):
            activity += work.row_coefficient[entry] * work.point[work.row_column[entry]]
            has_output |= work.column_axis[work.row_column[entry]] == OUTPUT_COLUMN
        if not has_output:
            _maximize_over_multiplier(work, row)
            continue
        direction = _compute_direction(work, row, multiplier, activity)
        if direction * work.direction[row] != 0.0:
            work.step[row] *= _STEP_GROWTH if direction == work.direction[row] else _STEP_REDUCTION
        updated = multiplier + direction * work.step[row]
        work.multipliers[row] = 0.0 if updated * multiplier < 0.0 else updated
        work.direction[row] = direction
        has_moved |= direction != 0.0
    return has_moved
