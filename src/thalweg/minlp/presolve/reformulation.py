"""Reformulation: rewrite and add rows, so that the same feasible set has a tighter relaxation."""

import math
from dataclasses import replace

import numpy as np

from thalweg.graph.functions import exp, log
from thalweg.minlp.core.tolerances import FUNCTION_ROUNDING_ERROR, INF, MAX_DERIVED_BOUND
from thalweg.minlp.expressions.terms import (
    BOTH,
    CONSTANT_COLUMN,
    DOWN,
    LOG,
    PRODUCT,
    UNIVARIATE,
    UP,
    LinearExpression,
    LinearRow,
    TermTable,
    add_scaled,
    get_columns,
    orient_locks,
)
from thalweg.minlp.presolve import implied_rows, quadratics
from thalweg.minlp.presolve.centering import center_products
from thalweg.minlp.presolve.cones import ConeRewriter
from thalweg.minlp.presolve.convex_structures import extract_monomial
from thalweg.minlp.presolve.locks import ColumnBounds, assign_row_locks
from thalweg.minlp.presolve.lowering import LoweredProblem
from thalweg.minlp.presolve.quadratics import get_nonlinear_columns


def reformulate(
    problem: LoweredProblem,
    lower: ColumnBounds,
    upper: ColumnBounds,
    declared_bounds: tuple[ColumnBounds, ColumnBounds],
) -> LoweredProblem:
    """Return an equivalent of `problem` with a tighter relaxation.

    `lower` and `upper` are the column bounds that follow from the variables' bounds alone, and
    `declared_bounds` are the user's.
    """
    terms = problem.terms
    rows = [
        *assign_row_locks(problem, lower, upper, declared_bounds),
        LinearRow(problem.objective, -INF, INF, DOWN),
    ]
    linear_rows = [row for row in rows[:-1] if not get_nonlinear_columns(terms, row.expression)]
    rows = [row for row in rows[:-1] if get_nonlinear_columns(terms, row.expression)] + rows[-1:]
    rows[:-1] = [
        _invert_monotone_row(terms, row, lower) or _apply_log_transform(terms, row, lower) or row
        for row in rows[:-1]
    ]
    rows = [replace(row, expression=_apply_exponential_transform(terms, row, lower)) for row in rows]
    shifted_squares = quadratics.find_shared_shifted_squares(
        terms, [row.expression for row in rows], lower, upper
    )
    expanded = [
        replace(row, expression=quadratics.expand_products(terms, row.expression, shifted_squares))
        for row in rows
    ]
    # Interval propagation is tighter through the factors than through their expansion.
    factored = [
        replace(old_row, locks=0, is_implied=True)
        for old_row, new_row in zip(rows[:-1], expanded, strict=False)
        if old_row.expression.keys() != new_row.expression.keys()
    ]
    centered = [
        replace(row, expression=center_products(terms, row.expression, lower, upper)) for row in expanded
    ]
    cones = ConeRewriter(terms, linear_rows, lower, upper)
    *rows, objective = _convexify_rows(terms, centered, cones)
    rows = linear_rows + rows
    rows += implied_rows.build_quotient_rows(terms, rows, objective.expression)
    rows += implied_rows.build_rlt_equations(terms, rows, objective.expression)
    rows += implied_rows.disaggregate_norms(terms, rows, objective.expression)
    return LoweredProblem(terms, rows + factored + cones.propagation_rows, objective.expression)


def _invert_monotone_row(terms: TermTable, row: LinearRow, lower: ColumnBounds) -> LinearRow | None:
    """Rewrite a bound on the root or the logarithm of a nonlinear sum as a bound on that sum."""
    columns = get_columns(row.expression)
    if len(columns) != 1 or terms[columns[0]].kind != UNIVARIATE:
        return None
    _, operand, function = terms[columns[0]]
    if terms.is_affine(operand) or lower[operand] < 0 or not (function == LOG or 0 < function.exponent < 1):
        return None
    coefficient = row.expression[columns[0]]
    sides = np.sort(
        (np.array([row.lower, row.upper]) - row.expression.get(CONSTANT_COLUMN, 0.0)) / coefficient
    )
    low, high = np.exp(sides) if function == LOG else np.sign(sides) * abs(sides) ** (1 / function.exponent)
    low, high = low - FUNCTION_ROUNDING_ERROR * abs(low), high + FUNCTION_ROUNDING_ERROR * abs(high)
    if not low < MAX_DERIVED_BOUND:
        return None
    return LinearRow(
        terms.get_expression(operand),
        float(low) if low > 0 else -INF,
        float(high),
        orient_locks(row.locks, coefficient),
    )


