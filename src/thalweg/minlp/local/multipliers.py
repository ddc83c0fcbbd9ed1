"""Duals and reduced costs on demand, from a local solve that starts at a result's point."""

import numpy as np

from thalweg.minlp.core.deadline import Deadline, LimitReached
from thalweg.minlp.core.instance import has_ensembles
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.result import NoDualsError, Result
from thalweg.minlp.core.scaling import compute_bound_units, scale_variables
from thalweg.minlp.core.solution import Multipliers
from thalweg.minlp.local.nlp import ContinuousNlp
from thalweg.minlp.subsolvers.nlp_model import INTERIOR_POINT, SQP

_OBJECTIVE_TOLERANCE_FACTOR = 10.0  # times the gap tolerance, since constraint violations also add to it


def compute_multipliers(options: SolveOptions, result: Result) -> Multipliers:
    """Return the multipliers at the point of `result`, or raise `NoDualsError`.

    The time limit in `options` applies afresh.
    """
    assert result.point is not None and result.objective is not None
    if has_ensembles(result.instance):
        raise NoDualsError("There are no duals or reduced costs: a tree ensemble is not differentiable.")
    factors, deadline = compute_bound_units(result.instance), Deadline(options.time_limit)
    reason = (
        "the optimality conditions have no solution at the point. It may lie at a kink (abs, max, ReLU), or "
        "the gradients of its active constraints may vanish or cancel"
    )
    try:
        with np.errstate(all="ignore"):
            nlp = ContinuousNlp(scale_variables(result.instance, factors), deadline)
            tolerance = _OBJECTIVE_TOLERANCE_FACTOR * max(
                candidate.compute_gap_tolerance(result.objective, nlp.objective_scale)
                for candidate in (options, SolveOptions())
            )
            for method in SQP, INTERIOR_POINT:
                solution = nlp.solve(result.point / factors, method, fix_integers=True)
                if solution.multipliers and abs(solution.objective - result.objective) <= tolerance:
                    duals, reduced_costs = solution.multipliers
                    return Multipliers(duals, reduced_costs / factors)
                deadline.check()
                if solution.multipliers and result.status != "optimal":
                    reason = f"the point is not a local optimum (the status is {result.status})"
    except LimitReached:
        reason = f"their local solve exceeded time_limit={options.time_limit:g}"
    raise NoDualsError(f"There are no duals or reduced costs: {reason}.")
