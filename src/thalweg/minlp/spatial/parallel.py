"""The deterministic parallel tree search.

A search that lasts is forked, and the workers divide the open nodes. They are processes, because Python code
and Uno's libraries cannot run on concurrent threads. Each worker measures epochs in counted work, never in
time. After each epoch it reports to all others, and reads their reports of a fixed number of epochs earlier.
So every decision depends only on the seed and the worker count, and a worker waits only if it is far ahead.
"""

import multiprocessing
import os
import threading
from collections import deque
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from thalweg.codegen.numba_kernel.kernel import load_kernels
from thalweg.minlp.core.deadline import LimitReached
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.result import SolveLimit
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.spatial.context import SearchContext
from thalweg.minlp.spatial.node_queue import OpenNode
from thalweg.minlp.spatial.pseudocost_exchange import PseudocostChanges, PseudocostExchange
from thalweg.minlp.spatial.tree import BranchAndBoundTree
from thalweg.support.executors import count_available_cores
from thalweg.support.process_group import (
    CAN_FORK,
    ProcessGroup,
    WorkerDiedError,
    fork_process_group,
    has_busy_threads,
)
from thalweg.support.types import Floats

_POLL_SECONDS = 0.02
_TREE_MODULES = tuple(
    f"thalweg.minlp.{name}" for name in ("relaxation", "spatial", "subsolvers", "tightening")
)


class _Summary(NamedTuple):
    """A worker's state at the end of an epoch."""

    dual_bound: float
    """Of its closed and open nodes, and of the nodes that it sent and their receiver has yet to read."""
    open_bound: float
    open_count: int
    node_count: int
    """The nodes that it has processed since the fork."""
    has_quota: bool
    """Whether its part of the node limit permits another node."""
    is_finished: bool
    """Whether it has no node to process, and none in transit."""


class _Report(NamedTuple):
    summary: _Summary
    incumbent: tuple[Floats, float, str] | None
    """The point, objective and source, if the sender improved its incumbent in this epoch."""
    pool_points: list[tuple[Floats, float]]
    pseudocost_changes: PseudocostChanges
    failure_reason: str
    nodes: list[OpenNode]
    """Nodes that now belong to the receiver."""


def choose_worker_count(threads: int | None) -> int:
    """Return the number of workers for the option `threads`."""
    if not CAN_FORK:
        return 1
    if threads is not None:
        return min(threads, PARAMETERS.parallel.max_workers)
    # A caller with its own threads or processes runs solves in parallel, unless it assigned cores to each.
    is_in_thread = threading.current_thread() is not threading.main_thread()
    is_in_pool = multiprocessing.parent_process() is not None and "OMP_NUM_THREADS" not in os.environ
    if is_in_thread or is_in_pool or has_busy_threads():
        return 1
    return min(count_available_cores(), PARAMETERS.parallel.max_default_workers)


def run_tree_search(context: SearchContext) -> None:
    """Search until the gap closes or the problem is proved unbounded. A limit raises `LimitReached`."""
    tree, threads = BranchAndBoundTree(context), context.solve_state.options.threads
    # Without a finite bound, the search depends on rules that need all open nodes in one queue.
    if tree.solve_root() == -INF or choose_worker_count(threads) == 1:
        tree.run()
    elif not tree.run(pause_work=PARAMETERS.parallel.min_serial_work):
        # A worker that compiled a kernel would keep the others waiting within the time limit.
        load_kernels(*_TREE_MODULES, check_interrupt=context.solve_state.deadline.check)
        if (worker_count := choose_worker_count(threads)) > 1:  # another thread may have started meanwhile
            with fork_process_group(worker_count, lambda group: _Worker(tree, group).run()) as group:
                if group:
                    _Worker(tree, group).run()
                    return
        tree.run()


