"""Artificial bounds for a heuristic's node, which spare its LPs the repair of multipliers on free columns."""

import numpy as np

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.expressions.fbbt import intersect_bounds
from thalweg.minlp.relaxation.workspace import NodeWorkspace


def add_artificial_bounds(workspace: NodeWorkspace) -> None:
    """Bound each unbounded variable of the LP in `workspace` far from its value, unless there is a cutoff."""
    box, variables = workspace.node.box, slice(workspace.shared.tape.variable_count)
    if np.isfinite(box.cutoff):
        return
    is_unbounded = np.isinf(box.upper - box.lower) & (workspace.shared.convexity.is_column_used != 0)
    for column in np.flatnonzero(is_unbounded[variables]).tolist():
        x = float(workspace.node.x[column])
        radius = PARAMETERS.heuristics.artificial_bound_factor * (1.0 + abs(x))
        intersect_bounds(box, column, x - radius, x + radius)
