"""The reachable leaves of all ensembles, each as a set of grid cells.

A block is a pair of a tree and an axis that it splits. The tree's own thresholds divide that axis into
segments, each a range of cells. A leaf has one entry in each block of its tree. The entry's spans are the
ranges of segments that the leaf covers: one, or several if the axis is categorical.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.tolerances import ROUNDING_ERROR
from thalweg.minlp.ensembles.cells import CellGrid, EnsembleCall
from thalweg.minlp.expressions.tape import compute_group_offsets
from thalweg.support.errors import require_within_limit
from thalweg.support.types import Floats, Ints

MAX_LEAF_INPUT_PAIRS = 20_000_000


@dataclass(frozen=True, eq=False)
class LeafTable:
    """Leaves and blocks are sorted by tree, segments by block, and entries by block and then leaf."""

    tree_count: int
    leaf_tree: Ints
    values: csr_array
    """Each leaf's contribution to each column. A tree's leaves store the same columns, zeros included."""
    block_tree: Ints
    block_axis: Ints
    segment_block: Ints
    segment_first_cell: Ints
    segment_last_cell: Ints
    entry_leaf: Ints
    entry_span_start: Ints
    span_first_segment: Ints
    span_last_segment: Ints

    @property
    def span_entry(self) -> Ints:
        return np.repeat(np.arange(len(self.entry_leaf)), np.diff(self.entry_span_start))

    def evaluate_cells(self, cells: Ints, column_count: int) -> Floats:
        """Return the summed contributions to `column_count` columns at `cells`, one for each axis."""
        span_cells = cells[self.block_axis[self.segment_block[self.span_first_segment]]]
        is_hit = (self.segment_first_cell[self.span_first_segment] <= span_cells) & (
            span_cells <= self.segment_last_cell[self.span_last_segment]
        )
        hit_counts = np.bincount(self.entry_leaf[self.span_entry[is_hit]], minlength=len(self.leaf_tree))
        is_reached = hit_counts == np.bincount(self.block_tree, minlength=self.tree_count)[self.leaf_tree]
        return np.pad(is_reached.astype(float) @ self.values, (0, column_count - self.values.shape[1]))

    def compute_output_bounds(self, column_count: int) -> tuple[Floats, Floats]:
        """Return, for each of `column_count` columns, the sums of each tree's extreme contributions."""
        entries = self.values.tocoo()
        keys, groups = np.unique(
            self.leaf_tree[entries.row] * column_count + entries.col, return_inverse=True
        )
        columns = keys % column_count
        error = self.tree_count * ROUNDING_ERROR
        bounds: list[Any] = []
        for sign in 1.0, -1.0:
            minima = np.full(len(keys), np.inf)
            np.minimum.at(minima, groups, sign * entries.data)
            bounds.append(sign * np.bincount(columns, minima - error * abs(minima), column_count))
        return bounds[0], bounds[1]


class _Regions(NamedTuple):
    """Nodes and the cells that reach them. Cell indices are relative to the first cell of their axis."""

    trees: Ints
    nodes: Ints
    first_cells: Any
    """Of shape (nodes, axes)."""
    last_cells: Any
    category_masks: Any
    """Whether each cell of the categorical axes reaches the node, apart from numerical splits."""

    def select(self, indices: Any) -> "_Regions":
        return _Regions(*(field[indices] for field in self))


