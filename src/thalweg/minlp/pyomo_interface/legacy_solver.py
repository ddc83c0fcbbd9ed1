"""The solver behind `pyomo.environ.SolverFactory("thalweg")`."""

import logging
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyomo.common.collections import Bunch
from pyomo.common.tempfiles import TempfileManager
from pyomo.opt import (
    OptSolver,
    ProblemFormat,
    ResultsFormat,
    SolutionStatus,
    SolverResults,
    SolverStatus,
    TerminationCondition,
)

from thalweg import __version__

if TYPE_CHECKING:
    from thalweg.minlp.core.instance import ProblemInstance
    from thalweg.minlp.core.result import Result

VERSION = tuple(int(part) for part in __version__.split(".")[:3])

# Keyed by status, or by the limit that was reached. Pyomo raises an exception on `error`, and on `aborted`
# without a point, so these use `warning`: the caller can then read the termination condition. GDPopt raises
# an exception on most other conditions, which is appropriate only for Ctrl-C.
_PYOMO_STATUSES = {
    "optimal": (TerminationCondition.optimal, SolverStatus.ok, SolutionStatus.optimal),
    "local optimum": (TerminationCondition.locallyOptimal, SolverStatus.ok, SolutionStatus.locallyOptimal),
    "local": (TerminationCondition.feasible, SolverStatus.ok, SolutionStatus.feasible),
    "infeasible": (TerminationCondition.infeasible, SolverStatus.warning, SolutionStatus.infeasible),
    "unbounded": (TerminationCondition.unbounded, SolverStatus.warning, SolutionStatus.unbounded),
    "failed": (TerminationCondition.internalSolverError, SolverStatus.warning, SolutionStatus.feasible),
    "time": (TerminationCondition.maxTimeLimit, SolverStatus.warning, SolutionStatus.stoppedByLimit),
    "interrupt": (TerminationCondition.userInterrupt, SolverStatus.warning, SolutionStatus.stoppedByLimit),
    "cutoff": (TerminationCondition.other, SolverStatus.warning, SolutionStatus.stoppedByLimit),
}
_OTHER_LIMIT_CONDITIONS = TerminationCondition.maxIterations, TerminationCondition.feasible
"""Without a point, and with one."""


class ThalwegSolver(OptSolver):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(**{**keywords, "type": "thalweg"})
        self._valid_problem_formats = [ProblemFormat.nl]
        self._valid_result_formats = {ProblemFormat.nl: [ResultsFormat.soln]}
        self._capabilities = Bunch(
            linear=True,
            integer=True,
            quadratic_objective=True,
            quadratic_constraint=True,
            sos1=True,
            sos2=True,
        )
        self.set_problem_format(ProblemFormat.nl)
        self._suffix_error: Exception | None = None
        self._add_sos: Callable[[ProblemInstance], ProblemInstance] | None = None
        self._model_column_count: int | None = None

    def version(self) -> tuple[int, ...]:
        return VERSION

    def warm_start_capable(self) -> bool:
        return True

    def solve(self, *models: Any, keepfiles: bool = False, warmstart: bool = True, **keywords: Any) -> Any:
        """The variables' values are always the starting point, so `warmstart` changes nothing."""
        keywords.setdefault("symbolic_solver_labels", True)  # so that messages use the model's own names
        self._suffix_error = self._add_sos = self._model_column_count = None
        TempfileManager.push()
        try:
            results = super().solve(*models, **keywords)
        finally:
            if keepfiles and self._problem_files:
                print(f"Solver problem files: {self._problem_files}")
            TempfileManager.pop(remove=not keepfiles)
        if self._suffix_error:  # raised last, so that the point is already loaded
            raise self._suffix_error
        return results

    def _convert_problem(self, models: Any, *formats: Any, **keywords: Any) -> Any:
        from thalweg.minlp.pyomo_interface.sos_export import SosExporter

        model = models[0]
        if not hasattr(model, "component_data_objects"):  # the path of an .nl file
            return super()._convert_problem(models, *formats, **keywords)
        exporter = SosExporter(model)
        if exporter.free_members:
            keyword = "export_nonlinear_variables"
            keywords[keyword] = [*(keywords.get(keyword) or ()), *exporter.free_members]
        with exporter.deactivate_constraints():
            files, problem_format, map_id = super()._convert_problem(models, *formats, **keywords)
        # A `pyomo.kernel` block has the first attribute.
        symbol_map = (getattr(model, "._symbol_maps", None) or model.solutions.symbol_map)[map_id]
        self._model_column_count = sum(symbol.startswith("v") for symbol in symbol_map.bySymbol)
        self._add_sos = partial(
            exporter.add_to_instance, get_column=lambda variable: int(symbol_map.getSymbol(variable)[1:])
        )
        return files, problem_format, map_id

    def _default_results_format(self, problem_format: Any) -> Any:
        return ResultsFormat.soln

    def _apply_solver(self) -> Any:
        from thalweg.minlp.core.result import NoDualsError
        from thalweg.minlp.pyomo_interface.solving import solve_model_file

        limit_keywords = [] if self._timelimit is None else [("time_limit", self._timelimit)]
        with ExitStack() as stack:
            result = solve_model_file(
                self._problem_files[0],
                [*self.options.items(), *limit_keywords],
                [sys.stdout] if self._tee else [],
                [stack.enter_context(Path(self._log_file).open("w", encoding="utf-8"))]
                if self._log_file
                else [],
                self._add_sos,
            )
        self.results = _to_pyomo_results(result, self._model_column_count)
        try:
            _add_suffix_values(self.results, result, self._suffixes, self._model_column_count)
        except NoDualsError as error:
            # Decomposition methods request duals from every subproblem, and read the termination condition.
            if self.results.solver.status == SolverStatus.ok:
                self._suffix_error = error
            else:
                self.results.solver.message += f" {error}"
                logging.getLogger("pyomo.solvers").warning(str(error))
        return Bunch(rc=0, log="")


