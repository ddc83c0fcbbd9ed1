"""The method `local`: one local solve from the starting point, and no dual bound."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from thalweg.minlp.core.deadline import LimitReached
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.solve_state import SolveState
from thalweg.minlp.core.tolerances import SOLVER_INFINITY
from thalweg.minlp.local.nlp import ContinuousNlp, LocalSolution
from thalweg.minlp.presolve.pipeline import PresolveInfeasibleError, presolve
from thalweg.minlp.subsolvers.nlp_model import INTERIOR_POINT, SQP
from thalweg.minlp.subsolvers.projection import iterate_projections
from thalweg.support.types import Floats


def solve_locally(state: SolveState, global_search: Callable[[SolveState], None]) -> None:
    """Solve the instance of `state` locally, with the integers fixed.

    Their values come from rounding the relaxation or, if that fails, from the first point of `global_search`.
    """
    instance = state.instance
    state.no_proof_reason = "The method 'local' proves no bound."
    has_free_integers = bool((instance.is_integer & (instance.lower < instance.upper)).any())
    iteration_factor = 1 if has_free_integers else PARAMETERS.subsolvers.local_method_iteration_factor
    nlp = ContinuousNlp(instance, state.deadline, iteration_factor)
    state.objective_scale = nlp.objective_scale
    start = np.clip(np.nan_to_num(instance.start), instance.lower, instance.upper)
    failures = []
    # Each later combination runs only if the earlier ones fail.
    for point in _iterate_integer_starts(state, nlp, start, global_search) if has_free_integers else [start]:
        for method in (INTERIOR_POINT, SQP) if nlp.solver.is_sqp_applicable else (INTERIOR_POINT,):
            solution = nlp.solve(point, method, fix_integers=True)
            if _try_local_solution(state, nlp, solution) and solution.is_converged:
                return
            state.deadline.check()
            failures.append("constraints violated" if solution.is_converged else solution.termination)
    hint = "Try method 'auto' for the integers." if has_free_integers else "Try another starting point."
    state.no_proof_reason = f"The local solve ended without a local optimum ({failures[0]}). {hint}"
    if state.incumbent is None:
        try:  # a local solver's verdict is no proof, but that of presolve is
            presolve(instance, True, state.deadline, state.options.feasibility_tolerance)
        except PresolveInfeasibleError as error:
            state.set_infeasible(str(error))


def _iterate_integer_starts(
    state: SolveState, nlp: ContinuousNlp, start: Floats, global_search: Callable[[SolveState], None]
) -> Iterator[Floats]:
    yield nlp.solve(start, INTERIOR_POINT, fix_integers=False).point
    # With this gap, the first feasible point ends the search.
    options = replace(
        state.options,
        method="auto",
        absolute_gap=SOLVER_INFINITY,
        node_limit=min(state.options.node_limit, PARAMETERS.subsolvers.local_method_max_nodes),
        known_optimum=None,
        cutoff=None,
    )
    search_state: SolveState = SolveState(state.instance, options, state.deadline)
    with suppress(LimitReached):
        global_search(search_state)
    state.node_count = search_state.node_count
    if search_state.incumbent is not None:
        state.try_solution(search_state.incumbent, "integer search")
        yield search_state.incumbent
    state.deadline.check()


def _try_local_solution(state: SolveState, nlp: ContinuousNlp, solution: LocalSolution) -> bool:
    """Make the point of `solution` the incumbent, after a projection if a converged solve needs one."""
    if not solution.is_converged:
        return state.try_solution(solution.point, "local solve")
    tolerance, point = state.options.feasibility_tolerance, solution.point
    projections = iterate_projections(nlp.solver.derivatives, point, *nlp.get_bounds(point))
    while state.compute_violation(point).scaled > tolerance:
        if (projected := next(projections, None)) is None:
            return False
        state.deadline.check()
        point = projected
    objective = solution.objective if point is solution.point else state.instance.evaluate_objective(point)
    # A local optimum replaces any earlier point, even a better one.
    state.is_local_optimum, state.multipliers = True, solution.multipliers
    state.set_incumbent(point, -objective if state.instance.maximize else objective, "local solve")
    return True
