"""Restriction of the workspace to a box, so that a bound's cost shrinks with the box."""

from thalweg.minlp.core.tolerances import INF, ROUNDING_ERROR
from thalweg.minlp.ensembles.workspace import EnsembleWorkspace
from thalweg.minlp.expressions.fbbt import intersect_bounds

_UNVISITED, _OUTSIDE, _INSIDE = -1, -2, -3


def _find_cell_ranges(work: EnsembleWorkspace) -> None:
    for axis in range(work.axis_count):
        column = work.axis_column[axis]
        first, last = work.cell_start[axis], work.cell_start[axis + 1] - 1
        while first < last and work.cell_upper[first] < work.domain.lower[column]:
            first += 1
        while first < last and work.cell_lower[last] > work.domain.upper[column]:
            last -= 1
        work.first_cell[axis], work.retained_first_cell[axis] = first, first
        work.last_cell[axis], work.retained_last_cell[axis] = last, last


def _intersects_box(work: EnsembleWorkspace, group: int) -> bool:
    for span in range(work.entry_span_start[group], work.entry_span_start[group + 1]):
        axis = work.block_axis[work.segment_block[work.span_first_segment[span]]]
        if (
            work.segment_first_cell[work.span_first_segment[span]] <= work.last_cell[axis]
            and work.segment_last_cell[work.span_last_segment[span]] >= work.first_cell[axis]
        ):
            return True
    return False


def _filter_leaves(work: EnsembleWorkspace) -> None:
    """Keep the leaves that intersect the box in every block."""
    for index in range(work.leaf_count):
        work.is_dead[work.leaves[index]] = 0
    for index in range(work.entry_count):
        work.group_state[work.entry_group[work.entries[index]]] = _UNVISITED
    for index in range(work.entry_count):
        group = work.entry_group[work.entries[index]]
        if work.group_state[group] == _UNVISITED:
            work.group_state[group] = _INSIDE if _intersects_box(work, group) else _OUTSIDE
        work.is_dead[work.entry_leaf[work.entries[index]]] |= work.group_state[group] == _OUTSIDE
    count = 0
    for index in range(work.leaf_count):
        leaf = work.leaves[index]
        work.leaves[count] = leaf
        count += 1 - work.is_dead[leaf]
        work.tree_leaf_start[work.leaf_tree[leaf] + 1] = count
    work.leaf_count, count = count, 0
    for index in range(work.entry_count):
        work.entries[count] = work.entries[index]
        count += 1 - work.is_dead[work.entry_leaf[work.entries[index]]]
    work.entry_count = count


def _find_segment_range(work: EnsembleWorkspace, segment: int, axis: int) -> tuple[int, int]:
    """Return the range of the segments that intersect the box, in the block of `segment`."""
    while work.segment_first_cell[segment] > work.first_cell[axis]:
        segment -= 1
    while work.segment_last_cell[segment] < work.first_cell[axis]:
        segment += 1
    end = segment + 1
    while work.segment_last_cell[end - 1] < work.last_cell[axis]:
        end += 1
    return segment, end


def _add_group(work: EnsembleWorkspace, group: int, live_group: int, begin: int, end: int) -> bool:
    """Clip the spans of `group` to the segments `begin` to `end`. Return whether they omit one of those."""
    count, is_partial = work.group_span_start[live_group], False
    for span in range(work.entry_span_start[group], work.entry_span_start[group + 1]):
        low, high = max(work.span_first_segment[span], begin), min(work.span_last_segment[span] + 1, end)
        if low < high:
            work.segment_begin[count], work.segment_end[count] = low, high
            count += 1
            is_partial |= high - low < end - begin
    work.group_state[group], work.group_span_start[live_group + 1] = live_group, count
    return is_partial


def _filter_blocks(work: EnsembleWorkspace) -> None:
    """Keep the entries of the live blocks, and clip their groups and segments to the box."""
    for tree in range(work.tree_count + 1):
        work.tree_block_start[tree] = 0
    index, block_count, work.segment_count = 0, 0, 0
    while index < work.entry_count:
        segment = work.span_first_segment[work.entry_span_start[work.entries[index]]]
        block = work.segment_block[segment]
        axis = work.block_axis[block]
        begin, end = _find_segment_range(work, segment, axis)
        entry_count, group_count = work.block_entry_start[block_count], work.block_group_start[block_count]
        is_live = False
        while index < work.entry_count and work.entries[index] < work.block_entry_stop[block]:
            entry = work.entries[index]
            group = work.entry_group[entry]
            if work.group_state[group] < 0:
                is_live |= _add_group(work, group, group_count, begin, end)
                group_count += 1
            work.entries[entry_count], work.live_entry_leaf[entry_count] = entry, work.entry_leaf[entry]
            work.live_entry_group[entry_count] = work.group_state[group]
            index, entry_count = index + 1, entry_count + 1
        if not is_live:
            continue
        work.live_block_axis[block_count] = axis
        work.block_segment_begin[block_count], work.block_segment_end[block_count] = begin, end
        block_count += 1
        work.block_entry_start[block_count], work.block_group_start[block_count] = entry_count, group_count
        work.tree_block_start[work.block_tree[block] + 1] += 1
        for segment in range(begin, end):
            work.cell_begin[segment] = max(work.segment_first_cell[segment], work.first_cell[axis])
            work.cell_end[segment] = min(work.segment_last_cell[segment], work.last_cell[axis]) + 1
            work.segments[work.segment_count] = segment
            work.segment_count += 1
    work.entry_count = work.block_entry_start[block_count]
    for tree in range(work.tree_count):
        work.tree_block_start[tree + 1] += work.tree_block_start[tree]


def _bound_outputs(work: EnsembleWorkspace) -> None:
    """Intersect each output's range with the sum of its trees' ranges."""
    for index in range(work.output_count):
        column = work.output_columns[index]
        work.output_lower[column], work.output_upper[column], work.point[column] = 0.0, 0.0, 0.0
    for tree in range(work.tree_count):
        first_leaf = work.leaves[work.tree_leaf_start[tree]]
        for entry in range(work.value_start[first_leaf], work.value_start[first_leaf + 1]):
            offset, low, high = entry - work.value_start[first_leaf], INF, -INF
            for index in range(work.tree_leaf_start[tree], work.tree_leaf_start[tree + 1]):
                value = work.value[work.value_start[work.leaves[index]] + offset]
                low, high = min(low, value), max(high, value)
            work.output_lower[work.value_column[entry]] += low
            work.output_upper[work.value_column[entry]] += high
            work.point[work.value_column[entry]] += max(-low, high)
    for index in range(work.output_count):
        column = work.output_columns[index]
        error = work.tree_count * ROUNDING_ERROR * work.point[column]
        intersect_bounds(
            work.domain, column, work.output_lower[column] - error, work.output_upper[column] + error
        )


def restrict_to_box(work: EnsembleWorkspace) -> bool:
    """Drop what lies outside the box of `work.domain`, and bound the outputs. Return False if it is empty."""
    _find_cell_ranges(work)
    _filter_leaves(work)
    _filter_blocks(work)
    _bound_outputs(work)
    return not work.domain.is_empty
