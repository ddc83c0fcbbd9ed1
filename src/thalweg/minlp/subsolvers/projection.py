"""Newton steps that move a nearly feasible point onto the constraints, with its integers fixed.

Sub-solvers work to absolute tolerances of their own, which a row of very small or very large terms may not
meet.
"""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.derivatives import DerivativeWorkspace, compute_gradients
from thalweg.minlp.expressions.tape import evaluate_tape
from thalweg.minlp.expressions.terms import SUM, UNIVARIATE
from thalweg.minlp.subsolvers.least_norm import solve_least_norm
from thalweg.support.types import Floats

_NEAR_ZERO = 1e-4  # of a variable's scale: the root of the NLP solver's tolerance
_MAX_RESIDUAL_GROWTH = 1e6  # beyond this the iteration has diverged


def iterate_projections(
    derivatives: DerivativeWorkspace, start: Floats, lower: Floats, upper: Floats
) -> Iterator[Floats]:
    """Yield points within `lower` and `upper` that approach feasibility from `start`, by minimum-norm steps.

    `derivatives` evaluates the constraints. The first steps move only the variables that appear linearly,
    which settles equations that define a cost or a slack without disturbing any other row.
    """
    tape = derivatives.tape
    scales = np.minimum(upper - lower, np.maximum(1.0, abs(start))) * (
        tape.is_integer[: tape.variable_count] == 0
    )
    is_linear = np.ones(tape.column_count, bool)
    is_linear[tape.index[tape.row_start[tape.constraint_count] : tape.row_start[tape.row_count - 1]]] = False
    is_linear[tape.left[tape.kind > SUM]] = False
    is_linear[tape.right[(tape.kind > SUM) & (tape.kind != UNIVARIATE)]] = False
    linear_scales = scales * is_linear[: tape.variable_count]
    if not np.array_equal(linear_scales, scales):
        steps = _iterate_steps(derivatives, start, lower, upper, linear_scales)
        yield from islice(steps, PARAMETERS.subsolvers.max_linear_projection_steps)
    steps = _iterate_steps(derivatives, start, lower, upper, scales)
    yield from islice(steps, PARAMETERS.subsolvers.max_projection_steps)
    # Newton's method stalls where rows are singular, as products are at zero.
    snapped = np.clip(np.where(abs(start) < _NEAR_ZERO * scales, 0.0, start), lower, upper)
    if not np.array_equal(snapped, start):
        yield snapped


def _iterate_steps(
    derivatives: DerivativeWorkspace, start: Floats, lower: Floats, upper: Floats, scales: Floats
) -> Iterator[Floats]:
    """Yield Newton iterates from `start`, with each variable's step measured in its entry of `scales`.

    A row joins the active set once it is violated, and a variable is fixed once it reaches a bound.
    """
    tape, point = derivatives.tape, derivatives.point
    variable_count, row_count = tape.variable_count, tape.constraint_count
    row_lower, row_upper = tape.row_lower[:row_count], tape.row_upper[:row_count]
    offsets = derivatives.gradient_start[tape.column_count : tape.column_count + row_count + 1]
    entries = slice(offsets[0], offsets[-1])
    entry_rows = np.repeat(np.arange(row_count), np.diff(offsets))
    entry_variables = derivatives.gradient_variable[entries]
    x, scales, is_active = start.copy(), scales.copy(), row_lower == row_upper
    max_residual = INF
    while True:
        point.x[:variable_count] = x
        evaluate_tape(tape, point)
        if not point.is_defined:
            return
        compute_gradients(derivatives)
        residuals = np.clip(point.activities[:row_count], row_lower, row_upper) - point.activities[:row_count]
        if abs(residuals).max(initial=0.0) > max_residual:
            return
        max_residual = min(max_residual, _MAX_RESIDUAL_GROWTH * abs(residuals).max(initial=0.0))
        is_active |= residuals != 0.0
        slopes = derivatives.gradient[entries] * scales[entry_variables] * is_active[entry_rows]
        rows, positions = np.unique(entry_rows[slopes != 0.0], return_inverse=True)
        variables, steps, _ = solve_least_norm(
            slopes[slopes != 0.0], positions, entry_variables[slopes != 0.0], residuals[rows, None]
        )
        target = x.copy()
        target[variables] += scales[variables] * steps[:, 0]
        if np.array_equal(target, x):
            return
        x = np.clip(target, lower, upper)
        scales[x != target] = 0.0
        yield x
