"""The feasibility check of a point against the original problem instance.

Integers are rounded and substituted first. A constraint's violation, less its rounding error, is then divided
by the constraint's scale: the summed magnitude of its continuous terms at the point, but at most one.
Constants and integer terms do not contribute to that scale. So it depends neither on the arrangement of a
constraint nor on a big-M coefficient, and a constraint in integers alone must hold exactly.
"""

from __future__ import annotations

from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from thalweg.graph import Expr
from thalweg.minlp.core.disjunctions import compute_sos_excess, select_row_sides
from thalweg.minlp.core.error_analysis import (
    ValueEstimate,
    compute_rounding_error,
    compute_summation_error,
    convert_to_integers,
    estimate_values,
    evaluate_in_integers,
)
from thalweg.minlp.core.tolerances import (
    FEASIBILITY_TOLERANCE,
    INF,
    MIN_VARIABLE_SCALE,
    POINT_ROUNDING,
)
from thalweg.support.types import Bools, Floats

if TYPE_CHECKING:
    from thalweg.minlp.core.instance import ProblemInstance

_MAX_SCALED_VIOLATION = 1e300  # infinity is reserved for points outside a domain


class FeasibilityViolation(NamedTuple):
    """The infeasibility of a point. All three measures are infinite if an expression is undefined there."""

    scaled: float
    """The largest violation relative to its scale. This is what `feasibility_tolerance` limits."""
    absolute: float
    """The largest violation in the user's own units."""
    relative: float
    """The largest violation divided by max(1, magnitude of its terms). Other solvers use such a tolerance, so
    their points are checked against this measure.
    """
    constraint: str
    """Names the requirement with the largest scaled violation."""


def compute_violation(instance: ProblemInstance, point: Floats) -> FeasibilityViolation:
    """Return the largest violation by `point` of a bound, an integrality or a constraint of `instance`."""
    if not np.isfinite(point).all():
        return FeasibilityViolation(
            INF, INF, INF, f"a finite value of {instance.column_names[int(np.argmin(np.isfinite(point)))]}"
        )
    columns = _estimate_columns(instance, point)
    rows = _measure_rows(_select_complementary_sides(instance, columns), columns)
    sos_excess = compute_sos_excess(instance.special_ordered_sets, columns.value)
    sets = sos_excess, sos_excess + MIN_VARIABLE_SCALE, 0.0 * sos_excess
    if not np.isfinite(instance.evaluate([instance.objective], columns.value)[0]):
        return FeasibilityViolation(INF, INF, INF, "the domain of the objective")
    bound_excess = np.maximum(instance.lower - columns.value, columns.value - instance.upper)
    ones = np.ones(len(point))
    bounds = bound_excess, np.where(instance.is_integer, 1.0, columns.sensitivity), columns.error
    integralities = abs(point - columns.value), ones, 0.0 * ones
    excess, scales, errors = np.concatenate(
        [[[0.0], [1.0], [0.0]], bounds, integralities, rows, sets], axis=1
    )
    scaled = _scale_excess(excess, np.minimum(scales, 1.0), errors)
    relative = _scale_excess(excess, np.maximum(scales, 1.0), errors)
    requirement = _describe_requirement(instance, int(scaled.argmax()))
    return FeasibilityViolation(float(scaled.max()), float(excess.max()), float(relative.max()), requirement)


def compute_row_violations(instance: ProblemInstance, point: Floats) -> Floats:
    """Return the scaled violation of each constraint of `instance` by the finite `point`."""
    excess, scales, errors = _measure_rows(instance, _estimate_columns(instance, point))
    return _scale_excess(excess, np.minimum(scales, 1.0), errors)


def _estimate_columns(instance: ProblemInstance, point: Floats) -> ValueEstimate:
    widths, is_continuous = instance.upper - instance.lower, ~instance.is_integer
    scales = np.minimum(abs(point) + MIN_VARIABLE_SCALE, np.where(widths > 0, widths, INF))
    rounded = np.where(is_continuous, point, point.round())
    return ValueEstimate(rounded, scales * is_continuous, POINT_ROUNDING * abs(point) * is_continuous)


def _select_complementary_sides(instance: ProblemInstance, columns: ValueEstimate) -> ProblemInstance:
    if not instance.complementarities:
        return instance
    tolerances = FEASIBILITY_TOLERANCE * np.minimum(columns.sensitivity, 1.0) + columns.error
    row_lower, row_upper = select_row_sides(
        instance.complementarities, columns.value, tolerances, instance.row_lower, instance.row_upper
    )
    return replace(instance, row_lower=row_lower, row_upper=row_upper)


