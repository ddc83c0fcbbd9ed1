"""Single-variable moves that repair a violated node or use up a node's slack."""

import math

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF, INTEGRALITY_TOLERANCE
from thalweg.minlp.spatial.heuristics.local_search.state import (
    SearchState,
    assign_variable,
    compute_penalty,
    draw_index,
    draw_uniform,
    undo_changes,
)

_MAX_CANDIDATES = PARAMETERS.local_search.max_candidates
_MAX_SCANNED_VARIABLES = PARAMETERS.local_search.max_scanned_variables
_OBJECTIVE_WEIGHT = PARAMETERS.local_search.objective_weight
_SCORE_NOISE = PARAMETERS.local_search.score_noise
_MAX_SECANT_STEPS = 10
_MAX_PARTNER_SAMPLES = 8
_PARTNER_PROBABILITY = 0.9  # below 1, so that the first shared variable is not always selected
_PROBE_STEP = 1e-3  # relative


def _is_tabu(state: SearchState, variable: int, step: float) -> bool:
    return bool(state.tabu_expiry[2 * variable + (step > 0.0)] > state.iteration)


def forbid_reversal(state: SearchState, variable: int, step: float, tenure: int) -> None:
    """Forbid moving `variable` against `step` for `tenure` iterations."""
    state.tabu_expiry[2 * variable + (step < 0.0)] = state.iteration + tenure


def _move_toward_target(
    state: SearchState, variable: int, slope: float, node: int, target: float, may_overshoot: bool
) -> bool:
    """Move `variable` so that `node` approaches `target`. Return False if it has no such move.

    `slope` is the node's derivative, or NaN to use the secant method. An integer step is rounded away from
    zero if `may_overshoot`, and otherwise toward it.
    """
    graph, values = state.graph, state.value
    low, high, is_integer = graph.lower[variable], graph.upper[variable], graph.tape.is_integer[variable]
    start, start_residual, undo_size = values[variable], target - values[node], state.undo_size
    is_linear = not math.isnan(slope)
    step = start_residual / slope if is_linear else 1.0 if is_integer else _PROBE_STEP * (1.0 + abs(start))
    if not is_linear and start + step > high:
        step = -step
    for _ in range(_MAX_SECANT_STEPS):
        if is_integer:
            size = abs(step)
            size = (
                np.ceil(size - INTEGRALITY_TOLERANCE)
                if may_overshoot
                else np.floor(size + INTEGRALITY_TOLERANCE)
            )
            step = size if step > 0.0 else -size
        previous, previous_residual = values[variable], target - values[node]
        value = min(max(start + step, low), high)
        if value == previous or (is_linear and _is_tabu(state, variable, step)):
            break
        undo_changes(state, undo_size)
        assign_variable(state, variable, value)
        residual = target - values[node]
        if is_linear or residual == previous_residual or not abs(residual) > 0.1 * graph.tolerance:
            break
        step = value - start + residual * (value - previous) / (previous_residual - residual)
        if not math.isfinite(step):
            break
    is_closer = (start_residual - (target - values[node])) * start_residual > 0.0
    if is_closer and state.penalty_change < INF and not _is_tabu(state, variable, values[variable] - start):
        return True
    undo_changes(state, undo_size)
    return False


def _choose_scan_offset(state: SearchState, node: int) -> int:
    """Return a random offset in the support of `node`, or that of a variable in another violated node.

    Such a variable may repair both, as the last flip of a swap in an assignment does.
    """
    support = state.graph.support
    start, stop = support.start[node], support.start[node + 1]
    for _ in range(_MAX_PARTNER_SAMPLES if state.violated_count and stop - start > _MAX_CANDIDATES else 0):
        other = state.violated[draw_index(state, state.violated_count)]
        if other == node or not compute_penalty(state.graph, other, state.value[other]):
            continue
        entry, other_entry = start, support.start[other]
        while entry < stop and other_entry < support.start[other + 1]:
            difference = support.node[entry] - support.node[other_entry]
            if difference == 0 and draw_uniform(state) < _PARTNER_PROBABILITY:
                return int(entry - start)
            entry, other_entry = entry + (difference <= 0), other_entry + (difference >= 0)
            state.work += 1
        break
    return draw_index(state, stop - start)


