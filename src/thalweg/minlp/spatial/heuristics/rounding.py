"""Rounding directions from the rows: at a fixed continuous point, which direction violates them less."""

import numpy as np

from thalweg.minlp.core.tolerances import INTEGRALITY_TOLERANCE
from thalweg.minlp.expressions.tape import Tape, create_tape_point, evaluate_tape
from thalweg.support.types import Floats

_MIN_VIOLATION = 1e-6
_DISTANCE_WEIGHT = 0.3
_MAX_REMAINING_DISTANCE = 0.4


class RowGuidedRounding:
    """Rounds the integers of `tape`. In `x <= M * b` with a small positive x, it rounds a small b up."""

    def __init__(self, tape: Tape) -> None:
        self._tape, self._point = tape, create_tape_point(tape)
        rows = np.repeat(np.arange(tape.constraint_count), np.diff(tape.row_start)[: tape.constraint_count])
        columns = tape.index[: len(rows)]
        entries = np.flatnonzero(
            (tape.is_integer[columns] != 0) & (columns < tape.variable_count) & (tape.row_scale[rows] > 0)
        )
        self._rows, self._columns = rows[entries], columns[entries]
        self._coefficients = tape.coefficient[entries]

    def round_point(self, x: Floats) -> tuple[Floats, Floats]:
        """Return each variable of `x` rounded, and a confidence between 0 and about 1."""
        tape, point, rows = self._tape, self._point, self._rows
        x = point.x[: tape.variable_count] = x[: tape.variable_count]
        evaluate_tape(tape, point)
        floors, ceilings = np.floor(x + INTEGRALITY_TOLERANCE), np.ceil(x - INTEGRALITY_TOLERANCE)

        def sum_violations(values: Floats) -> Floats:
            activities = point.activities[rows] + self._coefficients * (values - x)[self._columns]
            excess = np.maximum(tape.row_lower[rows] - activities, activities - tape.row_upper[rows])
            return np.asarray(np.bincount(self._columns, np.fmax(excess / tape.row_scale[rows], 0.0), len(x)))

        down, up = sum_violations(floors), sum_violations(ceilings)
        targets = np.where(abs(down - up) > _MIN_VIOLATION, np.where(down > up, ceilings, floors), np.rint(x))
        preferences = np.nan_to_num(abs(down - up) / (down + up + _MIN_VIOLATION))
        return targets, preferences + _DISTANCE_WEIGHT * abs(x - floors - 0.5)

    def move_toward_targets(self, x: Floats) -> Floats:
        """Return `x` with each integer near its rounded value, and nearer for a higher confidence."""
        targets, confidences = self.round_point(x)
        x = x[: len(targets)]
        distances = _MAX_REMAINING_DISTANCE * (1.0 - confidences / (1.0 + _DISTANCE_WEIGHT))
        return np.where(self._tape.is_integer[: len(x)], targets + distances * np.sign(x - targets), x)
