"""The open nodes of the LP-based tree, and their selection: best bound first, with plunging."""

import heapq
import itertools
from collections.abc import Iterable
from typing import NamedTuple

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.spatial.branching import BranchingChild
from thalweg.support.types import Floats

_NODE_OVERHEAD_BYTES = 400  # in addition to its parent's snapshot


class OpenNode(NamedTuple):
    bound: float
    depth: int
    parent_snapshot: Floats
    parent_bound: float
    branching: BranchingChild


class OpenNodeQueue:
    """A heap of open nodes, and a stack of the open siblings along the current plunge."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, OpenNode]] = []
        self._tie_breakers = itertools.count(0, -1)  # among equal bounds, the newest node comes first
        self._plunge_stack: list[OpenNode] = []
        self._backtrack_count = 0
        self._node_bytes = 0

    def __len__(self) -> int:
        return len(self._heap) + len(self._plunge_stack)

    @property
    def byte_count(self) -> int:
        return len(self) * self._node_bytes

    def compute_min_bound(self) -> float:
        """Return the minimum dual bound of the open nodes."""
        bound = min([node.bound for node in self._plunge_stack], default=INF)
        return min(bound, self._heap[0][0]) if self._heap else bound

    def push_children(self, children: list[OpenNode]) -> None:
        """Continue the plunge with the last of `children`. If there are none, count a backtrack."""
        self._plunge_stack += children
        if children:
            node_bytes = _NODE_OVERHEAD_BYTES + children[0].parent_snapshot.nbytes
            self._node_bytes = max(self._node_bytes, node_bytes)
        else:
            self._backtrack_count += 1

    def insert_nodes(self, nodes: Iterable[OpenNode]) -> None:
        """Add `nodes` to the heap."""
        for node in nodes:
            heapq.heappush(self._heap, (node.bound, next(self._tie_breakers), node))

    def select_node(self, min_bound: float, cutoff: float) -> OpenNode:
        """Pop the newest node if its bound is near `min_bound` or `cutoff` is infinite, else the best."""
        parameters, plunge = PARAMETERS.tree, self._plunge_stack
        if cutoff < INF:
            fraction, max_backtracks = parameters.plunge_gap_fraction, parameters.max_backtracks
            limit = (1 - fraction) * min_bound + fraction * cutoff
        else:
            limit, max_backtracks = INF, parameters.max_backtracks_without_incumbent
        if plunge and self._backtrack_count <= max_backtracks and plunge[-1].bound <= limit:
            return plunge.pop()
        self.insert_nodes(plunge)
        plunge.clear()
        self._backtrack_count = 0
        return heapq.heappop(self._heap)[2]

    def pop_best(self, count: int) -> list[OpenNode]:
        """Remove and return up to `count` nodes, best first. The plunge's are used if the heap is short."""
        moved_count = max(count - len(self._heap), 0)
        self.insert_nodes(self._plunge_stack[:moved_count])
        del self._plunge_stack[:moved_count]
        return [heapq.heappop(self._heap)[2] for _ in range(min(count, len(self._heap)))]

    def prune_heap(self, cutoff: float) -> float:
        """Remove the heap's nodes whose bound reaches `cutoff`, and return their minimum bound."""
        pruned_bound = min((entry[0] for entry in self._heap if entry[0] >= cutoff), default=INF)
        self._heap = [entry for entry in self._heap if entry[0] < cutoff]
        heapq.heapify(self._heap)
        return pruned_bound
