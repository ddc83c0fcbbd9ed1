"""Limits, Ctrl-C and the debug mode. The clock is mocked, so nothing here depends on speed."""

import itertools
import signal
import sys

import numpy as np
import pytest

import thalweg as tw
from tests.resource_limits import run_with_limits
from thalweg.minlp.core import deadline
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.presolve.pipeline import presolve
from thalweg.minlp.problem import Problem
from thalweg.minlp.relaxation.debug_solution import LostOptimumError
from thalweg.minlp.solve import solve, warm_up
from thalweg.minlp.spatial import node, root
from thalweg.minlp.subsolvers import nlp_solver
from thalweg.support.errors import InputError


@pytest.fixture(scope="module")
def packing():
    """Point packing in a square: feasible points are easy to find, and optimality very slow to prove."""
    p = Problem()
    x, y, min_squared_distance = (
        p.continuous("x", 0, 1, shape=11),
        p.continuous("y", 0, 1, shape=11),
        p.continuous("d", 0, 2),
    )
    for i, j in itertools.combinations(range(11), 2):
        p.require((x[i] - x[j]) ** 2 + (y[i] - y[j]) ** 2 >= min_squared_distance)
    p.maximize(min_squared_distance)
    return p.build_instance()


def assert_stopped(result, limit):
    assert (result.status, result.limit) == ("limit", limit)
    assert result.bound >= 0.158  # the best packing known has 0.1586
    assert result.point is None or result.instance.is_feasible(result.point)


@pytest.fixture
def ticking_clock(monkeypatch):
    """Each read of the clock advances it by one second."""
    counter = itertools.count()
    monkeypatch.setattr(deadline.time, "perf_counter", lambda: float(next(counter)))


# Presolve reads the clock about 3,800 times, so the last three limits expire during the search.
@pytest.mark.parametrize("seconds", [0, 3, 600, 2500, 3900, 4500, 6000])
def test_the_time_limit_may_expire_at_any_check(packing, ticking_clock, seconds):
    result = solve(packing, SolveOptions(time_limit=seconds))
    assert_stopped(result, "time")
    assert result.seconds <= seconds + 12