def _measure_rows(instance: ProblemInstance, columns: ValueEstimate) -> tuple[Floats, Floats, Floats]:
    with np.errstate(all="ignore"):
        excess, *bounds = estimate_rows(instance, columns)
        scales, errors = np.nan_to_num(bounds, posinf=0.0)
        _correct_integer_rows(instance, columns.value, excess, errors, scales == 0)
    return excess, scales, errors


def _scale_excess(excess: Floats, scales: Floats, errors: Floats) -> Floats:
    with np.errstate(all="ignore"):
        scaled = np.where(excess > errors, np.minimum((excess - errors) / scales, _MAX_SCALED_VIOLATION), 0.0)
    return np.where(excess == INF, INF, scaled)


def _describe_requirement(instance: ProblemInstance, index: int) -> str:
    """Describe entry `index` of the concatenation of: a dummy entry, bounds, integralities, rows and SOS."""
    groups = (
        ("the bounds of", instance.column_names),
        ("the integrality of", instance.column_names),
        ("constraint", instance.row_names),
        ("the special ordered set", [ordered_set.name for ordered_set in instance.special_ordered_sets]),
    )
    for label, names in groups:
        if 0 < index <= len(names):
            return f"{label} {names[index - 1]}"
        index -= len(names)
    return "nothing"


def estimate_rows(instance: ProblemInstance, columns: ValueEstimate) -> tuple[Floats, Floats, Floats]:
    """Return the excess over its sides, sensitivity and rounding error of each row of `instance`.

    `columns` holds the point. The excess is negative for a row with slack, and infinite for an undefined row.
    """
    variables = {
        variable: ValueEstimate(*(_get_block(part, first_column, variable) for part in columns))
        for variable, first_column in instance.first_columns.items()
    }
    bodies = estimate_values([body for _, body in instance.nonlinear_blocks], variables)
    nonlinear = np.zeros((3, instance.row_count))
    for (first_column, body), estimate in zip(instance.nonlinear_blocks, bodies, strict=True):
        if body.shape:
            nonlinear[:, first_column : first_column + body.size] = [
                np.broadcast_to(part, body.shape).ravel() for part in estimate
            ]
        else:
            nonlinear[:, first_column] = estimate

    matrix, magnitudes = instance.linear, abs(instance.linear)
    integer_values = columns.value * instance.is_integer
    integer_part, integer_size = matrix @ integer_values, magnitudes @ abs(integer_values)
    continuous_part = matrix @ (columns.value - integer_values) + nonlinear[0]
    coefficient_errors = magnitudes.copy()
    coefficient_errors.data = compute_rounding_error(magnitudes.data)
    error = compute_summation_error(
        integer_size, np.diff(matrix.indptr), coefficient_errors @ abs(integer_values)
    )
    error += nonlinear[2] + magnitudes @ columns.error
    # The side is subtracted from the integer terms first, so that a big-M coefficient cancels exactly.
    upper_excess = (integer_part - instance.row_upper) + continuous_part
    lower_excess = (instance.row_lower - integer_part) - continuous_part
    sides = np.nan_to_num(
        np.where(upper_excess > lower_excess, instance.row_upper, instance.row_lower), posinf=0, neginf=0
    )
    excess = np.where(
        np.isfinite(integer_part + continuous_part), np.maximum(upper_excess, lower_excess), INF
    )
    sensitivity = nonlinear[1] + magnitudes @ columns.sensitivity
    return excess, sensitivity, 2.0 * (error + compute_rounding_error(sides))


def _correct_integer_rows(
    instance: ProblemInstance, point: Floats, excess: Floats, errors: Floats, is_integer_row: Bools
) -> None:
    """Make `excess` and `errors` exact where rounding could hide a violation of 1 in an integer row."""
    rows = np.flatnonzero(is_integer_row & (errors >= 0.5) & (abs(excess) <= errors))
    if not len(rows):
        return
    variables = {
        variable: _get_block(point, first_column, variable)
        for variable, first_column in instance.first_columns.items()
    }
    totals = np.zeros(instance.row_count, object)
    bodies = evaluate_in_integers([body for _, body in instance.nonlinear_blocks], variables)
    for (first_column, _), values in zip(instance.nonlinear_blocks, bodies, strict=True):
        totals[first_column : first_column + values.size] = values.ravel()
    for row in rows.tolist():
        entries = instance.linear[[row]]
        total = totals[row] + sum(
            convert_to_integers(entries.data) * convert_to_integers(point[entries.indices])
        )
        if type(total) is int:
            sides = (1, instance.row_upper[row]), (-1, instance.row_lower[row])
            excess[row] = max(
                float(sign * (total - Fraction(side))) for sign, side in sides if abs(side) < INF
            )
            errors[row] = 0.0


def _get_block(columns: Floats, first_column: int, variable: Expr) -> Floats | float:
    return (
        columns[first_column : first_column + variable.size].reshape(variable.shape)
        if variable.shape
        else float(columns[first_column])
    )
