"""The dual bound of a box: block coordinate ascent on a Lagrangian decomposition into trees and axes.

Each block has a message, with one value per segment, that is subtracted from its tree and added to its axis.
For any messages, the sum of every tree's minimum and every axis's minimum is a lower bound. Updating a tree
moves its min-marginals to its axes, as in max-product linear programming (MPLP). The linear rows enter with
Lagrange multipliers.
"""

from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.ensembles.branching import decode_cells, select_split
from thalweg.minlp.ensembles.multipliers import (
    compute_reduced_costs,
    minimize_in_cell,
    reset_steps,
    update_multipliers,
)
from thalweg.minlp.ensembles.restriction import restrict_to_box
from thalweg.minlp.ensembles.workspace import EnsembleWorkspace
from thalweg.minlp.expressions.fbbt import intersect_bounds

_MAX_SWEEPS = PARAMETERS.ensembles.max_sweeps
_MAX_STALLED_SWEEPS = PARAMETERS.ensembles.max_stalled_sweeps
_MIN_SWEEP_GAIN = PARAMETERS.ensembles.min_sweep_gain
_MIN_RETAINED_FRACTION = PARAMETERS.ensembles.min_retained_fraction
_RELATIVE_ERROR = 1e-12
"""Bounds the rounding error that the sweeps of one node accumulate, relative to the summed magnitudes."""


def _initialize_cell_costs(work: EnsembleWorkspace) -> None:
    for column in range(work.domain.tape.column_count):
        work.applied_cost[column] = 0.0
    for axis in range(work.axis_count):
        for cell in range(work.first_cell[axis], work.last_cell[axis] + 1):
            work.cell_cost[cell] = 0.0
    work.max_magnitude = 0.0
    for index in range(work.segment_count):
        segment = work.segments[index]
        work.max_magnitude = max(work.max_magnitude, abs(work.messages[segment]))
        for cell in range(work.cell_begin[segment], work.cell_end[segment]):
            work.cell_cost[cell] += work.messages[segment]


def _apply_reduced_costs(work: EnsembleWorkspace) -> None:
    """Make each cell's cost include the minimum over the cell of each axis term times its reduced cost."""
    for column in range(work.domain.tape.column_count):
        axis, old_cost, new_cost = (
            work.column_axis[column],
            work.applied_cost[column],
            work.reduced_cost[column],
        )
        if new_cost * (work.domain.lower[column] if new_cost > 0.0 else work.domain.upper[column]) == -INF:
            new_cost = 0.0  # the bound is already infinite
        if axis < 0 or new_cost == old_cost:
            continue
        work.applied_cost[column] = new_cost
        for cell in range(work.first_cell[axis], work.last_cell[axis] + 1):
            if old_cost != 0.0:
                term = old_cost * minimize_in_cell(work, column, cell, old_cost)
                work.cell_cost[cell] -= term
                work.max_magnitude = max(work.max_magnitude, abs(term))
            if new_cost != 0.0:
                work.cell_cost[cell] += new_cost * minimize_in_cell(work, column, cell, new_cost)


def _find_min_cell_cost(work: EnsembleWorkspace, begin: int, end: int) -> float:
    """Four independent minima avoid one long dependency chain."""
    costs = work.cell_cost
    first = second = third = fourth = costs[end - 1]
    for cell in range(begin, end - 3, 4):
        first, second = min(first, costs[cell]), min(second, costs[cell + 1])
        third, fourth = min(third, costs[cell + 2]), min(fourth, costs[cell + 3])
    second, third = min(second, costs[max(end - 2, begin)]), min(third, costs[max(end - 3, begin)])
    return float(min(min(first, second), min(third, fourth)))


def _update_leaf_costs(work: EnsembleWorkspace, block: int) -> None:
    """Replace the term of `block` in each leaf's cost with the least segment cost in the leaf's spans."""
    for group in range(work.block_group_start[block], work.block_group_start[block + 1]):
        minimum = INF
        for span in range(work.group_span_start[group], work.group_span_start[group + 1]):
            for segment in range(work.segment_begin[span], work.segment_end[span]):
                minimum = min(minimum, work.segment_cost[segment])
        work.group_buffer[group], work.group_cost[group] = minimum - work.group_cost[group], minimum
    for entry in range(work.block_entry_start[block], work.block_entry_start[block + 1]):
        work.leaf_cost[work.live_entry_leaf[entry]] += work.group_buffer[work.live_entry_group[entry]]


def _find_best_leaf(work: EnsembleWorkspace, tree: int) -> float:
    minimum = INF
    for index in range(work.tree_leaf_start[tree], work.tree_leaf_start[tree + 1]):
        leaf = work.leaves[index]
        if work.leaf_cost[leaf] < minimum:
            minimum, work.best_leaf_index[tree] = work.leaf_cost[leaf], index
    return minimum


