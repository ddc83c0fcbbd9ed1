"""Rewrites quadratic rows that describe a second-order cone as convex rows on a Euclidean norm."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.terms import (
    CONSTANT_COLUMN,
    DOWN,
    UP,
    LinearExpression,
    LinearRow,
    TermTable,
    add_scaled,
    get_columns,
    make_constant,
    scale_expression,
)
from thalweg.minlp.presolve.locks import ColumnBounds, compute_activity_bounds
from thalweg.minlp.presolve.quadratics import build_quadratic_matrix, get_factors
from thalweg.support.types import Floats

_MIN_EIGENVALUE_RATIO = 1e-4  # a matrix nearer to singular has inaccurate eigenvectors
_EIGENVECTOR_ERROR = 1e-14


def _move_side_left(row: LinearRow, side: int) -> LinearExpression:
    """Return g such that g <= 0 is the upper side of `row` if `side` is DOWN, or else its lower side."""
    sign, value = (1.0, row.upper) if side == DOWN else (-1.0, row.lower)
    return scale_expression(add_scaled(make_constant(-value), row.expression), sign)


def _to_expression(columns: list[int], vector: Floats) -> LinearExpression:
    return {
        column: value
        for column, value in zip(columns, vector.tolist(), strict=True)
        if abs(value) > _EIGENVECTOR_ERROR
    }


class ConeRewriter:
    """Rewrites rows over `terms`. `linear_rows` and the bounds `lower`, `upper` select a cone's nappe."""

    def __init__(
        self, terms: TermTable, linear_rows: list[LinearRow], lower: ColumnBounds, upper: ColumnBounds
    ) -> None:
        self._terms, self._linear_rows, self._lower, self._upper = terms, linear_rows, lower, upper
        self.propagation_rows: list[LinearRow] = []
        """The rewritten rows through which interval propagation is tighter than through their norms."""

    def rewrite_row(self, row: LinearRow) -> LinearRow | None:
        """Return a convex equivalent of `row`, or None if it is not a cone."""
        if row.locks not in (DOWN, UP):
            return None
        quadratic = _move_side_left(row, row.locks)
        norm_row = self._rewrite_rotated_cone(dict(quadratic))
        if norm_row is None and (norm_row := self._rewrite_general_cone(quadratic)):
            self.propagation_rows.append(replace(row, locks=0, is_implied=True))
        return LinearRow(norm_row, -INF, 0.0, DOWN) if norm_row else None

    def _rewrite_rotated_cone(self, quadratic: LinearExpression) -> LinearExpression | None:
        """Rewrite sum(squares) - y z with y, z >= 0, by taking the root of both parts."""
        terms = self._terms
        negative = [column for column, coefficient in quadratic.items() if coefficient < 0]
        pair = get_factors(terms, negative[0]) if len(negative) == 1 else None
        if not pair or min(self._lower.get(factor, -1.0) for factor in pair) < 0:
            return None
        coefficient = -quadratic.pop(negative[0])
        if not all(map(terms.is_square, get_columns(quadratic))) or not quadratic:
            return None
        root = {pair[0]: 1.0} if pair[0] == pair[1] else terms.power({negative[0]: 1.0}, 0.5)
        return add_scaled(terms.power(quadratic, 0.5), root, -math.sqrt(coefficient))

    def _rewrite_general_cone(self, quadratic: LinearExpression) -> LinearExpression | None:
        """Rewrite z'Qz as |A z| - c'z, if Q = A'A - c c' and c'z cannot be negative. z may include a 1."""
        terms = self._terms
        factors = {factor for column in quadratic for factor in get_factors(terms, column) or ()}
        if (
            not 1 < len(factors) <= PARAMETERS.presolve.max_cone_size
            or max(factors) >= terms.variable_count
            or factors <= terms.binary_columns
            or not all(column in factors or get_factors(terms, column) for column in get_columns(quadratic))
            or not math.isfinite(sum(quadratic.values()))
        ):
            return None
        columns, matrix = build_quadratic_matrix(terms, quadratic)
        eigenvalues, eigenvectors = np.linalg.eigh(matrix)
        threshold = _MIN_EIGENVALUE_RATIO * abs(eigenvalues).max()
        if len(columns) < 3 or eigenvalues[0] > -threshold or eigenvalues[1] < threshold:
            return None
        if columns[0] == CONSTANT_COLUMN and np.linalg.eigvalsh(matrix[1:, 1:])[0] > -threshold:
            return None  # the quadratic is convex as it stands
        axis = _to_expression(columns, eigenvectors[:, 0])
        sign = next((sign for sign in (1.0, -1.0) if self._is_nonnegative(scale_expression(axis, sign))), 0.0)
        if not sign:
            return None
        squares: LinearExpression = {}
        for eigenvalue, eigenvector in zip(eigenvalues[1:].tolist(), eigenvectors.T[1:], strict=True):
            add_scaled(
                squares,
                terms.power(_to_expression(columns, eigenvector), 2.0),
                eigenvalue / -float(eigenvalues[0]),
            )
        return add_scaled(terms.power(squares, 0.5), axis, -sign)

    @cached_property
    def _short_rows_by_column(self) -> dict[int, list[LinearRow]]:
        """The short linear rows, each under its highest column."""
        rows_by_column: dict[int, list[LinearRow]] = {}
        for row in self._linear_rows:
            if 1 < len(row.expression) <= PARAMETERS.presolve.max_cone_size:
                rows_by_column.setdefault(max(row.expression), []).append(row)
        return rows_by_column

    def _is_nonnegative(self, axis: LinearExpression) -> bool:
        """Return whether the bounds and at most one linear row imply `axis` >= 0, up to its own error."""
        inequalities = [
            _move_side_left(row, side)
            for column in axis
            for row in self._short_rows_by_column.get(column, ())
            for side, value in ((DOWN, row.upper), (UP, row.lower))
            if math.isfinite(value) and all(other in axis for other in get_columns(row.expression))
        ]
        minorants = [axis] + [
            add_scaled(dict(axis), inequality, -axis[column] / inequality[column])
            for inequality in inequalities
            for column in get_columns(inequality)
            if axis[column] * inequality[column] < 0
        ]
        return any(
            compute_activity_bounds(
                {column: value for column, value in minorant.items() if abs(value) > _EIGENVECTOR_ERROR},
                self._lower,
                self._upper,
            )[0]
            >= -_EIGENVECTOR_ERROR
            for minorant in minorants
        )
