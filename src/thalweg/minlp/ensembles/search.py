"""Branch and bound over the inputs of tree ensembles, splitting at their thresholds.

FBBT propagates the whole problem in each box, and message passing bounds the objective. A box in which every
tree is constant and which is still open goes to the general search.
"""

import heapq
import itertools
from typing import NamedTuple

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.solve_state import SolveState
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.ensembles.extraction import EnsembleProblem
from thalweg.minlp.ensembles.message_passing import compute_box_bound
from thalweg.minlp.ensembles.objective import MonotoneObjective
from thalweg.minlp.ensembles.point_completion import PointCompleter
from thalweg.minlp.ensembles.subproblems import CellBox, GeneralSearch
from thalweg.minlp.ensembles.workspace import create_workspace
from thalweg.minlp.expressions.fbbt import create_domain, enqueue_all, propagate_bounds
from thalweg.minlp.expressions.tape import Tape
from thalweg.support.types import Floats, Ints

_PARAMETERS = PARAMETERS.ensembles
_INFEASIBILITY_MARGIN = 1e-6
"""A bound that exceeds the objective's maximum over a box by this relative amount proves it infeasible."""


class _WarmStart(NamedTuple):
    """The live part of the workspace, which both children of a node share."""

    leaves: Ints
    entries: Ints
    segments: Ints
    messages: Floats
    multipliers: Floats


class _Node(NamedTuple):
    bound: float
    serial_number: int
    lower: Floats
    upper: Floats
    warm_start: _WarmStart

    @property
    def byte_count(self) -> int:
        return 2 * self.lower.nbytes + sum(array.nbytes for array in self.warm_start)