def _send_message(work: EnsembleWorkspace, block: int, minimum: float, fraction: float) -> None:
    """Move `fraction` of the min-marginals of `block`, less its tree's `minimum`, to the block's axis."""
    first, stop = work.block_segment_begin[block], work.block_segment_end[block]
    for segment in range(first, stop):
        work.marginal[segment] = INF
    for group in range(work.block_group_start[block], work.block_group_start[block + 1]):
        work.group_buffer[group] = INF
    for entry in range(work.block_entry_start[block], work.block_entry_start[block + 1]):
        group = work.live_entry_group[entry]
        work.group_buffer[group] = min(work.group_buffer[group], work.leaf_cost[work.live_entry_leaf[entry]])
    for group in range(work.block_group_start[block], work.block_group_start[block + 1]):
        cost = work.group_buffer[group] - work.group_cost[group]
        for span in range(work.group_span_start[group], work.group_span_start[group + 1]):
            for segment in range(work.segment_begin[span], work.segment_end[span]):
                work.marginal[segment] = min(work.marginal[segment], cost)
    for segment in range(first, stop):
        cost = work.segment_cost[segment]
        message = fraction * (work.marginal[segment] + cost - minimum) - cost
        change = message - work.messages[segment]
        work.messages[segment], work.segment_cost[segment] = message, -message
        for cell in range(work.cell_begin[segment], work.cell_end[segment]):
            work.cell_cost[cell] += change
    _update_leaf_costs(work, block)


def _update_tree(work: EnsembleWorkspace, tree: int) -> float:
    """Replace the messages of `tree`, and return its minimum less those messages."""
    for index in range(work.tree_leaf_start[tree], work.tree_leaf_start[tree + 1]):
        leaf, cost = work.leaves[index], 0.0
        for entry in range(work.value_start[leaf], work.value_start[leaf + 1]):
            cost += work.reduced_cost[work.value_column[entry]] * work.value[entry]
        work.leaf_cost[leaf] = cost
    first_block, stop_block = work.tree_block_start[tree], work.tree_block_start[tree + 1]
    for block in range(first_block, stop_block):
        for segment in range(work.block_segment_begin[block], work.block_segment_end[block]):
            cost = _find_min_cell_cost(work, work.cell_begin[segment], work.cell_end[segment])
            work.segment_cost[segment] = cost - work.messages[segment]
        for group in range(work.block_group_start[block], work.block_group_start[block + 1]):
            work.group_cost[group] = 0.0
        _update_leaf_costs(work, block)
    minimum = _find_best_leaf(work, tree)
    for block in range(first_block, stop_block):
        _send_message(work, block, minimum, 1.0 / (stop_block - block))
    residual = INF
    for index in range(work.tree_leaf_start[tree], work.tree_leaf_start[tree + 1]):
        residual = min(residual, work.leaf_cost[work.leaves[index]])
    return residual


def _run_sweep(work: EnsembleWorkspace) -> float:
    """Update every tree once, and return the bound."""
    bound, magnitude = compute_reduced_costs(work)
    _apply_reduced_costs(work)
    for tree in range(work.tree_count):
        work.tree_minimum[tree] = _update_tree(work, tree)
        bound += work.tree_minimum[tree]
        magnitude += abs(work.tree_minimum[tree])
    for axis in range(work.axis_count):
        best_cell = work.first_cell[axis]
        for cell in range(best_cell + 1, work.last_cell[axis] + 1):
            if work.cell_cost[cell] < work.cell_cost[best_cell]:
                best_cell = cell
        work.best_cell[axis] = best_cell
        bound += work.cell_cost[best_cell]
        magnitude += abs(work.cell_cost[best_cell])
    work.max_magnitude = max(work.max_magnitude, magnitude)
    return bound - _RELATIVE_ERROR * work.max_magnitude


def _remove_dominated_cells(work: EnsembleWorkspace, slack: float) -> float:
    """Drop outer cells that cost `slack` more than the best. Return the fraction retained, or -1 if none."""
    retained_fraction = 1.0
    for axis in range(work.axis_count):
        best_cell = work.best_cell[axis]
        limit = work.cell_cost[best_cell] + slack
        first, last = work.retained_first_cell[axis], work.retained_last_cell[axis]
        while first <= last and first != best_cell and work.cell_cost[first] >= limit:
            first += 1
        while first <= last and last != best_cell and work.cell_cost[last] >= limit:
            last -= 1
        work.retained_first_cell[axis], work.retained_last_cell[axis] = first, last
        if first > last:
            return -1.0
        retained_fraction *= (last + 1 - first) / (work.last_cell[axis] + 1 - work.first_cell[axis])
    return retained_fraction


@kernel
def compute_box_bound(work: EnsembleWorkspace, limit: float) -> float:
    """Return a lower bound on the objective over those points of `work.domain` where it is below `limit`.

    Unless the bound reaches `limit`, also tighten the domain, decode a cell and select a split.
    """
    if not restrict_to_box(work):
        return INF
    _initialize_cell_costs(work)
    reset_steps(work)
    best_bound, stalled_count = -INF, 0
    work.retained_fraction = 1.0
    for _ in range(_MAX_SWEEPS):
        bound = _run_sweep(work)
        if bound >= limit:
            return bound
        if bound > -INF:
            work.retained_fraction = _remove_dominated_cells(work, limit - bound)
        if work.retained_fraction < 0.0:
            return limit
        has_progress = bound - best_bound > _MIN_SWEEP_GAIN * (limit - bound)
        stalled_count = 0 if has_progress else stalled_count + 1
        best_bound = max(best_bound, bound)
        if not update_multipliers(work) and not has_progress:
            break
        if stalled_count >= _MAX_STALLED_SWEEPS or work.retained_fraction < _MIN_RETAINED_FRACTION:
            break
    decode_cells(work)
    select_split(work)
    for axis in range(work.axis_count):
        first, last = work.retained_first_cell[axis], work.retained_last_cell[axis]
        if first > work.first_cell[axis] or last < work.last_cell[axis]:
            intersect_bounds(
                work.domain, work.axis_column[axis], work.cell_lower[first], work.cell_upper[last]
            )
    return best_bound