def build_leaf_table(grid: CellGrid, calls: Sequence[EnsembleCall], deadline: Deadline) -> LeafTable:
    """Return the leaves of `calls` that a cell of `grid` reaches."""
    pair_count = sum(int((call.columns < 0).sum()) * call.ensemble.input_count for call in calls)
    require_within_limit(pair_count, MAX_LEAF_INPUT_PAIRS, "leaves times inputs in its tree ensembles")
    leaf_trees, spans, entries = [], [], []
    tree_count = leaf_count = 0
    for call in deadline.check_each(calls):
        descent = _Descent(grid, call)
        leaves = descent.find_leaves()
        leaf_trees.append(leaves.trees + tree_count)
        spans.append(descent.list_spans(leaves) + np.array([[leaf_count], [0], [0]]))
        values = call.ensemble.values[leaves.nodes]
        tree_starts = compute_group_offsets(leaves.trees, len(call.ensemble.roots))[:-1]
        rows, outputs = np.nonzero(np.logical_or.reduceat(values != 0, tree_starts)[leaves.trees])
        entries.append((values[rows, outputs], rows + leaf_count, call.output_columns[outputs]))
        tree_count, leaf_count = tree_count + len(call.ensemble.roots), leaf_count + len(leaves.nodes)
    data, rows, columns = map(np.concatenate, zip(*entries, strict=True))
    shape = leaf_count, max(int(call.output_columns.max()) for call in calls) + 1
    return _group_spans(
        grid,
        tree_count,
        np.concatenate(leaf_trees),
        csr_array((data, (rows, columns)), shape),
        np.hstack(spans),
    )


def _group_spans(
    grid: CellGrid, tree_count: int, leaf_tree: Ints, values: csr_array, spans: Ints
) -> LeafTable:
    """Derive the blocks and segments from `spans`, whose rows are the leaf, first cell and last cell."""
    cell_axes, stride = grid.cell_axes, max(len(grid.cell_lower), 1)
    span_leaf, first_cells, last_cells = spans
    span_axes = cell_axes[first_cells]
    order = np.argsort(leaf_tree[span_leaf] * stride + span_axes, kind="stable")
    span_leaf, first_cells, last_cells = spans[:, order]
    offsets = leaf_tree[span_leaf] * stride
    is_interior = last_cells + 1 < grid.cell_start[span_axes[order] + 1]
    segment_keys = np.union1d(offsets + first_cells, (offsets + last_cells + 1)[is_interior])
    segment_tree, segment_first_cell = np.divmod(segment_keys, stride)
    segment_axis = cell_axes[segment_first_cell]
    is_block_start = segment_first_cell == grid.cell_start[segment_axis]
    segment_stop = np.where(
        np.roll(is_block_start, -1), grid.cell_start[segment_axis + 1], np.roll(segment_first_cell, -1)
    )
    entry_starts = np.flatnonzero(np.diff(span_leaf * stride + span_axes[order], prepend=-1))
    return LeafTable(
        tree_count=tree_count,
        leaf_tree=leaf_tree,
        values=values,
        block_tree=segment_tree[is_block_start],
        block_axis=segment_axis[is_block_start],
        segment_block=np.cumsum(is_block_start) - 1,
        segment_first_cell=segment_first_cell,
        segment_last_cell=segment_stop - 1,
        entry_leaf=span_leaf[entry_starts],
        entry_span_start=np.append(entry_starts, len(span_leaf)),
        span_first_segment=np.searchsorted(segment_keys, offsets + first_cells),
        span_last_segment=np.searchsorted(segment_keys, offsets + last_cells, "right") - 1,
    )


