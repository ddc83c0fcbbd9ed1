"""Rankings of the columns for large neighbourhood search. The integers with the lowest keys stay free."""

import numpy as np

from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.codegen.numba_kernel.struct import Struct, allocate_floats, allocate_ints
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.tape import Tape
from thalweg.minlp.expressions.terms import UNIVARIATE
from thalweg.minlp.spatial.heuristics.sub_nlp import SubNlpHeuristic
from thalweg.support.types import Floats, Ints

_MAX_ROW_LENGTH = PARAMETERS.heuristics.lns_max_row_length


def rank_by_disagreement(sub_nlp: SubNlpHeuristic, center: Floats) -> Floats:
    """RINS (Danna, Rothberg and Le Pape, 2005): first the columns where the LP solution is not `center`.

    The others follow by their graph distance from a random column.
    """
    x = sub_nlp.context.relaxation.workspace.node.x
    is_different = abs(x - center) > PARAMETERS.heuristics.rins_agreement_distance
    return np.asarray(rank_by_graph_distance(sub_nlp, center) - len(x) * is_different)


class _GraphTraversal(Struct):
    tape: Tape
    random_values: Floats
    """One uniform random number for each column."""
    rank: Floats
    """The position at which each column was visited; infinite before."""
    visited: Ints
    visited_count: int = 0


def _visit_column(traversal: _GraphTraversal, column: int) -> None:
    if traversal.rank[column] == INF:
        traversal.rank[column], traversal.visited[traversal.visited_count] = traversal.visited_count, column
        traversal.visited_count += 1


@kernel
def _traverse_graph(traversal: _GraphTraversal) -> None:
    """Repeatedly expand a random visited column, by visiting the columns of its terms and short rows."""
    tape, visited = traversal.tape, traversal.visited
    next_start = int(traversal.random_values[0] * tape.variable_count)
    for head in range(tape.column_count):
        while head == traversal.visited_count:
            _visit_column(traversal, next_start % tape.column_count)
            next_start += 1
        index = head + int(traversal.random_values[head] * (traversal.visited_count - head))
        column, visited[index] = visited[index], visited[head]
        for dependent in range(tape.dependent_start[column], tape.dependent_start[column + 1]):
            item = tape.dependent[dependent]
            if item >= tape.row_count:
                term = item - tape.row_count
                _visit_column(traversal, term)
                _visit_column(traversal, tape.left[term])
                _visit_column(traversal, term if tape.kind[term] == UNIVARIATE else tape.right[term])
            elif item < tape.row_count - 1 and (
                tape.row_start[item + 1] - tape.row_start[item] <= _MAX_ROW_LENGTH
            ):
                for entry in range(tape.row_start[item], tape.row_start[item + 1]):
                    _visit_column(traversal, tape.index[entry])


def rank_by_graph_distance(sub_nlp: SubNlpHeuristic, center: Floats) -> Floats:
    """Rank the columns by a randomized traversal of the rows, so that related integers are freed together."""
    context, column_count = sub_nlp.context, len(center)
    traversal = _GraphTraversal(
        tape=context.presolved.relaxed_tape,
        random_values=context.rng.random(column_count),
        rank=allocate_floats(column_count, INF),
        visited=allocate_ints(column_count),
    )
    _traverse_graph(traversal)
    return traversal.rank
