"""Complete solves over networks, checked against dense grids and SCIP."""

import itertools
import time

import numpy as np
import pyscipopt
import pytest

from tests.minlp.reduced_space.cases import build_box_problem, build_network, override_parameters
from thalweg import graph
from thalweg.minlp.problem import Problem
from thalweg.minlp.reduced_space import disjunctions, expansion, node_bounding, search
from thalweg.minlp.reduced_space.network_cuts import NetworkCutSeparator
from thalweg.minlp.relaxation.debug_solution import LostOptimumError
from thalweg.support.errors import InputError

GRID = np.stack(np.meshgrid(*[np.linspace(-2, 2, 301)] * 2), -1).reshape(-1, 2)


@pytest.fixture
def reduced_space_only(monkeypatch):
    """Disable the LP-based tree, so that the reduced-space search must complete the solve."""
    monkeypatch.setattr("thalweg.minlp.solve.presolve", None)
    monkeypatch.setattr("thalweg.minlp.solve.choose_input_splitting_node_limit", lambda _: np.inf)


def evaluate_on_grid(seed, activation=graph.tanh, points=GRID):
    return graph.evaluate_graph(
        [build_network(np.random.default_rng(seed), graph.constant(points), activation)]
    )[0]


def build_seeded_network(seed, x, activation=graph.tanh):
    return build_network(np.random.default_rng(seed), x, activation)


def assert_solves(problem, sampled_best, slack=0.03, **options):
    """Check that no bound excludes the feasible `sampled_best`, and that the optimum is within `slack` of
    it."""
    result = problem.solve(time_limit=60, **options)
    sign = -1 if result.instance.maximize else 1
    assert result.status == "optimal"
    assert result.instance.is_feasible(result.point)
    assert sign * result.bound <= sign * sampled_best + 1e-9
    assert -slack <= sign * (result.objective - sampled_best) <= 1e-4 * abs(sampled_best) + 1e-6
    return result


@pytest.mark.parametrize(
    "activation", [graph.relu, graph.tanh, graph.sigmoid, graph.gelu, graph.silu, graph.sin], ids=str
)
@pytest.mark.parametrize("seed", range(2))
def test_a_single_network_is_solved(activation, seed, reduced_space_only):
    problem = Problem()
    values = evaluate_on_grid(seed, activation)
    (problem.maximize if seed else problem.minimize)(
        build_seeded_network(seed, problem.continuous("x", -2, 2, shape=2), activation)
    )
    best = values.argmax() if seed else values.argmin()
    assert_solves(problem, values[best], known_optimum=GRID[best])


@pytest.mark.parametrize("seed", range(5))
def test_two_networks_with_a_binary_and_other_terms_are_solved(seed, reduced_space_only):
    problem = Problem()
    x, on = problem.continuous("x", -2, 2, shape=2), problem.binary("on")
    threshold = np.quantile(evaluate_on_grid(seed + 10, graph.relu), 0.8)
    problem.require(build_seeded_network(seed + 10, x, graph.relu) >= threshold - 0.5 * on, x[0] * x[1] <= 1)
    problem.minimize(build_seeded_network(seed, x) + 0.3 * on + 0.1 * (x**2).sum())
    values = evaluate_on_grid(seed) + 0.1 * (GRID**2).sum(1)
    is_feasible = [
        (evaluate_on_grid(seed + 10, graph.relu) >= threshold - 0.5 * on) & (GRID.prod(1) <= 1)
        for on in (0, 1)
    ]
    assert_solves(problem, min(values[is_feasible[on]].min() + 0.3 * on for on in (0, 1)), slack=0.06)


@pytest.mark.parametrize("integer", [False, True])
def test_float32_and_threads_do_not_change_the_result(integer, reduced_space_only, monkeypatch):
    def solve_with_cores(cores):
        monkeypatch.setattr(search, "count_available_cores", lambda: cores)
        problem = Problem()
        x = problem.integer("n", -8, 8, shape=4) / 4 if integer else problem.continuous("x", -2, 2, shape=4)
        problem.minimize(build_network(np.random.default_rng(0), x, widths=(20, 20, 20, 1)))
        return problem.solve(gap=1e-7)

    float64_result = solve_with_cores(1)
    override_parameters(
        monkeypatch, search, min_nodes_for_float32=0, min_work_per_thread=1, max_batch_size=16
    )
    serial_result, parallel_result = solve_with_cores(1), solve_with_cores(3)
    assert float64_result.status == serial_result.status == "optimal"
    assert serial_result.objective == pytest.approx(float64_result.objective, abs=2e-6)
    assert (serial_result.objective, serial_result.bound, serial_result.nodes) == (
        parallel_result.objective,
        parallel_result.bound,
        parallel_result.nodes,
    )


