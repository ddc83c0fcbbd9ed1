"""Feasibility jump (Luteberget and Sartor, 2023), followed by simulated annealing over feasible points.

An annealing move changes one variable and then repairs the violated rows one at a time. So swaps in an
assignment and insertions in an ordering arise from the rows, without a rule for each structure.
"""

import math

import numpy as np

from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.tape import create_tape_point, evaluate_tape
from thalweg.minlp.presolve.pipeline import PresolvedProblem
from thalweg.minlp.spatial.heuristics.local_search.graph import build_search_graph
from thalweg.minlp.spatial.heuristics.local_search.moves import (
    apply_best_move,
    consume_slack,
    forbid_reversal,
    repair_node,
)
from thalweg.minlp.spatial.heuristics.local_search.state import (
    SearchState,
    assign_variable,
    compute_penalty,
    create_search_state,
    draw_index,
    draw_uniform,
    list_violated_node,
    sample_violated_node,
    undo_changes,
)
from thalweg.support.types import Floats

_MAX_REPAIRS = PARAMETERS.local_search.max_repairs
_MAX_FAILED_REPAIRS = PARAMETERS.local_search.max_failed_repairs
_SWAP_PROBABILITY = PARAMETERS.local_search.swap_probability
_MAX_TABU_TENURE = PARAMETERS.local_search.max_tabu_tenure
_TEMPERATURE_STEP = PARAMETERS.local_search.temperature_step
_WORK_PER_MOVE = 10  # in edge visits
_MIN_SLACK_TOLERANCES = 10.0
_MIN_RELATIVE_CHANGE = 1e-10  # of the objective; a smaller change is a rounding error
_MAX_SWAP_SAMPLES = 8


def _initialize(state: SearchState) -> None:
    """Compute the defined variables, and list the violated nodes."""
    graph, values = state.graph, state.value
    for index in range(graph.definition_count):
        activity = values[graph.defining_row[index]]
        state.undo_size = 0
        assign_variable(
            state,
            graph.defined_variable[index],
            (graph.defining_side[index] - activity) / graph.defining_coefficient[index],
        )
    for node in range(graph.node_count):
        if compute_penalty(graph, node, values[node]):
            list_violated_node(state, node)


def _jump_to_feasibility(state: SearchState, work_limit: int) -> bool:
    """Repair random violated nodes, raising the weight of each for which no move reduces the penalty."""
    while state.work < work_limit:
        node = sample_violated_node(state)
        if node < 0:
            return True
        state.iteration += 1
        state.work += _WORK_PER_MOVE
        state.undo_size = 0
        if repair_node(state, node, 1.0, 2 + draw_index(state, _MAX_TABU_TENURE)) >= 0.0:
            state.weight[node] += 1.0
    return False


def _repair_move(state: SearchState, objective_scale: float) -> bool:
    """Repair the nodes that the current move violates. Return whether the point is feasible again."""
    failure_count = 0
    for _ in range(_MAX_REPAIRS):
        node = sample_violated_node(state)
        if node < 0:
            return True
        penalty_change = repair_node(state, node, objective_scale, 1)
        failure_count += penalty_change >= 0.0
        if penalty_change == INF or failure_count > _MAX_FAILED_REPAIRS:
            break
    return False


def _compensate_change(state: SearchState, objective_scale: float) -> bool:
    """Move an integer so that a row that the move has changed returns toward its previous value."""
    support = state.graph.support
    for _ in range(_MAX_SWAP_SAMPLES):
        entry = draw_index(state, state.undo_size)
        node, old_value = state.undo_node[entry], state.undo_value[entry]
        if support.start[node + 1] > support.start[node] and old_value != state.value[node]:
            penalty_change = apply_best_move(state, node, old_value, objective_scale, 1, True)
            if penalty_change < INF or state.penalty_change == INF:
                return penalty_change < INF
    return True


def _consume_released_slack(state: SearchState) -> None:
    """Call `consume_slack` on each node whose slack the current move has more than doubled."""
    graph, entry = state.graph, 0
    tolerance, max_entries = _MIN_SLACK_TOLERANCES * graph.tolerance, _MAX_REPAIRS * state.undo_size
    while entry < min(state.undo_size, max_entries):
        node, old_value = state.undo_node[entry], state.undo_value[entry]
        entry += 1
        if graph.slack_support.start[node] < graph.slack_support.start[node + 1]:
            is_lower = old_value - graph.lower[node] < graph.upper[node] - old_value
            side = graph.lower[node] if is_lower else graph.upper[node]
            if 2.0 * abs(old_value - side) + tolerance < abs(state.value[node] - side):
                consume_slack(state, node, side)


