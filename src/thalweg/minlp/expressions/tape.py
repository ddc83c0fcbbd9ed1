"""The tape: a lowered problem as flat arrays that kernels read, and its evaluation at a point."""

import math
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.codegen.numba_kernel.struct import Struct
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions import univariate
from thalweg.minlp.expressions.terms import (
    CONSTANT_COLUMN,
    MAXIMUM,
    PRODUCT,
    SUM,
    UNIVARIATE,
    VARIABLE,
    LinearExpression,
    LinearRow,
    TermTable,
)
from thalweg.minlp.expressions.univariate import UnivariateFunction, UnivariateTable
from thalweg.support.types import Floats, Ints


class Tape(Struct):
    """Columns in topological order, and linear rows over them in CSR format.

    The rows are the constraints, then one per sum, then the objective. The `left` of a sum is its row, whose
    last entry is the sum itself with coefficient -1. The `right` of a univariate term is the function's index
    in `univariates`.
    """

    variable_count: int
    column_count: int
    kind: Ints
    left: Ints
    right: Ints
    is_integer: Ints
    univariates: UnivariateTable

    constraint_count: int
    row_count: int
    row_start: Ints
    index: Ints
    coefficient: Floats
    row_lower: Floats
    row_upper: Floats
    row_scale: Floats
    """The largest coefficient of a continuous column in each row, or zero if it has none."""
    row_allowance: Floats
    """Each row's additional tolerance for the constants and fixed variables folded into its sides."""
    feasibility_tolerance: float
    width: Floats
    """The declared range of each variable."""
    allows_poles: int
    """Whether a univariate term at a pole counts as defined, as the logarithm in 0 ** y must."""
    objective_offset: float
    """The objective's constant."""

    # For each column, the items to propagate when its bounds change: a row, or `row_count` plus a term's
    # column.
    dependent_start: Ints
    dependent: Ints


def collect_used_columns(terms: TermTable, expressions: Iterable[LinearExpression]) -> list[int]:
    """Return all variables and the columns of `terms` that `expressions` depend on, sorted."""
    used = set(range(terms.variable_count)).union(*expressions)
    used.discard(CONSTANT_COLUMN)
    for column in terms.deadline.check_each(range(len(terms.definitions) - 1, terms.variable_count - 1, -1)):
        if column in used:
            used.update(terms.get_operands(column))
    return sorted(used)


def build_tape(
    terms: TermTable, constraints: Sequence[LinearRow], objective: LinearExpression
) -> tuple[Tape, list[int]]:
    """Return the tape of `constraints` and `objective`, and the column in `terms` of each tape column."""
    used_columns = collect_used_columns(terms, [objective, *(row.expression for row in constraints)])
    tape_column = np.full(len(terms.definitions) + 1, CONSTANT_COLUMN)
    tape_column[used_columns] = range(len(used_columns))
    tape_column_list = tape_column.tolist()
    rows = list(constraints)
    function_indices: dict[UnivariateFunction, int] = {}
    definitions = []
    for column in terms.deadline.check_each(used_columns):
        kind, left, right = terms[column]
        if kind == SUM:
            definitions.append((kind, len(rows), -1))
            rows.append(LinearRow({**dict(left), column: -1.0}, 0.0, 0.0))
        elif kind == UNIVARIATE:
            definitions.append(
                (kind, tape_column_list[left], function_indices.setdefault(right, len(function_indices)))
            )
        else:
            definitions.append(
                (kind, -1, -1)
                if kind == VARIABLE
                else (kind, tape_column_list[left], tape_column_list[right])
            )
    rows.append(LinearRow(objective, -INF, INF))

    index = tape_column[
        np.fromiter(chain.from_iterable(row.expression for row in terms.deadline.check_each(rows)), np.int64)
    ]
    coefficients = np.fromiter(chain.from_iterable(row.expression.values() for row in rows), float)
    entry_rows = np.repeat(np.arange(len(rows)), [len(row.expression) for row in rows])[
        index != CONSTANT_COLUMN
    ]
    index, coefficients = index[index != CONSTANT_COLUMN], coefficients[index != CONSTANT_COLUMN]
    tape = assemble_tape(
        definitions=np.array(definitions, np.int64).reshape(-1, 3),
        is_integer=np.array(terms.is_integer, np.int64)[used_columns],
        functions=list(function_indices),
        constraint_count=len(constraints),
        entries=(entry_rows, index, coefficients),
        sides=np.array([(row.lower, row.upper) for row in rows]).T,
        constants=np.array([row.expression.get(CONSTANT_COLUMN, 0.0) for row in rows]),
        row_allowance=np.array([row.allowance for row in rows]),
        feasibility_tolerance=terms.feasibility_tolerance,
        width=np.array(terms.widths, float),
        allows_poles=bool(terms.variable_exponent_bases),
    )
    return tape, used_columns


