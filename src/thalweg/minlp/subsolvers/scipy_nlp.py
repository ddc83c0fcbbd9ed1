"""The SciPy back end of `LocalNlpSolver`, for platforms on which Uno has no wheel.

SLSQP is dense. A large model, or one on which SLSQP fails, goes to an augmented Lagrangian method over
L-BFGS-B. SciPy's own sparse method, trust-constr, does not converge if the constraints leave no interior.
"""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.linalg import qr
from scipy.optimize import Bounds, minimize
from scipy.sparse import csr_array
from scipy.sparse.linalg import lsqr

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import SOLVER_INFINITY
from thalweg.minlp.subsolvers.nlp_model import INTERIOR_POINT, NlpModel, NlpResult
from thalweg.support.types import Floats, Ints

_PARAMETERS = PARAMETERS.subsolvers
_QUASI_NEWTON_ITERATION_FACTOR = 3  # `max_sqp_iterations` assumes exact Hessians
_BOUND_PUSH = 1e-2  # the start's relative distance from the bounds, where a function may be undefined
_PRIMAL_TOLERANCE = 1e-8
_DUAL_TOLERANCE = 1e-6
_MAX_MULTIPLIER = 1e6  # relative to the objective's gradient; beyond it the rows' gradients vanish
_MAX_LBFGS_ITERATIONS, _FINAL_ITERATION_FACTOR = 1000, 10
_INITIAL_PENALTY, _PENALTY_GROWTH, _MAX_PENALTY = 10.0, 5.0, 1e9
_MIN_ERROR_REDUCTION = 0.25  # per update of the multipliers; otherwise the penalty grows
_RANK_TOLERANCE = 1e-10
_UNDEFINED_OBJECTIVE = 1e30  # makes a line search backtrack
_SLSQP_STALL_STATUSES = 0, 8  # the objective has stopped changing; the search direction is not a descent


class _DeadlineError(Exception):
    pass


class _EvaluationError(Exception):
    pass


class ScipyBackend:
    timeout_error: type[Exception] = _DeadlineError
    evaluation_error: type[Exception] = _EvaluationError

    def __init__(self, is_final: bool, iteration_factor: int) -> None:
        self._is_final, self._iteration_factor = is_final, iteration_factor

    def optimize(self, model: NlpModel, method: str) -> NlpResult | None:
        solve = _Solve(model, _push_inside(model, model.start) if method == INTERIOR_POINT else model.start)
        is_small = len(model.start) <= _PARAMETERS.max_sqp_variables
        with np.errstate(all="ignore"):
            if is_small:
                with suppress(_DeadlineError, _EvaluationError):
                    solve.run_slsqp(self._iteration_factor, 1e-14 if self._is_final else 1e-10)
            if not is_small or (method == INTERIOR_POINT and not solve.result.converged):
                with suppress(_DeadlineError, _EvaluationError):
                    solve.run_augmented_lagrangian(
                        self._iteration_factor * (_FINAL_ITERATION_FACTOR if self._is_final else 1)
                    )
        return solve.result._replace(work=solve.work)


def _push_inside(model: NlpModel, x: Floats) -> Floats:
    margins = _BOUND_PUSH * np.minimum(np.maximum(abs(x), 1.0), model.upper - model.lower)
    return np.clip(x, model.lower + margins, model.upper - margins)


def _convert_infinities(values: Floats) -> Floats:
    return np.where(abs(values) < SOLVER_INFINITY, values, np.copysign(np.inf, values))


