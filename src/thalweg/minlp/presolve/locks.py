"""Row locks: the sides of each row that can be active."""

from collections import Counter
from dataclasses import replace

from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.terms import (
    BOTH,
    CONSTANT_COLUMN,
    DOWN,
    UP,
    LinearExpression,
    LinearRow,
    add_scaled,
    get_columns,
    make_constant,
    orient_locks,
    scale_expression,
)
from thalweg.minlp.presolve.lowering import LoweredProblem
from thalweg.minlp.presolve.quadratics import get_nonlinear_columns

ColumnBounds = dict[int, float]


def compute_activity_bounds(
    expression: LinearExpression, lower: ColumnBounds, upper: ColumnBounds
) -> tuple[float, float]:
    """Return the minimum and maximum of `expression` between `lower` and `upper`."""
    minimum = maximum = expression.get(CONSTANT_COLUMN, 0.0)
    for column, coefficient in expression.items():
        if column != CONSTANT_COLUMN:
            minimum += coefficient * (lower if coefficient > 0 else upper)[column]
            maximum += coefficient * (upper if coefficient > 0 else lower)[column]
    return minimum, maximum


def assign_row_locks(
    problem: LoweredProblem,
    lower: ColumnBounds,
    upper: ColumnBounds,
    declared_bounds: tuple[ColumnBounds, ColumnBounds],
) -> list[LinearRow]:
    """Return the rows of `problem` with their locks, given the columns' bounds `lower` and `upper`.

    An equation that only defines a variable, as in `cost = f(x)`, is active only on the side that opposes
    that variable's locks. `declared_bounds` are the variables' own bounds, which can add locks.
    """
    terms = problem.terms
    rows = []
    for row in terms.deadline.check_each(problem.rows):
        minimum, maximum = compute_activity_bounds(row.expression, lower, upper)
        rows.append(replace(row, locks=DOWN * (not maximum <= row.upper) + UP * (not minimum >= row.lower)))
    operands = {
        operand
        for column in lower
        if column >= terms.variable_count
        for operand in terms.get_operands(column)
    }
    equation_counts = Counter(
        column for row in problem.rows if row.lower == row.upper for column in row.expression
    )
    column_locks: dict[int, int] = {}
    for row in terms.deadline.check_each((*problem.rows, LinearRow(problem.objective, -INF, 0.0))):
        if row.lower != row.upper:
            sides = DOWN * (row.upper < INF) + UP * (row.lower > -INF)
            for column, coefficient in row.expression.items():
                column_locks[column] = column_locks.get(column, 0) | orient_locks(sides, coefficient)
    for row in rows:
        if row.lower != row.upper or not get_nonlinear_columns(terms, row.expression):
            continue
        for variable in terms.deadline.check_each(get_columns(row.expression)):
            if (
                variable < terms.variable_count
                and equation_counts[variable] == 1
                and not terms.is_integer[variable]
                and variable not in operands
            ):
                definition = scale_expression(
                    add_scaled(make_constant(-row.lower), row.expression), -1 / row.expression[variable]
                )
                del definition[variable]
                minimum, maximum = compute_activity_bounds(definition, lower, upper)
                locks = (
                    column_locks.get(variable, 0)
                    | UP * (not minimum >= declared_bounds[0][variable])
                    | DOWN * (not maximum <= declared_bounds[1][variable])
                )
                if locks != BOTH:
                    row.locks = orient_locks(locks, -row.expression[variable])
                    break
    return rows
