"""The grid that the thresholds of all ensembles define. Every tree is constant on each of its cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from thalweg.graph.tree_ensemble import TreeEnsemble
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.tolerances import INF
from thalweg.support.errors import InputError
from thalweg.support.types import Bools, Floats, Ints


class EnsembleCall(NamedTuple):
    """An ensemble applied to one row of inputs. The next three arrays have one entry per node."""

    ensemble: TreeEnsemble
    columns: Ints
    """The column that a node tests; -1 for a leaf."""
    thresholds: Floats
    """In the units of that column."""
    is_reversed: Bools
    """Whether a value up to the threshold selects the right child."""
    output_columns: Ints


@dataclass(frozen=True, eq=False)
class CellGrid:
    """An axis is a column that some tree tests. Cells are numbered consecutively across all axes.

    A cell is a closed interval of floats or integers, so adjacent cells share no value.
    """

    columns: Ints
    """The column of each axis, ascending."""
    is_integer: Bools
    cell_start: Ints
    """The first cell of each axis, followed by the number of cells."""
    cell_lower: Floats
    cell_upper: Floats

    @property
    def cell_axes(self) -> Ints:
        return np.repeat(np.arange(len(self.columns)), np.diff(self.cell_start))

    def get_cells(self, axis: int) -> slice:
        """Return the range of the cells of `axis`."""
        return slice(int(self.cell_start[axis]), int(self.cell_start[axis + 1]))

    def compute_inset_bounds(
        self, first_cells: Ints, last_cells: Ints, margin: float
    ) -> tuple[Floats, Floats]:
        """Return the bounds of the cell ranges, with each end at a threshold moved inward.

        The distance is `margin` relative to the threshold or the range, and at most a quarter of the range.
        """
        lower, upper = self.cell_lower[first_cells], self.cell_upper[last_cells]
        axes = np.searchsorted(self.cell_start, first_cells, "right") - 1
        widths = np.where(self.is_integer[axes], 0.0, upper - lower)

        def compute_distances(ends: Floats, is_threshold: Bools) -> Floats:
            scales = np.maximum(abs(ends), np.minimum(widths, 1.0))
            return np.where(is_threshold, np.minimum(margin * np.nan_to_num(scales), 0.25 * widths), 0.0)

        return (
            lower + compute_distances(lower, first_cells > self.cell_start[axes]),
            upper - compute_distances(upper, last_cells + 1 < self.cell_start[axes + 1]),
        )


def build_cell_grid(base: ProblemInstance, calls: Sequence[EnsembleCall]) -> CellGrid:
    """Return the grid of the thresholds of `calls` that lie within the bounds of `base`."""
    thresholds: dict[int, list[Floats]] = {}
    for call in calls:
        is_numerical = ~call.ensemble.is_categorical
        for column in np.unique(call.columns[call.columns >= 0]).tolist():
            thresholds.setdefault(column, []).append(call.thresholds[(call.columns == column) & is_numerical])
        for node, categories in call.ensemble.left_categories.items():
            column = int(call.columns[node])
            if not base.is_integer[column] and base.lower[column] < base.upper[column]:
                raise InputError(
                    f"Input {call.ensemble.input_index[node]} of a tree model is categorical, but its value "
                    "is continuous. Pass an integer variable, a label, or a dict from labels to binaries."
                )
            thresholds[column] += [np.append(categories - 1, categories).astype(np.float64)]
    columns = np.array(sorted(thresholds), np.int64)
    cell_lower, cell_upper = [np.empty(0)], [np.empty(0)]
    for column in columns.tolist():
        values, lower, upper = np.concatenate(thresholds[column]), base.lower[column], base.upper[column]
        values = np.unique(np.floor(values) if base.is_integer[column] else values)
        values = values[(values >= lower) & (values < upper) & (values > -INF)]
        cell_lower.append(
            np.append(lower, values + 1 if base.is_integer[column] else np.nextafter(values, INF))
        )
        cell_upper.append(np.append(values, upper))
    return CellGrid(
        columns,
        base.is_integer[columns],
        np.cumsum(list(map(len, cell_lower)), dtype=np.int64),
        np.concatenate(cell_lower),
        np.concatenate(cell_upper),
    )
