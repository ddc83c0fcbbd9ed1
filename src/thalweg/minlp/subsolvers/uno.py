"""The Uno back end of `LocalNlpSolver`."""

from typing import Any

import numpy as np
import unopy

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.subsolvers.fortran_output import discard_fortran_output
from thalweg.minlp.subsolvers.nlp_model import INTERIOR_POINT, SQP, NlpModel, NlpResult

_COMMON_OPTIONS: dict[str, Any] = {"logger": "SILENT", "handle_interrupts": False, "primal_tolerance": 1e-8}
_METHOD_OPTIONS: dict[str, dict[str, Any]] = {
    SQP: {"max_iterations": PARAMETERS.subsolvers.max_sqp_iterations},
    INTERIOR_POINT: {
        "max_iterations": PARAMETERS.subsolvers.max_interior_point_iterations,
        "dual_tolerance": 1e-7,
        "bound_relaxation_factor": 0.0,
    },
}
_FINAL_OPTIONS: dict[str, Any] = {"dual_tolerance": 1e-8}


class UnoBackend:
    timeout_error: type[Exception] = unopy.UserTermination
    evaluation_error: type[Exception] = unopy.EvaluationError

    def __init__(self, is_final: bool, iteration_factor: int) -> None:
        discard_fortran_output()
        self._is_final, self._iteration_factor = is_final, iteration_factor
        self._solvers: dict[str, Any] = {}

    def optimize(self, model: NlpModel, method: str) -> NlpResult | None:
        uno_model = _convert_model(model)
        solver = self._get_solver(method, model.hessian_indices is not None)
        try:
            result = solver.optimize(uno_model)
        except RuntimeError:
            return None
        has_verdict = result.solution_status.name != "NOT_OPTIMAL"
        status = result.solution_status if has_verdict else result.optimization_status
        variable_count, row_duals = len(model.start), -np.array(result.constraint_dual_solution)
        bound_duals = -np.add(result.lower_bound_dual_solution, result.upper_bound_dual_solution)
        step_count = 1 + max(result.number_iterations, result.number_subproblems_solved)
        size = variable_count + len(row_duals)
        return NlpResult(
            np.array(result.primal_solution)[:variable_count],
            row_duals[: len(model.row_lower)],
            bound_duals[:variable_count],
            result.solution_status.name in ("FEASIBLE_KKT_POINT", "FEASIBLE_SMALL_STEP"),
            status.name.lower().replace("_", " "),
            300 + step_count * (40 + (0.008 * size * size + size if method == SQP else 50 + 2 * size)),
        )

    def _get_solver(self, method: str, has_hessian: bool) -> Any:
        if method not in self._solvers:
            solver = self._solvers[method] = unopy.UnoSolver()
            solver.set_preset(method)
            options = _COMMON_OPTIONS | _METHOD_OPTIONS[method] | (_FINAL_OPTIONS if self._is_final else {})
            options["max_iterations"] *= self._iteration_factor
            for name, value in options.items():
                solver.set_option(name, value)
            if not has_hessian:
                solver.set_option("hessian_model", "LBFGS")
        return self._solvers[method]


def _convert_model(model: NlpModel) -> Any:
    uno_model = unopy.Model(unopy.PROBLEM_NONLINEAR, len(model.start), model.lower, model.upper)
    uno_model.set_objective(unopy.MINIMIZE, model.evaluate_objective, model.evaluate_objective_gradient)
    if len(model.row_lower):
        uno_model.set_constraints(
            len(model.row_lower), model.evaluate_constraints, model.row_lower, model.row_upper,
            len(model.jacobian_indices[0]), *model.jacobian_indices, model.evaluate_jacobian,
        )  # fmt: skip
    if (indices := model.hessian_indices) is not None:
        uno_model.set_lagrangian_hessian(
            len(indices[0]), unopy.LOWER_TRIANGLE, *indices, model.evaluate_lagrangian_hessian
        )
        uno_model.set_lagrangian_sign_convention(unopy.MULTIPLIER_POSITIVE)
    uno_model.set_initial_primal_iterate(model.start)
    return uno_model