def test_the_time_limit_ends_a_long_local_solve(monkeypatch):
    p = Problem()
    x = p.continuous("x", -3, 3, shape=60, start=-1.2)
    p.minimize((100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2 + tw.sin(x[1:])).sum())
    now, evaluate = [0.0], nlp_solver.evaluate_tape

    def evaluate_slowly(*arguments):
        now[0] += 1
        evaluate(*arguments)

    monkeypatch.setattr(deadline.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(nlp_solver, "evaluate_tape", evaluate_slowly)
    result = solve(p.build_instance(), SolveOptions(time_limit=4))
    assert result.limit == "time" and 4 <= result.seconds <= 5


def test_presolve_checks_the_deadline_throughout():
    """Work is counted in function calls: under 3% of them may lie between two consecutive checks."""
    p = Problem()
    x = p.continuous("x", 0, 1, shape=600)
    p.require(x[1:] * x[:-1] + tw.exp(x[1:] + x[:-1]) <= 3)
    p.require(x[1:] + x[:-1] >= 0.1)
    p.minimize((x**2).sum() + (x[1:] * x[:-1]).sum())
    instance, call_counts = p.build_instance(), [0]

    def count_call(frame, event, _):
        if event == "call" and frame.f_code is deadline.Deadline.check.__code__:
            call_counts.append(0)
        call_counts[-1] += 1

    warm_up()
    sys.setprofile(count_call)
    try:
        nlp_solver.LocalNlpSolver(presolve(instance).original_tape, deadline.Deadline())
    finally:
        sys.setprofile(None)
    assert max(call_counts) < 0.03 * sum(call_counts)


def test_the_node_limit(packing):
    result = solve(packing, SolveOptions(node_limit=30))
    assert_stopped(result, "nodes")
    assert result.nodes == 30


def test_the_memory_limit(packing):
    assert_stopped(solve(packing, SolveOptions(node_memory=0.2)), "memory")


@pytest.mark.parametrize(
    ("objective", "expected_text"),
    [
        ("(x[:, None] * x[:3000]).sum()", "coefficients"),
        ("tw.exp(x + (x[:, None] * np.ones(100)).sum()).sum()", "coefficients"),
        ("tw.exp(x).sum() + p.continuous('y', 0, 1, 494_000)[0]", "nonlinear terms"),
        ("p.continuous('y', 0, 1, 500_000).sum()", "nonlinear terms"),
    ],
)
def test_an_oversized_problem_is_rejected_before_it_exhausts_memory(objective, expected_text):
    setup = "import numpy as np, thalweg as tw\np = tw.Problem()\nx = p.continuous('x', 0, 1, 5000)\n"
    warm_up()
    last_line = run_with_limits(f"{setup}p.minimize({objective})\np.solve()").stderr.splitlines()[-1]
    assert "LimitError" in last_line and expected_text in last_line


def test_ctrl_c_returns_the_incumbent_and_bound(packing):
    def interrupt(progress):
        if progress.objective and progress.note != "limit":
            signal.raise_signal(signal.SIGINT)

    result = solve(packing, SolveOptions(), interrupt)
    assert_stopped(result, "interrupt")
    assert 0 < result.objective < result.bound < np.inf
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_progress_is_monotone_and_runs_are_reproducible(packing):
    events = []
    first = solve(packing, SolveOptions(node_limit=100), events.append)
    bounds, objectives = [e.bound for e in events], [e.objective for e in events if e.objective is not None]
    assert bounds == sorted(bounds, reverse=True) and objectives == sorted(objectives)
    assert (bounds[-1], objectives[-1]) == (first.bound, first.objective)
    second = solve(packing, SolveOptions(node_limit=100))
    assert (second.objective, second.bound) == (first.objective, first.bound)


class TestDebugMode:
    OPTIMUM = (1.0, 1.0)

    @pytest.fixture
    def instance(self):
        p = Problem()
        x, y = p.continuous("x", 0.2, 3), p.continuous("y", 0.2, 3)
        p.require(x * y >= 1)
        p.minimize(x**2 + y**2 + tw.sin(9 * x - 9) ** 2)
        return p.build_instance()

    def test_a_sound_search_passes(self, instance):
        assert solve(instance, SolveOptions(known_optimum=self.OPTIMUM)).status == "optimal"

    def test_a_wrong_cut_is_caught(self, instance, monkeypatch):
        separate = node.separate_cuts

        def separate_invalid_cuts(state, precision):
            cut_count = separate(state, precision)
            state.node.local_cuts.lower[: state.node.local_cuts.count] += 1
            return cut_count

        monkeypatch.setattr(node, "separate_cuts", separate_invalid_cuts)
        with pytest.raises(LostOptimumError, match="relaxation"):
            solve(instance, SolveOptions(known_optimum=self.OPTIMUM))

    def test_a_wrong_tightening_is_caught(self, instance, monkeypatch):
        def tighten_invalidly(domain, *_):
            domain.lower[0] = 1.5
            return True

        monkeypatch.setattr(root, "probe_binaries", tighten_invalidly)
        with pytest.raises(LostOptimumError, match="probing, the bounds of x"):
            solve(instance, SolveOptions(known_optimum=self.OPTIMUM))

    def test_an_infeasible_point_is_refused(self, instance):
        with pytest.raises(InputError, match="not feasible"):
            solve(instance, SolveOptions(known_optimum=(0.5, 0.5)))


def test_a_limit_in_the_strict_pass_keeps_the_first_pass_points(monkeypatch):
    def run_search(state, strict):
        if not strict:
            state.set_incumbent(np.array([3.0]), 3.0, "feasible")
            state.set_incumbent(np.array([1.0]), 1.0, "infeasible")
        raise deadline.LimitReached

    monkeypatch.setattr("thalweg.minlp.solve._run_search", run_search)
    p = Problem()
    x = p.continuous("x", 0, 4)
    p.require(x**2 >= 4)
    p.minimize(x)
    result = p.solve()
    assert (result.status, result.objective, result[x]) == ("limit", 3.0, 3.0)
