"""Branch and price over a separable problem."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from thalweg.codegen.numba_kernel.kernel import load_kernels
from thalweg.minlp.core.deadline import Deadline, LimitReached
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.result import Status
from thalweg.minlp.core.solve_state import SolveState
from thalweg.minlp.core.tolerances import INF, MIN_RELATIVE_GAP
from thalweg.minlp.decomposition.block_classes import BlockClasses
from thalweg.minlp.decomposition.branching import (
    DecompositionNode,
    MasterSolution,
    create_children,
    extract_master_solution,
)
from thalweg.minlp.decomposition.cells import enclose_new_cells, estimate_cell_bytes
from thalweg.minlp.decomposition.column_generation import has_infeasible_linking_row, solve_master
from thalweg.minlp.decomposition.extraction import ExtractedProblem
from thalweg.minlp.decomposition.local_search import find_local_optimum
from thalweg.minlp.decomposition.master import create_master
from thalweg.minlp.decomposition.pricing import ACTIVE, UNDECIDED
from thalweg.minlp.decomposition.refinement import refine_cells, split_basic_cells
from thalweg.minlp.decomposition.separable import SeparablePoint, SeparableProblem, SeparableResult
from thalweg.support.errors import InputError

_POINT_SOURCE = "block search"
_MIN_TOLERANCE_FACTOR = 1e-6
"""The smallest factor by which a node's error tolerance is reduced."""
_MIN_GAP = 100 * MIN_RELATIVE_GAP
"""The gap that counts as closed even if less is requested, relative to the typical cost of one block."""


def solve_separable(problem: SeparableProblem, options: SolveOptions) -> SeparableResult:
    """Minimise `problem` within the gap and the limits in `options`.

    Ctrl-C ends the search, which then returns its incumbent and bound.
    """
    load_kernels("thalweg.minlp.decomposition")
    deadline, limit = Deadline(options.time_limit), None
    with deadline.handle_interrupts():
        classes = BlockClasses(problem)
        state: SolveState[SeparablePoint] = SolveState(
            None,
            options,
            deadline,
            min_gap_tolerance=_MIN_GAP * classes.scales[0],
            min_improvement_fraction=PARAMETERS.decomposition.min_improvement_fraction,
        )

        def submit_point(point: SeparablePoint) -> bool:
            state.set_incumbent(point, point.objective, _POINT_SOURCE)
            return True

        try:
            _BranchAndPrice(classes, state, submit_point).run_search()
        except LimitReached as error:
            limit = error.limit
    status, _ = state.determine_status(limit)
    limit = limit if status is Status.LIMIT else None
    return SeparableResult(
        status, state.incumbent, state.dual_bound, state.node_count, deadline.elapsed_seconds, limit
    )


def solve_by_decomposition(extracted: ExtractedProblem, state: SolveState) -> bool:
    """Solve `extracted` into `state`. Return whether that finished the solve."""
    load_kernels("thalweg.minlp.decomposition", check_interrupt=state.deadline.check)

    def submit_point(point: SeparablePoint) -> bool:
        objective = point.objective + extracted.cost_offset
        if state.try_solution(extracted.restore_point(point), _POINT_SOURCE):
            return True
        if state.is_improving(objective - _MIN_GAP * abs(objective)):
            raise _AbandonedSearchError
        return False

    # An InputError means that a block has no finite enclosure.
    with suppress(InputError, _AbandonedSearchError):
        classes = BlockClasses(extracted.problem)
        _BranchAndPrice(classes, state, submit_point, extracted.cost_offset, may_abandon=True).run_search()
    return state.is_finished


class _AbandonedSearchError(Exception):
    """The search stalls, the problem instance rejects its points, or an earlier dual bound closes the gap."""


