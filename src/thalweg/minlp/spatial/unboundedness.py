"""Unboundedness proofs, and diagnostics for problems that have no finite dual bound."""

import math
from fractions import Fraction

import numpy as np
from scipy.sparse import csr_array

from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions import univariate
from thalweg.minlp.expressions.data_errors import estimate_data_errors
from thalweg.minlp.expressions.tape import find_dependencies, get_operands
from thalweg.minlp.expressions.terms import SUM, UNIVARIATE
from thalweg.minlp.spatial.context import SearchContext
from thalweg.minlp.subsolvers.exact import solve_exactly
from thalweg.minlp.subsolvers.highs import HighsLpSolver, LpStatus
from thalweg.minlp.subsolvers.linear_program import AT_LOWER, BASIC, LinearProgram, create_linear_program
from thalweg.support.types import Floats

_MAX_USABLE_BOUND = 1e11
_TIGHT_ROW_TOLERANCE = 1e-9  # relative
_NEAR_ZERO_TOLERANCE = 1e-6


def find_unbounded_ray(context: SearchContext) -> str | None:
    """Return the name of the dominant variable of an improving recession ray in `context`, or None.

    The ray involves only variables that are in no nonlinear term. It is rational, so it contains infinitely
    many integral points.
    """
    instance, tape = context.presolved.instance, context.presolved.original_tape
    variable_count, row_count = tape.variable_count, tape.constraint_count
    nonlinear_variables = [
        variable
        for column in range(variable_count, tape.column_count)
        for variable in get_operands(tape, column)
        if variable < variable_count
    ]
    lower, upper = -1.0 * np.isinf(instance.lower), 1.0 * np.isinf(instance.upper)
    lower[nonlinear_variables] = upper[nonlinear_variables] = 0.0
    matrix = csr_array((tape.coefficient, tape.index, tape.row_start), (tape.row_count, tape.column_count))[
        :, :variable_count
    ]
    rows, cost = matrix[:row_count], matrix[[tape.row_count - 1]].toarray()[0] * (lower < upper)
    if not cost.any():
        return None
    lp = create_linear_program(variable_count, row_count + 1, rows.nnz + 1)
    lp.column_count, lp.row_count, lp.basic_count = variable_count, row_count, row_count
    lp.cost[:], lp.lower[:], lp.upper[:] = cost / abs(cost).max(), lower, upper
    row_maxima = np.repeat(abs(rows).max(axis=1).toarray(), np.diff(rows.indptr)) if rows.nnz else 1.0
    lp.row_start[: row_count + 1], lp.index[: rows.nnz] = rows.indptr, rows.indices
    lp.coefficient[: rows.nnz] = np.ldexp(rows.data, -np.frexp(row_maxima)[1])
    lp.row_lower[:row_count] = np.where(tape.row_lower[:row_count] > -INF, 0.0, -INF)
    lp.row_upper[:row_count] = np.where(tape.row_upper[:row_count] < INF, 0.0, INF)
    lp.column_status[:], lp.row_status[:] = AT_LOWER, BASIC
    lp_solver = HighsLpSolver(lp, context.solve_state.deadline)
    for solve in lp_solver.solve, lp_solver.refine:
        if solve() is not LpStatus.OPTIMAL:
            continue
        # A descent within the rounding errors of the data, as along 0.1 + 0.2 - 0.3, proves nothing.
        products = lp.coefficient[: rows.nnz] * np.repeat(lp.dual[:row_count], np.diff(rows.indptr))
        magnitudes = abs(cost) + abs(cost).max() * np.bincount(rows.indices, abs(products), variable_count)
        if ray := _repair_ray(lp, cost, estimate_data_errors(tape)[:variable_count] * magnitudes):
            return instance.column_names[min(ray, key=lambda column: cost[column] * ray[column])]
    return None


