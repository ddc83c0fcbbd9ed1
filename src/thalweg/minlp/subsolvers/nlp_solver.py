"""Local NLP solves through Uno or SciPy. Their statuses, infeasible and optimal included, are not proofs."""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import FEASIBILITY_TOLERANCE, SMALL_SCALE, SOLVER_INFINITY
from thalweg.minlp.expressions.derivatives import (
    compute_gradients,
    compute_hessian,
    create_derivative_workspace,
)
from thalweg.minlp.expressions.tape import Tape, evaluate_tape
from thalweg.minlp.expressions.violation import create_violation, measure_violation
from thalweg.minlp.subsolvers.nlp_model import INTERIOR_POINT, SQP, NlpBackend, NlpModel, NlpResult
from thalweg.support.types import Floats, Ints

_BACKEND_TYPE: Callable[[bool, int], NlpBackend]
if find_spec("unopy"):
    from thalweg.minlp.subsolvers.uno import UnoBackend

    _BACKEND_TYPE = UnoBackend
else:
    from thalweg.minlp.subsolvers.scipy_nlp import ScipyBackend

    _BACKEND_TYPE = ScipyBackend

_LARGE_SCALE = 1e5
_MAX_SLOPE = 100.0  # of the scaled objective
_SINGULAR_SLOPE = 1e12  # a steeper objective is at a singularity, not in large units
_FIXED_RELATIVE_WIDTH = 1e-10  # a variable with a narrower range is fixed
_MIN_VARIABLE_MAGNITUDE = 1e-3


class NlpSolution(NamedTuple):
    x: Floats
    objective: float
    violation: float
    converged: bool

    @property
    def is_feasible(self) -> bool:
        return self.violation <= FEASIBILITY_TOLERANCE


class _ScaledModel(NamedTuple):
    """`model` holds `rows` times `row_factors`, and the objective times `objective_factor`."""

    model: NlpModel
    rows: Ints
    row_factors: Floats
    objective_factor: float


def _compute_row_factors(coefficients: Floats, slopes: Floats) -> Floats:
    """Return factors that bring a row to unit scale if its `coefficients` and `slopes` are both extreme."""
    smaller, larger = np.minimum(coefficients, slopes), np.maximum(coefficients, slopes)
    is_small = (larger < SMALL_SCALE) & (larger > 0.0)
    scales: Floats = np.where(is_small, larger, np.where(smaller > _LARGE_SCALE, smaller, 1.0))
    return 1.0 / scales


