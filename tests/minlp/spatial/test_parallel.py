"""The parallel tree search, with epochs so short that small problems exchange many nodes."""

import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import thalweg as tw
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.solve import solve
from thalweg.minlp.spatial import parallel
from thalweg.minlp.spatial.tree import BranchAndBoundTree
from thalweg.support.errors import InputError
from thalweg.support.process_group import CAN_FORK

pytestmark = pytest.mark.skipif(not CAN_FORK, reason="The search is serial without fork.")


@pytest.fixture(autouse=True)
def child_ids(monkeypatch):
    """Fork right after the root. Yield the list of forked process ids, and check that none survives."""
    parameters = replace(PARAMETERS.parallel, min_serial_work=0, min_epoch_work=300, max_epoch_work=300)
    monkeypatch.setattr(parallel, "PARAMETERS", replace(PARAMETERS, parallel=parameters))
    process_ids, fork = [], os.fork
    monkeypatch.setattr(os, "fork", lambda: process_ids.append(fork()) or process_ids[-1])
    yield process_ids
    for process_id in process_ids:
        with pytest.raises(ChildProcessError):
            os.waitpid(process_id, os.WNOHANG)


def build_market_split(seed, size):
    """Return a problem with a weak relaxation, and a function that evaluates its objective on rows."""
    weights = np.random.default_rng(seed).integers(0, 100, (size // 5, size))
    targets = weights.sum(1) // 2
    p = tw.Problem()
    x, errors = p.binary("x", shape=size), p.continuous("errors", 0, 1000, shape=len(targets))
    p.require([weights @ x - targets <= errors, targets - weights @ x <= errors])
    p.minimize((errors**2).sum())
    return p, lambda points: ((points @ weights.T - targets) ** 2).sum(-1)


@pytest.mark.parametrize(("seed", "threads"), [(0, 2), (1, 2), (2, 3), (3, 4)])
def test_optimum_matches_enumeration(seed, threads, child_ids):
    p, evaluate = build_market_split(seed, 15)
    points = np.array(list(itertools.product((0, 1), repeat=15)))
    expected = evaluate(points).min()
    result = p.solve(threads=threads)
    assert len(child_ids) == threads - 1
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=1e-4))
    assert result.bound <= expected


def test_search_is_deterministic_and_stops_at_the_node_limit():
    p, _ = build_market_split(0, 30)
    first, second = (p.solve(threads=3, node_limit=200) for _ in range(2))
    assert (first.limit, first.nodes) == ("nodes", 200)
    assert (first.objective, first.bound, first.values) == (second.objective, second.bound, second.values)


def run_in_child_nodes(monkeypatch, action):
    parent_id, process_next_node = os.getpid(), BranchAndBoundTree.process_next_node

    def act_and_process(tree, bound):
        if os.getpid() != parent_id:
            action()
        process_next_node(tree, bound)

    monkeypatch.setattr(BranchAndBoundTree, "process_next_node", act_and_process)


def test_interrupt_stops_the_search_while_a_worker_is_blocked(monkeypatch):
    def interrupt_and_block():
        os.kill(os.getppid(), signal.SIGINT)
        signal.pause()

    run_in_child_nodes(monkeypatch, interrupt_and_block)
    result = build_market_split(0, 30)[0].solve(threads=2)
    assert (result.status, result.limit) == ("limit", "interrupt")


def test_time_limit_stops_the_search():
    assert build_market_split(0, 40)[0].solve(threads=2, time_limit=0.3).limit == "time"


def test_worker_death_keeps_the_incumbent_and_the_bound(monkeypatch):
    run_in_child_nodes(monkeypatch, lambda: os._exit(1))
    result = build_market_split(0, 30)[0].solve(threads=2)
    assert (result.status, result.limit) == ("limit", "memory")
    assert "worker process died" in result.message
    assert result.bound < result.objective


def test_worker_exception_reaches_the_caller(monkeypatch):
    run_in_child_nodes(monkeypatch, lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        build_market_split(0, 30)[0].solve(threads=2)


def test_search_is_serial_if_fork_fails(monkeypatch):
    def refuse_fork():
        raise BlockingIOError

    monkeypatch.setattr(os, "fork", refuse_fork)
    assert build_market_split(0, 30)[0].solve(threads=2, node_limit=20).nodes == 20


def test_default_worker_count_respects_parallel_callers(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(4))
    monkeypatch.setattr(parallel, "has_busy_threads", lambda: True)
    assert [parallel.choose_worker_count(threads) for threads in (None, 3)] == [1, 3]
    monkeypatch.setattr(parallel, "has_busy_threads", lambda: False)
    assert parallel.choose_worker_count(None) == 4
    with ThreadPoolExecutor(1) as executor:
        assert list(executor.map(parallel.choose_worker_count, [None, 3])) == [1, 3]
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert parallel.choose_worker_count(None) == 1


@pytest.mark.parametrize("threads", [0, 1.5, "2"])
def test_invalid_thread_count_is_rejected(threads):
    with pytest.raises(InputError, match="threads"):
        build_market_split(0, 5)[0].solve(threads=threads)


def test_solution_callback_runs_only_in_the_caller(tmp_path, child_ids):
    log_path = tmp_path / "callbacks.txt"

    def log_solution(solution):
        with log_path.open("a") as file:
            print(os.getpid(), solution.objective, file=file)

    instance = build_market_split(0, 30)[0].build_instance()
    result = solve(instance, SolveOptions(threads=3, node_limit=300), solution_callback=log_solution)
    process_ids, objectives = np.loadtxt(log_path, ndmin=2).T
    assert len(child_ids) == 2
    assert (process_ids == os.getpid()).all()
    assert objectives[-1] == pytest.approx(result.objective)
