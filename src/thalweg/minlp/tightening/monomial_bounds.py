"""Bounds for unbounded variables from an LP over the logarithms of the columns' magnitudes.

Products and powers are linear in those logarithms. So from `x * y <= 7` and `x**2 * y >= 13` the LP derives
`y <= 49 / 13`, which interval propagation cannot, since it sees each product alone.

A point with zeros is the limit of points that satisfy the LP, because only columns that are bounded away from
zero get a lower bound or enter an inequality.
"""

import math
from collections.abc import Iterator

import numpy as np

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import FAR_BOUND, INF, MAX_DERIVED_BOUND
from thalweg.minlp.expressions.fbbt import Domain, intersect_bounds
from thalweg.minlp.expressions.terms import EXP, PRODUCT, UNIVARIATE
from thalweg.minlp.expressions.univariate import POWER
from thalweg.minlp.subsolvers.highs import HighsLpSolver, LpStatus
from thalweg.minlp.subsolvers.linear_program import (
    AT_LOWER,
    AT_UPPER,
    AT_ZERO,
    BASIC,
    LinearProgram,
    create_linear_program,
)
from thalweg.minlp.subsolvers.safe_bound import compute_safe_bound
from thalweg.support.types import Floats

_LOG_MARGIN = 0.01  # exceeds the rounding errors and the feasibility tolerance by far
_EXP_DEGREE = 32.0  # exp(x) >= (e * x / k) ** k for all x >= 0, with this k

LogRow = tuple[dict[int, float], float, float]
"""Coefficients by column, and the lower and upper side."""


def bound_by_monomials(box: Domain, deadline: Deadline) -> bool:
    """Tighten the wide variables of `box`, checking `deadline`. Return False if `box` is empty.

    The objective counts as a row if `box` has a cutoff.
    """
    tape = box.tape
    min_magnitudes = np.maximum(0.0, np.maximum(box.lower, -box.upper))
    max_magnitudes = np.maximum(-box.lower, box.upper)
    rows = [*_build_term_rows(box), *_build_dominance_rows(box, deadline)]
    used_columns = {column for coefficients, _, _ in rows for column in coefficients}
    variables = sorted(c for c in used_columns if c < tape.variable_count and max_magnitudes[c] > FAR_BOUND)
    if not variables or tape.allows_poles:
        return True
    lp = _create_log_program(rows, min_magnitudes, max_magnitudes)
    solver = HighsLpSolver(lp, deadline)
    if solver.solve() is LpStatus.INFEASIBLE:
        return not compute_safe_bound(lp, with_cost=False) > 0.0
    for variable in variables[: PARAMETERS.tree.max_monomial_bound_solves]:
        lp.cost[:] = 0.0
        lp.cost[variable] = -1.0
        if solver.resolve_with_new_cost() is LpStatus.OPTIMAL:
            log_radius = _LOG_MARGIN - compute_safe_bound(lp)
            if log_radius < math.log(MAX_DERIVED_BOUND):
                radius = math.exp(max(log_radius, 0.0))
                radius = math.floor(radius) if tape.is_integer[variable] else radius
                intersect_bounds(box, variable, -float(radius), float(radius))
    return not box.is_empty


def _build_term_rows(box: Domain) -> Iterator[LogRow]:
    tape, table = box.tape, box.tape.univariates
    for term in range(tape.variable_count, tape.column_count):
        left, right = int(tape.left[term]), int(tape.right[term])
        if tape.kind[term] == PRODUCT:
            yield {term: 1.0, left: -1.0} | {right: -2.0 if left == right else -1.0}, 0.0, 0.0
        elif tape.kind[term] == UNIVARIATE and table.op[right] == POWER:
            yield {term: 1.0, left: -float(table.exponent[right])}, 0.0, 0.0
        elif tape.kind[term] == UNIVARIATE and table.op[right] == EXP.op and box.lower[left] > 0.0:
            constant = _EXP_DEGREE * (1.0 - math.log(_EXP_DEGREE)) - _LOG_MARGIN
            yield {term: 1.0, left: -_EXP_DEGREE}, constant, INF


def _build_dominance_rows(box: Domain, deadline: Deadline) -> Iterator[LogRow]:
    """Yield `|a| <= factor * |b|` for each row in which only b can offset the positive summand a."""
    tape = box.tape
    for row in deadline.check_each(range(tape.row_count)):
        entries = slice(tape.row_start[row], tape.row_start[row + 1])
        columns = tape.index[entries]
        upper = tape.row_upper[row] if row < tape.row_count - 1 else box.cutoff - tape.objective_offset
        for sign, side in (1.0, upper), (-1.0, -tape.row_lower[row]):
            coefficients = sign * tape.coefficient[entries]
            minima = coefficients * np.where(coefficients > 0, box.lower[columns], box.upper[columns])
            if side == INF or np.count_nonzero(minima == -INF) != 1:
                continue
            dominant = int(minima.argmin())
            # Other positive summands are dropped, so that no rounding error arises from cancellation.
            slack = max(side, 0.0) - minima[(minima > -INF) & (minima < 0.0)].sum() + tape.row_allowance[row]
            for entry in np.flatnonzero(minima > 2.0 * slack + tape.feasibility_tolerance).tolist():
                log_factor = math.log(2.0 * abs(coefficients[dominant] / coefficients[entry]))
                yield {int(columns[entry]): 1.0, int(columns[dominant]): -1.0}, -INF, log_factor + _LOG_MARGIN


def _create_log_program(rows: list[LogRow], min_magnitudes: Floats, max_magnitudes: Floats) -> LinearProgram:
    """Return the LP with `rows`, no cost, and the logarithms of the magnitudes' ranges as bounds."""
    entry_offsets = np.cumsum([0] + [len(coefficients) for coefficients, _, _ in rows])
    lp = create_linear_program(len(min_magnitudes), len(rows), int(entry_offsets[-1]))
    lp.column_count, lp.row_count, lp.basic_count = len(min_magnitudes), len(rows), len(rows)
    with np.errstate(divide="ignore"):
        lp.lower[:] = np.log(min_magnitudes) - _LOG_MARGIN
        lp.upper[:] = np.where(max_magnitudes > 0.0, np.log(max_magnitudes) + _LOG_MARGIN, 0.0)
    lp.row_start[:] = entry_offsets
    lp.index[:] = [column for coefficients, _, _ in rows for column in coefficients]
    lp.coefficient[:] = [value for coefficients, _, _ in rows for value in coefficients.values()]
    lp.row_lower[:], lp.row_upper[:] = [row[1] for row in rows], [row[2] for row in rows]
    lp.column_status[:] = np.where(lp.lower > -INF, AT_LOWER, np.where(lp.upper < INF, AT_UPPER, AT_ZERO))
    lp.row_status[:] = BASIC
    return lp
