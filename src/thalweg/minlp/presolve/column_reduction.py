"""Removes continuous variables that occur only linearly from the LP, by aggregation and dual arguments.

A removed variable keeps its column and some recovery rows, which the LP omits. They propagate its bounds, and
`relaxation.recovery` computes its value from them. No recovery row holds two removed variables.
"""

import math
from dataclasses import dataclass, replace

from thalweg.minlp.core.tolerances import FAR_BOUND, INF, ROUNDING_ERROR
from thalweg.minlp.expressions.tape import collect_used_columns
from thalweg.minlp.expressions.terms import (
    CONSTANT_COLUMN,
    LinearExpression,
    LinearRow,
    TermTable,
    add_scaled,
    get_columns,
    make_constant,
)
from thalweg.minlp.presolve.locks import ColumnBounds
from thalweg.minlp.presolve.lowering import LoweredProblem

_MAX_RATIO = 1e3  # of a doubleton's coefficients, and of its side to them
_MAX_CANCELLATION = 1e4  # of an inexact coefficient
_MAX_FIXING_VALUE = 1e6


@dataclass(frozen=True)
class ReducedProblem:
    rows: list[LinearRow]
    objective: LinearExpression
    removed_columns: list[int]


class _ColumnReducer:
    """The objective is the last of `_rows`, as a row with an upper side."""

    def __init__(self, problem: LoweredProblem, bounds: tuple[ColumnBounds, ColumnBounds]) -> None:
        self._terms: TermTable = problem.terms
        self._lower, self._upper = bounds
        self._rows = [*problem.rows, LinearRow(dict(problem.objective), -INF, 0.0)]
        self._added_rows: list[LinearRow] = []
        self._removed_columns: list[int] = []
        terms = self._terms
        term_columns = collect_used_columns(terms, (row.expression for row in self._rows))[
            terms.variable_count :
        ]
        operands = {operand for column in term_columns for operand in terms.get_operands(column)}
        self._row_indices: dict[int, set[int]] = {
            column: set()
            for column in range(terms.variable_count)
            if column not in operands and self._lower[column] < self._upper[column]
        }
        """The rows of each variable that may still be removed."""
        for index, row in enumerate(terms.deadline.check_each(self._rows)):
            for column in row.expression.keys() & self._row_indices.keys():
                self._row_indices[column].add(index)

    def reduce(self, free_columns: list[int], keep_every_optimum: bool) -> ReducedProblem:
        """Apply the reductions, as `reduce_columns` describes."""
        deadline = self._terms.deadline
        for column in deadline.check_each(list(self._row_indices)):
            self._apply_dual_reduction(column, may_fix=not keep_every_optimum)
        for index in deadline.check_each(range(len(self._rows) - 1)):
            row = self._rows[index]
            if row.lower == row.upper and not row.is_implied and len(row.expression) <= 3:
                columns = get_columns(row.expression)
                if len(columns) == 2 and not self._aggregate_column(index, *columns):
                    self._aggregate_column(index, *reversed(columns))
        for column in deadline.check_each(free_columns):
            self._substitute_in_objective(column)
        *rows, objective = self._rows
        return ReducedProblem(rows + self._added_rows, objective.expression, self._removed_columns)

    def _remove_column(self, column: int, recovery_indices: set[int]) -> None:
        self._removed_columns.append(column)
        for index in recovery_indices:
            self._rows[index] = replace(self._rows[index], locks=0, is_implied=True)
            for other in self._rows[index].expression:
                self._row_indices.pop(other, None)

    def _substitute_in_objective(self, column: int) -> None:
        """Replace the free `column` in the objective by the only row that holds it, if there is one."""
        indices, objective_index = self._row_indices.get(column, set()), len(self._rows) - 1
        if len(indices) != 2 or objective_index not in indices:
            return
        index, objective = min(indices), self._rows[-1].expression
        row = self._rows[index]
        multiplier = objective[column] / row.expression[column]
        side = row.lower if multiplier > 0 else row.upper
        residual = add_scaled(make_constant(-side), row.expression)
        del residual[column]
        # A sum with an existing cost would have more rounding error than `estimate_data_errors` allows for.
        if row.is_implied or not math.isfinite(multiplier * side) or objective.keys() & get_columns(residual):
            return
        del objective[column]
        add_scaled(objective, residual, -multiplier)
        # An implied integer would be a branching candidate, although the LP no longer holds it.
        self._terms.is_integer[column] = False
        self._rows[index] = replace(row, lower=side, upper=side)
        self._remove_column(column, {index})

    def _apply_dual_reduction(self, column: int, may_fix: bool) -> None:
        """Move `column` to a bound if no row opposes that. If it is infinite, remove the column's rows."""
        indices = self._row_indices.get(column)
        for sign, bound in ((-1.0, self._lower[column]), (1.0, self._upper[column])) if indices else ():
            assert indices is not None
            rows = (self._rows[index] for index in indices)
            if any(
                math.isfinite(row.upper if sign * row.expression[column] > 0 else row.lower) for row in rows
            ):
                continue
            if may_fix and abs(bound) <= _MAX_FIXING_VALUE:
                self._added_rows.append(LinearRow({column: 1.0}, bound, bound))
                del self._row_indices[column]
            elif (
                math.isinf(bound)
                and not self._terms.is_integer[column]
                and len(self._rows) - 1 not in indices
                and all(max(self._rows[index].expression) < self._terms.variable_count for index in indices)
            ):
                self._remove_column(column, indices)
            return

    def _aggregate_column(self, index: int, column: int, other: int) -> bool:
        """Substitute `other` for `column` by the equation at `index`. Return False if that is unsafe."""
        equation = self._rows[index]
        if column not in self._row_indices or self._terms.is_integer[column]:
            return False
        pivot = equation.expression[column]
        slope = -equation.expression[other] / pivot
        intercept = (equation.lower - equation.expression.get(CONSTANT_COLUMN, 0.0)) / pivot
        is_exact = abs(equation.expression[other]) == abs(pivot)
        width = self._upper.get(other, INF) - self._lower.get(other, -INF)
        indices = self._row_indices[column] - {index}
        if not (
            1.0 / _MAX_RATIO <= abs(slope) <= _MAX_RATIO
            and abs(intercept) <= _MAX_RATIO * min(1.0, self._upper[column] - self._lower[column])
            # A far bound would magnify the rounding error of a product or a sum of coefficients.
            and (
                width < FAR_BOUND
                or (is_exact and all(other not in self._rows[row].expression for row in indices))
            )
            and not equation.allowance
            and not any(
                self._has_cancellation(self._rows[row], column, other, slope, is_exact) for row in indices
            )
        ):
            return False
        definition = {other: slope} | make_constant(intercept)
        for row_index in indices:
            row = self._rows[row_index]
            expression = dict(row.expression)
            coefficient = expression.pop(column)
            allowance = row.allowance + ROUNDING_ERROR * abs(coefficient * intercept)
            self._rows[row_index] = replace(
                row, expression=add_scaled(expression, definition, coefficient), allowance=allowance
            )
        if math.isfinite(self._lower[column]) or math.isfinite(self._upper[column]):
            self._added_rows.append(
                LinearRow(
                    definition,
                    self._lower[column],
                    self._upper[column],
                    allowance=ROUNDING_ERROR * abs(intercept),
                )
            )
        self._remove_column(column, {index})
        return True

    @staticmethod
    def _has_cancellation(row: LinearRow, column: int, other: int, slope: float, is_exact: bool) -> bool:
        addend = slope * row.expression[column]
        total = row.expression.get(other, 0.0) + addend
        return _MAX_CANCELLATION * abs(total) < abs(addend) and not (is_exact and total == 0)


def reduce_columns(
    problem: LoweredProblem,
    bounds: tuple[ColumnBounds, ColumnBounds],
    free_columns: list[int],
    keep_every_optimum: bool,
) -> ReducedProblem:
    """Return `problem`, whose columns have `bounds`, with fewer LP columns and rows.

    `free_columns` are declared continuous and unbounded. With `keep_every_optimum`, no variable is fixed.
    """
    return _ColumnReducer(problem, bounds).reduce(free_columns, keep_every_optimum)
