"""The columns that depend on a single axis, such as (x - 1) ** 2, and their ranges in each of its cells.

Their costs enter the cells exactly, so a separable function is bounded as tightly as a linear one.
"""

from typing import NamedTuple

import numpy as np

from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.ensembles.cells import CellGrid
from thalweg.minlp.expressions.fbbt import compute_term_bounds, create_domain
from thalweg.minlp.expressions.tape import Tape, get_operands
from thalweg.support.types import Floats, Ints

NO_AXIS = -1


class AxisTerms(NamedTuple):
    """An axis's own column counts as one of its terms."""

    column_axis: Ints
    """Each column's axis, or NO_AXIS."""
    term_offset: Ints
    """For each column with an axis, the number to add to a cell to index the next two arrays."""
    term_lower: Floats
    term_upper: Floats


def build_axis_terms(tape: Tape, grid: CellGrid) -> AxisTerms:
    """Return the columns of `tape` that depend on one axis of `grid`, with their range in each cell."""
    column_axis = np.full(tape.column_count, NO_AXIS)
    column_axis[grid.columns] = range(len(grid.columns))
    for column in range(tape.variable_count, tape.column_count):
        if len(operand_axes := set(column_axis[get_operands(tape, column)].tolist())) == 1:
            column_axis[column] = operand_axes.pop()
    terms = tape.variable_count + np.flatnonzero(column_axis[tape.variable_count :] != NO_AXIS)
    cell_counts = np.diff(grid.cell_start)
    term_cell_counts = cell_counts[column_axis[terms]]
    starts = len(grid.cell_lower) + np.cumsum(term_cell_counts) - term_cell_counts
    offsets = np.zeros(tape.column_count, np.int64)
    offsets[terms] = starts - grid.cell_start[column_axis[terms]]
    lower, upper = (np.pad(ends, (0, term_cell_counts.sum())) for ends in (grid.cell_lower, grid.cell_upper))
    domain = create_domain(tape, np.empty(0), np.empty(0))
    for index in range(term_cell_counts.max(initial=0)):
        cells = grid.cell_start[:-1] + np.minimum(index, cell_counts - 1)
        domain.lower[grid.columns], domain.upper[grid.columns] = (
            grid.cell_lower[cells],
            grid.cell_upper[cells],
        )
        compute_term_bounds(domain)
        entries = starts + np.minimum(index, term_cell_counts - 1)
        lower[entries], upper[entries] = domain.lower[terms], domain.upper[terms]
    is_undefined = ~(lower <= upper) | (lower == INF) | (upper == -INF)
    return AxisTerms(
        column_axis, offsets, np.where(is_undefined, -INF, lower), np.where(is_undefined, INF, upper)
    )