def _get_pyomo_statuses(result: "Result") -> tuple[Any, Any, Any]:
    key = "local optimum" if result.method == result.status == "local" else result.limit or result.status
    limit_condition = _OTHER_LIMIT_CONDITIONS[result.point is not None]
    return _PYOMO_STATUSES.get(key, (limit_condition, SolverStatus.warning, SolutionStatus.stoppedByLimit))


def _to_pyomo_results(result: "Result", column_count: int | None) -> Any:
    """The columns after the first `column_count` are not the model's."""
    from thalweg.minlp.core.solve_log import format_result

    results, instance = SolverResults(), result.instance
    solver, problem = results.solver, results.problem
    solver.termination_condition, solver.status, solution_status = _get_pyomo_statuses(result)
    solver.name, solver.message, solver.time = "thalweg", format_result(result), result.seconds
    solver.statistics.branch_and_bound.number_of_bounded_subproblems = result.nodes
    problem.sense = "maximize" if instance.maximize else "minimize"
    problem.number_of_variables, problem.number_of_constraints = instance.column_count, instance.row_count
    worst_objective = float("-inf" if instance.maximize else "inf")
    objective_bounds = (result.bound, worst_objective if result.objective is None else result.objective)
    problem.lower_bound, problem.upper_bound = (
        objective_bounds[::-1] if instance.maximize else objective_bounds
    )
    if result.point is not None:
        solution = results.solution.add()
        solution.status, solution.gap = solution_status, result.gap
        for column, value in enumerate(result.point[:column_count].tolist()):
            solution.variable[f"v{column}"] = {"Value": value}
    return results


def _add_suffix_values(
    results: Any, result: "Result", requested_suffixes: list[str], column_count: int | None
) -> None:
    from thalweg.minlp.pyomo_interface.solving import MULTIPLIER_SUFFIXES, compute_suffix_values

    for suffix in MULTIPLIER_SUFFIXES:
        if suffix in requested_suffixes or ".*" in requested_suffixes:
            values, solution = compute_suffix_values(result, suffix), results.solution(0)
            entries, prefix = (solution.constraint, "c") if suffix == "dual" else (solution.variable, "v")
            for index, value in enumerate(values if suffix == "dual" else values[:column_count]):
                entries.setdefault(f"{prefix}{index}", {})[suffix[0].upper() + suffix[1:]] = value
