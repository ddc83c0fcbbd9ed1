"""Best-first branch and bound on a network's inputs, which processes nodes in batches."""

import math
from collections import deque
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.scaling import compute_scale
from thalweg.minlp.core.solve_state import SolveState
from thalweg.minlp.core.tolerances import FEASIBILITY_TOLERANCE, INF
from thalweg.minlp.reduced_space.branching import InputBrancher
from thalweg.minlp.reduced_space.disjunctions import split_disjunction
from thalweg.minlp.reduced_space.expansion import ExpansionOptions, ExpansionResult, expand_batch
from thalweg.minlp.reduced_space.network import NetworkProblem
from thalweg.minlp.reduced_space.node_bounding import round_integer_bounds
from thalweg.minlp.reduced_space.node_queue import BoxBatch, NodeQueue
from thalweg.minlp.reduced_space.primal_heuristics import PrimalHeuristics
from thalweg.minlp.relaxation.debug_solution import LostOptimumError
from thalweg.support.executors import count_available_cores

_PARAMETERS = PARAMETERS.reduced_space
_MAX_LANES = 16
"""Batch sizes are multiples of this, so that every SIMD vector is full."""
_DEBUG_OBJECTIVE_TOLERANCE = 1e-6


class InputSplittingSearch:
    """The reduced-space search of `network`, which records incumbents, bounds and node counts in `state`."""

    def __init__(self, network: NetworkProblem, state: SolveState) -> None:
        self._network, self._solve_state = network, state

    def run(self, max_nodes: float = INF) -> bool:
        """Search, and return True if the problem is solved.

        Return False after `max_nodes` nodes, or after too many boxes without a finite bound.
        """
        thread_count = self._solve_state.options.threads or count_available_cores()
        executor = ThreadPoolExecutor(min(thread_count, _PARAMETERS.concurrent_batches))
        try:
            return self._run_search(max_nodes, executor)
        finally:
            executor.shutdown(cancel_futures=True)

    def _run_search(self, max_nodes: float, executor: Executor) -> bool:
        state = self._solve_state
        network = self._network
        outputs = network.enclose(network.lower[:, None], network.upper[:, None]).outputs
        state.objective_scale = compute_scale(float(outputs.upper[0, 0] - outputs.lower[0, 0]))
        PrimalHeuristics(network, state).run_from_start_point()
        searches = [
            _DisjunctSearch(disjunct, state)
            for disjunct in split_disjunction(state.instance, self._network, state.deadline)
        ]
        bounds = [search.bound for search in searches]
        while True:
            state.update_dual_bound(min(bounds))
            state.open_node_count = sum(search.open_node_count for search in searches)
            if state.is_finished or not state.open_node_count:
                return state.is_finished
            if (
                state.node_count >= max_nodes
                or sum(search.unbounded_box_count for search in searches) > _PARAMETERS.max_unbounded_boxes
            ):
                return False
            state.check_limits(sum(search.node_queue.byte_count for search in searches))
            state.report_progress()
            index = min(
                (index for index, search in enumerate(searches) if search.open_node_count),
                key=bounds.__getitem__,
            )
            searches[index].advance(executor)
            bounds[index] = searches[index].bound
            self._check_debug_solution(searches)

    def _check_debug_solution(self, searches: list["_DisjunctSearch"]) -> None:
        """Raise `LostOptimumError` if `known_optimum` beats the cutoff but lies in no open box."""
        state = self._solve_state
        if state.options.known_optimum is not None:
            debug_solution = np.asarray(state.options.known_optimum, dtype=float)[self._network.columns, None]
            value = self._network.evaluate(debug_solution)[0, 0]
            if value < state.cutoff - _DEBUG_OBJECTIVE_TOLERANCE * max(1.0, abs(value)) and not any(
                search.node_queue.contains_point(debug_solution) for search in searches
            ):
                raise LostOptimumError(
                    f"After node {state.node_count}, no open box contains the optimum {value}."
                )


