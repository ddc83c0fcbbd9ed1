"""The tape as a dataflow graph, in which a change of one variable is evaluated incrementally.

The nodes are the tape's columns, followed by its rows. A variable that an equation defines, as in
`cost = f(x)`, is computed like a term. The other variables are independent, and only those are moved.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from thalweg.codegen.numba_kernel.struct import Struct
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.tape import Tape
from thalweg.minlp.expressions.terms import SUM, UNIVARIATE
from thalweg.minlp.presolve.pipeline import PresolvedProblem
from thalweg.support.types import Floats, Ints

_TOLERANCE_FRACTION = 0.2  # of the feasibility tolerance


class Adjacency(Struct):
    """A sorted list of nodes for each node, in CSR format. A `slope` is NaN for a nonlinear dependence."""

    start: Ints
    node: Ints
    slope: Floats


class SearchGraph(Struct):
    tape: Tape
    node_count: int
    """The last node is the objective, without its constant."""
    lower: Floats
    upper: Floats
    tolerance: float
    """The amount by which a node may exceed its bounds."""
    violation_scale: Floats
    """The reciprocal of each row's largest coefficient."""
    successors: Adjacency
    support: Adjacency
    """For each bounded node, the unfixed independent variables on which it depends."""
    slack_support: Adjacency
    """The subset that the objective may push against the node's bounds."""
    seed_count: int
    seeds: Ints
    """The variables with which a compound move may begin."""
    definition_count: int
    defined_variable: Ints
    defining_row: Ints
    """The node of the row that defines each variable. Its value omits that variable."""
    defining_side: Floats
    defining_coefficient: Floats


class _Definitions(NamedTuple):
    variables: Ints
    rows: Ints
    sides: Floats
    coefficients: Floats


def build_search_graph(presolved: PresolvedProblem) -> SearchGraph:
    """Return the graph of the original rows of `presolved`."""
    tape, instance = presolved.original_tape, presolved.instance
    variable_count, column_count = tape.variable_count, tape.column_count
    node_count = column_count + tape.row_count
    constraints = slice(column_count, column_count + tape.constraint_count)
    lower, upper = np.full(node_count, -INF), np.full(node_count, INF)
    lower[:variable_count] = presolved.lower[:variable_count]
    upper[:variable_count] = presolved.upper[:variable_count]
    lower[constraints] = tape.row_lower[: tape.constraint_count]
    upper[constraints] = tape.row_upper[: tape.constraint_count]
    is_independent = (np.arange(node_count) < variable_count) & (lower < upper)

    operands = _build_operand_matrix(tape)
    variables, rows, sides, coefficients = _find_definitions(
        presolved, _compute_support(operands, is_independent, np.isfinite(lower) | np.isfinite(upper))
    )
    operands += csr_array(
        (
            np.concatenate([-coefficients, -1 / coefficients]),
            (np.concatenate([rows, variables]), np.concatenate([variables, rows])),
        ),
        operands.shape,
    )
    is_independent[variables] = False
    lower[variables], upper[variables] = instance.lower[variables], instance.upper[variables]
    lower[rows], upper[rows] = -INF, INF
    support = _compute_support(operands, is_independent, np.isfinite(lower) | np.isfinite(upper))

    is_integer = np.zeros(node_count, bool)
    is_integer[:variable_count] = tape.is_integer[:variable_count]
    is_operand = np.bincount(operands.indices[np.isnan(operands.data)], minlength=node_count) > 0
    seeds = np.flatnonzero(is_independent & (is_integer | (is_operand & (lower == 0) & (upper == 1))))
    largest_coefficients = np.zeros(node_count)
    np.fmax.at(largest_coefficients, _get_entry_rows(operands), abs(operands.data))
    slack_support = _select_columns(support, ~is_integer | _find_one_sided_variables(support, lower, upper))
    is_short = np.diff(slack_support.indptr) <= PARAMETERS.local_search.max_slack_variables
    return SearchGraph(
        tape=tape,
        node_count=node_count,
        lower=lower,
        upper=upper,
        tolerance=_TOLERANCE_FRACTION * tape.feasibility_tolerance,
        violation_scale=1 / np.where(largest_coefficients > 0, largest_coefficients, 1.0),
        successors=_create_adjacency(operands.T.tocsr()),
        support=_create_adjacency(support),
        slack_support=_create_adjacency(_select_rows(slack_support, is_short & (lower < upper))),
        seed_count=len(seeds),
        seeds=seeds,
        definition_count=len(variables),
        defined_variable=variables,
        defining_row=rows,
        defining_side=sides,
        defining_coefficient=coefficients,
    )


def _create_adjacency(matrix: csr_array) -> Adjacency:
    matrix.sort_indices()
    return Adjacency(
        start=matrix.indptr.astype(np.int64), node=matrix.indices.astype(np.int64), slope=matrix.data
    )


def _get_entry_rows(matrix: csr_array) -> Ints:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def _select_entries(matrix: csr_array, entry_mask: NDArray[np.bool_]) -> csr_array:
    offsets = np.concatenate([[0], np.cumsum(entry_mask)])[matrix.indptr]
    return csr_array((matrix.data[entry_mask], matrix.indices[entry_mask], offsets), matrix.shape)