def _repair_ray(lp: LinearProgram, cost: Floats, cost_errors: Floats) -> dict[int, Fraction] | None:
    """Return an exact ray near `lp.x` that satisfies the rows of `lp`, or None.

    The ray decreases every cost that is within `cost_errors` of `cost`.
    """
    ray = {column: Fraction(x) for column, x in enumerate(np.clip(lp.x, lp.lower, lp.upper).tolist()) if x}
    rows = []
    for row in range(lp.row_count):
        entries = slice(lp.row_start[row], lp.row_start[row + 1])
        pairs = zip(lp.index[entries].tolist(), lp.coefficient[entries].tolist(), strict=True)
        rows.append({column: Fraction(coefficient) for column, coefficient in pairs if column in ray})

    def compute_change(row: dict[int, Fraction]) -> Fraction:
        return sum((coefficient * ray[column] for column, coefficient in row.items()), Fraction(0))

    tight_rows = [
        row
        for row in rows
        if abs(compute_change(row))
        <= _TIGHT_ROW_TOLERANCE * sum(abs(coefficient * ray[column]) for column, coefficient in row.items())
    ]
    is_basic = (lp.lower < lp.x) & (lp.x < lp.upper)
    changes = solve_exactly(
        [(row, -compute_change(row)) for row in tight_rows],
        lambda column: 1.0 if is_basic[column] else _TIGHT_ROW_TOLERANCE,
    )
    for column, change in (changes or {}).items():
        ray[column] += change
    satisfies_bounds = all(
        (lp.lower[column] < 0 or x >= 0) and (lp.upper[column] > 0 or x <= 0) for column, x in ray.items()
    )
    satisfies_rows = all(
        (lp.row_lower[index] < 0 or change >= 0) and (lp.row_upper[index] > 0 or change <= 0)
        for index, change in enumerate(map(compute_change, rows))
    )
    change_error = sum(cost_errors[column] * abs(float(x)) for column, x in ray.items())
    is_descent = compute_change({column: Fraction(cost[column]) for column in ray}) < -float(change_error)
    return ray if satisfies_bounds and satisfies_rows and is_descent else None


def diagnose_missing_bound(context: SearchContext, lower: Floats, upper: Floats) -> str:
    """Return a message on why the box from `lower` to `upper` may have no finite dual bound, or ""."""
    tape, names = context.presolved.relaxed_tape, context.presolved.instance.column_names
    is_huge = (np.maximum(abs(lower), abs(upper)) > _MAX_USABLE_BOUND) & (
        context.presolved.convexity.is_column_used > 0
    )
    # Nonconvex terms are the likeliest cause, then convex terms, then linear variables.
    groups = is_huge & (context.presolved.convexity.nonconvex_sides > 0), is_huge & (tape.kind > SUM), is_huge
    candidates = find_dependencies(
        tape, next((np.flatnonzero(group).tolist() for group in groups if group.any()), [])
    )
    for column in candidates:
        if column < tape.variable_count and is_huge[column]:
            instance = context.presolved.instance
            declared_lower = instance.lower[column] if lower[column] < -_MAX_USABLE_BOUND else 0.0
            declared_upper = instance.upper[column] if upper[column] > _MAX_USABLE_BOUND else 0.0
            sides = " or ".join(
                side
                for side, bound in (("lower", -declared_lower), ("upper", declared_upper))
                if bound == INF
            )
            hint = "Set one, or add a constraint that implies one."
            name = names[column]
            if not sides:
                return (
                    f"The bounds of '{name}' exceed {_MAX_USABLE_BOUND:g} in magnitude, which is too large "
                    "to branch on. Shift or rescale it, or narrow its range."
                )
            return f"'{name}' has no {sides} bound. {hint}"
    for column in candidates:
        if is_huge[column] and (
            variables := [
                variable for variable in find_dependencies(tape, [column]) if variable < tape.variable_count
            ]
        ):
            name, operand = names[variables[0]], tape.left[column]
            is_near_zero = (
                tape.kind[column] == UNIVARIATE
                and lower[operand] < _NEAR_ZERO_TOLERANCE
                and upper[operand] > -_NEAR_ZERO_TOLERANCE
            )
            if is_near_zero and math.isinf(
                univariate.evaluate_value(tape.univariates, tape.right[column], 0.0)
            ):
                return (
                    f"A divisor or a logarithm's argument that depends on '{name}' can be zero. "
                    "Bound it away from zero."
                )
            return f"A term that depends on '{name}' is too large to bound. Narrow its range or rescale it."
    return ""
