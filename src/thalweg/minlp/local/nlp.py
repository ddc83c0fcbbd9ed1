"""A problem instance as one continuous NLP, solved accurately and with multipliers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.solution import Multipliers
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.fbbt import compute_term_bounds, create_domain
from thalweg.minlp.expressions.tape import Tape, build_tape
from thalweg.minlp.local.array_lowering import lower_arrays
from thalweg.minlp.local.kkt import compute_kkt_multipliers
from thalweg.minlp.presolve.lowering import lower_instance
from thalweg.minlp.presolve.pipeline import compute_objective_scale
from thalweg.minlp.subsolvers.nlp_solver import LocalNlpSolver
from thalweg.support.garbage_collection import pause_garbage_collection
from thalweg.support.types import Floats


class LocalSolution(NamedTuple):
    point: Floats
    objective: float
    """In the user's sense."""
    is_converged: bool
    multipliers: Multipliers | None
    """None unless they satisfy the stationarity condition."""
    termination: str


def _lower_scalars(instance: ProblemInstance, deadline: Deadline) -> Tape:
    # Lowering substitutes fixed variables, which would lose their reduced costs.
    upper = np.where(instance.lower == instance.upper, np.nextafter(instance.upper, INF), instance.upper)
    relaxation = replace(instance, upper=upper, is_integer=np.zeros_like(instance.is_integer))
    problem = lower_instance(relaxation, deadline)
    return build_tape(problem.terms, problem.rows, problem.objective)[0]


class ContinuousNlp:
    """The continuous relaxation of `instance`, lowered once. `deadline` limits all its solves.

    `iteration_factor` is as in `LocalNlpSolver`.
    """

    def __init__(self, instance: ProblemInstance, deadline: Deadline, iteration_factor: int = 1) -> None:
        self._instance = instance
        with pause_garbage_collection():
            tape = lower_arrays(instance, deadline) or _lower_scalars(instance, deadline)
        domain = create_domain(tape, instance.lower, instance.upper)
        compute_term_bounds(domain)
        self.objective_scale = compute_objective_scale(domain)
        self.solver = LocalNlpSolver(
            tape, deadline, self.objective_scale, is_final=True, iteration_factor=iteration_factor
        )

    def get_bounds(self, integer_values: Floats | None) -> tuple[Floats, Floats]:
        """Return the variables' bounds, with the integers fixed at their `integer_values` if provided."""
        instance = self._instance
        if integer_values is None:
            return instance.lower, instance.upper
        values = np.clip(np.rint(integer_values) + 0.0, instance.lower, instance.upper)
        return (
            np.where(instance.is_integer, values, instance.lower),
            np.where(instance.is_integer, values, instance.upper),
        )

    def solve(self, start: Floats, method: str, fix_integers: bool) -> LocalSolution:
        """Solve from `start` by `method`. With `fix_integers`, the integers keep their rounded values."""
        lower, upper = self.get_bounds(start if fix_integers else None)
        solution = self.solver.solve(lower, upper, start, method)
        sign = -1.0 if self._instance.maximize else 1.0
        multipliers = None
        if (
            solution.converged
            and fix_integers
            and (values := compute_kkt_multipliers(self.solver, lower, upper))
        ):
            duals, reduced_costs = (sign * part + 0.0 for part in values)
            multipliers = Multipliers(duals[: self._instance.row_count], reduced_costs)
        termination = self.solver.termination
        is_converged = solution.converged and (multipliers is not None or "small step" not in termination)
        return LocalSolution(solution.x, sign * solution.objective, is_converged, multipliers, termination)
