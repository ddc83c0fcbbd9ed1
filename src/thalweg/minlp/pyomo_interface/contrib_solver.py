"""The solver behind `pyomo.contrib.solver`'s `SolverFactory("thalweg")`."""

import io
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from pyomo.common.collections import ComponentMap
from pyomo.contrib.solver.common.base import Availability, SolverBase
from pyomo.contrib.solver.common.config import BranchAndBoundConfig
from pyomo.contrib.solver.common.results import Results, SolutionStatus, TerminationCondition
from pyomo.contrib.solver.common.solution_loader import SolutionLoader
from pyomo.contrib.solver.common.util import NoDualsError, NoOptimalSolutionError, NoSolutionError

from thalweg.minlp.pyomo_interface.legacy_solver import VERSION
from thalweg.support.errors import InputError

if TYPE_CHECKING:
    from thalweg.minlp.core.result import Result

# Keyed by status, or by the limit that was reached.
_TERMINATION_CONDITIONS = {
    "optimal": TerminationCondition.convergenceCriteriaSatisfied,
    "local": TerminationCondition.convergenceCriteriaSatisfied,
    "infeasible": TerminationCondition.provenInfeasible,
    "unbounded": TerminationCondition.unbounded,
    "failed": TerminationCondition.error,
    "time": TerminationCondition.maxTimeLimit,
    "interrupt": TerminationCondition.interrupted,
    "cutoff": TerminationCondition.objectiveLimit,
}
_OPTION_BY_CONFIG_NAME = {
    "time_limit": "time_limit",
    "rel_gap": "gap",
    "abs_gap": "absolute_gap",
    "threads": "threads",
}


class ThalwegSolutionLoader(SolutionLoader):
    """Loads `result` into `model`, whose components `nl_info` orders. Solution ids index the pool."""

    def __init__(self, model: Any, nl_info: Any, result: "Result") -> None:
        self._pyomo_model, self._nl_info, self._result = model, nl_info, result
        self._solution_id: int | None = None

    def _set_solution_id(self, solution_id: int | None) -> int | None:
        previous_id, self._solution_id = self._solution_id, solution_id
        return previous_id

    def get_solution_ids(self) -> list[int]:
        return list(range(self.get_number_of_solutions()))

    def get_number_of_solutions(self) -> int:
        return len(self._result.solutions)

    def get_vars(self, vars_to_load: Iterable[Any] | None = None) -> Any:
        point = self._result.solutions[self._solution_id].point if self._solution_id else self._result.point
        if point is None:
            raise NoSolutionError(f"There is no point: the status is {self._result.status}.")
        return _select_components(self._nl_info.variables, point.tolist(), vars_to_load)

    def get_duals(self, cons_to_load: Iterable[Any] | None = None) -> dict[Any, float]:
        return dict(_select_components(self._nl_info.constraints, self._compute_suffix("dual"), cons_to_load))

    def get_reduced_costs(self, vars_to_load: Iterable[Any] | None = None) -> Any:
        return _select_components(self._nl_info.variables, self._compute_suffix("rc"), vars_to_load)

    def _compute_suffix(self, suffix: str) -> list[float]:
        from thalweg.minlp.core import result
        from thalweg.minlp.pyomo_interface.solving import compute_suffix_values

        if self._solution_id:
            raise NoDualsError("Only the best solution, with id 0, has duals and reduced costs.")
        try:
            return compute_suffix_values(self._result, suffix)
        except result.NoDualsError as error:
            raise NoDualsError(str(error)) from None


def _select_components(components: list[Any], values: list[float], selection: Iterable[Any] | None) -> Any:
    mapping = ComponentMap(zip(components, values, strict=False))
    return mapping if selection is None else ComponentMap((key, mapping[key]) for key in selection)


class ThalwegContribSolver(SolverBase):
    CONFIG = BranchAndBoundConfig()

    def available(self) -> Any:
        return Availability.FullLicense

    def version(self) -> tuple[int, ...]:
        return VERSION

    def solve(self, model: Any, **keywords: Any) -> Any:
        """Solve `model`. `keywords` override `self.config`; `solver_options` takes the AMPL options."""
        from thalweg.minlp.pyomo_interface.solving import solve_model_file
        from thalweg.minlp.pyomo_interface.sos_export import SosExporter

        start_time, config = datetime.now(UTC), self.config(value=keywords, preserve_implicit=True)
        options = [
            (option, config[name])
            for name, option in _OPTION_BY_CONFIG_NAME.items()
            if config[name] is not None
        ]
        log, exporter = io.StringIO(), SosExporter(model)
        with TemporaryDirectory() as temporary_directory:
            path = Path(config.working_dir or temporary_directory) / "model.nl"
            with exporter.deactivate_constraints():
                nl_info = _write_model(model, path, exporter.free_members)
            if not nl_info.variables:
                raise InputError("The model has no unfixed variable in its objective or constraints.")
            columns = ComponentMap((variable, index) for index, variable in enumerate(nl_info.variables))
            add_sos = partial(exporter.add_to_instance, get_column=columns.__getitem__)
            result = solve_model_file(
                path, [*options, *config.solver_options.items()], config.tee, [log], add_sos
            )
        results = _to_pyomo_results(result)
        results.solver_config, results.solver_log = config, log.getvalue()
        results.solution_loader = ThalwegSolutionLoader(model, nl_info, result)
        results.timing_info.start_timestamp = start_time
        results.timing_info.wall_time = (datetime.now(UTC) - start_time).total_seconds()
        if config.raise_exception_on_nonoptimal_result and results.solution_status != SolutionStatus.optimal:
            raise NoOptimalSolutionError
        if config.load_solutions:
            results.solution_loader.load_solution()
        return results


def _write_model(model: Any, path: Path, required_variables: list[Any]) -> Any:
    """Write `model` to the .nl file `path`, with its names, and return Pyomo's `NLWriterInfo`."""
    from pyomo.repn.plugins.nl_writer import NLWriter

    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        streams = [
            stack.enter_context(path.with_suffix(suffix).open("w", encoding="utf-8"))
            for suffix in (".nl", ".row", ".col")
        ]
        # The writer's presolve would remove constraints whose duals the user may request.
        return NLWriter().write(
            model,
            *streams,
            symbolic_solver_labels=True,
            linear_presolve=False,
            scale_model=False,
            skip_trivial_constraints=False,
            export_nonlinear_variables=required_variables,
        )


def _to_pyomo_results(result: "Result") -> Any:
    results = Results()
    results.solver_name, results.solver_version = "thalweg", VERSION
    results.termination_condition = _TERMINATION_CONDITIONS.get(
        result.limit or result.status, TerminationCondition.iterationLimit
    )
    if result.point is None:
        results.solution_status = SolutionStatus.noSolution
    else:
        # As for Ipopt, `optimal` includes the local optimum that the method `local` was asked for.
        is_optimal = result.status == "optimal" or result.method == result.status == "local"
        results.solution_status = SolutionStatus.optimal if is_optimal else SolutionStatus.feasible
    results.incumbent_objective, results.objective_bound = result.objective, result.bound
    results.extra_info.nodes, results.extra_info.message = result.nodes, result.message
    return results
