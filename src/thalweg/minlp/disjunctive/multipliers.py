"""Duals and reduced costs of a reformulated problem, with every choice fixed.

An auxiliary bound that the user's constraints imply is active together with them, and could take their
multiplier. So the multipliers come from an instance without such bounds and without big-M rows.
"""

from dataclasses import replace

import numpy as np

from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.instance_builder import InstanceBuilder
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.result import Result
from thalweg.minlp.core.solution import Multipliers
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.disjunctive.reformulation import Reformulation
from thalweg.minlp.disjunctive.rewriting import Interpolation
from thalweg.minlp.local.multipliers import compute_multipliers
from thalweg.support.types import Floats

_BOUND_SLACK = 1e-9  # relative; propagation rounds bounds outward


def compute_user_multipliers(
    reformulation: Reformulation, options: SolveOptions, source: Result, result: Result
) -> Multipliers:
    """Return the multipliers of the rows and columns of `result`, with every choice fixed as in `source`."""
    if source.point is None:
        return source.multipliers  # raises NoDualsError
    instance = _build_fixed_instance(reformulation, source.point)
    duals, reduced_costs = compute_multipliers(options, replace(source, instance=instance))
    return Multipliers(duals[: result.instance.row_count], reduced_costs[: result.instance.column_count])


def _is_bound_implied(reformulation: Reformulation, column: int, sign: float, limit: float) -> bool:
    """Return whether the propagated bounds imply `sign` * `column` <= `limit`."""
    minimum, maximum = sorted((sign * reformulation.lower[column], sign * reformulation.upper[column]))
    scale = max(abs(limit), min(abs(minimum), 1.0))
    return bool(maximum <= limit + _BOUND_SLACK * scale)


def _build_fixed_instance(reformulation: Reformulation, point: Floats) -> ProblemInstance:
    core = reformulation.core
    builder = InstanceBuilder(
        replace(core, lower=core.lower.copy(), upper=core.upper.copy(), row_upper=core.row_upper.copy())
    )
    for column, sign, limit, exemptions, *_ in reformulation.implications:
        if not (point[list(exemptions)].any() or _is_bound_implied(reformulation, column, sign, limit)):
            builder.add_linear_row("implication", {column: sign}, -INF, limit)
    builder.base.row_upper[reformulation.segment_order_rows] = INF
    for interpolation in reformulation.interpolations:
        _fix_segment(reformulation, builder, interpolation, float(point[interpolation.source]))
    return builder.build_instance()


def _fix_segment(
    reformulation: Reformulation, builder: InstanceBuilder, interpolation: Interpolation, value: float
) -> None:
    """Restrict `interpolation` to the segment that contains `value`, which may be an unbounded outer one."""
    column, source, fills, breakpoints = interpolation
    ends = [-INF, *breakpoints, INF]
    # At a breakpoint, select a segment that the bounds let the argument enter.
    first = sum(_is_bound_implied(reformulation, source, -1.0, -end) for end in breakpoints)
    last = sum(not _is_bound_implied(reformulation, source, 1.0, end) for end in breakpoints)
    segment = min(max(int(np.searchsorted(breakpoints, value)), first), last)
    lower, upper = builder.base.lower, builder.base.upper
    lower[fills] = upper[fills] = np.arange(1, len(breakpoints)) < segment
    lower[column], upper[column] = -INF, INF
    if 0 < segment < len(breakpoints):
        lower[fills[segment - 1]], upper[fills[segment - 1]] = -INF, INF
        builder.add_linear_row("interpolation", {column: 1.0, source: -1.0}, 0.0, 0.0)
    builder.add_linear_row(
        "segment",
        {source: 1.0},
        ends[segment] if segment > first else -INF,
        ends[segment + 1] if segment < last else INF,
    )
