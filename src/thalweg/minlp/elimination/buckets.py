"""Bucket elimination (Bertele and Brioschi, 1972; Dechter, 1999) over binary variables.

Variables are numbered in elimination order. A table has one entry per assignment of its scope, and bit k of
an entry's index is the value of the scope's k-th lowest variable.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.elimination.polynomial import BinaryPolynomialProblem, Polynomial, iterate_bits
from thalweg.support.types import Floats

_Monomials = list[tuple[list[int], float]]


class _Table(NamedTuple):
    scope: list[int]
    values: Floats


def _accumulate_subsets(values: Floats, first_bit: int, bit_count: int) -> None:
    """Add to each entry of `values` those whose index is a subset in `bit_count` bits from `first_bit`."""
    for bit in range(first_bit, first_bit + bit_count):
        halves = values.reshape(-1, 2, 1 << bit)
        halves[:, 1] += halves[:, 0]


def _tabulate_monomials(monomials: _Monomials) -> _Table:
    """Return the values of the sum of `monomials`, by the subset-sum (zeta) transform."""
    scope = sorted({variable for variables, _ in monomials for variable in variables})
    masks = {variable: 1 << bit for bit, variable in enumerate(scope)}
    indices = np.array(
        [sum(masks[variable] for variable in variables) for variables, _ in monomials], np.int64
    )
    # The low bits have short strides, which are slow, so only the nonzero rows are transformed in them.
    low_bit_count = len(scope) // 2
    high_indices, rows = np.unique(indices >> low_bit_count, return_inverse=True)
    nonzero_rows = np.zeros((len(high_indices), 1 << low_bit_count))
    nonzero_rows[rows, indices % (1 << low_bit_count)] = [coefficient for _, coefficient in monomials]
    _accumulate_subsets(nonzero_rows, 0, low_bit_count)
    values = np.zeros((1 << len(scope) - low_bit_count, 1 << low_bit_count))
    values[high_indices] = nonzero_rows
    _accumulate_subsets(values, low_bit_count, len(scope) - low_bit_count)
    return _Table(scope, values.ravel())


def _add_tables(first: _Table, second: _Table) -> _Table:
    """Return the sum of `first` and `second`. It may overwrite `second`."""
    scope = sorted({*first.scope, *second.scope})
    left, right = (
        table.values.reshape([1 + (variable in table.scope) for variable in reversed(scope)])
        for table in (first, second)
    )
    return _Table(scope, np.ravel(np.add(left, right, out=right if scope == second.scope else None)))


def _renumber_monomials(polynomial: Polynomial, ranks: dict[int, int]) -> _Monomials:
    return [
        ([ranks[variable] for variable in iterate_bits(monomial)], coefficient)
        for monomial, coefficient in polynomial.items()
    ]


def minimize_by_elimination(
    problem: BinaryPolynomialProblem, order: list[int], deadline: Deadline
) -> tuple[float, list[int]]:
    """Return the minimum of `problem`, infinite if it is infeasible, and the variables that are 1 there.

    `order` lists its variables in elimination order. `deadline` is checked between table operations.
    """
    ranks, variable_count = {variable: rank for rank, variable in enumerate(order)}, len(order)
    # The last bucket collects the constants.
    monomials: list[_Monomials] = [[] for _ in range(variable_count + 1)]
    constraints: list[list[tuple[_Monomials, float, float]]] = [[] for _ in monomials]
    messages: list[list[_Table]] = [[] for _ in monomials]
    for variables, coefficient in _renumber_monomials(problem.objective, ranks):
        monomials[min(variables, default=variable_count)].append((variables, coefficient))
    for polynomial, lower, upper in deadline.check_each(problem.constraints):
        activity = _renumber_monomials(polynomial, ranks)
        bucket = min(
            (variable for variables, _ in activity for variable in variables), default=variable_count
        )
        constraints[bucket].append((activity, lower, upper))

    decisions: list[tuple[list[int], NDArray[np.uint8]]] = []
    for variable in range(variable_count + 1):
        total = _tabulate_monomials(monomials[variable] or [([variable], 0.0)])
        for activity, lower, upper in deadline.check_each(constraints[variable]):
            scope, values = _tabulate_monomials(activity)
            total = _add_tables(
                _Table(scope, np.where((lower <= values) & (values <= upper), 0.0, INF)), total
            )
        for message in deadline.check_each(sorted(messages[variable], key=lambda table: len(table.scope))):
            total = _add_tables(message, total)
        messages[variable].clear()
        if variable < variable_count:
            scope, at_zero, at_one = total.scope[1:], total.values[::2], total.values[1::2]
            decisions.append((scope, np.packbits(at_one < at_zero, bitorder="little")))
            messages[min(scope, default=variable_count)].append(_Table(scope, np.minimum(at_zero, at_one)))

    assignment = [0] * variable_count
    for variable in reversed(range(variable_count)):
        scope, is_one = decisions[variable]
        index = sum(assignment[other] << bit for bit, other in enumerate(scope))
        assignment[variable] = int(is_one[index // 8]) >> index % 8 & 1
    return float(total.values[0]), [
        variable for variable, value in zip(order, assignment, strict=True) if value
    ]
