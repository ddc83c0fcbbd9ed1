"""The arrays that the ensemble search's kernel reads and writes.

`leaves.py` defines blocks, segments, entries and spans. Entries with the same spans form a group, so that a
range is scanned once for all of them. A leaf is live if it intersects the box. A block is live if a live leaf
does not cover the box on its axis. Ranges named `begin` and `end` are half-open.
"""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

from thalweg.codegen.numba_kernel.struct import Struct, allocate_floats, allocate_ints
from thalweg.minlp.ensembles.axis_terms import NO_AXIS, build_axis_terms
from thalweg.minlp.ensembles.extraction import EnsembleProblem
from thalweg.minlp.ensembles.leaves import LeafTable
from thalweg.minlp.expressions.fbbt import Domain
from thalweg.minlp.expressions.tape import Tape
from thalweg.minlp.expressions.terms import SUM, UNIVARIATE
from thalweg.support.types import Floats, Ints

OUTPUT_COLUMN = NO_AXIS - 1


class EnsembleWorkspace(Struct):
    domain: Domain
    cost: Floats
    column_axis: Ints
    """Each column's axis, NO_AXIS or OUTPUT_COLUMN."""
    term_offset: Ints
    term_lower: Floats
    term_upper: Floats
    output_count: int
    output_columns: Ints

    # The grid and the leaf table.
    axis_count: int
    axis_column: Ints
    cell_start: Ints
    cell_lower: Floats
    cell_upper: Floats
    tree_count: int
    leaf_tree: Ints
    value_start: Ints
    value_column: Ints
    value: Floats
    block_tree: Ints
    block_axis: Ints
    block_entry_stop: Ints
    segment_block: Ints
    segment_first_cell: Ints
    segment_last_cell: Ints
    entry_leaf: Ints
    entry_span_start: Ints
    entry_group: Ints
    """A group is numbered by its first entry."""
    span_first_segment: Ints
    span_last_segment: Ints

    # The dualised rows.
    row_count: int
    row_start: Ints
    row_column: Ints
    row_coefficient: Floats
    row_lower: Floats
    row_upper: Floats
    side_column: Ints
    """The column whose bounds are added to the row's sides, or -1."""

    # The state that a node passes to its children.
    leaf_count: int
    leaves: Ints
    entry_count: int
    entries: Ints
    segment_count: int = 0
    segments: Ints
    messages: Floats
    multipliers: Floats

    # Derived from the box. Here blocks, entries, groups and spans are numbered among the live ones.
    first_cell: Ints
    last_cell: Ints
    tree_leaf_start: Ints
    tree_block_start: Ints
    live_block_axis: Ints
    block_entry_start: Ints
    block_group_start: Ints
    block_segment_begin: Ints
    block_segment_end: Ints
    live_entry_leaf: Ints
    live_entry_group: Ints
    group_span_start: Ints
    segment_begin: Ints
    segment_end: Ints
    cell_begin: Ints
    cell_end: Ints

    # Buffers.
    is_dead: Ints
    group_state: Ints
    """Each group's live number, or a negative marker."""
    group_boundary: Ints
    outside_count: Ints
    output_lower: Floats
    output_upper: Floats
    reduced_cost: Floats
    applied_cost: Floats
    """The reduced cost of each axis term that `cell_cost` includes."""
    cell_cost: Floats
    segment_cost: Floats
    marginal: Floats
    group_cost: Floats
    group_buffer: Floats
    leaf_cost: Floats
    tree_minimum: Floats
    tree_gap: Floats
    best_leaf_index: Ints
    """An index into `leaves`."""
    step: Floats
    direction: Floats
    split_score: Floats
    max_magnitude: float = 0.0
    """The largest magnitude that has entered the costs in this box. Their rounding error scales with it."""

    # Results.
    best_cell: Ints
    point: Floats
    """Holds the outputs at the best cells."""
    retained_first_cell: Ints
    retained_last_cell: Ints
    retained_fraction: float = 1.0
    split_axis: int = -1
    split_cell: int = 0
    """The first cell of the upper child."""