def apply_best_move(
    state: SearchState, node: int, target: float, objective_scale: float, tenure: int, integers_only: bool
) -> float:
    """Apply the best of a few sampled moves of `node` toward `target`, and return the penalty's change.

    It is infinite if there is no move. Ties are broken by the objective, in units of `objective_scale`. The
    move may not be reversed for `tenure` iterations.
    """
    graph, values, support = state.graph, state.value, state.graph.support
    start, count = support.start[node], support.start[node + 1] - support.start[node]
    objective, undo_size = values[graph.node_count - 1], state.undo_size
    best_variable, best_value, best_score, candidate_count = -1, 0.0, INF, 0
    offset = _choose_scan_offset(state, node) - 1
    state.penalty_change = 0.0
    for _ in range(min(count, _MAX_SCANNED_VARIABLES)):
        offset = offset + 1 if offset + 1 < count else 0
        variable, slope = support.node[start + offset], support.slope[start + offset]
        state.work += 1
        if (integers_only and not graph.tape.is_integer[variable]) or not _move_toward_target(
            state, variable, slope, node, target, True
        ):
            continue
        objective_change = values[graph.node_count - 1] - objective
        score = (
            state.penalty_change
            + _OBJECTIVE_WEIGHT * objective_change / (abs(objective_change) + objective_scale)
            + _SCORE_NOISE * draw_uniform(state)
        )
        if score < best_score:
            best_variable, best_value, best_score = variable, values[variable], score
        undo_changes(state, undo_size)
        candidate_count += 1
        if candidate_count == _MAX_CANDIDATES:
            break
    if best_variable < 0:
        return INF
    if graph.tape.is_integer[best_variable]:
        forbid_reversal(state, best_variable, best_value - values[best_variable], tenure)
    assign_variable(state, best_variable, best_value)
    return state.penalty_change


def repair_node(state: SearchState, node: int, objective_scale: float, tenure: int) -> float:
    """Move the violated `node` toward its bounds by `apply_best_move`, and return the penalty's change."""
    target = min(max(state.value[node], state.graph.lower[node]), state.graph.upper[node])
    return apply_best_move(state, node, target, objective_scale, tenure, False)


def _compute_feasible_fraction(state: SearchState, undo_size: int) -> float:
    """Return the fraction of the changes after `undo_size` that keeps every node within its bounds."""
    graph, fraction = state.graph, 1.0
    for entry in range(undo_size, state.undo_size):
        node, old_value = state.undo_node[entry], state.undo_value[entry]
        value = state.value[node]
        if compute_penalty(graph, node, value):
            bound = min(max(value, graph.lower[node]), graph.upper[node])
            fraction = min(fraction, (bound - old_value) / (value - old_value))
    return fraction


def consume_slack(state: SearchState, node: int, side: float) -> None:
    """Move `node` toward its bound `side` wherever that improves the objective and stays feasible."""
    graph, values, support = state.graph, state.value, state.graph.slack_support
    for entry in range(support.start[node], support.start[node + 1]):
        variable, undo_size = support.node[entry], state.undo_size
        start, objective = values[variable], values[graph.node_count - 1]
        state.penalty_change = 0.0
        if not _move_toward_target(state, variable, support.slope[entry], node, side, False):
            continue
        is_improving = values[graph.node_count - 1] < objective
        if is_improving and state.penalty_change and not graph.tape.is_integer[variable]:
            fraction = _compute_feasible_fraction(state, undo_size)
            value = start + fraction * (values[variable] - start)
            undo_changes(state, undo_size)
            if fraction > 0.0:
                assign_variable(state, variable, value)
        if state.penalty_change or not is_improving:
            undo_changes(state, undo_size)