def _apply_compound_move(state: SearchState, objective_scale: float) -> bool:
    """Move a random variable by one unit and restore feasibility. Return False if that fails."""
    graph = state.graph
    variable = graph.seeds[draw_index(state, graph.seed_count)]
    value, low, high = state.value[variable], graph.lower[variable], graph.upper[variable]
    step = 1.0 if value <= low or (value < high and draw_uniform(state) < 0.5) else -1.0
    forbid_reversal(state, variable, step, 1)
    assign_variable(state, variable, min(max(value + step, low), high))
    is_feasible = state.penalty_change < INF
    for stage in range(2):
        if is_feasible and stage:
            if draw_uniform(state) > _SWAP_PROBABILITY:
                break
            is_feasible = _compensate_change(state, objective_scale)
        is_feasible = is_feasible and _repair_move(state, objective_scale)
    if is_feasible:
        _consume_released_slack(state)
    return is_feasible


def _record_if_best(state: SearchState) -> None:
    objective = state.value[state.graph.node_count - 1]
    if objective + _MIN_RELATIVE_CHANGE * abs(objective) < state.best_objective:
        state.best_objective = objective
        for variable in range(state.graph.tape.variable_count):
            state.best_point[variable] = state.value[variable]


def _anneal(state: SearchState, work_limit: int, acceptance_rate: float) -> None:
    """Run Metropolis steps. The temperature is controlled so that `acceptance_rate` of uphill moves pass."""
    objective_node = state.graph.node_count - 1
    while state.work < work_limit:
        _record_if_best(state)
        state.iteration += 1
        state.work += _WORK_PER_MOVE
        state.undo_size, state.penalty_change = 0, 0.0
        objective = state.value[objective_node]
        is_accepted = _apply_compound_move(state, state.temperature or 1.0)
        change = state.value[objective_node] - objective
        if is_accepted and change > _MIN_RELATIVE_CHANGE * abs(objective):
            temperature = state.temperature or acceptance_rate * change
            is_accepted = change < -temperature * math.log(draw_uniform(state))
            state.temperature = temperature * (1.0 + _TEMPERATURE_STEP * (acceptance_rate - is_accepted))
        if not is_accepted:
            undo_changes(state, 0)
    _record_if_best(state)


@kernel
def _run_stage(state: SearchState, work_limit: int, acceptance_rate: float) -> None:
    """Continue the search until `state.work` reaches `work_limit`. It starts at a work of zero."""
    if not state.work:
        _initialize(state)
    if state.best_objective == INF:
        if not _jump_to_feasibility(state, work_limit):
            return
        state.iteration += _MAX_TABU_TENURE + 2
        for node in range(state.graph.node_count):
            state.weight[node] = 1.0
    _anneal(state, work_limit, acceptance_rate)


class LocalSearch:
    """Searches the original rows of `presolved`, within presolve's bounds, checking `deadline`."""

    def __init__(self, presolved: PresolvedProblem, deadline: Deadline) -> None:
        self._state = create_search_state(build_search_graph(presolved))
        self._point = create_tape_point(presolved.original_tape)
        self._deadline = deadline

    def run(self, start: Floats, work: float, rng: np.random.Generator) -> tuple[Floats | None, float]:
        """Search from `start` within `work`. Return the best feasible point or None, and the work used."""
        state, graph, parameters = self._state, self._state.graph, PARAMETERS.local_search
        if not (graph.seed_count and self._load_point(start)):
            return None, work
        state.work, state.best_objective, state.temperature = 0, INF, 0.0
        state.weight[:], state.random_state = 1.0, int(rng.integers(1 << 32))
        edge_visits = work * parameters.edge_visits_per_microsecond
        stage_count = max(parameters.min_stage_count, int(work / parameters.max_stage_work))
        initial_rate = math.exp(rng.uniform(*np.log(parameters.initial_acceptance_rates)))
        for stage, rate in enumerate(
            np.geomspace(initial_rate, parameters.final_acceptance_rate, stage_count)
        ):
            _run_stage(state, int(edge_visits * (stage + 1) / stage_count), rate)
            is_stuck = state.best_objective == INF and stage >= parameters.feasibility_fraction * stage_count
            if is_stuck or self._deadline.is_expired:
                break
        used_work = state.work / parameters.edge_visits_per_microsecond
        return state.best_point if state.best_objective < INF else None, used_work

    def _load_point(self, start: Floats) -> bool:
        """Evaluate every node at `start`, rounded and clipped. Return False if one is undefined."""
        graph, point, values = self._state.graph, self._point, self._state.value
        tape, variables = graph.tape, slice(graph.tape.variable_count)
        x = np.where(tape.is_integer[variables], np.rint(start[variables]), start[variables])
        point.x[variables] = np.clip(x, graph.lower[variables], graph.upper[variables])
        evaluate_tape(tape, point)
        values[:] = np.concatenate([point.x, point.activities])
        values[graph.defining_row] -= graph.defining_coefficient * values[graph.defined_variable]
        return bool(np.isfinite(values).all())
