"""Decoding of a cell from the messages, and the choice of the threshold at which to split a box."""

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.ensembles.workspace import EnsembleWorkspace

_VARIATION_WEIGHT = PARAMETERS.ensembles.variation_weight
_MIN_SCORE = 1e-100


def _find_best_segment(work: EnsembleWorkspace, block: int) -> int:
    segment = work.block_segment_begin[block]
    while work.cell_end[segment] <= work.best_cell[work.live_block_axis[block]]:
        segment += 1
    return int(segment)


def _find_separating_boundary(work: EnsembleWorkspace, group: int, segment: int) -> int:
    """Return the segment above the edge of `group` that faces `segment`, or -1 if the group contains it."""
    boundary = -1
    for span in range(work.group_span_start[group], work.group_span_start[group + 1]):
        if work.segment_end[span] <= segment:
            boundary = work.segment_end[span]
        elif work.segment_begin[span] <= segment:
            return -1
        elif boundary < 0:
            boundary = work.segment_begin[span]
    return int(boundary)


def decode_cells(work: EnsembleWorkspace) -> None:
    """Evaluate the trees at each axis's best cell: set the outputs in `point`, and each tree's gap."""
    for index in range(work.output_count):
        work.point[work.output_columns[index]] = 0.0
    for tree in range(work.tree_count):
        for index in range(work.tree_leaf_start[tree], work.tree_leaf_start[tree + 1]):
            work.outside_count[work.leaves[index]] = 0
        gap = -work.tree_minimum[tree]
        for block in range(work.tree_block_start[tree], work.tree_block_start[tree + 1]):
            segment = _find_best_segment(work, block)
            gap -= work.messages[segment]
            for group in range(work.block_group_start[block], work.block_group_start[block + 1]):
                work.group_boundary[group] = _find_separating_boundary(work, group, segment)
            for entry in range(work.block_entry_start[block], work.block_entry_start[block + 1]):
                is_outside = work.group_boundary[work.live_entry_group[entry]] >= 0
                work.outside_count[work.live_entry_leaf[entry]] += is_outside
        for index in range(work.tree_leaf_start[tree], work.tree_leaf_start[tree + 1]):
            leaf = work.leaves[index]
            if work.outside_count[leaf] == 0:
                for entry in range(work.value_start[leaf], work.value_start[leaf + 1]):
                    work.point[work.value_column[entry]] += work.value[entry]
                    gap += work.reduced_cost[work.value_column[entry]] * work.value[entry]
        work.tree_gap[tree] = max(gap, 0.0)


def _score_block(work: EnsembleWorkspace, tree: int, block: int) -> None:
    """Credit the thresholds of `block`. A threshold's score is stored at the cell above it."""
    for segment in range(work.block_segment_begin[block] + 1, work.block_segment_end[block]):
        variation = abs(work.messages[segment] - work.messages[segment - 1])
        work.split_score[work.cell_begin[segment]] += _VARIATION_WEIGHT * variation + _MIN_SCORE
    # The tree's gap goes to the thresholds that separate its best leaf from the decoded cell.
    entry = work.block_entry_start[block] + work.best_leaf_index[tree] - work.tree_leaf_start[tree]
    boundary = work.group_boundary[work.live_entry_group[entry]]
    if boundary >= 0:
        work.split_score[work.cell_begin[boundary]] += work.tree_gap[tree]


def select_split(work: EnsembleWorkspace) -> None:
    """Set `split_axis` and `split_cell`: the weighted median of the axis with the highest total score.

    `split_axis` is -1 if no threshold lies within the retained cells.
    """
    for axis in range(work.axis_count):
        for cell in range(work.first_cell[axis], work.last_cell[axis] + 1):
            work.split_score[cell] = 0.0
    for tree in range(work.tree_count):
        for block in range(work.tree_block_start[tree], work.tree_block_start[tree + 1]):
            _score_block(work, tree, block)
    work.split_axis, best_total = -1, 0.0
    for axis in range(work.axis_count):
        first, stop = work.retained_first_cell[axis] + 1, work.retained_last_cell[axis] + 1
        total = 0.0
        for cell in range(first, stop):
            total += work.split_score[cell]
        if total > best_total:
            work.split_axis, best_total, remainder = axis, total, 0.5 * total
            for cell in range(first, stop):
                if remainder > 0.0:
                    work.split_cell = cell
                remainder -= work.split_score[cell]
