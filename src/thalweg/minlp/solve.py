"""The solver's entry point: scale and presolve an instance, select a search, run it and check its result."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from thalweg.codegen.numba_kernel.kernel import load_kernels
from thalweg.minlp.core.deadline import Deadline, LimitReached
from thalweg.minlp.core.instance import ProblemInstance, has_ensembles
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.result import ProgressCallback, Result, SolveLimit, Status
from thalweg.minlp.core.scaling import compute_bound_units, round_bounds_inward, scale_variables
from thalweg.minlp.core.solution import SolutionCallback
from thalweg.minlp.core.solution_pool import SolutionPool
from thalweg.minlp.core.solve_state import SolveState
from thalweg.minlp.decomposition.extraction import extract_separable_problem
from thalweg.minlp.elimination.search import solve_by_elimination
from thalweg.minlp.ensembles.solve import solve_with_ensembles
from thalweg.minlp.local.multipliers import compute_multipliers
from thalweg.minlp.local.polishing import polish_incumbent
from thalweg.minlp.local.search import solve_locally
from thalweg.minlp.presolve.lowering import ReformulationNeededError
from thalweg.minlp.presolve.pipeline import PresolvedProblem, PresolveInfeasibleError, presolve
from thalweg.minlp.presolve.units import estimate_variable_units
from thalweg.minlp.reduced_space.detection import choose_input_splitting_node_limit, extract_network
from thalweg.minlp.reduced_space.network_cuts import NetworkCutSeparator
from thalweg.minlp.reduced_space.search import InputSplittingSearch
from thalweg.minlp.relaxation.debug_solution import LostOptimumError, validate_debug_solution
from thalweg.minlp.spatial.context import SearchContext
from thalweg.minlp.spatial.parallel import run_tree_search
from thalweg.minlp.spatial.required_kernels import load_spatial_kernels
from thalweg.minlp.subsolvers.highs import use_temporary_scheduler
from thalweg.support.types import Floats

_FINAL_CHECK_TIME_FRACTION = 0.2  # the estimated cost of checking the final point, relative to presolve
_EXTRA_RETRY_NODES = 1000
_RESOURCE_LIMITS = SolveLimit.TIME, SolveLimit.NODES, SolveLimit.MEMORY, SolveLimit.INTERRUPT


def warm_up() -> None:
    """Load all kernels, compiling those that are not cached. `solve` loads only those that it needs."""
    load_kernels()


def solve(
    statement: ProblemInstance,
    options: SolveOptions,
    callback: ProgressCallback | None = None,
    solution_callback: SolutionCallback | None = None,
) -> Result:
    """Solve the instance `statement` with `options`, passing each `SolveProgress` to `callback`.

    `solution_callback` receives each new best `Solution`, and returns True to stop the solve.
    """
    if options.known_optimum is not None:
        validate_debug_solution(statement, options.known_optimum)
    deadline = Deadline(options.time_limit)
    if not (statement.special_ordered_sets or statement.complementarities):
        # Lowering finds the discontinuities that depend on unfixed variables, at no cost to other problems.
        with suppress(ReformulationNeededError):
            return _solve_continuous(statement, options, callback, solution_callback)
    from thalweg.minlp.disjunctive.search import solve_disjunctive

    return solve_disjunctive(_solve_continuous, statement, options, deadline, callback, solution_callback)


def _solve_continuous(
    statement: ProblemInstance,
    options: SolveOptions,
    callback: ProgressCallback | None,
    solution_callback: SolutionCallback | None,
) -> Result:
    deadline = Deadline(options.time_limit)
    lower, upper = round_bounds_inward(statement.lower, statement.upper, statement.is_integer)
    instance = replace(statement, lower=lower, upper=upper)
    factors = compute_bound_units(instance)
    pool = SolutionPool(statement, options, deadline, solution_callback)
    with deadline.handle_interrupts(), np.errstate(all="ignore"):
        state, result = _solve_scaled(instance, factors, options, deadline, callback, pool)
        if result.status is Status.FAILED and not state.no_proof_reason and not has_ensembles(instance):
            with suppress(LimitReached):
                state, result = _retry_in_estimated_units(instance, factors, state, callback, pool) or (
                    state,
                    result,
                )
    state.report_progress(result.status)
    if result.point is not None and result.objective is not None:
        result = replace(
            result,
            _alternatives=pool.list_alternatives(result.point, result.objective),
            _feasibility_tolerance=options.feasibility_tolerance,
            _multipliers=result._multipliers or partial(compute_multipliers, options),
        )
    return replace(result, instance=statement, seconds=deadline.elapsed_seconds)


def _retry_in_estimated_units(
    instance: ProblemInstance,
    factors: Floats,
    failed_state: SolveState,
    callback: ProgressCallback | None,
    pool: SolutionPool,
) -> tuple[SolveState, Result] | None:
    """Solve again if the coefficients suggest other units than `factors`. Return None without a proof."""
    options, deadline = failed_state.options, failed_state.deadline
    units = estimate_variable_units(failed_state.instance, deadline)
    if (units == 1.0).all():
        return None
    options = replace(
        options,
        node_limit=min(options.node_limit, failed_state.node_count + _EXTRA_RETRY_NODES),
    )
    state, result = _solve_scaled(instance, factors * units, options, deadline, callback, pool)
    is_conclusive = result.status is not Status.FAILED and result.limit not in _RESOURCE_LIMITS
    is_proved = is_conclusive and (
        result.point is None or instance.is_feasible(result.point, options.feasibility_tolerance)
    )
    return (state, result) if is_proved else None


def _solve_scaled(
    instance: ProblemInstance,
    factors: Floats,
    options: SolveOptions,
    deadline: Deadline,
    callback: ProgressCallback | None,
    pool: SolutionPool,
) -> tuple[SolveState, Result]:
    """Solve `instance` with its variables divided by `factors`. The result's point is in the user's units."""
    scaled, pool.factors = scale_variables(instance, factors), factors
    if options.known_optimum is not None:
        options = replace(options, known_optimum=(options.known_optimum / factors).tolist())
    # The feasibility check on the graph is slow, so the first pass applies it only to the final point. If
    # that point fails, a strict pass applies it to every incumbent.
    for strict in (True,) if pool.has_observer else (False, True):
        state, limit = SolveState(scaled, options, deadline, callback, pool=pool), None
        try:
            if has_ensembles(scaled):
                solve_with_ensembles(state, partial(_run_search, strict=True))
            else:
                _run_search(state, strict)
        except LimitReached as error:
            limit = error.limit
        if strict and limit and not pool.has_observer:
            # The first pass may have used up the limit, and its earlier points may pass the check.
            for point in pool.list_scaled_points():
                state.try_solution(point, "first pass")
        violation = None if state.incumbent is None else state.compute_violation(state.incumbent)
        if violation is None or violation.scaled <= options.feasibility_tolerance:
            break
    result, multipliers = state.build_result(limit), state.multipliers
    return state, replace(
        result,
        point=None if result.point is None else result.point * factors,
        max_violation=violation.absolute if violation and result.point is not None else None,
        _multipliers=multipliers and multipliers._replace(reduced_costs=multipliers.reduced_costs / factors),
    )


def _run_search(state: SolveState, strict: bool) -> None:
    options, deadline = state.options, state.deadline
    if state.method == "local":
        solve_locally(state, partial(_run_search, strict=True))
        return
    network = extract_network(state.instance, deadline) if state.method == "spatial" else None
    if network and InputSplittingSearch(network, state).run(choose_input_splitting_node_limit(network)):
        return
    load_spatial_kernels(state.instance, deadline)
    presolve_start = deadline.elapsed_seconds
    try:
        presolved = presolve(
            state.instance, options.known_optimum is not None, deadline, options.feasibility_tolerance
        )
    except PresolveInfeasibleError as error:
        if options.known_optimum is not None:
            raise LostOptimumError("Presolve reports the problem as infeasible.") from None
        state.set_infeasible(str(error))
        return
    deadline.reserve_seconds(_FINAL_CHECK_TIME_FRACTION * (deadline.elapsed_seconds - presolve_start))
    if options.method == "auto" and solve_by_elimination(presolved, state):
        return
    if options.method == "auto" and _try_decomposition(presolved, state):
        return
    if options.method == "auto" and presolved.convexity.is_convex:
        state.method = "oa"
    state.no_proof_reason = presolved.no_proof_reason
    if state.method != "spatial" and not presolved.convexity.is_convex:
        state.no_proof_reason = (
            f"The problem is not known to be convex, so '{state.method}' proves nothing. 'spatial' does."
        )
    with use_temporary_scheduler():
        context = SearchContext(presolved, state, strict, NetworkCutSeparator(network) if network else None)
        run_tree_search(context)
    polish_incumbent(context)


def _try_decomposition(presolved: PresolvedProblem, state: SolveState) -> bool:
    """Solve a non-convex problem of small blocks by branch and price. Return whether that finished it."""
    if presolved.convexity.is_convex or presolved.no_proof_reason:
        return False
    if (extracted := extract_separable_problem(state.instance, state.deadline)) is None:
        return False
    from thalweg.minlp.decomposition.search import solve_by_decomposition  # slow to import

    state.objective_scale = presolved.objective_scale
    # The blocks' bounds converge slowly to a bound that the objective variable itself has.
    state.update_dual_bound(presolved.compute_objective_bound())
    return solve_by_decomposition(extracted, state)
