"""Shifts the factors of products to their boxes, where that makes large terms cancel exactly."""

from fractions import Fraction

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.terms import (
    CONSTANT_COLUMN,
    LinearExpression,
    TermTable,
    add_scaled,
    make_constant,
)
from thalweg.minlp.presolve.locks import ColumnBounds
from thalweg.minlp.presolve.quadratics import get_factors

_MIN_CANCELLATION = 100.0
"""The rewritten terms must be this much smaller, so that rounding their coefficients is negligible."""


def _select_origin(terms: TermTable, column: int, lower: ColumnBounds, upper: ColumnBounds) -> float:
    """Return the bound nearer to zero of a variable whose box is far from zero, and otherwise zero."""
    if column >= terms.variable_count:
        return 0.0
    origin = min(max(0.0, lower[column]), upper[column])
    return (
        origin
        if abs(origin) > PARAMETERS.presolve.min_centering_ratio * (upper[column] - lower[column])
        else 0.0
    )


def center_products(
    terms: TermTable, expression: LinearExpression, lower: ColumnBounds, upper: ColumnBounds
) -> LinearExpression:
    """Return `expression` with x y as (x - a)(y - b) + b x + a y - a b, if its terms then cancel.

    a and b are corners of the box `lower`, `upper`. The new coefficients are summed in rational arithmetic.
    """
    origins = {
        column: (pair, shifts)
        for column in terms.deadline.check_each(expression)
        if (pair := get_factors(terms, column))
        and any(shifts := [_select_origin(terms, factor, lower, upper) for factor in pair])
    }
    if not origins:
        return expression
    total = {CONSTANT_COLUMN: Fraction(expression.get(CONSTANT_COLUMN, 0.0))}
    old_magnitude, magnitudes = 0.0, {CONSTANT_COLUMN: 0.0}
    for column, (pair, shifts) in terms.deadline.check_each(origins.items()):
        coefficient = Fraction(expression[column])
        total[CONSTANT_COLUMN] -= coefficient * Fraction(shifts[0]) * Fraction(shifts[1])
        old_magnitude += abs(expression[column] * shifts[0] * shifts[1])
        for factor, other_shift in zip(pair, reversed(shifts), strict=True):
            if other_shift:
                total.setdefault(factor, Fraction(expression.get(factor, 0.0)))
                total[factor] += coefficient * Fraction(other_shift)
                magnitudes[factor] = max(-lower.get(factor, -INF), upper.get(factor, INF))
    new_magnitude = sum(abs(float(value)) * magnitudes[column] for column, value in total.items() if value)
    if not _MIN_CANCELLATION * new_magnitude < old_magnitude < INF:
        return expression
    centered = {
        column: value for column, value in expression.items() if column not in origins and column not in total
    }
    add_scaled(centered, {column: float(value) for column, value in total.items()})
    for column, (pair, shifts) in origins.items():
        left, right = (
            terms.intern_expression({factor: 1.0} | make_constant(-shift))
            for factor, shift in zip(pair, shifts, strict=True)
        )
        add_scaled(centered, {terms.intern_product(left, right): expression[column]})
    return centered
