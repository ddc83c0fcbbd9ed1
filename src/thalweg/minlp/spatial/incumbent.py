"""Feasibility checks of candidate incumbents, and the repair of nearly feasible ones."""

from collections.abc import Callable

import numpy as np

from thalweg.minlp.core.feasibility import compute_row_violations
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.solve_state import SolveState
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.tape import Tape, create_tape_point, evaluate_tape, find_dependencies
from thalweg.minlp.expressions.violation import create_violation, measure_violation
from thalweg.minlp.presolve.pipeline import PresolvedProblem
from thalweg.minlp.spatial.indicator_snapping import IndicatorSnapper
from thalweg.minlp.subsolvers.nlp_solver import LocalNlpSolver
from thalweg.minlp.subsolvers.projection import iterate_projections
from thalweg.support.types import Floats

_SCREEN_MARGIN = 0.9  # of the tolerance, since the tape and the instance round differently
_MAX_PROJECTED_VIOLATION = 1e-6


class IncumbentChecker:
    """Checks points on the tape of `presolved`, and passes improving feasible ones to `state`.

    With `strict`, they must also pass the instance's slower check. `get_nlp_solver` is called only when a
    point needs projection.
    """

    def __init__(
        self,
        presolved: PresolvedProblem,
        state: SolveState,
        strict: bool,
        get_nlp_solver: Callable[[], LocalNlpSolver],
    ) -> None:
        self._presolved, self._state, self._is_strict = presolved, state, strict
        self._get_nlp_solver = get_nlp_solver
        tape = presolved.original_tape
        self._trial_point = create_tape_point(tape)
        self._violation = create_violation(tape)
        self._integer_columns = np.flatnonzero(tape.is_integer[: tape.variable_count])
        self._snapper = IndicatorSnapper(tape, presolved.instance.lower, presolved.instance.upper)
        self._projection_failures = 0

    def try_solution(self, values: Floats, source: str) -> bool:
        """Make `values`, with the integers rounded, the incumbent if they improve it and are feasible.

        A nearly feasible point is projected onto the constraints first. `source` names the heuristic for the
        log. Return whether the incumbent changed.
        """
        instance = self._presolved.instance
        x = np.clip(values[: instance.column_count], instance.lower, instance.upper)
        x[self._integer_columns] = np.rint(x[self._integer_columns]) + 0.0
        is_accepted = self._try_point(x, source)
        if is_accepted is not False or not self._should_project():
            return bool(is_accepted)
        derivatives = self._get_nlp_solver().derivatives
        for projected in iterate_projections(derivatives, x, instance.lower, instance.upper):
            if self._try_point(projected, source):
                return True
        self._projection_failures += 1
        return False

    def _try_point(self, x: Floats, source: str, is_snapped: bool = False) -> bool | None:
        """Return True if `x` became the incumbent, False if it is infeasible, and None if it is no better."""
        tape, trial, violation = self._presolved.original_tape, self._trial_point, self._violation
        trial.x[: len(x)] = x
        evaluate_tape(tape, trial)
        is_improving = self._state.is_improving(trial.objective)
        if not (trial.is_defined and (is_improving or self._state.is_pool_candidate(trial.objective))):
            return None
        measure_violation(tape, trial, violation)
        tolerance = _SCREEN_MARGIN * self._state.options.feasibility_tolerance
        if not is_improving:
            if self._state.pool and violation.maximum <= tolerance and self._snapper.snap_point(x) is x:
                self._state.pool.add_point(x, trial.objective)
            return None
        if violation.minimum > tolerance:
            return False
        if not is_snapped and (snapped := self._snapper.snap_point(x)) is not x:
            return snapped is not None and self._try_point(snapped, source, is_snapped=True)
        if violation.maximum <= tolerance and not self._is_strict:
            self._state.set_incumbent(x.copy(), trial.objective, source)
            return True
        if self._state.try_solution(x, source):
            return True
        self._record_rejection(x)
        return False

    def _should_project(self) -> bool:
        """Return whether the last trial point is nearly feasible, and projection has not failed too often."""
        budget = (
            PARAMETERS.heuristics.base_projection_failures
            + PARAMETERS.heuristics.projection_failures_per_node * self._state.node_count
        )
        is_near = self._violation.relative <= _MAX_PROJECTED_VIOLATION
        return (
            is_near
            and self._trial_point.objective < self._state.cutoff
            and self._projection_failures < budget
        )

    def find_violated_integers(self, x: Floats) -> list[int] | None:
        """Return the variables of an all-integer row that `x` violates, or None if there is no such row.

        The LP and propagation enforce such rows, unless the violation is within their rounding errors.
        """
        instance, tape, trial = self._presolved.instance, self._presolved.original_tape, self._trial_point
        point = trial.x[: tape.variable_count]
        point[:] = x[: tape.variable_count]
        point[self._integer_columns] = np.rint(point[self._integer_columns])
        evaluate_tape(tape, trial)
        measure_violation(tape, trial, self._violation)
        row, tolerance = self._violation.worst_row, self._state.options.feasibility_tolerance
        if row < 0 or self._violation.maximum <= tolerance or not trial.is_defined:
            return None
        if not tape.is_integer[_find_row_variables(tape, row)].all():
            return None
        rows = np.flatnonzero(compute_row_violations(instance, point) > tolerance).tolist()
        supports = (_find_row_variables(tape, row) for row in rows)
        return next((variables for variables in supports if tape.is_integer[variables].all()), None)

    def _record_rejection(self, x: Floats) -> None:
        violation = self._presolved.instance.compute_violation(x)
        if violation.scaled == INF:
            self._state.failure_reason = (
                f"The best points violate {violation.constraint}: a term that cancels, or has a zero "
                "coefficient, is undefined there. Remove the term, or bound its argument to its domain."
            )


def _find_row_variables(tape: Tape, row: int) -> list[int]:
    columns = find_dependencies(tape, tape.index[tape.row_start[row] : tape.row_start[row + 1]].tolist())
    return [column for column in columns if column < tape.variable_count]