class _Solve:
    """One solve of `model`. `result` holds the last iterate, so it is valid after a callback has raised."""

    def __init__(self, model: NlpModel, start: Floats) -> None:
        self._model, self._start = model, start
        self._shape = row_count, variable_count = len(model.row_lower), len(start)
        self._bounds = Bounds(_convert_infinities(model.lower), _convert_infinities(model.upper))
        self._row_lower, self._row_upper = map(_convert_infinities, (model.row_lower, model.row_upper))
        self.result = NlpResult(
            start, np.zeros(row_count), np.zeros(variable_count), False, "evaluation error", 0.0
        )
        self.work, self._iteration_work = 600.0, 0.0

    def run_slsqp(self, iteration_factor: int, tolerance: float) -> None:
        row_count, variable_count = self._shape
        self._iteration_work = 150 + 1e-3 * variable_count**2 * (3 * variable_count + row_count)
        is_equality = self._row_lower == self._row_upper
        equalities = self._select_independent_rows(np.flatnonzero(is_equality))
        lower_rows, upper_rows = (
            np.flatnonzero(np.isfinite(side) & ~is_equality) for side in (self._row_lower, self._row_upper)
        )
        rows = np.r_[equalities, lower_rows, upper_rows]
        signs = np.r_[np.ones(len(rows) - len(upper_rows)), -np.ones(len(upper_rows))]
        sides = np.where(signs > 0, self._row_lower[rows], self._row_upper[rows])

        def create_constraint(kind: str, part: slice) -> dict[str, Any]:
            return {
                "type": kind,
                "fun": lambda x: signs[part] * (self._evaluate_rows(x)[rows[part]] - sides[part]),
                "jac": lambda x: signs[part, None] * self._evaluate_dense_jacobian(x)[rows[part]],
            }

        parts = {"eq": slice(len(equalities)), "ineq": slice(len(equalities), None)}
        max_iterations = _QUASI_NEWTON_ITERATION_FACTOR * iteration_factor * _PARAMETERS.max_sqp_iterations
        result = minimize(
            self._evaluate_objective,
            self._start,
            method="SLSQP",
            jac=self._evaluate_gradient,
            bounds=self._bounds,
            constraints=[create_constraint(kind, part) for kind, part in parts.items() if len(rows[part])],
            options={"maxiter": max_iterations, "ftol": tolerance},
        )
        row_duals = np.zeros(row_count)
        np.add.at(row_duals, rows, signs * result.multipliers[: len(rows)])
        failure = None if result.status in _SLSQP_STALL_STATUSES else result.message.lower()
        self._set_result(result.x, row_duals, failure)

    def run_augmented_lagrangian(self, iteration_factor: int) -> None:
        """Run the method of multipliers (Powell, Hestenes and Rockafellar), with the bounds kept explicit."""
        row_count, variable_count = self._shape
        entry_rows, entry_columns = self._model.jacobian_indices
        self._iteration_work = 100 + 0.3 * variable_count + 0.02 * len(entry_rows)
        x, row_duals, penalty, previous_error = self._start, np.zeros(row_count), _INITIAL_PENALTY, np.inf

        max_value = math.nan  # in the current subproblem

        def estimate_duals(x: Floats) -> Floats:
            shifted_values = self._evaluate_rows(x) - row_duals / penalty
            return penalty * (np.clip(shifted_values, self._row_lower, self._row_upper) - shifted_values)

        def evaluate_lagrangian(x: Floats) -> tuple[float, Floats]:
            nonlocal max_value
            try:
                duals, gradient = estimate_duals(x), self._evaluate_gradient(x)
                terms = duals[entry_rows] * self._evaluate_jacobian_entries(x)
            except _EvaluationError:
                # From a far higher value, the line search would interpolate a step of zero.
                return max_value + 1.0 + abs(max_value), np.zeros(variable_count)
            penalty_term = float((duals - row_duals) @ (duals + row_duals)) / (2 * penalty)
            value = self._evaluate_objective(x) + penalty_term
            max_value = value if math.isnan(max_value) else max(max_value, value)
            return value, gradient - np.bincount(entry_columns, terms, variable_count)

        remaining_iterations = iteration_factor * _MAX_LBFGS_ITERATIONS
        while remaining_iterations > 0 and penalty <= _MAX_PENALTY:
            max_value = math.nan
            options = {"maxiter": remaining_iterations, "ftol": 0.0, "gtol": _PRIMAL_TOLERANCE}
            result = minimize(
                evaluate_lagrangian, x, method="L-BFGS-B", jac=True, bounds=self._bounds, options=options
            )
            remaining_iterations -= result.nfev
            x, duals = result.x, estimate_duals(result.x)
            # This measures both feasibility and complementarity.
            error, row_duals = abs(duals - row_duals).max(initial=0.0) / penalty, duals
            if error <= _PRIMAL_TOLERANCE and remaining_iterations > 0:
                self._set_result(x, self._refine_duals(x, row_duals), None)
                return
            penalty *= _PENALTY_GROWTH if error > _MIN_ERROR_REDUCTION * previous_error else 1.0
            previous_error = error
        self._set_result(x, row_duals, "iteration limit" if remaining_iterations <= 0 else "infeasible point")

    def _refine_duals(self, x: Floats, row_duals: Floats) -> Floats:
        """Correct the non-zero `row_duals` by least squares: the penalty amplifies their rounding errors."""
        jacobian, is_free = self._evaluate_jacobian(x), (x > self._model.lower) & (x < self._model.upper)
        residuals, is_active = self._evaluate_gradient(x) - row_duals @ jacobian, row_duals != 0
        duals = row_duals.copy()
        if is_active.any() and is_free.any():
            duals[is_active] += lsqr(jacobian[is_active][:, is_free].T, residuals[is_free])[0]
        return duals

    def _select_independent_rows(self, rows: Ints) -> Ints:
        """Return those of `rows` that are independent near the start: SLSQP fails on dependent equalities."""
        if len(rows) < 2:
            return rows
        offsets = _BOUND_PUSH * np.random.default_rng(0).random(len(self._start))
        x = _push_inside(self._model, self._start + offsets)
        with suppress(_EvaluationError):
            jacobian = np.nan_to_num(self._evaluate_dense_jacobian(x)[rows])
            jacobian /= np.maximum(abs(jacobian).max(axis=1, keepdims=True), np.finfo(float).tiny)
            triangle, order = qr(jacobian.T, mode="r", pivoting=True)
            rows = np.sort(rows[order[: (abs(triangle.diagonal()) > _RANK_TOLERANCE).sum()]])
        return rows

    def _set_result(self, x: Floats, row_duals: Floats, failure: str | None) -> None:
        """Judge `x` by the optimality conditions, which SciPy's statuses do not imply."""
        model = self._model
        x = np.clip(x, model.lower, model.upper)
        gradient, jacobian = self._evaluate_gradient(x), self._evaluate_jacobian(x)
        values = self._evaluate_rows(x)
        violations = np.maximum(self._row_lower - values, values - self._row_upper)
        is_feasible = bool((violations <= _PRIMAL_TOLERANCE * np.maximum(abs(values), 1.0)).all())
        residuals = gradient - row_duals @ jacobian
        slacks = np.where(residuals > 0, x - model.lower, model.upper - x)
        bound_duals = np.where(slacks <= _DUAL_TOLERANCE * np.maximum(abs(x), 1.0), residuals, 0.0)
        tolerances = _DUAL_TOLERANCE * (abs(gradient) + abs(row_duals) @ abs(jacobian) + 1.0)
        is_stationary = bool((abs(residuals - bound_duals) <= tolerances).all())
        if not is_feasible:
            failure = failure or "infeasible small step"
        elif abs(row_duals).max(initial=0.0) > _MAX_MULTIPLIER * max(abs(gradient).max(), 1.0):
            failure = failure or "diverging multipliers"
        termination = failure or ("feasible kkt point" if is_stationary else "feasible small step")
        self.result = NlpResult(x, row_duals, bound_duals, failure is None, termination, 0.0)

    def _evaluate_objective(self, x: Floats) -> float:
        try:
            return self._model.evaluate_objective(x, None)
        except _EvaluationError:
            return _UNDEFINED_OBJECTIVE

    def _evaluate_rows(self, x: Floats) -> Floats:
        values = np.zeros(self._shape[0])
        with suppress(_EvaluationError):  # the objective's value rejects the point
            self._model.evaluate_constraints(x, values, None)
        return values

    def _evaluate_gradient(self, x: Floats) -> Floats:
        """Return the objective's gradient, and record `x` as the last iterate."""
        gradient = np.empty(len(x))
        self._model.evaluate_objective_gradient(x, gradient, None)
        if not np.isfinite(gradient).all():
            raise _EvaluationError
        self.work += self._iteration_work
        self.result = self.result._replace(x=x.copy())
        return gradient

    def _evaluate_jacobian_entries(self, x: Floats) -> Floats:
        entries = np.empty(len(self._model.jacobian_indices[0]))
        self._model.evaluate_jacobian(x, entries, None)
        if not np.isfinite(entries).all():
            raise _EvaluationError
        return entries

    def _evaluate_jacobian(self, x: Floats) -> Any:
        return csr_array((self._evaluate_jacobian_entries(x), self._model.jacobian_indices), self._shape)

    def _evaluate_dense_jacobian(self, x: Floats) -> Floats:
        jacobian = np.zeros(self._shape)
        jacobian[self._model.jacobian_indices] = self._evaluate_jacobian_entries(x)
        return jacobian
