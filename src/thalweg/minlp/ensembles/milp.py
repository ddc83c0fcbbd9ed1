"""The MILP form of tree ensembles: one binary per threshold, and a convex combination of leaves per tree.

It extends Misic's formulation (Operations Research 68, 2020): a threshold's rows hold every leaf that lies on
one side of it, not only those below its split.
"""

from typing import Any

import numpy as np

from thalweg import graph
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.instance import ProblemInstance, has_ensembles
from thalweg.minlp.core.instance_builder import InstanceBuilder
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.ensembles.extraction import EnsembleProblem, extract_ensembles
from thalweg.support.types import Floats, Ints

EXPORT_MARGIN = 1e-5
"""The relative distance from thresholds in an exported problem. It exceeds other solvers' tolerances."""


def expand_ensembles(instance: ProblemInstance) -> ProblemInstance:
    """Return `instance` with its tree ensembles, if it has any, in MILP form for another solver."""
    if not has_ensembles(instance):
        return instance
    return MilpForm(extract_ensembles(instance, Deadline()), EXPORT_MARGIN).instance


class MilpForm:
    """`instance` is the base of `problem` with the trees' rows. Inputs keep `margin` from thresholds."""

    def __init__(self, problem: EnsembleProblem, margin: float) -> None:
        self._grid, self._table, self._builder = problem.grid, problem.leaves, InstanceBuilder(problem.base)
        cell_count, leaf_count = len(self._grid.cell_lower), len(self._table.leaf_tree)
        self._indicators = np.array(
            self._builder.add_columns("threshold", cell_count, 0.0, 1.0, True), np.int64
        )
        """For each cell, whether its axis lies in that cell or a lower one."""
        self._weights = np.array(self._builder.add_columns("leaf", leaf_count, 0.0, 1.0, False))
        self._link_axes(margin)
        self._link_outputs(problem.output_columns)
        self._link_leaves()
        self.instance = self._builder.build_instance()
        self.instance.lower[self._indicators[self._grid.cell_start[1:] - 1]] = 1.0

    def get_cells(self, point: Floats) -> Ints:
        """Return the cell of each axis that `point` selects."""
        lower_cell_counts = np.bincount(self._grid.cell_axes, point[self._indicators] < 0.5)
        return self._grid.cell_start[:-1] + lower_cell_counts.astype(np.int64)

    def _add_rows(self, label: str, count: int, lower: float, upper: float) -> Ints:
        return np.array(self._builder.add_empty_rows(label, count, lower, upper), np.int64)

    def _add_cell_ranges(self, rows: Any, first_cells: Ints, last_cells: Ints, coefficients: Any) -> None:
        """Add to `rows` the `coefficients` times the indicator of each range of cells."""
        rows, coefficients, _ = np.broadcast_arrays(rows, coefficients, first_cells)
        self._builder.add_coefficients(rows, self._indicators[last_cells], coefficients)
        mask = ~np.isin(first_cells, self._grid.cell_start)
        self._builder.add_coefficients(
            rows[mask], self._indicators[first_cells[mask] - 1], -coefficients[mask]
        )

    def _link_axes(self, margin: float) -> None:
        grid, builder = self._grid, self._builder
        cells = np.setdiff1d(np.arange(len(grid.cell_lower)), grid.cell_start)
        self._add_cell_ranges(self._add_rows("threshold_order", len(cells), 0.0, INF), cells, cells, 1.0)
        for axis, column in enumerate(grid.columns):
            cells = np.arange(grid.cell_start[axis], grid.cell_start[axis + 1])
            if len(cells) == 1:
                continue
            lower, upper = grid.compute_inset_bounds(cells, cells, margin)
            value = builder.get_column_expression(int(column))
            # Beyond its outer thresholds an unbounded axis is clipped, so that the coefficients are finite.
            if lower[0] == -INF:
                lower[0] = upper[0] - 1.0
                value = graph.maximum(value, lower[0])
            if upper[-1] == INF:
                upper[-1] = lower[-1] + 1.0
                value = graph.minimum(value, upper[-1])
            self._add_cell_ranges(builder.add_rows("cell_lower", value, 0.0, INF), cells, cells, -lower)
            self._add_cell_ranges(builder.add_rows("cell_upper", value, -INF, 0.0), cells, cells, -upper)

    def _link_outputs(self, output_columns: Ints) -> None:
        builder, entries = self._builder, self._table.values.tocoo()
        rows = self._add_rows("tree", self._table.tree_count, 1.0, 1.0)
        builder.add_coefficients(rows[self._table.leaf_tree], self._weights, 1.0)
        rows = self._add_rows("ensemble_output", len(output_columns), 0.0, 0.0)
        builder.add_coefficients(rows, output_columns, -1.0)
        builder.add_coefficients(
            rows[np.searchsorted(output_columns, entries.col)], self._weights[entries.row], entries.data
        )

    def _link_leaves(self) -> None:
        table, builder = self._table, self._builder
        first_spans, span_counts = table.entry_span_start[:-1], np.diff(table.entry_span_start)
        weights, blocks = (
            self._weights[table.entry_leaf],
            table.segment_block[table.span_first_segment[first_spans]],
        )
        # A boundary is numbered by the segment below it.
        boundaries = np.flatnonzero(np.diff(table.segment_block) == 0)
        boundary_blocks = np.full(len(table.segment_block) + 1, -1)
        boundary_blocks[boundaries] = table.segment_block[boundaries]
        for direction, nearest_boundaries in (
            (1, table.span_last_segment[first_spans + span_counts - 1]),
            (-1, table.span_first_segment[first_spans] - 1),
        ):
            # The leaves below a boundary sum to at most its indicator, those above to at most the complement.
            rows = self._add_rows("split", len(boundaries), -INF, 0.0 if direction > 0 else 1.0)
            builder.add_coefficients(
                rows, self._indicators[table.segment_last_cell[boundaries]], -float(direction)
            )
            for distance in range(PARAMETERS.ensembles.max_rows_per_leaf_side):
                candidates = nearest_boundaries + direction * distance
                mask = boundary_blocks[np.clip(candidates, -1, len(table.segment_block))] == blocks
                builder.add_coefficients(
                    rows[np.searchsorted(boundaries, candidates[mask])], weights[mask], 1.0
                )
        entries, spans = np.flatnonzero(span_counts > 1), np.flatnonzero(span_counts[table.span_entry] > 1)
        rows = self._add_rows("categories", len(entries), 0.0, INF)
        builder.add_coefficients(rows, weights[entries], -1.0)
        self._add_cell_ranges(
            rows[np.searchsorted(entries, table.span_entry[spans])],
            table.segment_first_cell[table.span_first_segment[spans]],
            table.segment_last_cell[table.span_last_segment[spans]],
            1.0,
        )