def test_the_absolute_deviation_from_an_attainable_value_is_proved_zero(reduced_space_only):
    problem = Problem()
    output = build_seeded_network(0, problem.continuous("x", -2, 2, shape=2))
    problem.minimize(abs(output - np.median(evaluate_on_grid(0))))
    result = problem.solve(node_limit=2000)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(0, abs=1e-6)


def test_integer_inputs_agree_with_enumeration(reduced_space_only):
    problem = Problem()
    n = problem.integer("n", -4, 4, shape=4)
    problem.require(n.sum() == 3)
    problem.minimize(build_seeded_network(0, n / 2))
    points = np.array([n for n in itertools.product(range(-4, 5), repeat=4) if sum(n) == 3])
    assert_solves(problem, evaluate_on_grid(0, points=points / 2).min(), slack=1e-9)


def test_a_union_of_discs_is_solved(reduced_space_only):
    problem, centers = Problem(), np.random.default_rng(0).uniform(-2, 2, (9, 2))
    x = problem.continuous("x", -2, 2, shape=2)
    problem.require(((x - centers) ** 2).sum(1).min() <= 0.1)
    problem.minimize(build_seeded_network(1, x))
    assert_solves(problem, evaluate_on_grid(1)[((GRID[:, None] - centers) ** 2).sum(2).min(1) <= 0.1].min())


@pytest.mark.parametrize("seed", range(3))
def test_a_union_of_ellipsoids_is_solved_per_disjunct(seed, reduced_space_only, monkeypatch):
    rng, problem = np.random.default_rng(seed), Problem()
    centers, axes = rng.uniform(-2, 2, (5, 1, 3)), 1.5 * rng.normal(size=(5, 3, 3))
    x = problem.continuous("x", -2, 2, shape=2)
    on_plane = np.column_stack([GRID, np.full(len(GRID), 0.5)])
    is_inside = (((on_plane - centers) @ axes) ** 2).sum(-1).min(0) + 0.1 * GRID[:, 0] <= 2
    distances = (((graph.concatenate([x, [0.5]]) - centers) @ axes) ** 2).sum(-1) + 0.1 * x[0]
    problem.require(distances.min() <= 2)
    problem.minimize(build_seeded_network(seed, x))
    values = np.where(is_inside, evaluate_on_grid(seed), np.inf)
    override_parameters(monkeypatch, disjunctions, min_inputs_to_split_disjunction=1)
    assert_solves(problem, values.min(), slack=0.1, known_optimum=GRID[values.argmin()])


def test_input_bounds_are_derived_from_the_constraints(reduced_space_only):
    problem = Problem()
    x, y, epigraph = problem.continuous("x", shape=2), problem.continuous("y"), problem.continuous("worst")
    problem.require(
        (x**2).sum() <= 4,
        y == build_seeded_network(2, x),
        epigraph >= (y - 9) ** 2,
        epigraph >= build_seeded_network(3, x) + 60,
    )
    problem.minimize(epigraph)
    values = np.maximum((evaluate_on_grid(2) - 9) ** 2, evaluate_on_grid(3) + 60)
    assert_solves(problem, values[(GRID**2).sum(1) <= 4].min(), slack=0.5)


def test_an_output_is_bounded_though_a_term_of_it_is_undefined_at_zero(reduced_space_only):
    problem = Problem()
    x, y = problem.continuous("x", -2, 2, shape=2), problem.continuous("y")
    problem.require(y == build_seeded_network(2, x) + 50)
    problem.minimize(graph.log(y) + 100 / y)
    values = evaluate_on_grid(2) + 50
    assert_solves(problem, (np.log(values) + 100 / values).min())


def test_the_error_names_an_unbounded_input():
    problem = Problem()
    problem.minimize(
        build_seeded_network(
            0, graph.stack([problem.continuous("flow", 0, 1), problem.continuous("speed", lower=0)])
        )
    )
    with pytest.raises(InputError, match="'speed' has no upper bound"):
        problem.solve()
    assert problem.solve(method="bb", time_limit=20).status == "local"


def test_contradictory_constraints_are_infeasible(reduced_space_only):
    problem = Problem()
    x = problem.continuous("x", -2, 2, shape=2)
    problem.require(build_seeded_network(0, x) >= evaluate_on_grid(0).max() + 0.02)
    result = problem.solve()
    assert (result.status, result.objective, result.bound) == ("infeasible", None, np.inf)


def build_deep_network(rng, x):
    return build_network(rng, x, widths=(40, 40, 40, 1))


def assert_has_incumbent_and_bound(result):
    """Check the result of a stopped search over `build_deep_network` against direct evaluation."""
    assert result.point is not None and (abs(result.point) <= 2).all()
    points = np.vstack([result.point, np.random.default_rng(1).uniform(-2, 2, (1000, 8))])
    values = graph.evaluate_graph([build_deep_network(np.random.default_rng(0), graph.constant(points))])[0]
    assert result.objective == pytest.approx(values[0])
    assert -np.inf < result.bound < values.min()


