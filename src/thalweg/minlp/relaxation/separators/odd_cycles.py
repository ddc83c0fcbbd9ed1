"""Odd-cycle inequalities (Barahona and Mahjoub, 1986) on the graph whose edges are the problem's products.

With factors u, v scaled to [0, 1], an edge's disagreement is z = u + v - 2 u v. Along a closed walk with an
odd set F of its edges, sum(1 - z over F) + sum(z over the others) >= 1. That holds at the corners of the box
and is multilinear, so it holds for continuous columns too. A violated walk is a short path between the two
copies of a column, in a graph where an edge of F switches to the other copy.
"""

import numpy as np

from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.codegen.numba_kernel.struct import Struct, allocate_floats, allocate_ints
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.tape import compute_group_offsets
from thalweg.minlp.expressions.terms import PRODUCT
from thalweg.minlp.relaxation.cut_pool import store_cut
from thalweg.minlp.relaxation.row_builder import start_row
from thalweg.minlp.relaxation.separators.unit_products import (
    RHS_SAFETY_MARGIN,
    add_scaled_column,
    add_scaled_product,
    compute_scaled_product,
    compute_scaled_value,
    is_between_bounds,
)
from thalweg.minlp.relaxation.workspace import NodeWorkspace, SharedSearchData
from thalweg.support.types import Floats, Ints

_MAX_LENGTH = 1.0 - PARAMETERS.separation.min_cycle_violation
_EDGE_PENALTY = PARAMETERS.separation.cycle_edge_penalty
_REUSE_PENALTY = PARAMETERS.separation.cycle_reuse_penalty
_MAX_VISITS_PER_EDGE = PARAMETERS.separation.max_cycle_visits_per_edge


class ProductGraph(Struct):
    """The adjacency lists, and the state of Dijkstra's algorithm. Vertex 2j + p is copy p of column j."""

    edge_count: int
    start: Ints
    neighbor: Ints
    term: Ints
    disagreement: Floats
    penalty: Floats
    """Added to the length of a term's edge. It favours short cycles, and edges that no cut has used yet."""
    is_exhausted: Ints
    """Whether no further violated cycle passes through a column."""

    distance: Floats
    predecessor: Ints
    predecessor_term: Ints
    reached_count: int = 0
    reached: Ints
    heap_size: int = 0
    heap: Ints
    heap_index: Ints
    visit_count: int = 0


def create_product_graph(shared: SharedSearchData) -> ProductGraph:
    """Return the graph of the products that the relaxation of `shared` contains."""
    tape, vertex_count = shared.tape, 2 * shared.tape.column_count
    terms = np.flatnonzero((tape.kind == PRODUCT) & (shared.convexity.is_column_used > 0))
    tails = np.concatenate([tape.left[terms], tape.right[terms]])
    order = np.argsort(tails, kind="stable")
    return ProductGraph(
        edge_count=len(terms),
        start=compute_group_offsets(tails, tape.column_count),
        neighbor=np.concatenate([tape.right[terms], tape.left[terms]])[order],
        term=np.tile(terms, 2)[order],
        disagreement=allocate_floats(tape.column_count),
        penalty=allocate_floats(tape.column_count),
        is_exhausted=allocate_ints(tape.column_count),
        distance=allocate_floats(vertex_count, INF),
        predecessor=allocate_ints(vertex_count),
        predecessor_term=allocate_ints(vertex_count),
        reached=allocate_ints(vertex_count),
        heap=allocate_ints(vertex_count),
        heap_index=allocate_ints(vertex_count),
    )


def _decrease_distance(graph: ProductGraph, vertex: int, distance: float) -> None:
    if graph.distance[vertex] == INF:
        graph.reached[graph.reached_count] = vertex
        graph.heap_index[vertex] = graph.heap_size
        graph.reached_count += 1
        graph.heap_size += 1
    graph.distance[vertex] = distance
    index = graph.heap_index[vertex]
    while index > 0 and graph.distance[graph.heap[(index - 1) >> 1]] > distance:
        graph.heap[index] = graph.heap[(index - 1) >> 1]
        graph.heap_index[graph.heap[index]] = index
        index = (index - 1) >> 1
    graph.heap[index], graph.heap_index[vertex] = vertex, index


