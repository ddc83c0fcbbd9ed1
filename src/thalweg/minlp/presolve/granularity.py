"""The objective's granularity: the step between its values where integers determine it."""

import math

import numpy as np

from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.expressions.tape import Tape
from thalweg.support.types import Floats

_MAX_GRANULAR_COEFFICIENT = 1e6
_GRANULARITY_TOLERANCE = 1e-15  # relative


def find_defining_row(tape: Tape, column: int) -> tuple[int, float, float, float] | None:
    """Return the only row that holds the variable `column`, if its cost pushes that row to a finite side.

    The result is the row, that side, and the variable's coefficients in the row and in the objective.
    """
    rows = tape.dependent[tape.dependent_start[column] : tape.dependent_start[column + 1]].tolist()
    if len(rows) != 2 or rows[0] >= tape.constraint_count or rows[1] != tape.row_count - 1:
        return None
    coefficient, cost = (
        float(tape.coefficient[entries] @ (tape.index[entries] == column))
        for entries in (slice(*tape.row_start[row : row + 2]) for row in rows)
    )
    side = float(tape.row_lower[rows[0]] if cost / coefficient > 0 else tape.row_upper[rows[0]])
    return (rows[0], side, coefficient, cost) if math.isfinite(side) else None


def _compute_common_divisor(coefficients: Floats) -> float:
    if len(coefficients) and abs(coefficients).max() < _MAX_GRANULAR_COEFFICIENT:
        for scale in (1, 10, 100, 1000):
            rounded = np.rint(coefficients * scale)
            if (abs(coefficients * scale - rounded) <= _GRANULARITY_TOLERANCE * abs(rounded)).all():
                return int(np.gcd.reduce(rounded.astype(np.int64))) / scale
    return 0.0


def compute_objective_granularity(tape: Tape, instance: ProblemInstance) -> tuple[float, float]:
    """Return an offset and a step, or a zero step, for the objective of `tape`, which represents `instance`.

    For each assignment of the integers, the best objective value is the offset plus a multiple of the step.
    """
    row, offset, factor, defined_column = tape.row_count - 1, tape.objective_offset, 1.0, -1
    column = int(tape.index[-1]) if tape.row_start[-1] - tape.row_start[-2] == 1 else tape.variable_count
    if (
        column < tape.variable_count
        and not instance.is_integer[column]
        and (definition := find_defining_row(tape, column))
    ):
        defining_row, side, coefficient, cost = definition
        is_equation = tape.row_lower[defining_row] == tape.row_upper[defining_row]
        if is_equation or math.isinf(instance.lower[column] if cost > 0 else instance.upper[column]):
            row, factor, defined_column = defining_row, cost / coefficient, column
            offset += factor * side
    entries = slice(tape.row_start[row], tape.row_start[row + 1])
    is_summand = tape.index[entries] != defined_column
    if not tape.is_integer[tape.index[entries][is_summand]].all():
        return 0.0, 0.0
    return offset, _compute_common_divisor(factor * tape.coefficient[entries][is_summand])
