"""Symbolic operations on the linear expressions of a `TermTable`, for reducing a block to few variables."""

import math
from collections.abc import Iterable, Mapping

from thalweg.codegen.numba_kernel.unary_functions import UNARY_OPS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.intervals import compute_image, multiply_intervals
from thalweg.minlp.expressions.terms import (
    CONSTANT_COLUMN,
    MAXIMUM,
    PRODUCT,
    SUM,
    UNIVARIATE,
    LinearExpression,
    TermTable,
    add_scaled,
    get_columns,
    make_constant,
)
from thalweg.minlp.expressions.univariate import POWER, build_univariate_table, get_univariate_properties

Interval = tuple[float, float]


def combine_columns(expression: LinearExpression, values: Mapping[int, LinearExpression]) -> LinearExpression:
    """Return `expression` with each column in `values` replaced by its value."""
    total: LinearExpression = {}
    for column, coefficient in expression.items():
        add_scaled(total, values.get(column, {column: 1.0}), coefficient)
    return total


class TermAlgebra:
    """The operations append the terms that they create to `terms`."""

    def __init__(self, terms: TermTable) -> None:
        self.terms = terms
        self._supports = [frozenset([column]) for column in range(terms.variable_count)]

    def find_variables(self, columns: Iterable[int]) -> frozenset[int]:
        """Return the variables that `columns` depend on."""
        supports = self._supports
        for column in range(len(supports), len(self.terms.definitions)):
            supports.append(frozenset().union(*(supports[i] for i in self.terms.get_operands(column))))
        return frozenset().union(*(supports[column] for column in get_columns(columns)))

    def list_terms(self, expressions: Iterable[LinearExpression]) -> list[int]:
        """Return the terms that `expressions` depend on, each after its operands."""
        pending, visited = [column for expression in expressions for column in expression], set[int]()
        while pending:
            if (column := pending.pop()) >= self.terms.variable_count and column not in visited:
                visited.add(column)
                pending += self.terms.get_operands(column)
        return sorted(visited)

    def substitute(
        self, expressions: list[LinearExpression], replacements: Mapping[int, LinearExpression]
    ) -> list[LinearExpression]:
        """Return `expressions`, simplified, with each variable in `replacements` replaced."""
        terms, values = self.terms, dict(replacements)
        for column in self.list_terms(expressions):
            operand_columns = terms.get_operands(column)
            if values.keys().isdisjoint(operand_columns):
                continue
            kind, left, right = terms[column]
            operands = [values.get(operand, {operand: 1.0}) for operand in operand_columns]
            if kind == SUM:
                values[column] = combine_columns(dict(left), values)
            elif kind != UNIVARIATE:
                values[column] = (terms.multiply if kind == PRODUCT else terms.maximum)(*operands)
            elif right.op == POWER:
                values[column] = terms.power(operands[0], right.exponent)
            else:
                values[column] = terms.apply_univariate(UNARY_OPS[right.op], operands[0])
        return [combine_columns(expression, values) for expression in expressions]

    def extract_coefficient(self, expression: LinearExpression, variable: int) -> LinearExpression | None:
        """Return `a` if `expression` is a * `variable` + b, where a and b lack `variable`; otherwise None."""
        coefficients = {variable: make_constant(1.0)}

        def sum_coefficients(items: LinearExpression) -> LinearExpression:
            return combine_columns({i: items[i] for i in items if i in coefficients}, coefficients)

        for column in self.list_terms([expression]):
            kind, left, right = self.terms[column]
            if coefficients.keys().isdisjoint(self.terms.get_operands(column)):
                continue
            if kind == SUM:
                coefficients[column] = sum_coefficients(dict(left))
            elif kind == PRODUCT and (left in coefficients) != (right in coefficients):
                factor, other = (left, right) if left in coefficients else (right, left)
                coefficients[column] = self.terms.multiply(coefficients[factor], {other: 1.0})
            else:
                return None
        return sum_coefficients(expression)

    def compute_ranges(
        self, expressions: list[LinearExpression], bounds: Mapping[int, Interval]
    ) -> list[Interval] | None:
        """Return an interval that contains each of `expressions` within the variables' `bounds`.

        Return None if a function's argument may be outside its domain or at its pole.
        """
        ranges = {CONSTANT_COLUMN: (1.0, 1.0), **bounds}

        def sum_ranges(items: Iterable[tuple[int, float]]) -> Interval:
            products = [multiply_intervals(factor, factor, *ranges[column]) for column, factor in items]
            return sum(low for low, _ in products), sum(high for _, high in products)

        for column in self.list_terms(expressions):
            kind, left, right = self.terms[column]
            if kind == SUM:
                ranges[column] = sum_ranges(left)
            elif kind == PRODUCT:
                ranges[column] = multiply_intervals(*ranges[left], *ranges[right])
            elif kind == MAXIMUM:
                ranges[column] = (
                    max(ranges[left][0], ranges[right][0]),
                    max(ranges[left][1], ranges[right][1]),
                )
            else:
                (low, high), domain = ranges[left], get_univariate_properties(right).domain
                ranges[column] = compute_image(build_univariate_table([right]), 0, low, high)
                has_pole = max(-low, high) < INF and not all(map(math.isfinite, ranges[column]))
                if low < domain[0] or high > domain[1] or has_pole:
                    return None
        return [sum_ranges(expression.items()) for expression in expressions]