class LocalNlpSolver:
    """Solves the NLP on `tape` until `deadline`. The back end gets only the free variables and their rows.

    A solver that `is_final` has tighter tolerances and needs no propagated bounds. `iteration_factor`
    multiplies the iteration limits.
    """

    def __init__(
        self,
        tape: Tape,
        deadline: Deadline,
        objective_scale: float = 1.0,
        is_final: bool = False,
        iteration_factor: int = 1,
    ) -> None:
        self._is_final, self._backend = is_final, _BACKEND_TYPE(is_final, iteration_factor)
        self.converged_objectives: set[float] = set()
        self.termination = ""
        """The back end's reason for ending the last solve."""
        self._last_solve: tuple[Ints, _ScaledModel, NlpResult] | None = None
        self.tape, self.deadline, self._objective_scale = tape, deadline, objective_scale
        self.work = 0.0
        """A deterministic estimate of the microseconds spent, from problem sizes and iteration counts."""
        self._violation = create_violation(tape)
        self.derivatives, self._hessian_entries = create_derivative_workspace(tape, deadline)
        starts = self.derivatives.gradient_start[tape.column_count :]
        self._row_entries = np.arange(starts[0], starts[-2])
        self._entry_rows = np.repeat(np.arange(tape.constraint_count), np.diff(starts[:-1]))
        self._entry_variables = self.derivatives.gradient_variable[self._row_entries]
        self._objective_entries = np.arange(starts[-2], starts[-1])
        rows = np.repeat(np.arange(tape.row_count), np.diff(tape.row_start))
        self._is_row_nonlinear = (
            np.bincount(rows[tape.index >= tape.variable_count], minlength=tape.row_count)[
                : tape.constraint_count
            ]
            > 0
        )
        low, high = tape.row_lower[: tape.constraint_count], tape.row_upper[: tape.constraint_count]
        is_attainable = np.maximum(low, -high) < SOLVER_INFINITY
        self._has_usable_side = is_attainable & (np.minimum(-low, high) < SOLVER_INFINITY)

    @property
    def is_sqp_applicable(self) -> bool:
        return self.tape.variable_count <= PARAMETERS.subsolvers.max_sqp_variables

    def solve(self, lower: Floats, upper: Floats, start: Floats, method: str = SQP) -> NlpSolution:
        """Solve locally from `start` within `lower` and `upper`, by `method` (SQP or INTERIOR_POINT).

        Unless the solver `is_final`, linear rows with one free variable are omitted, because
        propagated bounds imply them.
        """
        tape, point, variable_count = self.tape, self.derivatives.point, self.tape.variable_count
        lower, upper = lower[:variable_count], upper[:variable_count]
        x = point.x[:variable_count]
        np.clip(start[:variable_count], lower, upper, out=x)
        free_variables = np.flatnonzero(
            (upper - lower > _FIXED_RELATIVE_WIDTH * np.maximum(_MIN_VARIABLE_MAGNITUDE, abs(x)))
            & (abs(x) < SOLVER_INFINITY)
        )
        converged, self._last_solve, self.termination = True, None, "no free variable"
        if len(free_variables):
            if len(free_variables) > PARAMETERS.subsolvers.max_sqp_variables:
                method = INTERIOR_POINT
            model = self._build_model(free_variables, lower, upper)
            result = self._backend.optimize(model.model, method)
            if result is None:
                converged, self.termination = False, "evaluation error"
            else:
                self._last_solve = free_variables, model, result
                converged, self.termination = result.converged, result.termination
                x[free_variables] = np.clip(result.x, lower[free_variables], upper[free_variables])
                self.work += result.work
        evaluate_tape(tape, point)
        measure_violation(tape, point, self._violation)
        if converged:
            self.converged_objectives.add(point.objective)
        return NlpSolution(x.copy(), point.objective, self._violation.relative, converged)

    def compute_first_derivatives(self) -> tuple[Floats, csr_array]:
        """Return the objective's gradient and the constraints' Jacobian at the last solve's point."""
        tape, derivatives = self.tape, self.derivatives
        compute_gradients(derivatives)
        gradient, entries = np.zeros(tape.variable_count), self._objective_entries
        gradient[derivatives.gradient_variable[entries]] = derivatives.gradient[entries]
        jacobian = derivatives.gradient[self._row_entries], (self._entry_rows, self._entry_variables)
        return gradient, csr_array(jacobian, (tape.constraint_count, tape.variable_count))

    def get_multipliers(self) -> tuple[Floats, Floats, float]:
        """Return the derivatives of the last solve's objective by each row's side and each variable's bound.

        The latter are NaN for fixed variables. The third result is the objective's unit in that solve.
        """
        duals, bound_duals = np.zeros(self.tape.constraint_count), np.full(self.tape.variable_count, np.nan)
        if self._last_solve is None:
            return duals, bound_duals, 1.0
        free_variables, model, result = self._last_solve
        unit = 1.0 / model.objective_factor
        duals[model.rows] = unit * result.row_duals * model.row_factors
        bound_duals[free_variables] = unit * result.bound_duals
        return duals, bound_duals, unit

    def _build_model(self, free_variables: Ints, lower: Floats, upper: Floats) -> _ScaledModel:
        tape = self.tape
        derivatives = self.derivatives
        point = self.derivatives.point
        deadline, backend = self.deadline, self._backend
        model_index = np.full(tape.variable_count, -1)
        model_index[free_variables] = range(len(free_variables))
        is_entry_used = model_index[self._entry_variables] >= 0
        counts = np.bincount(self._entry_rows[is_entry_used], minlength=tape.constraint_count)
        is_row_used = (counts > 1) | ((counts > 0) & (self._is_row_nonlinear | self._is_final))
        is_row_used &= self._has_usable_side
        rows = np.flatnonzero(is_row_used)
        is_entry_used &= is_row_used[self._entry_rows]
        entries = self._row_entries[is_entry_used]
        objective_entries = self._objective_entries[
            model_index[derivatives.gradient_variable[self._objective_entries]] >= 0
        ]
        objective_indices = model_index[derivatives.gradient_variable[objective_entries]]

        evaluate_tape(tape, point)
        compute_gradients(derivatives)
        max_slope = abs(derivatives.gradient[objective_entries]).max(initial=0.0)
        unit = SMALL_SCALE * self._objective_scale if self._objective_scale < 1.0 else 1.0
        scale = 1.0 / max(unit, max_slope / _MAX_SLOPE if max_slope < _SINGULAR_SLOPE else 0.0)
        slopes = np.zeros(tape.constraint_count)
        np.maximum.at(slopes, self._entry_rows[is_entry_used], abs(derivatives.gradient[entries]))
        factors = _compute_row_factors(tape.row_scale[: tape.constraint_count], slopes)
        row_factors, entry_factors = factors[rows], factors[self._entry_rows[is_entry_used]]
        cached_keys = [b"", b""]

        def evaluate_at(x: Floats, with_gradients: bool) -> None:
            key = x.tobytes()
            if key != cached_keys[0]:
                if deadline.is_expired:
                    raise backend.timeout_error
                cached_keys[0], point.x[free_variables] = key, x
                evaluate_tape(tape, point)
            if not point.is_defined:
                raise backend.evaluation_error
            if with_gradients and key != cached_keys[1]:
                cached_keys[1] = key
                compute_gradients(derivatives)

        def evaluate_objective(x: Floats, _: Any) -> float:
            evaluate_at(x, False)
            return scale * point.objective

        def evaluate_objective_gradient(x: Floats, out: Floats, _: Any) -> None:
            evaluate_at(x, True)
            out[:] = 0.0
            out[objective_indices] = scale * derivatives.gradient[objective_entries]

        def evaluate_constraints(x: Floats, out: Floats, _: Any) -> None:
            evaluate_at(x, False)
            np.multiply(point.activities[rows], row_factors, out=out)

        def evaluate_jacobian(x: Floats, out: Floats, _: Any) -> None:
            evaluate_at(x, True)
            np.multiply(derivatives.gradient[entries], entry_factors, out=out)

        def evaluate_lagrangian_hessian(
            x: Floats, objective_weight: float, duals: Floats, out: Floats, _: Any
        ) -> None:
            evaluate_at(x, True)
            derivatives.multiplier[rows] = duals * row_factors
            derivatives.multiplier[-1] = scale * objective_weight
            compute_hessian(derivatives)
            out[:] = derivatives.hessian[hessian_entries]

        hessian_indices = None
        if self._hessian_entries is not None:
            hessian_rows, hessian_columns = (
                model_index[variables] for variables in np.divmod(self._hessian_entries, tape.variable_count)
            )
            hessian_entries = np.flatnonzero((hessian_rows >= 0) & (hessian_columns >= 0))
            hessian_indices = hessian_rows[hessian_entries], hessian_columns[hessian_entries]
            derivatives.multiplier[:] = 0.0
        jacobian_indices = (
            (np.cumsum(is_row_used) - 1)[self._entry_rows[is_entry_used]],
            model_index[self._entry_variables[is_entry_used]],
        )
        model = NlpModel(
            point.x[free_variables], lower[free_variables], upper[free_variables],
            tape.row_lower[rows] * row_factors, tape.row_upper[rows] * row_factors,
            jacobian_indices, hessian_indices, evaluate_objective, evaluate_objective_gradient,
            evaluate_constraints, evaluate_jacobian, evaluate_lagrangian_hessian,
        )  # fmt: skip
        return _ScaledModel(model, rows, row_factors, scale)