class _BranchAndPrice:
    """Minimises the cost of `classes` plus `cost_offset`, and records its bounds in `state`.

    `submit_point` receives each improving point, and returns whether it has become the incumbent. With
    `may_abandon`, a stalled search raises `_AbandonedSearchError`.
    """

    def __init__(
        self,
        classes: BlockClasses,
        state: SolveState[Any],
        submit_point: Callable[[SeparablePoint], bool],
        cost_offset: float = 0.0,
        may_abandon: bool = False,
    ) -> None:
        self._classes, self._state = classes, state
        self._submit_point, self._cost_offset = submit_point, cost_offset
        self._may_abandon, self._master = may_abandon, create_master(classes)
        self._open_nodes: list[tuple[float, int, DecompositionNode]] = []
        """A heap in best-bound order, with the newest node first among equal bounds."""
        self._sequence_numbers = itertools.count()
        self._node_bound = -INF
        """The dual bound of the node being processed."""
        self._closed_bound = INF
        """The minimum dual bound among the closed nodes."""
        self._heuristic_requests: Counter[bytes] = Counter()

    def run_search(self) -> None:
        classes = self._classes
        block_status = np.where(classes.is_optional, UNDECIDED, ACTIVE).astype(np.int64)
        lower, upper = classes.lower[classes.block_class], classes.upper[classes.block_class]
        self._push_node(DecompositionNode(block_status, lower, upper, self._master.basis.copy()))
        try:
            while self._open_nodes and self._open_nodes[0][0] < self._state.cutoff:
                self._dive_from_node(heapq.heappop(self._open_nodes)[2])
                self._update_dual_bound()
                self._state.report_progress()
        except LimitReached:
            self._update_dual_bound()
            raise

    def _update_dual_bound(self) -> None:
        open_bound = self._open_nodes[0][0] if self._open_nodes else INF
        self._state.open_node_count = len(self._open_nodes)
        self._state.update_dual_bound(min(self._closed_bound, open_bound, self._state.primal_bound))

    def _push_node(self, node: DecompositionNode) -> None:
        heapq.heappush(self._open_nodes, (node.dual_bound, -next(self._sequence_numbers), node))

    def _dive_from_node(self, node: DecompositionNode) -> None:
        """Process `node`, and continue depth-first with its first child while there is no incumbent."""
        while True:
            try:
                children = self._process_node(node)
            except LimitReached:
                self._push_node(replace(node, dual_bound=self._node_bound))
                raise
            is_diving = bool(children) and self._state.incumbent is None
            for child in children[is_diving:]:
                self._push_node(child)
            if not is_diving:
                return
            node = children[0]

    def _process_node(self, node: DecompositionNode) -> list[DecompositionNode]:
        """Return the nodes that replace `node`: none if it is closed."""
        self._node_bound = node.dual_bound
        self._check_limits()
        self._state.node_count += 1
        master, pricing = self._master, self._master.pricing
        pricing.block_status[:] = node.block_status
        pricing.lower[:], pricing.upper[:] = node.lower.ravel(), node.upper.ravel()
        master.basis[:] = node.basis
        while self._tighten_node_bound(node.tolerance_factor):
            solution = extract_master_solution(master, node)
            if self._run_heuristic(solution):
                continue
            solved = replace(node, basis=master.basis.copy(), dual_bound=self._node_bound)
            if self._state.incumbent is None and not solution.is_fractional.any():
                # The master solution may be feasible only because the cells are coarse.
                factor = max(
                    PARAMETERS.decomposition.no_incumbent_decay * node.tolerance_factor, _MIN_TOLERANCE_FACTOR
                )
                solved = replace(solved, tolerance_factor=factor)
            if children := create_children(solved, solution, master, self._classes):
                return children
            if node.tolerance_factor > _MIN_TOLERANCE_FACTOR:
                return [
                    replace(
                        solved,
                        tolerance_factor=PARAMETERS.decomposition.no_candidate_decay * node.tolerance_factor,
                    )
                ]
            if not split_basic_cells(master):
                if has_infeasible_linking_row(master):
                    return []
                break
            enclose_new_cells(pricing.cells, self._classes)
            self._check_limits()
        self._closed_bound = min(self._closed_bound, self._node_bound)
        return []

    def _tighten_node_bound(self, tolerance_factor: float) -> bool:
        """Alternate master solves and refinement until the error is tolerable. Return False if pruned."""
        master, cutoff = self._master, self._state.cutoff
        while self._node_bound < cutoff:
            lp_tolerance = (
                PARAMETERS.decomposition.master_tolerance_fraction
                * tolerance_factor
                * self._compute_error_tolerance()
            )
            bound = self._cost_offset + solve_master(master, cutoff - self._cost_offset, lp_tolerance)
            self._node_bound = max(self._node_bound, bound)
            tolerance = tolerance_factor * self._compute_error_tolerance()
            if self._node_bound >= cutoff or master.relaxation_error <= tolerance:
                break
            if not refine_cells(master, tolerance):
                break
            enclose_new_cells(master.pricing.cells, self._classes)
            self._check_limits()
        return self._node_bound < cutoff

    def _compute_error_tolerance(self) -> float:
        state, cost_scale = self._state, self._classes.scales[0]
        magnitude = abs(self._node_bound) if self._node_bound > -INF else cost_scale
        max_error = PARAMETERS.decomposition.max_relative_error * max(
            magnitude, PARAMETERS.decomposition.min_bound_magnitude * cost_scale
        )
        if state.incumbent is None:
            return float(max_error)
        node_gap = state.primal_bound - self._node_bound
        return float(
            min(PARAMETERS.decomposition.error_gap_fraction * node_gap, max_error + state.gap_tolerance)
        )

    def _run_heuristic(self, solution: MasterSolution) -> bool:
        """Search locally from the rounded `solution`, and return True if that improves the incumbent.

        With exponential backoff, it runs at requests 1, 4, 8, 16, ... for each set of active blocks. All
        fractional solutions share one counter.
        """
        is_active = solution.activity > PARAMETERS.decomposition.round_up_threshold
        key = b"fractional" if solution.is_fractional.any() else is_active.tobytes()
        self._heuristic_requests[key] += 1
        request_count = self._heuristic_requests[key]
        if request_count.bit_count() != 1 or request_count == 2:
            return False
        point = find_local_optimum(self._classes, is_active, solution.mean)
        if point is None or not self._state.is_improving(point.objective + self._cost_offset):
            return False
        return self._submit_point(point)

    def _check_limits(self) -> None:
        node_bytes = len(self._open_nodes) * self._master.basis.nbytes
        self._state.check_limits(node_bytes + estimate_cell_bytes(self._master.pricing.cells))
        if self._may_abandon and (self._state.is_gap_closed or self._is_stalled()):
            raise _AbandonedSearchError

    def _is_stalled(self) -> bool:
        limits, state = PARAMETERS.decomposition, self._state
        cell_count = self._master.pricing.cells.boxes.box_count
        if state.node_count < limits.stall_node_count and cell_count < limits.stall_cell_count:
            return False
        bound = min([self._node_bound, *(entry[0] for entry in self._open_nodes[:1])])
        return state.incumbent is None or state.primal_bound - bound > limits.stall_gap * abs(
            state.primal_bound
        )