def create_workspace(problem: EnsembleProblem, domain: Domain, cost: Floats) -> EnsembleWorkspace:
    """Return the workspace for minimising `cost` over the columns of `domain`, with all leaves live."""
    grid, table, column_count = problem.grid, problem.leaves, domain.tape.column_count
    axis_terms = build_axis_terms(domain.tape, grid)
    axis_terms.column_axis[problem.output_columns] = OUTPUT_COLUMN
    rows = _collect_rows(domain.tape, problem.output_columns)
    tree_count, axis_count, entry_count = table.tree_count + 1, len(grid.columns), len(table.entry_leaf)
    integer_buffers = (
        (axis_count, "first_cell last_cell best_cell retained_first_cell retained_last_cell"),
        (tree_count, "tree_leaf_start tree_block_start best_leaf_index"),
        (len(table.leaf_tree), "is_dead outside_count"),
        (len(table.block_tree), "live_block_axis block_segment_begin block_segment_end"),
        (len(table.block_tree) + 1, "block_entry_start block_group_start"),
        (len(table.segment_block), "segments cell_begin cell_end"),
        (entry_count + 1, "live_entry_leaf live_entry_group group_state group_span_start group_boundary"),
        (len(table.span_first_segment), "segment_begin segment_end"),
    )
    float_buffers = (
        (column_count, "output_lower output_upper reduced_cost applied_cost point"),
        (len(grid.cell_lower), "cell_cost split_score"),
        (tree_count, "tree_minimum tree_gap"),
        (len(table.leaf_tree), "leaf_cost"),
        (len(table.segment_block), "messages segment_cost marginal"),
        (entry_count, "group_cost group_buffer"),
        (rows["row_count"], "multipliers step direction"),
    )
    buffers: dict[str, Any] = {
        name: allocate_ints(size) for size, names in integer_buffers for name in names.split()
    }
    buffers |= {name: allocate_floats(size) for size, names in float_buffers for name in names.split()}
    return EnsembleWorkspace(
        domain=domain,
        cost=cost,
        output_count=len(problem.output_columns),
        output_columns=problem.output_columns,
        axis_count=len(grid.columns),
        axis_column=grid.columns,
        cell_start=grid.cell_start,
        cell_lower=grid.cell_lower,
        cell_upper=grid.cell_upper,
        value_start=table.values.indptr.astype(np.int64),
        value_column=table.values.indices.astype(np.int64),
        value=table.values.data,
        leaf_count=len(table.leaf_tree),
        leaves=np.arange(len(table.leaf_tree)),
        block_entry_stop=np.cumsum(np.bincount(table.leaf_tree)[table.block_tree]),
        entry_group=_find_groups(table),
        entry_count=entry_count,
        entries=np.arange(entry_count),
        **{name: field for name, field in vars(table).items() if name != "values"},
        **axis_terms._asdict(),
        **rows,
        **buffers,
    )


def _find_groups(table: LeafTable) -> Ints:
    """Return the first entry with the same single span as each entry. One with several spans stays alone."""
    spans = table.entry_span_start[:-1]
    keys = table.span_first_segment[spans] * len(table.segment_block) + table.span_last_segment[spans]
    keys = np.where(np.diff(table.entry_span_start) == 1, keys, -1 - spans)
    _, first_entries, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return first_entries[inverse]


def _collect_rows(tape: Tape, output_columns: Ints) -> dict[str, Any]:
    """Return the row fields: the constraints, the sums, and the outputs that are operands of terms."""
    matrix = csr_array(
        (tape.coefficient.copy(), tape.index, tape.row_start), (tape.row_count, tape.column_count)
    )
    side_columns = allocate_ints(tape.row_count, -1)
    sums = np.flatnonzero(tape.kind == SUM)
    side_columns[tape.left[sums]] = sums
    matrix.data[tape.row_start[tape.left[sums] + 1] - 1] = 0.0
    matrix = matrix[:-1].copy()
    matrix.eliminate_zeros()
    # FBBT already applies a row of one input exactly.
    is_selected = (np.diff(matrix.indptr) > 1) | (np.diff(matrix[:, output_columns].indptr) > 0)
    matrix = matrix[is_selected]
    is_term = tape.kind > SUM
    operands = np.concatenate([tape.left[is_term], tape.right[is_term & (tape.kind != UNIVARIATE)]])
    operands = np.intersect1d(operands, output_columns)
    return {
        "row_count": matrix.shape[0] + len(operands),
        "row_start": np.append(matrix.indptr, matrix.nnz + 1 + np.arange(len(operands))),
        "row_column": np.append(matrix.indices, operands),
        "row_coefficient": np.append(matrix.data, np.ones(len(operands))),
        "row_lower": np.pad(tape.row_lower[:-1][is_selected], (0, len(operands))),
        "row_upper": np.pad(tape.row_upper[:-1][is_selected], (0, len(operands))),
        "side_column": np.append(side_columns[:-1][is_selected], operands),
    }
