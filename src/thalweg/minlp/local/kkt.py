"""The multipliers of a converged local solve: their check, and their replacement by basic ones."""

import numpy as np
from scipy.sparse import csr_array

from thalweg.minlp.expressions.terms import SUM
from thalweg.minlp.subsolvers.highs import compute_basic_duals
from thalweg.minlp.subsolvers.nlp_solver import LocalNlpSolver
from thalweg.support.types import Floats

_MAX_STATIONARITY_ERROR = 1e-5  # relative to the terms of the Lagrangian's gradient
_MAX_MULTIPLIER_RATIO = 1e5  # of those terms to the objective's largest derivative
_MAX_COMPLEMENTARITY_ERROR = 1e-5  # a reduced cost times the distance to its bound, both relative


def compute_kkt_multipliers(
    solver: LocalNlpSolver, lower: Floats, upper: Floats
) -> tuple[Floats, Floats] | None:
    """Return the duals and reduced costs of the last solve of `solver`, within `lower` and `upper`.

    Return None if they do not satisfy the stationarity condition.
    """
    gradient, jacobian = solver.compute_first_derivatives()
    duals, bound_duals, unit = solver.get_multipliers()
    is_fixed = np.isnan(bound_duals)

    def verify_multipliers(duals: Floats, bound_duals: Floats) -> tuple[Floats, Floats] | None:
        residuals = gradient - duals @ jacobian
        reduced_costs = np.where(is_fixed, residuals, bound_duals)
        tolerances = _MAX_STATIONARITY_ERROR * (abs(gradient) + abs(duals) @ abs(jacobian) + unit)
        return (duals, reduced_costs) if (abs(residuals - reduced_costs) <= tolerances).all() else None

    # If the constraints leave no interior, an interior-point method's multipliers grow without limit.
    max_slope = abs(gradient).max(initial=0.0)
    max_ratio = _MAX_MULTIPLIER_RATIO if (solver.tape.kind > SUM).any() else 1.0
    if (abs(duals) @ abs(jacobian)).max(initial=0.0) > max_ratio * max_slope > 0:
        basic_multipliers = _solve_linearization(solver, gradient, jacobian, lower, upper)
        if basic_multipliers and (multipliers := verify_multipliers(*basic_multipliers)):
            return multipliers
    return verify_multipliers(duals, bound_duals)


def _solve_linearization(
    solver: LocalNlpSolver, gradient: Floats, jacobian: csr_array, lower: Floats, upper: Floats
) -> tuple[Floats, Floats] | None:
    """Return the row and bound duals of the LP for the best step in a box around the point of `solver`."""
    tape, point, unit = solver.tape, solver.derivatives.point, abs(gradient).max()
    x, rows = point.x[: tape.variable_count], slice(tape.constraint_count)
    radii = np.maximum(abs(x), 1.0)
    bounds = np.array([np.maximum(lower - x, -radii), np.minimum(upper - x, radii)])
    row_sides = np.array(
        [
            np.minimum(tape.row_lower[rows] - point.activities[rows], 0.0),
            np.maximum(tape.row_upper[rows] - point.activities[rows], 0.0),
        ]
    )
    duals = compute_basic_duals(gradient / unit, jacobian, bounds, row_sides, solver.deadline)
    if duals is None:
        return None
    reduced_costs = gradient - unit * duals @ jacobian
    slacks = np.where(reduced_costs > 0, x - lower, upper - x)
    is_complementary = abs(reduced_costs) * slacks <= _MAX_COMPLEMENTARITY_ERROR * unit * radii
    return unit * duals, np.where(is_complementary, reduced_costs, 0.0)
