"""Diving: round one integer at a time and solve the relaxation again, until all are integral."""

import math

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF, INTEGRALITY_TOLERANCE
from thalweg.minlp.expressions.fbbt import intersect_bounds
from thalweg.minlp.relaxation.separators.separation import separate_cuts
from thalweg.minlp.relaxation.snapshot import restore_snapshot, save_snapshot
from thalweg.minlp.spatial.heuristics.sub_nlp import SubNlpHeuristic
from thalweg.support.types import Floats


def run_diving(sub_nlp: SubNlpHeuristic) -> Floats | None:
    """Dive from the LP solution of `sub_nlp.context`, overwriting its node. Return the point, or None.

    A dive rounds as `RowGuidedRounding` does, or else towards the incumbent or up.
    """
    context, integers = sub_nlp.context, sub_nlp.integer_columns
    relaxation, state, workspace = context.relaxation, context.solve_state, context.relaxation.workspace
    work_limit = PARAMETERS.heuristics.max_dive_work + relaxation.lp_solver.work * (
        1 + PARAMETERS.heuristics.dive_work_growth
    )
    follows_rows = context.rng.random() < PARAMETERS.heuristics.row_guided_dive_probability
    for _ in range(PARAMETERS.heuristics.max_dive_depth):
        x = workspace.node.x[integers]
        is_fractional = abs(x - np.rint(x)) > INTEGRALITY_TOLERANCE
        if not is_fractional.any():
            return workspace.node.x
        if relaxation.lp_solver.work > work_limit:
            return None
        is_guided = (
            state.incumbent is not None
            and context.rng.random() < PARAMETERS.heuristics.guided_dive_probability
        )
        target = np.ceil(x) if state.incumbent is None or not is_guided else state.incumbent[integers]
        distances = abs(target - x)
        if follows_rows:
            targets, confidences = sub_nlp.rounding.round_point(workspace.node.x)
            target, distances = targets[integers], -confidences[integers]
        index = int(
            np.where(
                is_fractional,
                distances + PARAMETERS.heuristics.dive_noise * context.rng.random(len(x)),
                INF,
            ).argmin()
        )
        child_bounds = [(-INF, math.floor(x[index])), (math.ceil(x[index]), INF)]
        separate_cuts(workspace, PARAMETERS.heuristics.dive_cut_tolerance)
        snapshot = save_snapshot(workspace)
        for low, high in child_bounds[:: -1 if target[index] > x[index] else 1]:
            restore_snapshot(workspace, snapshot)
            intersect_bounds(workspace.node.box, int(integers[index]), low, high)
            if relaxation.solve() < state.cutoff:
                break
        else:
            return None
    return None