def _pop_nearest_vertex(graph: ProductGraph) -> int:
    graph.heap_size -= 1
    nearest, last, index = graph.heap[0], graph.heap[graph.heap_size], 0
    while 2 * index + 1 < graph.heap_size:
        child = 2 * index + 1
        if (
            child + 1 < graph.heap_size
            and graph.distance[graph.heap[child + 1]] < graph.distance[graph.heap[child]]
        ):
            child += 1
        if graph.distance[graph.heap[child]] >= graph.distance[last]:
            break
        graph.heap[index] = graph.heap[child]
        graph.heap_index[graph.heap[index]] = index
        index = child
    graph.heap[index], graph.heap_index[last] = last, index
    return int(nearest)


def _find_odd_walk(graph: ProductGraph, source: int) -> int:
    """Return the column where the halves of the shortest odd walk through `source` meet, or -1."""
    for index in range(graph.reached_count):
        graph.distance[graph.reached[index]] = INF
    graph.reached_count = graph.heap_size = 0
    _decrease_distance(graph, 2 * source, 0.0)
    min_length, meeting_column = _MAX_LENGTH, -1
    while graph.heap_size and 2.0 * graph.distance[graph.heap[0]] < min_length:
        vertex = _pop_nearest_vertex(graph)
        graph.visit_count += 1 + graph.start[(vertex >> 1) + 1] - graph.start[vertex >> 1]
        for edge in range(graph.start[vertex >> 1], graph.start[(vertex >> 1) + 1]):
            term, column = graph.term[edge], graph.neighbor[edge]
            for flip in range(0 if graph.is_exhausted[column] else 2):
                length = 1.0 - graph.disagreement[term] if flip else graph.disagreement[term]
                distance = graph.distance[vertex] + max(length, 0.0) + graph.penalty[term]
                target = 2 * column + ((vertex & 1) ^ flip)
                if distance < min(graph.distance[target], min_length):
                    _decrease_distance(graph, target, distance)
                    graph.predecessor[target], graph.predecessor_term[target] = vertex, term
                    if distance + graph.distance[target ^ 1] < min_length:
                        min_length, meeting_column = distance + graph.distance[target ^ 1], column
    return meeting_column


def _build_cycle_row(workspace: NodeWorkspace, graph: ProductGraph, source: int, meeting_column: int) -> None:
    builder = workspace.scratch.row_builder
    start_row(builder, 1.0)
    for parity in range(2):
        vertex = 2 * meeting_column + parity
        while vertex != 2 * source:
            previous, term = graph.predecessor[vertex], graph.predecessor_term[vertex]
            flip = (vertex ^ previous) & 1
            builder.lower -= flip + RHS_SAFETY_MARGIN
            add_scaled_column(workspace, vertex >> 1, 1.0 - 2.0 * flip)
            add_scaled_column(workspace, previous >> 1, 1.0 - 2.0 * flip)
            add_scaled_product(workspace, term, 4.0 * flip - 2.0)
            graph.penalty[term] += _REUSE_PENALTY
            vertex = previous


@kernel
def separate_odd_cycles(workspace: NodeWorkspace, graph: ProductGraph) -> int:
    """Add local cuts to `workspace` for violated odd cycles of `graph`. Return their count."""
    tape, cuts = workspace.shared.tape, workspace.node.local_cuts
    graph.visit_count = 0
    for column in range(tape.column_count):
        graph.is_exhausted[column] = graph.start[column + 1] - graph.start[
            column
        ] < 2 or not is_between_bounds(workspace, column)
        left, right = tape.left[column], tape.right[column]
        if tape.kind[column] == PRODUCT and not (graph.is_exhausted[left] or graph.is_exhausted[right]):
            graph.penalty[column] = _EDGE_PENALTY
            graph.disagreement[column] = (
                compute_scaled_value(workspace, left)
                + compute_scaled_value(workspace, right)
                - 2.0 * compute_scaled_product(workspace, column)
            )
    initial_count, previous_count = cuts.count, -1
    while cuts.count > previous_count:
        previous_count = cuts.count
        for source in range(tape.column_count):
            if graph.is_exhausted[source] or graph.visit_count > _MAX_VISITS_PER_EDGE * graph.edge_count:
                continue
            meeting_column = _find_odd_walk(graph, source)
            graph.is_exhausted[source] = meeting_column < 0
            if meeting_column >= 0:
                _build_cycle_row(workspace, graph, source, meeting_column)
                store_cut(cuts, workspace.scratch.row_builder, -1)
    return cuts.count - initial_count