class _Descent:
    """Descends all trees of one call together, one level at a time."""

    def __init__(self, grid: CellGrid, call: EnsembleCall) -> None:
        self._grid, self._call = grid, call
        columns = np.unique(call.columns[call.columns >= 0])
        self._axes = np.searchsorted(grid.columns, columns)
        self._cell_counts = np.diff(grid.cell_start)[self._axes]
        self._node_axis = np.searchsorted(columns, call.columns)
        """An index into `_axes`."""
        self._low_cell_count = np.zeros(len(call.columns), np.int64)
        """The number of cells up to each node's threshold."""
        self._mask_columns: dict[int, slice] = {}
        self._mask_width = 0
        for index, axis in enumerate(self._axes):
            splits = np.flatnonzero(call.columns == columns[index])
            cell_upper = grid.cell_upper[grid.get_cells(axis)]
            self._low_cell_count[splits] = np.searchsorted(cell_upper, call.thresholds[splits], "right")
            if call.ensemble.is_categorical[splits].any():
                self._mask_columns[index] = slice(self._mask_width, self._mask_width + len(cell_upper))
                self._mask_width += len(cell_upper)

    def find_leaves(self) -> _Regions:
        """Return the non-empty regions of the leaves, sorted by tree."""
        roots = self._call.ensemble.roots
        regions = _Regions(
            np.arange(len(roots)),
            roots,
            np.zeros((len(roots), len(self._axes)), np.int32),
            np.tile(self._cell_counts.astype(np.int32) - 1, (len(roots), 1)),
            np.ones((len(roots), self._mask_width), bool),
        )
        levels = []
        while len(regions.nodes):
            is_leaf = self._call.columns[regions.nodes] < 0
            levels.append(regions.select(is_leaf))
            regions = self._create_children(regions.select(np.flatnonzero(~is_leaf).repeat(2)))
        leaves = _Regions(*map(np.concatenate, zip(*levels, strict=True)))
        return leaves.select(np.argsort(leaves.trees, kind="stable"))

    def _create_children(self, regions: _Regions) -> _Regions:
        """Narrow `regions`, which holds each split twice, to its left and right child. Drop empty ones."""
        ensemble, nodes = self._call.ensemble, regions.nodes
        is_left = np.arange(len(nodes)) % 2 == 0
        is_low, is_numerical = is_left != self._call.is_reversed[nodes], ~ensemble.is_categorical[nodes]
        node_axes, counts = self._node_axis[nodes], self._low_cell_count[nodes]
        entries = np.arange(len(nodes)), node_axes
        first, last = regions.first_cells[entries], regions.last_cells[entries]
        regions.first_cells[entries] = np.where(is_numerical & ~is_low, np.maximum(first, counts), first)
        regions.last_cells[entries] = np.where(is_numerical & is_low, np.minimum(last, counts - 1), last)
        is_reached = regions.first_cells[entries] <= regions.last_cells[entries]
        for index, mask_columns in self._mask_columns.items():
            rows = np.flatnonzero(~is_numerical & (node_axes == index))
            # A cell with several values holds no listed category, so any of its values represents it.
            values = self._grid.cell_upper[self._grid.get_cells(self._axes[index])]
            is_member = ensemble.is_left_category(nodes[rows, None], values)
            regions.category_masks[rows, mask_columns] &= is_member == is_left[rows, None]
            is_reached &= self._compute_cell_mask(regions, index).any(1)
        children = np.where(is_left, ensemble.left[nodes], ensemble.right[nodes])
        return regions._replace(nodes=children).select(is_reached)

    def _compute_cell_mask(self, regions: _Regions, index: int) -> Any:
        cells = np.arange(self._cell_counts[index])
        is_in_range = (regions.first_cells[:, [index]] <= cells) & (cells <= regions.last_cells[:, [index]])
        return is_in_range & regions.category_masks[:, self._mask_columns[index]]

    def list_spans(self, leaves: _Regions) -> Ints:
        """Return the leaf index, first cell and last cell of each span, as three rows."""
        spans = [np.empty((3, 0), np.int64)]
        for index, first_cell in enumerate(self._grid.cell_start[self._axes]):
            if index in self._mask_columns:
                edges = np.diff(self._compute_cell_mask(leaves, index), axis=1, prepend=False, append=False)
                rows, cells = np.nonzero(edges)
                rows, first, last = rows[::2], cells[::2], cells[1::2] - 1
            else:
                rows = np.arange(len(leaves.nodes))
                first, last = leaves.first_cells[:, index], leaves.last_cells[:, index]
            is_partial = last - first + 1 < self._cell_counts[index]
            has_block = np.bincount(leaves.trees[rows], is_partial) > 0
            spans.append(
                np.array([rows, first + first_cell, last + first_cell])[:, has_block[leaves.trees[rows]]]
            )
        return np.hstack(spans)