class _DisjunctSearch:
    """The search of one disjunct, which is usually the complete problem."""

    def __init__(self, network: NetworkProblem, state: SolveState) -> None:
        if (tolerance_factor := state.options.feasibility_tolerance / FEASIBILITY_TOLERANCE) < 1.0:
            network = replace(network, tolerances=tolerance_factor * network.tolerances)
        self._network, self._solve_state = network, state
        lower, upper = round_integer_bounds(network, network.lower[:, None], network.upper[:, None])
        self.node_queue = NodeQueue(BoxBatch(lower, upper, np.array([-INF])).select((lower <= upper).all(0)))
        self._heuristics, self._brancher = PrimalHeuristics(network, state), InputBrancher(network)
        programs, lanes = network.float64_programs, network.float64_programs.layout.vector_type.lanes
        self._batch_size = min(
            _PARAMETERS.batch_bytes // (programs.bytes_per_box * lanes) * lanes + lanes,
            _PARAMETERS.max_batch_size,
        )
        self._min_batch_size = int(
            np.clip(
                _PARAMETERS.batch_overhead_work // max(network.weight_count, 1),
                *_PARAMETERS.min_batch_size_range,
            )
        )
        self._node_count = self.unbounded_box_count = 0
        self._may_use_float32 = network.supports_float32
        self._pending_batches: deque[tuple[BoxBatch, Future[ExpansionResult]]] = deque()

    @property
    def bound(self) -> float:
        return min([self.node_queue.bound, *(float(boxes.bound.min()) for boxes, _ in self._pending_batches)])

    @property
    def open_node_count(self) -> int:
        return self.node_queue.count + sum(len(boxes.bound) for boxes, _ in self._pending_batches)

    def advance(self, executor: Executor) -> None:
        """Submit the best open boxes to `executor`, and merge the results of earlier batches."""
        state, queue = self._solve_state, self.node_queue
        max_box_count = math.ceil(
            min(
                _PARAMETERS.concurrent_batches * self._batch_size, state.options.node_limit - state.node_count
            )
        )
        boxes = queue.pop_best(max_box_count, state.cutoff)
        if len(boxes.bound):
            self._heuristics.run_if_due(boxes, self._node_count)
            self._submit_batches(boxes, executor)
        # With a long queue, half of the batches stay in progress while the next are selected.
        is_pipelined = (
            queue.count
            > _PARAMETERS.min_rounds_to_pipeline * _PARAMETERS.concurrent_batches * self._batch_size
            and state.options.known_optimum is None
        )
        while len(self._pending_batches) > is_pipelined * _PARAMETERS.concurrent_batches // 2:
            boxes, future = self._pending_batches.popleft()
            self._merge_expansion(future.result(), len(boxes.bound))
            state.deadline.check()

    def _submit_batches(self, boxes: BoxBatch, executor: Executor) -> None:
        network, cutoff, box_count = self._network, self._solve_state.cutoff, len(boxes.bound)
        self._node_count += box_count
        self._solve_state.node_count += box_count
        batch_count = min(
            box_count * network.weight_count // _PARAMETERS.min_work_per_thread + 1,
            _PARAMETERS.concurrent_batches,
        )
        batch_size = min(_MAX_LANES * math.ceil(box_count / batch_count / _MAX_LANES), self._batch_size)
        use_float32 = (
            self._may_use_float32 and self._node_count > _PARAMETERS.min_nodes_for_float32 and cutoff < INF
        )
        spare_capacity = (self._min_batch_size - self.node_queue.count) // math.ceil(box_count / batch_size)
        is_eager = (
            cutoff < INF
            and self.node_queue.byte_count
            < _PARAMETERS.eager_memory_fraction * self._solve_state.options.node_memory * 2**20
        )
        options = ExpansionOptions(cutoff, spare_capacity, use_float32, is_eager)
        for start in range(0, box_count, batch_size):
            batch = boxes.select(slice(start, start + batch_size))
            if batch_size < box_count:
                future = executor.submit(expand_batch, self._brancher, options, batch)
            else:
                future = Future()
                future.set_result(expand_batch(self._brancher, options, batch))
            self._pending_batches.append((batch, future))

    def _merge_expansion(self, expansion: ExpansionResult, parent_count: int) -> None:
        self.node_queue.push(expansion.children)
        self.node_queue.record_closed_bound(expansion.closed_bound)
        for candidate in expansion.candidates:
            self._heuristics.try_candidate(candidate, "node")
        self.unbounded_box_count += expansion.unbounded_count
        self._may_use_float32 &= 2 * expansion.float64_retry_count <= parent_count
