"""Repair of the reformulation's points, which may lie on the wrong side of a jump."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from thalweg.minlp.core.error_analysis import ValueEstimate, estimate_values
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.solution import Solution
from thalweg.minlp.core.tolerances import INF, MIN_VARIABLE_SCALE, POINT_ROUNDING
from thalweg.minlp.disjunctive.reformulation import Reformulation
from thalweg.minlp.disjunctive.rewriting import list_thresholds
from thalweg.support.types import Floats

_SNAP_DIGITS = (12, 7)
_SNAP_DISTANCE = 1e-7  # relative
_CROSSING_FACTOR = 10.0
_STRICT_MARGIN, _CLOSED_MARGIN = 1e-6, 1e-8  # relative to the arguments' scales


def verify_point(reformulation: Reformulation, values: Floats, tolerance: float) -> Solution | None:
    """Return the user's columns of `values` with their true objective, or None if they are infeasible.

    A point is also rejected if it is past a jump by no more than its rounding errors and its constraint
    violation explain: otherwise ceil(x) could be 3 under the constraint x <= 2.
    """
    original = reformulation.original
    point = np.clip(values[: original.column_count], original.lower, original.upper)
    point = np.where(original.is_integer, np.rint(point), point) + 0.0
    violation = original.compute_violation(point).scaled
    if violation > tolerance:
        return None
    magnitudes = abs(point) * (~original.is_integer & (original.lower < original.upper))
    estimates = point, magnitudes + MIN_VARIABLE_SCALE * (magnitudes > 0), POINT_ROUNDING * magnitudes
    variables = {
        variable: ValueEstimate(
            *(part[first : first + variable.size].reshape(variable.shape) for part in estimates)
        )
        for variable, first in original.first_columns.items()
    }
    arguments = estimate_values([jump.argument for jump in reformulation.jumps], variables)
    for jump, (value, scale, error) in zip(reformulation.jumps, arguments, strict=True):
        distance = np.ceil(value) - value if jump.is_periodic else -value
        uncertainty = (_CROSSING_FACTOR * violation + POINT_ROUNDING) * scale + error
        if np.any((scale > 0) & (distance > 0) & (distance <= uncertainty)):
            return None
    return Solution(original, point, original.evaluate_objective(point) + 0.0)


def iterate_snapped_points(reformulation: Reformulation, values: Floats) -> Iterator[Floats]:
    """Yield `values`, then variants without the rounding errors that may put it beside a jump."""
    point = values[: reformulation.original.column_count]
    yield point
    if not reformulation.jumps:
        return
    thresholds = np.array([0.0, *list_thresholds(reformulation.jumps)])
    thresholds.sort()
    nearest = thresholds[np.searchsorted((thresholds[1:] + thresholds[:-1]) / 2, point)]
    is_near = abs(point - nearest) <= _SNAP_DISTANCE * np.maximum(abs(nearest), _SNAP_DISTANCE)
    for digits in _SNAP_DIGITS:
        rounded = np.array([float(f"{value:.{digits}g}") for value in point.tolist()])
        candidate = np.where(reformulation.original.is_integer, point, np.where(is_near, nearest, rounded))
        if (candidate != point).any():
            yield candidate


def build_repair_instance(reformulation: Reformulation, point: Floats, reward: float) -> ProblemInstance:
    """Return the reformulation with the integers of `point` fixed, and a `reward` for distance from jumps.

    The strict implications share one margin variable, since all of them need a positive margin. Each other
    one has its own, since an equation may hold it on its jump.
    """
    core = reformulation.core
    values = point[: core.column_count]
    fixed = replace(
        core,
        lower=np.where(core.is_integer, values, core.lower),
        upper=np.where(core.is_integer, values, core.upper),
        start=values,
    )
    builder = reformulation.create_builder(fixed)
    first_margin_column = builder.column_count
    (strict_column,) = builder.add_columns("margin", 1, 0.0, 1.0, False)
    strict_margins, closed_margins = (
        reformulation.estimate_margins(point, margin).tolist() for margin in (_STRICT_MARGIN, _CLOSED_MARGIN)
    )
    for index, (column, sign, limit, exemptions, is_strict, _) in enumerate(reformulation.implications):
        if any(values[exemption] for exemption in exemptions):
            continue
        coefficients = {column: sign}
        if is_strict:
            coefficients[strict_column] = strict_margins[index]
        elif closed_margins[index] and limit - sign * values[column] <= strict_margins[index]:
            coefficients[builder.add_columns("margin", 1, 0.0, 1.0, False).start] = closed_margins[index]
        builder.add_linear_row("implication", coefficients, -INF, limit)
    instance = builder.build_instance()
    instance.cost[first_margin_column:] = reward if core.maximize else -reward
    return instance