@pytest.mark.parametrize(
    ("option", "limit"), [({"node_limit": 40}, "nodes"), ({"node_memory": 0.01}, "memory")]
)
def test_a_limit_returns_an_incumbent_and_a_bound(option, limit, reduced_space_only):
    result = build_box_problem(build_deep_network, input_count=8).solve(**option)
    assert (result.status, result.limit) == ("limit", limit)
    assert result.nodes <= option.get("node_limit", np.inf)
    assert_has_incumbent_and_bound(result)


def test_the_time_limit_returns_an_incumbent_and_a_bound(reduced_space_only, monkeypatch):
    """The clock is simulated: a second per reading, and a jump past the limit at the first finite gap."""
    time_limit, readings, offset = 1e6, itertools.count(), 0.0

    def expire_at_finite_gap(progress):
        nonlocal offset
        if np.isfinite(progress.gap):
            offset = time_limit

    monkeypatch.setattr(time, "perf_counter", lambda: next(readings) + offset)
    problem = build_box_problem(build_deep_network, input_count=8)
    # `node_limit` ends a search that ignores the time limit.
    result = problem.solve(time_limit=time_limit, node_limit=20_000, progress_callback=expire_at_finite_gap)
    assert (result.status, result.limit) == ("limit", "time")
    assert_has_incumbent_and_bound(result)


def test_unbounded_boxes_fall_back_to_the_lp_based_tree(monkeypatch):
    override_parameters(monkeypatch, search, max_unbounded_boxes=200)
    problem = Problem()
    x = problem.continuous("x", [0, -2], 2)
    problem.minimize(build_network(np.random.default_rng(0), x, graph.relu, (8, 1)) - graph.log(x[0]))
    points = GRID[GRID[:, 0] > 0]
    values = graph.evaluate_graph(
        [build_network(np.random.default_rng(0), graph.constant(points), graph.relu, (8, 1))]
    )[0]
    assert_solves(problem, (values - np.log(points[:, 0])).min())


def test_the_debug_solution_detects_an_invalid_bound(monkeypatch):
    def overestimate_bounds(*arguments):
        bounds = node_bounding.bound_boxes(*arguments)
        return bounds._replace(bound=bounds.bound + 100)

    monkeypatch.setattr(expansion, "bound_boxes", overestimate_bounds)
    monkeypatch.setattr(
        "thalweg.minlp.reduced_space.primal_heuristics.PrimalHeuristics.run_if_due", lambda *_: None
    )
    monkeypatch.setattr(
        "thalweg.minlp.reduced_space.primal_heuristics.PrimalHeuristics._run_local_search", lambda *_: None
    )
    problem = Problem()
    problem.minimize(build_seeded_network(0, problem.continuous("x", -2, 2, shape=2, start=0.0)))
    with pytest.raises(LostOptimumError):
        problem.solve(known_optimum=GRID[evaluate_on_grid(0).argmin()])


def test_network_cuts_keep_the_optimum(monkeypatch):
    outcomes, separate = [], NetworkCutSeparator._add_violated_cuts
    monkeypatch.setattr(
        NetworkCutSeparator,
        "_add_violated_cuts",
        lambda *arguments: outcomes.append(separate(*arguments)) or outcomes[-1],
    )
    monkeypatch.setattr("thalweg.minlp.solve.choose_input_splitting_node_limit", lambda _: 0)
    for seed in range(4):
        problem = Problem()
        x = problem.continuous("x", -2, 2, shape=2)
        threshold = np.quantile(evaluate_on_grid(seed + 10), 0.9)
        problem.require(build_seeded_network(seed + 10, x) >= threshold)
        problem.maximize(build_seeded_network(seed, x) + x[0] + 5)
        values = np.where(
            evaluate_on_grid(seed + 10) >= threshold, evaluate_on_grid(seed) + GRID[:, 0] + 5, -np.inf
        )
        assert_solves(problem, values.max(), slack=0.1, known_optimum=GRID[values.argmax()])
    assert any(outcomes)


def test_on_and_off_units_agree_with_scip(tmp_path):
    problem, rng, units = Problem(), np.random.default_rng(0), 3
    x, on = problem.continuous("x", 0, 2, shape=(units, 2)), problem.binary("on", shape=units)
    costs = graph.stack([build_network(rng, row, graph.relu, (5, 4, 1)) for row in x])
    problem.require(x[:, 0] <= 2 * on, x[:, 0].sum() == 0.7 * units, costs[0] <= costs[1] + 5)
    problem.minimize(costs.sum() + on.sum())
    problem.write_nl(tmp_path / "units.nl")
    scip = pyscipopt.Model()
    scip.hideOutput()
    scip.readProblem(str(tmp_path / "units.nl"))
    scip.optimize()
    result = problem.solve(time_limit=60)
    assert result.status == scip.getStatus() == "optimal"
    assert result.objective == pytest.approx(scip.getObjVal(), rel=2e-4, abs=1e-5)
    assert result.bound <= scip.getObjVal() + 1e-5