class _Worker:
    """Continues the paused `tree` with its part of the open nodes. Rank 0 holds the user's result."""

    def __init__(self, tree: BranchAndBoundTree, group: ProcessGroup) -> None:
        self._tree, self._group, self._state = tree, group, tree.solve_state
        state, size, lag = self._state, len(group.peers) + 1, PARAMETERS.parallel.lag_epochs
        self._initial_node_count = state.node_count
        remaining_nodes = np.ceil(state.options.node_limit) - state.node_count
        self._node_quota = np.ceil((remaining_nodes - group.rank) / size)
        self._node_count = 0
        self._epoch, self._epoch_end = 0, tree.work
        self._shared_primal_bound = state.primal_bound
        self._pseudocost_exchange = PseudocostExchange(tree.brancher.candidates.pseudocosts)
        self._own_summaries: deque[_Summary] = deque()
        self._peer_summaries: dict[int, _Summary] = {}
        self._transfers: deque[tuple[int, list[OpenNode]]] = deque(maxlen=lag)
        """The receiver and the nodes of each recent epoch's transfer."""
        tree.open_nodes.insert_nodes(tree.open_nodes.pop_best(len(tree.open_nodes))[group.rank :: size])
        if group.rank:
            state.detach_callbacks()
            tree.context.rng = np.random.default_rng([int(state.options.seed), group.rank])

    def run(self) -> None:
        """Search until all workers are finished."""
        try:
            while not self._run_epoch():
                self._epoch += 1
        except LimitReached as error:
            if not self._group.rank and error.limit in (SolveLimit.TIME, SolveLimit.INTERRUPT):
                self._read_remaining_incumbents()
            raise
        except WorkerDiedError as error:
            if self._group.rank:
                raise
            # The worker's nodes are lost, but the incumbent and the last dual bound still hold.
            self._state.failure_reason = str(error)
            raise LimitReached(SolveLimit.MEMORY) from error

    def _run_epoch(self) -> bool:
        """Process nodes, read the reports that are due and send one. Return whether the search is over."""
        state = self._state
        self._process_nodes()
        incumbent = None
        if state.incumbent is not None and state.primal_bound < self._shared_primal_bound:
            incumbent = state.incumbent, state.primal_bound, state.incumbent_source
        if self._epoch >= PARAMETERS.parallel.lag_epochs and self._read_reports():
            return True
        self._shared_primal_bound = state.primal_bound
        self._send_reports(incumbent)
        return False

    def _process_nodes(self) -> None:
        parameters, tree, state = PARAMETERS.parallel, self._tree, self._state
        length = max(parameters.epoch_work_fraction * tree.work, parameters.min_epoch_work)
        length = min(length, parameters.max_epoch_work)
        # The others did not advance for more than the lag during a long step, so its excess is not counted.
        self._epoch_end = max(self._epoch_end, tree.work - parameters.lag_epochs * length) + length
        state.deadline.check()
        while tree.work < self._epoch_end and self._node_count < self._node_quota:
            bound, node_count = tree.open_nodes.compute_min_bound(), state.node_count
            if bound >= state.cutoff:
                break
            state.deadline.check()
            tree.process_next_node(bound)
            self._node_count += state.node_count - node_count
        self._epoch_end = min(self._epoch_end, tree.work)
        state.check_memory(tree.open_nodes.byte_count * (len(self._group.peers) + 1))

    def _send_reports(self, incumbent: tuple[Floats, float, str] | None) -> None:
        tree, state, group = self._tree, self._state, self._group
        tree.prune_open_nodes()
        receiver, nodes = self._select_transfer()
        self._transfers.append((receiver, nodes))
        open_bound, has_quota = tree.open_nodes.compute_min_bound(), self._node_count < self._node_quota
        transit_bound = min((node.bound for _, sent in self._transfers for node in sent), default=INF)
        summary = _Summary(
            tree.compute_dual_bound(min(open_bound, transit_bound)),
            open_bound,
            len(tree.open_nodes) if open_bound < state.cutoff else 0,
            self._node_count,
            has_quota,
            transit_bound >= state.cutoff and (open_bound >= state.cutoff or not has_quota),
        )
        self._own_summaries.append(summary)
        pool_points = state.pool.pop_new_points() if state.pool else []
        changes = self._pseudocost_exchange.collect_changes()
        report = _Report(summary, incumbent, pool_points, changes, state.failure_reason, [])
        for peer in group.peers:
            group.send(peer, report._replace(nodes=nodes) if peer == receiver else report)

    def _select_transfer(self) -> tuple[int, list[OpenNode]]:
        """Remove and return nodes for a peer that has far fewer or worse nodes, with its rank."""
        queue, limit = self._tree.open_nodes, PARAMETERS.parallel.max_transferred_nodes
        receivers = [peer for peer, summary in self._peer_summaries.items() if summary.has_quota]
        if not receivers:
            return -1, []
        receiver = receivers[(self._epoch + self._group.rank) % len(receivers)]
        if self._node_count >= self._node_quota:
            return receiver, queue.pop_best(len(queue))
        in_transit = [node for peer, nodes in self._transfers if peer == receiver for node in nodes]
        summary = self._peer_summaries[receiver]
        surplus = len(queue) - 2 * (summary.open_count + len(in_transit))
        best_nodes = queue.pop_best(2 * limit if surplus > 1 or not in_transit else 0)
        count = max(surplus, sum(node.bound < summary.open_bound for node in best_nodes)) // 2
        count = min(count, sum(node.bound < self._state.cutoff for node in best_nodes) // 2)
        nodes = best_nodes[1 : 2 * count : 2]
        del best_nodes[1 : 2 * count : 2]
        queue.insert_nodes(reversed(best_nodes))
        return receiver, nodes

    def _read_reports(self) -> bool:
        """Read one report of each peer. Return whether all workers were finished in that epoch."""
        state, own_summary = self._state, self._own_summaries.popleft()
        for peer in self._group.peers:
            while not self._group.wait_for_message(peer, _POLL_SECONDS):
                state.deadline.check()
                state.report_progress()
            report: _Report = self._group.receive(peer)
            self._peer_summaries[peer] = report.summary
            self._tree.open_nodes.insert_nodes(report.nodes)
            self._pseudocost_exchange.apply_changes(report.pseudocost_changes)
            state.failure_reason = state.failure_reason or report.failure_reason
            self._read_points(report)
        summaries = [own_summary, *self._peer_summaries.values()]
        self._tree.context.update_dual_bound(min(summary.dual_bound for summary in summaries))
        state.open_node_count = sum(summary.open_count for summary in summaries)
        state.node_count = self._initial_node_count + self._node_count
        state.node_count += sum(summary.node_count for summary in summaries[1:])
        state.report_progress()
        if not all(summary.is_finished for summary in summaries):
            return False
        if not state.open_node_count:
            return True
        if not any(summary.has_quota for summary in summaries):
            raise LimitReached(SolveLimit.NODES)
        return False

    def _read_points(self, report: _Report) -> None:
        state = self._state
        if report.incumbent and report.incumbent[1] < state.primal_bound:
            state.set_incumbent(*report.incumbent)
        if state.pool and not self._group.rank:
            for point, objective in report.pool_points:
                state.pool.add_point(point, objective)

    def _read_remaining_incumbents(self) -> None:
        for peer in self._group.peers:
            reports = []
            with suppress(LimitReached, WorkerDiedError):  # the peer has stopped too
                while self._group.wait_for_message(peer, 0.0):
                    reports.append(self._group.receive(peer))
            for report in reports:
                self._read_points(report)