class ThresholdSplittingSearch:
    """Solves `problem`, whose base has the tape `tape`. `general_search` solves what remains in a cell."""

    def __init__(
        self, problem: EnsembleProblem, tape: Tape, state: SolveState, general_search: GeneralSearch
    ) -> None:
        self._problem, self._state, self._general_search = problem, state, general_search
        self._domain = create_domain(tape, problem.base.lower, problem.base.upper)
        self._objective = MonotoneObjective(tape)
        self._cost_columns = np.flatnonzero(self._objective.cost)
        self._work = create_workspace(problem, self._domain, self._objective.cost)
        self._completer = PointCompleter(problem, tape, self._objective.cost, state)
        self._queue: list[_Node] = []
        self._stack: list[_Node] = []
        self._serial_numbers = itertools.count()
        self._used_bytes = self._subproblem_count = 0
        self._closed_bound = INF
        """The least bound of the boxes that the general search has finished."""
        self._root_range = (-INF, INF)
        self._inner_cutoff = (INF, INF)
        """The state's cutoff, and the inner value that corresponds to it."""

    def run(self) -> bool:
        """Return True once the tree is exhausted, or False if the MILP form is to take over."""
        state, domain = self._state, self._domain
        if (domain.lower <= domain.upper).all() and propagate_bounds(domain):
            self._root_range = self._compute_inner_range()
            self._push_node(
                self._stack, -INF, domain.lower.copy(), domain.upper.copy(), self._save_warm_start()
            )
        max_subproblem_count = _PARAMETERS.base_subproblems + len(self._problem.leaves.leaf_tree)
        while self._update_dual_bound() and not state.is_unbounded:
            state.check_limits(self._used_bytes)
            if self._subproblem_count > max_subproblem_count:
                return False
            node = self._stack.pop() if self._stack else heapq.heappop(self._queue)
            self._used_bytes -= node.byte_count
            if node.bound < state.cutoff:
                state.node_count += 1
                self._process_node(node)
            state.report_progress()
        return True

    def _update_dual_bound(self) -> bool:
        """Pass the global bound to the state. Return whether a node below the cutoff is open."""
        state = self._state
        open_bound = min((node.bound for node in self._stack + self._queue[:1]), default=INF)
        state.update_dual_bound(min(open_bound, self._closed_bound, state.cutoff))
        state.open_node_count = (len(self._stack) + len(self._queue)) * (open_bound < state.cutoff)
        return open_bound < state.cutoff

    def _compute_inner_range(self) -> tuple[float, float]:
        columns = self._cost_columns
        ends = self._objective.cost[columns] * (self._domain.lower[columns], self._domain.upper[columns])
        return float(ends.min(0).sum()), float(ends.max(0).sum())

    def _compute_limit(self) -> float:
        """Return the inner value from which a bound prunes the current box."""
        if self._inner_cutoff[0] != (cutoff := self._state.cutoff):
            self._inner_cutoff = cutoff, self._objective.invert(cutoff, *self._root_range)
        low, high = self._compute_inner_range()
        return min(self._inner_cutoff[1], high + _INFEASIBILITY_MARGIN * (abs(low) + abs(high) + 1.0))

    def _process_node(self, node: _Node) -> None:
        state, domain, work = self._state, self._domain, self._work
        self._load_node(node)
        bound = node.bound
        while True:
            domain.cutoff = state.cutoff
            if not propagate_bounds(domain):
                return
            limit = self._compute_limit()
            inner_bound = compute_box_bound(work, limit)
            if inner_bound >= limit or not propagate_bounds(domain):
                return
            bound = max(bound, self._objective.evaluate(inner_bound))
            self._completer.try_cells(domain, work.best_cell, work.point, limit)
            if bound >= state.cutoff:
                return
            if work.split_axis < 0 and work.retained_fraction == 1.0:
                self._solve_constant_box(bound)
                return
            if work.split_axis >= 0 and work.retained_fraction >= _PARAMETERS.min_retained_fraction:
                self._branch(bound)
                return
            state.deadline.check()

    def _solve_constant_box(self, bound: float) -> None:
        self._subproblem_count += 1
        box = CellBox(self._problem, self._work.first_cell.copy(), self._work.last_cell.copy())
        self._closed_bound = min(self._closed_bound, max(bound, box.solve(self._state, self._general_search)))

    def _branch(self, bound: float) -> None:
        """Queue both children. The search dives into the one that holds the best cell."""
        work, grid, warm_start = self._work, self._problem.grid, self._save_warm_start()
        column, cell = grid.columns[work.split_axis], work.split_cell
        children = [(self._domain.lower.copy(), self._domain.upper.copy()) for _ in range(2)]
        children[0][1][column] = min(grid.cell_upper[cell - 1], self._domain.upper[column])
        children[1][0][column] = max(grid.cell_lower[cell], self._domain.lower[column])
        if work.best_cell[work.split_axis] < cell:
            children.reverse()
        is_depth_first = (
            self._used_bytes
            > _PARAMETERS.best_first_memory_fraction * self._state.options.node_memory * 2**20
        )
        for nodes, (lower, upper) in zip(
            (self._stack if is_depth_first else self._queue, self._stack), children, strict=True
        ):
            if lower[column] <= upper[column]:
                self._push_node(nodes, bound, lower, upper, warm_start)

    def _push_node(
        self, nodes: list[_Node], bound: float, lower: Floats, upper: Floats, warm_start: _WarmStart
    ) -> None:
        node = _Node(bound, next(self._serial_numbers), lower, upper, warm_start)
        self._used_bytes += node.byte_count
        if nodes is self._queue:
            heapq.heappush(nodes, node)
        else:
            nodes.append(node)

    def _save_warm_start(self) -> _WarmStart:
        work = self._work
        segments = work.segments[: work.segment_count].copy()
        return _WarmStart(
            work.leaves[: work.leaf_count].copy(),
            work.entries[: work.entry_count].copy(),
            segments,
            work.messages[segments],
            work.multipliers.copy(),
        )

    def _load_node(self, node: _Node) -> None:
        work, domain, (leaves, entries, segments, messages, multipliers) = (
            self._work,
            self._domain,
            node.warm_start,
        )
        work.leaf_count, work.entry_count = len(leaves), len(entries)
        work.leaves[: len(leaves)], work.entries[: len(entries)] = leaves, entries
        work.messages[segments], work.multipliers[:] = messages, multipliers
        domain.lower[:], domain.upper[:], domain.is_empty = node.lower, node.upper, 0
        enqueue_all(domain)
