"""Extraction of the linear terms of sums that were written term by term.

As entries of the instance's matrix, they cost no further pass over the graph, in lowering or in any check.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.elementwise import add, multiply
from thalweg.graph.expr import FLOAT64
from thalweg.graph.indexing import INDEX
from thalweg.graph.leaves import CONSTANT

_MIN_TERM_COUNT = 8  # a shorter sum is not worth rebuilding
_NOT_A_COLUMN = -1


class LinearSplit(NamedTuple):
    """Expression i equals `matrix[i] @ x + remainders[i]`."""

    matrix: csr_array
    remainders: list[Expr]


def split_linear_terms(
    expressions: Sequence[Expr], first_columns: Mapping[Expr, int], column_count: int
) -> LinearSplit:
    """Move the terms `x` and `number * x` of each scalar chain of additions in `expressions` to a matrix."""
    column_by_node: dict[Expr, int] = {}
    starts, columns, coefficients, remainders = [0], [], [], []
    # A running total that many rows share is walked once, which keeps the work linear.
    visited: set[Expr] = set()
    for expression in expressions:
        other_terms, node = [], expression
        is_chain = node.op is add and not node.shape and node.dtype is FLOAT64
        while is_chain:
            if is_chain := node.op is add and node not in visited:
                visited.add(node)
                node, term = node.inputs
            else:
                term = node
            factor, coefficient = term, 1.0
            if term.op is multiply:
                number, factor = term.inputs
                if factor.op is CONSTANT:
                    number, factor = factor, number
                coefficient = number.attrs[0] if number.op is CONSTANT else math.nan
            if (column := column_by_node.get(factor)) is None:
                column = column_by_node[factor] = _find_column(factor, first_columns)
            if column != _NOT_A_COLUMN and coefficient - coefficient == 0:  # finite
                columns.append(column)
                coefficients.append(coefficient)
            elif not (term.op is CONSTANT and term.attrs[0] == 0):  # the start of Python's `sum`
                other_terms.append(term)
        if len(columns) - starts[-1] < _MIN_TERM_COUNT:
            del columns[starts[-1] :], coefficients[starts[-1] :]
            remainders.append(expression)
        else:
            first_term = other_terms.pop() if other_terms else graph.constant(0.0)
            remainders.append(sum(reversed(other_terms), first_term))
        starts.append(len(columns))
    arrays = np.array(coefficients, float), np.array(columns, np.int32), np.array(starts, np.int32)
    matrix = csr_array(arrays, shape=(len(expressions), column_count))
    matrix.sum_duplicates()
    return LinearSplit(matrix, remainders)


def _find_column(node: Expr, first_columns: Mapping[Expr, int]) -> int:
    """Return the column of the scalar `node`, if it is a variable or an element of one."""
    if node.op is not INDEX:
        return first_columns.get(node, _NOT_A_COLUMN)
    (variable,) = node.inputs
    if variable not in first_columns:
        return _NOT_A_COLUMN
    offset = 0
    for index, size in zip(node.attrs, variable.shape, strict=True):
        offset = offset * size + index
    return first_columns[variable] + offset