def assemble_tape(
    *,
    definitions: Ints,
    is_integer: Ints,
    functions: list[UnivariateFunction],
    constraint_count: int,
    entries: tuple[Ints, Ints, Floats],
    sides: Floats,
    constants: Floats,
    row_allowance: Floats,
    feasibility_tolerance: float,
    width: Floats,
    allows_poles: bool,
) -> Tape:
    """Return the tape whose columns have the (kind, left, right) `definitions` and use `functions`.

    `entries` holds the rows, columns and coefficients of the matrix, sorted by row. Each row adds its entry
    of `constants`, and lies between its two `sides`. The other parameters are fields of `Tape`.
    """
    kinds, lefts, rights = definitions.T.copy()
    entry_rows, index, coefficients = entries
    row_count, column_count = len(constants), len(kinds)
    row_scale = np.zeros(row_count)
    np.maximum.at(row_scale, entry_rows, abs(coefficients) * (is_integer[index] == 0))

    nonlinear_terms = np.flatnonzero(kinds > SUM)
    two_operand_terms = nonlinear_terms[kinds[nonlinear_terms] != UNIVARIATE]
    operands = np.concatenate([index, nonlinear_terms, lefts[nonlinear_terms], rights[two_operand_terms]])
    dependents = np.concatenate(
        [entry_rows, row_count + np.concatenate([nonlinear_terms, nonlinear_terms, two_operand_terms])]
    )
    return Tape(
        variable_count=len(width),
        column_count=column_count,
        kind=kinds,
        left=lefts,
        right=rights,
        is_integer=is_integer,
        univariates=univariate.build_univariate_table(functions),
        constraint_count=constraint_count,
        row_count=row_count,
        row_start=compute_group_offsets(entry_rows, row_count),
        index=index,
        coefficient=coefficients,
        row_lower=sides[0] - constants,
        row_upper=sides[1] - constants,
        row_scale=row_scale,
        row_allowance=row_allowance,
        feasibility_tolerance=feasibility_tolerance,
        width=width,
        allows_poles=allows_poles,
        objective_offset=constants[-1],
        dependent_start=compute_group_offsets(operands, column_count),
        dependent=dependents[np.argsort(operands, kind="stable")],
    )


def compute_group_offsets(groups: Ints, group_count: int) -> Ints:
    """Return the `group_count` + 1 CSR offsets for entries that belong to `groups`, once sorted by group."""
    return np.concatenate([[0], np.cumsum(np.bincount(groups, minlength=group_count))]).astype(np.int64)


def get_operands(tape: Tape, column: int) -> list[int]:
    """Return the columns that the term `column` reads."""
    left = int(tape.left[column])
    if tape.kind[column] == SUM:
        return [int(operand) for operand in tape.index[tape.row_start[left] : tape.row_start[left + 1] - 1]]
    return [left] if tape.kind[column] == UNIVARIATE else [left, int(tape.right[column])]


def find_dependencies(tape: Tape, columns: list[int]) -> list[int]:
    """Return `columns` and all the columns that they depend on, in order."""
    dependencies = set(columns)
    for column in range(max(columns, default=0), tape.variable_count - 1, -1):
        if column in dependencies:
            dependencies.update(get_operands(tape, column))
    return sorted(dependencies)


def compute_activity(tape: Tape, row: int, x: Floats) -> float:
    """Return the activity of `row` of `tape` at the column values `x`."""
    total = 0.0
    for entry in range(tape.row_start[row], tape.row_start[row + 1]):
        total += tape.coefficient[entry] * x[tape.index[entry]]
    return total


def evaluate_term(tape: Tape, column: int, x: Floats) -> float:
    """Return the exact value of term `column` of `tape`, given its operands' values in `x`."""
    kind, left, right = tape.kind[column], tape.left[column], tape.right[column]
    if kind == PRODUCT:
        return float(x[left] * x[right])
    if kind == UNIVARIATE:
        return univariate.evaluate_value(tape.univariates, right, x[left])
    if kind == MAXIMUM:
        return float(np.maximum(x[left], x[right]))
    total: float = 0.0 - tape.row_lower[left]
    for entry in range(tape.row_start[left], tape.row_start[left + 1] - 1):
        total += tape.coefficient[entry] * x[tape.index[entry]]
    return total


class TapePoint(Struct):
    """The caller sets the variables in `x`, and `evaluate_tape` computes the rest."""

    x: Floats
    activities: Floats
    objective: float = 0.0
    is_defined: int = 0


def create_tape_point(tape: Tape) -> TapePoint:
    """Return a point of zeros for `tape`."""
    return TapePoint(x=np.zeros(tape.column_count), activities=np.zeros(tape.row_count))


@kernel
def evaluate_tape(tape: Tape, point: TapePoint) -> None:
    """Compute the terms, activities and objective of `point` on `tape`, and whether all are defined."""
    is_defined = True
    for column in range(tape.variable_count, tape.column_count):
        point.x[column] = evaluate_term(tape, column, point.x)
        if (
            math.isinf(point.x[column])
            and tape.kind[column] == UNIVARIATE
            and point.x[tape.left[column]] == 0.0
            and not tape.allows_poles
        ):
            is_defined = False
    for row in range(tape.row_count):
        point.activities[row] = total = compute_activity(tape, row, point.x)
        if not math.isfinite(total) and (row < tape.constraint_count or row == tape.row_count - 1):
            is_defined = False
    point.objective = point.activities[tape.row_count - 1] + tape.objective_offset
    point.is_defined = is_defined
