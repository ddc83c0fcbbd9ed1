"""Elimination orders. Eliminating a variable with k neighbours takes a table of 2 ** (k + 1) entries."""

import heapq
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from thalweg.minlp.elimination.polynomial import iterate_bits


class EliminationOrder(NamedTuple):
    entry_count: int
    """The total size of the tables."""
    variables: list[int]


def _simulate_elimination(
    neighbors: dict[int, int], priorities: dict[int, int] | None, max_width: int
) -> EliminationOrder | None:
    """Eliminate by increasing `priorities`, or by minimum degree. Return None above degree `max_width`."""
    neighbors = dict(neighbors)
    heap = sorted(
        (priorities[variable] if priorities else mask.bit_count(), variable)
        for variable, mask in neighbors.items()
    )
    entry_count, variables = 0, []
    while heap:
        priority, variable = heapq.heappop(heap)
        if variable not in neighbors or not (priorities or priority == neighbors[variable].bit_count()):
            continue
        clique = neighbors.pop(variable) & ~(1 << variable)
        if clique.bit_count() > max_width:
            return None
        entry_count += 2 << clique.bit_count()
        variables.append(variable)
        for neighbor in iterate_bits(clique):
            neighbors[neighbor] = (neighbors[neighbor] | clique) & ~(1 << variable)
            if not priorities:
                heapq.heappush(heap, (neighbors[neighbor].bit_count(), neighbor))
    return EliminationOrder(entry_count, variables)


def _rank_by_bandwidth(neighbors: dict[int, int]) -> dict[int, int]:
    """Return the rank of each variable in the reverse Cuthill-McKee order."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    edges = np.array(
        [(variable, other) for variable, mask in neighbors.items() for other in iterate_bits(mask)]
    )
    graph = csr_array((np.ones(len(edges)), tuple(edges.T.astype(np.int32))))
    return dict(enumerate(np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True)).tolist()))


def find_elimination_order(
    scopes: list[int], max_width: int, sufficient_entry_count: int
) -> EliminationOrder | None:
    """Return the cheapest of three orders for functions over the variable masks `scopes`.

    The result is None if each has a variable with more than `max_width` neighbours. An order with at most
    `sufficient_entry_count` table entries is returned at once.
    """
    neighbors: dict[int, int] = {}
    for scope in scopes:
        if scope.bit_count() > max_width + 1:
            return None
        for variable in iterate_bits(scope):
            neighbors[variable] = neighbors.get(variable, 0) | scope
    # A graph of treewidth k has fewer than k edges per vertex.
    if sum(mask.bit_count() - 1 for mask in neighbors.values()) > 2 * max_width * len(neighbors):
        return None
    order = _simulate_elimination(neighbors, None, max_width)
    if order and order.entry_count <= sufficient_entry_count:
        return order
    orders = [
        _simulate_elimination(neighbors, priorities, max_width)
        for priorities in ({variable: variable for variable in neighbors}, _rank_by_bandwidth(neighbors))
    ]
    return min(filter(None, [order, *orders]), default=None)
