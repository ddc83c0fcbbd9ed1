"""The current point of a local search: incremental evaluation, the violated nodes, and an undo log."""

import math

from thalweg.codegen.numba_kernel.struct import Struct, allocate_floats, allocate_ints
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.tape import evaluate_term
from thalweg.minlp.spatial.heuristics.local_search.graph import SearchGraph
from thalweg.support.types import Floats, Ints

_VIOLATION_OFFSET = 0.2  # the penalty of an arbitrarily small violation
_UNDO_ENTRIES_PER_EDGE = 4
_EXTRA_UNDO_ENTRIES = 10_000
_RANDOM_MODULUS = 1 << 32


class SearchState(Struct):
    graph: SearchGraph
    value: Floats
    weight: Floats
    """The factor on each node's violation in the penalty."""
    penalty_change: float = 0.0
    """The change of the penalty since the caller reset it. It is infinite if a node became undefined."""
    work: int = 0
    """Edges visited."""
    random_state: int = 0

    violated_count: int = 0
    violated: Ints
    """A superset of the violated nodes. Satisfied ones are removed when they are sampled."""
    is_listed: Ints

    undo_size: int = 0
    undo_capacity: int
    undo_node: Ints
    undo_value: Floats

    is_queued: Ints

    iteration: int = 0
    tabu_expiry: Ints
    """The iteration from which variable k may decrease (entry 2k) or increase (entry 2k + 1)."""
    temperature: float = 0.0
    """Zero until the first uphill move."""
    best_objective: float = INF
    best_point: Floats


def create_search_state(graph: SearchGraph) -> SearchState:
    """Return an uninitialized state on `graph`."""
    node_count, variable_count = graph.node_count, graph.tape.variable_count
    undo_capacity = _UNDO_ENTRIES_PER_EDGE * len(graph.successors.node) + _EXTRA_UNDO_ENTRIES
    return SearchState(
        graph=graph,
        value=allocate_floats(node_count),
        weight=allocate_floats(node_count),
        violated=allocate_ints(node_count),
        is_listed=allocate_ints(node_count),
        undo_capacity=undo_capacity,
        undo_node=allocate_ints(undo_capacity),
        undo_value=allocate_floats(undo_capacity),
        is_queued=allocate_ints(node_count),
        tabu_expiry=allocate_ints(2 * variable_count),
        best_point=allocate_floats(variable_count),
    )


def draw_uniform(state: SearchState) -> float:
    """Return a pseudorandom number strictly between 0 and 1, from a linear congruential generator."""
    state.random_state = (1664525 * state.random_state + 1013904223) & (_RANDOM_MODULUS - 1)
    return (state.random_state + 0.5) / _RANDOM_MODULUS


def draw_index(state: SearchState, count: int) -> int:
    """Return a pseudorandom index below `count`."""
    return int(draw_uniform(state) * count)


def compute_penalty(graph: SearchGraph, node: int, value: float) -> float:
    """Return the unweighted penalty of `node` at `value`, which is zero within its bounds."""
    excess = max(graph.lower[node] - value, value - graph.upper[node])
    return (
        float(_VIOLATION_OFFSET + excess * graph.violation_scale[node]) if excess > graph.tolerance else 0.0
    )


def list_violated_node(state: SearchState, node: int) -> None:
    """Add `node` to the violated nodes of `state`."""
    if not state.is_listed[node]:
        state.is_listed[node], state.violated[state.violated_count] = 1, node
        state.violated_count += 1


def sample_violated_node(state: SearchState) -> int:
    """Return a random violated node, or -1 if the point is feasible."""
    while state.violated_count:
        index = draw_index(state, state.violated_count)
        node = state.violated[index]
        if compute_penalty(state.graph, node, state.value[node]):
            return int(node)
        state.violated_count -= 1
        state.is_listed[node], state.violated[index] = 0, state.violated[state.violated_count]
    return -1


def assign_variable(state: SearchState, variable: int, value: float) -> None:
    """Set `variable` to `value`, and update the nodes that depend on it, in breadth-first order.

    The new entries of the undo log serve as the queue: each changed node has one until it is processed.
    """
    graph, values, successors = state.graph, state.value, state.graph.successors
    head = size = state.undo_size
    if size == state.undo_capacity:
        state.penalty_change = INF
        return
    state.undo_node[size], state.undo_value[size], values[variable] = variable, values[variable], value
    size += 1
    penalty_change, work = 0.0, 0
    while head < size:
        node, old_value = state.undo_node[head], state.undo_value[head]
        head += 1
        state.is_queued[node] = 0
        change, penalty = values[node] - old_value, compute_penalty(graph, node, values[node])
        penalty_change += state.weight[node] * (penalty - compute_penalty(graph, node, old_value))
        if penalty:
            list_violated_node(state, node)
        start, stop = successors.start[node], successors.start[node + 1]
        work += 1 + stop - start
        if not math.isfinite(change) or size + stop - start > state.undo_capacity:
            penalty_change = INF
            continue
        for edge in range(start, stop):
            successor, slope = successors.node[edge], successors.slope[edge]
            new_value = (
                evaluate_term(graph.tape, successor, values)
                if math.isnan(slope)
                else values[successor] + slope * change
            )
            if new_value != values[successor] and not state.is_queued[successor]:
                state.is_queued[successor] = 1
                state.undo_node[size], state.undo_value[size] = successor, values[successor]
                size += 1
            values[successor] = new_value
    state.undo_size = size
    state.work += work
    state.penalty_change += penalty_change if math.isfinite(penalty_change) else INF


def undo_changes(state: SearchState, undo_size: int) -> None:
    """Revert `state` to when its undo log had `undo_size` entries.

    No node that was violated then may have been removed by `sample_violated_node` since.
    """
    for entry in range(state.undo_size - 1, undo_size - 1, -1):
        state.value[state.undo_node[entry]] = state.undo_value[entry]
    state.undo_size, state.penalty_change = undo_size, 0.0
