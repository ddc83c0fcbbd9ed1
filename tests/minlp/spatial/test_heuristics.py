import itertools

import numpy as np
import pytest

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.solve_state import SolveState
from thalweg.minlp.presolve.pipeline import presolve
from thalweg.minlp.problem import Problem
from thalweg.minlp.relaxation.snapshot import restore_snapshot, save_snapshot
from thalweg.minlp.spatial.context import SearchContext
from thalweg.minlp.spatial.heuristics.diving import run_diving
from thalweg.minlp.spatial.heuristics.feasibility_pump import run_feasibility_pump
from thalweg.minlp.spatial.heuristics.lns import LargeNeighborhoodSearch
from thalweg.minlp.spatial.heuristics.nonlinear_diving import NonlinearDiving
from thalweg.minlp.spatial.heuristics.sub_nlp import SubNlpHeuristic
from thalweg.minlp.spatial.heuristics.sub_tree import SubTreeSearch
from thalweg.minlp.subsolvers.projection import iterate_projections


def create_facility_location_search():
    rng, problem = np.random.default_rng(0), Problem()
    is_open, flow = problem.binary("open", shape=6), problem.continuous("sent", 0, 1, shape=(6, 9))
    problem.require(flow.sum(axis=0) == 1, flow @ rng.uniform(1, 3, 9) <= rng.uniform(4, 7, 6) * is_open)
    problem.minimize(rng.uniform(3, 6, 6) @ is_open + (rng.uniform(1, 2, (6, 9)) * flow**2).sum())
    sub_nlp, state = create_search(problem)
    assert (sub_nlp.context.relaxation.workspace.node.x[:6] % 1 > 0.01).any()
    return sub_nlp, state


@pytest.mark.parametrize(
    "heuristic",
    [
        lambda sub_nlp: sub_nlp.complete_point(run_diving(sub_nlp), "test"),
        lambda sub_nlp: sub_nlp.complete_point(run_feasibility_pump(sub_nlp), "test"),
        lambda sub_nlp: LargeNeighborhoodSearch(sub_nlp).run(),
        lambda sub_nlp: SubTreeSearch(sub_nlp).run("test"),
    ],
    ids=["diving", "pump", "sub-MILP", "sub-tree"],
)
def test_heuristic_finds_incumbent_from_fractional_solution(heuristic):
    sub_nlp, state = create_facility_location_search()
    heuristic(sub_nlp)
    assert state.incumbent is not None and state.instance.is_feasible(state.incumbent)


def test_neighborhood_search_improves_a_poor_incumbent_to_the_enumerated_optimum():
    sub_nlp, _ = create_facility_location_search()
    assignments = [np.pad(bits, (0, 54)) for bits in itertools.product([0.0, 1.0], repeat=6)]
    solutions = filter(None, (sub_nlp.solve_near_point(x, "test") for x in assignments))
    expected = min(solution.objective for solution in solutions if solution.is_feasible)

    sub_nlp, state = create_facility_location_search()
    workspace, search = sub_nlp.context.relaxation.workspace, LargeNeighborhoodSearch(sub_nlp)
    snapshot = save_snapshot(workspace)
    sub_nlp.solve_near_point(np.ones(60), "test")
    assert state.primal_bound > 1.1 * expected
    for _ in range(12):
        restore_snapshot(workspace, snapshot)
        search.run()
    assert state.primal_bound == pytest.approx(expected, rel=1e-3)


def test_a_feasible_start_is_the_first_incumbent():
    problem, events = Problem(), []
    counts = problem.integer("n", 0, 9, shape=2, start=[3, 4])
    problem.require(counts[0] * counts[1] >= 11)
    problem.minimize(counts[0] + 2 * counts[1])
    assert problem.solve(progress_callback=events.append).objective == 10
    assert (events[0].note, events[0].objective) == ("starting point", 11)


def create_search(problem):
    state = SolveState(problem.build_instance(), SolveOptions(), Deadline(np.inf), None)
    sub_nlp = SubNlpHeuristic(SearchContext(presolve(state.instance), state, strict=True))
    assert sub_nlp.context.relaxation.solve() < np.inf
    return sub_nlp, state


def test_row_guided_rounding_opens_a_switch_that_carries_flow():
    problem = Problem()
    is_open, flow = problem.binary("open", shape=2), problem.continuous("flow", 0, 1000, shape=2)
    problem.require(flow <= 1000 * is_open)
    problem.minimize(is_open.sum() + ((flow - 5) ** 2).sum())
    targets, confidences = create_search(problem)[0].rounding.round_point(np.array([0.005, 0.3, 5.0, 0.0]))
    assert targets[:2].tolist() == [1, 0] and confidences[0] > confidences[1]


def test_sequential_lp_converges_with_dependent_rows_and_reports_local_infeasibility():
    problem = Problem()
    x, y = problem.continuous("x", 0, 5), problem.continuous("y", 0, 5)
    problem.require(x**2 + y**2 == 25, x * y == 12, 2 * x * y + x**2 + y**2 == 49)
    solver, lower = create_search(problem)[0].sequential_lp, np.zeros(2)
    point, slack = solver.reduce_violation(np.array([2.0, 5.0]), lower, np.full(2, 5.0), 10)
    assert slack == 0 and point == pytest.approx([3, 4])
    assert 0.01 < solver.reduce_violation(np.array([2.0, 3.0]), lower, np.full(2, 3.2), 10)[1] < np.inf


def test_nonlinear_diving_finds_a_point_of_a_pipe_network():
    rng, problem = np.random.default_rng(0), Problem()
    demands, resistances = rng.uniform(1, 2, 6), rng.uniform(3, 5, 6)
    pressure, flow = (
        problem.continuous("pressure", 30, 60, shape=7),
        problem.continuous("flow", -40, 40, shape=6),
    )
    is_boosted, boost = problem.binary("boosted", shape=6), problem.continuous("boost", 0, 900, shape=6)
    problem.require(flow[:-1] - flow[1:] == demands[:-1], flow[-1] == 8 + demands[-1])
    problem.require(pressure[:-1] ** 2 - pressure[1:] ** 2 + boost == resistances * flow * abs(flow))
    problem.require(boost <= 900 * is_boosted, boost >= 500 * is_boosted, is_boosted.sum() <= 3)
    problem.minimize(is_boosted.sum())
    sub_nlp, state = create_search(problem)
    with np.errstate(all="ignore"):
        sub_nlp.complete_point(NonlinearDiving(sub_nlp).run(), "test")
    assert state.incumbent is not None and state.instance.is_feasible(state.incumbent)


def test_projection_snaps_to_zero_after_its_steps_reach_a_bound():
    problem = Problem()
    x = problem.continuous("x", 0, 1, shape=3)
    problem.require(x[0] * x[1] + x[2] ** 2 == -x[2])
    derivatives = create_search(problem)[0].context.nlp_solver.derivatives
    points = list(iterate_projections(derivatives, np.array([1e-5, 1e-5, 1e-12]), np.zeros(3), np.ones(3)))
    assert points[-1].tolist() == [0, 0, 0]