def _apply_log_transform(terms: TermTable, row: LinearRow, lower: ColumnBounds) -> LinearRow | None:
    """Take logarithms of a bound on one monomial, if that makes it convex and separable."""
    columns = get_nonlinear_columns(terms, row.expression)
    if len(columns) != 1 or columns != get_columns(row.expression) or row.locks not in (DOWN, UP):
        return None
    powers, coefficient = extract_monomial(terms, lower, columns[0]), row.expression[columns[0]]
    limit = (
        (row.upper if row.locks == DOWN else row.lower) - row.expression.get(CONSTANT_COLUMN, 0.0)
    ) / coefficient
    locks = orient_locks(row.locks, coefficient)
    if (
        len(powers) < 2
        or limit <= 0
        or any(lower[base] <= 0 or orient_locks(locks, exponent) != UP for base, exponent in powers.items())
    ):
        return None
    sides = (-INF, math.log(limit)) if locks == DOWN else (math.log(limit), INF)
    return LinearRow(_build_log_monomial(terms, powers), *sides, locks)


def _apply_exponential_transform(terms: TermTable, row: LinearRow, lower: ColumnBounds) -> LinearExpression:
    """Rewrite long products of negative powers as exp(sum(p log x)), so each factor gets its own tangents."""
    expression: LinearExpression = {}
    for column, coefficient in terms.deadline.check_each(row.expression.items()):
        is_candidate = (
            column in lower and terms[column].kind == PRODUCT and orient_locks(row.locks, coefficient) == DOWN
        )
        powers = extract_monomial(terms, lower, column) if is_candidate else {}
        if len(powers) > 2 and all(exponent < 0 < lower[base] for base, exponent in powers.items()):
            add_scaled(
                expression, terms.apply_univariate(exp, _build_log_monomial(terms, powers)), coefficient
            )
        else:
            add_scaled(expression, {column: coefficient})
    return expression


def _build_log_monomial(terms: TermTable, powers: LinearExpression) -> LinearExpression:
    expression: LinearExpression = {}
    for base, exponent in powers.items():
        add_scaled(expression, terms.apply_univariate(log, {base: 1.0}), exponent)
    return expression


def _convexify_row(terms: TermTable, row: LinearRow, cones: ConeRewriter) -> LinearRow | None:
    terms.deadline.check()
    if not row.locks:
        return None
    if squares := quadratics.rewrite_convex_blocks(terms, row.expression, row.locks):
        return replace(row, expression=squares)
    return cones.rewrite_row(row) if row.lower > -INF or row.upper < INF else None


def _convexify_rows(terms: TermTable, rows: list[LinearRow], cones: ConeRewriter) -> list[LinearRow]:
    """Return `rows` rewritten to expose their convexity. The objective is, and stays, the last."""
    convexified = {
        index: new_row for index, row in enumerate(rows) if (new_row := _convexify_row(terms, row, cones))
    }
    other_columns = {
        column for index, row in enumerate(rows) if index not in convexified for column in row.expression
    }
    implied = []
    for index, new_row in convexified.items():
        old_row = rows[index]
        if old_row.locks == BOTH:
            implied.append(replace(new_row, is_implied=True))
            continue
        rows[index] = new_row
        removed_columns = set(get_nonlinear_columns(terms, old_row.expression)) - new_row.expression.keys()
        # The old row links the removed products, which other rows still use, to the convex form.
        if 2 * len(removed_columns & other_columns) > len(removed_columns):
            linking_row = LinearRow(
                add_scaled(dict(old_row.expression), new_row.expression, -1.0), 0.0, 0.0, old_row.locks
            )
            implied.append(replace(linking_row if index == len(rows) - 1 else old_row, is_implied=True))
    return [
        replace(row, expression=quadratics.reduce_square_count(terms, row.expression))
        for row in implied + rows
    ]