def _select_rows(matrix: csr_array, row_mask: NDArray[np.bool_]) -> csr_array:
    return _select_entries(matrix, row_mask[_get_entry_rows(matrix)])


def _select_columns(matrix: csr_array, column_mask: NDArray[np.bool_]) -> csr_array:
    return _select_entries(matrix, column_mask[matrix.indices])


def _build_operand_matrix(tape: Tape) -> csr_array:
    """Return the matrix whose row k holds the coefficients of the operands of node k, or NaN if nonlinear."""
    sums, terms = np.flatnonzero(tape.kind == SUM), np.flatnonzero(tape.kind > SUM)
    binary_terms = terms[tape.kind[terms] != UNIVARIATE]
    row_nodes = tape.column_count + np.arange(tape.row_count)
    row_nodes[tape.left[sums]] = sums
    entry_nodes = np.repeat(row_nodes, np.diff(tape.row_start))
    is_operand = entry_nodes != tape.index
    nodes = np.concatenate([entry_nodes[is_operand], terms, binary_terms])
    operands = np.concatenate([tape.index[is_operand], tape.left[terms], tape.right[binary_terms]])
    slopes = np.concatenate([tape.coefficient[is_operand], np.full(len(terms) + len(binary_terms), np.nan)])
    return csr_array((slopes, (nodes, operands)), (tape.column_count + tape.row_count,) * 2)


def _compute_support(
    operands: csr_array, is_independent: NDArray[np.bool_], node_mask: NDArray[np.bool_]
) -> csr_array:
    """Return the slopes of the nodes in `node_mask` with respect to the independent variables.

    Paths beyond a depth or size limit are omitted, which only makes the search less effective.
    """
    frontier = _select_rows(operands, node_mask)
    support = _select_columns(frontier, is_independent)
    for _ in range(PARAMETERS.local_search.max_support_depth):
        frontier = _select_columns(frontier, ~is_independent)
        path_count = np.diff(operands.indptr)[frontier.indices].sum()
        if not 0 < path_count < PARAMETERS.local_search.max_support_entries - support.nnz:
            break
        frontier = frontier @ operands
        support += _select_columns(frontier, is_independent)
    return support


def _find_one_sided_variables(support: csr_array, lower: Floats, upper: Floats) -> NDArray[np.bool_]:
    """Return whether each variable has a direction in which no node blocks it, as a fixed charge does."""
    nodes, slopes = _get_entry_rows(support), support.data
    has_lower, has_upper = lower[nodes] > -INF, upper[nodes] < INF
    up_locks, down_locks = (
        np.bincount(support.indices, np.isnan(slopes) | np.where(is_rising, has_upper, has_lower), len(lower))
        for is_rising in (slopes > 0, slopes < 0)
    )
    return np.asarray((up_locks == 0) | (down_locks == 0))


def _find_definitions(presolved: PresolvedProblem, support: csr_array) -> _Definitions:
    """Match continuous variables to rows that define them, without cycles.

    A variable is defined by an equation if it is linear in it and in no other unmatched row. An objective
    variable is also defined by the only inequality that holds it.
    """
    tape, instance = presolved.original_tape, presolved.instance
    nodes, variables, slopes = _get_entry_rows(support), support.indices.astype(np.int64), support.data
    rows = nodes - tape.column_count
    objective_entries = slice(tape.row_start[-2], tape.row_start[-1])
    costs = np.zeros(tape.column_count)
    costs[tape.index[objective_entries]] = tape.coefficient[objective_entries]
    is_equation = tape.row_lower[rows] == tape.row_upper[rows]
    sides = np.where(costs[variables] * slopes > 0, tape.row_lower[rows], tape.row_upper[rows])
    is_pushed = (
        (costs[variables] != 0)
        & (np.diff(tape.dependent_start)[variables] == 2)
        & np.isinf(np.where(costs[variables] > 0, instance.lower[variables], instance.upper[variables]))
    )
    row_matrix = csr_array((tape.coefficient, tape.index, tape.row_start), (tape.row_count, len(costs)))
    is_direct = row_matrix[rows, variables] == slopes if len(rows) else is_equation
    is_candidate = (
        (is_equation | is_pushed) & is_direct & np.isfinite(sides) & ~instance.is_integer[variables]
    )
    is_unmatched, is_selected = np.ones(tape.row_count, bool), np.zeros(len(rows), bool)
    for _ in range(PARAMETERS.local_search.max_support_depth):
        row_counts = np.bincount(variables, is_unmatched[rows], tape.variable_count)
        entries = np.flatnonzero(is_candidate & is_unmatched[rows] & (row_counts[variables] == 1))
        if not len(entries):
            break
        matched_rows, first_entries = np.unique(rows[entries], return_index=True)
        is_unmatched[matched_rows], is_selected[entries[first_entries]] = False, True
    return _Definitions(variables[is_selected], nodes[is_selected], sides[is_selected], slopes[is_selected])
