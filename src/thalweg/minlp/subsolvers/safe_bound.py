"""The bound that inexact multipliers prove for a linear program (Neumaier and Shcherbina, 2004).

By weak duality any multipliers give a bound, in which each column contributes its reduced cost times one of
its bounds. A reduced cost near zero has an uncertain sign, and on an unbounded column it then proves
nothing. Such reduced costs are removed by repairing the multipliers: by showing that nearby multipliers
exist which make them exactly zero, or else by computing those in rational arithmetic. For data
that were rounded to float64, zero is required only to within that rounding: see `data_rounding`.
"""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import FAR_BOUND, INF, ROUNDING_ERROR
from thalweg.minlp.subsolvers.data_rounding import compute_exact_residuals, solve_within_data_errors
from thalweg.minlp.subsolvers.exact import solve_exactly
from thalweg.minlp.subsolvers.least_norm import solve_least_norm
from thalweg.minlp.subsolvers.linear_program import LinearProgram
from thalweg.support.types import Floats, Ints

_RELATIVE_ERROR = 4.0 * ROUNDING_ERROR  # of a reduced cost or of the bound, relative to its terms
_DUAL_NOISE = 1e-13  # multipliers this far below the largest are dropped, which is always safe
_SOLVER_NOISE = 1e-9  # so are those this far below it, if the bound is otherwise infinite
_UNCERTAIN_FRACTION = 1e-9  # a reduced cost whose terms cancel to this fraction is repaired
_REPAIRABLE_FRACTION = 1e-6  # so is one up to this fraction, if it points towards a far bound
_NEGLIGIBLE_LOSS = 1e-9
_SHRINKAGE = 1e-12
_ACCEPTABLE_LOSS = 1e-6
_PROBE_COUNT = 16
_PROBE_MARGIN = 10.0  # _PROBE_COUNT samples underestimate a deviation by this factor once in 1e13 trials
_MAX_PROBE_RESIDUAL = 1e-4


def compute_safe_bound(
    lp: LinearProgram, with_cost: bool = True, get_data_errors: Callable[[Ints], Floats] | None = None
) -> float:
    """Return a lower bound on the objective of `lp` that is valid however inexact `lp.dual` is.

    Without `with_cost` the objective is zero, and a positive result proves that `lp` is infeasible.
    Afterwards `lp.reduced_cost` understates the reduced costs behind the bound, so it may tighten bounds.
    `get_data_errors` maps columns to the relative rounding errors of their data, which by default are exact.
    """
    bound = _compute_repaired_bound(lp, with_cost, get_data_errors)
    if bound == -INF:
        # At a degenerate vertex, multipliers that should be zero hold the LP solver's errors.
        sizes = abs(lp.dual[: lp.row_count])
        noisy_rows = np.flatnonzero((sizes > 0.0) & (sizes < _SOLVER_NOISE * sizes.max(initial=0.0)))
        if len(noisy_rows):
            lp.dual[noisy_rows] = 0.0
            bound = _compute_repaired_bound(lp, with_cost, get_data_errors)
    return bound


def _compute_repaired_bound(
    lp: LinearProgram, with_cost: bool, get_data_errors: Callable[[Ints], Floats] | None
) -> float:
    bound = float(_compute_partial_bound(lp, float(with_cost)))
    lp.is_dual_infeasible = bound == -INF
    if with_cost and lp.uncertain_count and bound > -INF and not _is_loss_negligible(lp, bound):
        bound = _try_shrunken_multipliers(lp)
    if lp.uncertain_count and bound > -INF:
        columns = lp.uncertain_columns[: lp.uncertain_count]
        bound = _complete_bound(lp, bound, with_cost, get_data_errors)
        lp.reduced_cost[columns] = 0.0
    return bound


def _is_loss_negligible(lp: LinearProgram, partial_bound: float) -> bool:
    return lp.uncertain_loss <= _NEGLIGIBLE_LOSS * max(1.0, abs(partial_bound))


def _try_shrunken_multipliers(lp: LinearProgram) -> float:
    """Shrink the multipliers slightly if that makes a repair unnecessary. Return the partial bound.

    A reduced cost near zero then gets the sign of its column's cost, which usually points to a near bound.
    """
    dual = lp.dual[: lp.row_count]
    original = dual.copy()
    dual *= 1.0 - _SHRINKAGE
    bound = _compute_partial_bound(lp, 1.0)
    if not (bound > -INF and _is_loss_negligible(lp, bound)):
        dual[:] = original
        bound = _compute_partial_bound(lp, 1.0)
    return float(bound)


def _complete_bound(
    lp: LinearProgram, partial_bound: float, with_cost: bool, get_data_errors: Callable[[Ints], Floats] | None
) -> float:
    """Return `partial_bound` less what the uncertain columns cost, repairing them if that is much."""
    scale, reduced_costs = max(1.0, abs(partial_bound)), lp.reduced_cost[: lp.column_count]
    if _is_loss_negligible(lp, partial_bound):
        return partial_bound - lp.uncertain_loss
    repair_loss = _estimate_repair_loss(lp)
    if get_data_errors and not min(lp.uncertain_loss, repair_loss) <= _ACCEPTABLE_LOSS * scale:
        data_errors = get_data_errors(lp.uncertain_columns[: lp.uncertain_count])
        if data_errors.any():
            repair_loss = min(repair_loss, _compute_rounded_repair_loss(lp, with_cost, data_errors))
    loss = min(lp.uncertain_loss, repair_loss)
    if loss <= _ACCEPTABLE_LOSS * scale:
        if loss == repair_loss:
            change = lp.reduced_change[: lp.column_count]
            reduced_costs -= np.clip(reduced_costs, -change, change)
        return partial_bound - loss
    exact_bound = _compute_exact_bound(lp, with_cost)
    lp.is_dual_infeasible = bool(exact_bound < partial_bound - _ACCEPTABLE_LOSS * scale)
    reduced_costs[:] = 0.0
    return max(partial_bound - loss, exact_bound)


@kernel
def _compute_partial_bound(lp: LinearProgram, cost_factor: float) -> float:
    """Return the bound without the uncertain columns, and list those in `lp`."""
    max_multiplier = cost_factor
    for column in range(lp.column_count):
        lp.reduced_cost[column] = cost_factor * lp.cost[column]
        lp.reduced_cost_magnitude[column] = abs(lp.reduced_cost[column])
    for row in range(lp.row_count):
        max_multiplier = max(max_multiplier, abs(lp.dual[row]))
    bound, magnitude = 0.0, 0.0
    for row in range(lp.row_count):
        multiplier = lp.dual[row]
        side = lp.row_lower[row] if multiplier > 0.0 else lp.row_upper[row]
        if abs(multiplier) <= _DUAL_NOISE * max_multiplier or not math.isfinite(multiplier * side):
            lp.dual[row] = 0.0
            continue
        bound += multiplier * side
        magnitude += abs(multiplier * side)
        for entry in range(lp.row_start[row], lp.row_start[row + 1]):
            lp.reduced_cost[lp.index[entry]] -= multiplier * lp.coefficient[entry]
            lp.reduced_cost_magnitude[lp.index[entry]] += abs(multiplier * lp.coefficient[entry])
    lp.uncertain_count, lp.uncertain_loss = 0, 0.0
    for column in range(lp.column_count):
        reduced_cost, cost_magnitude = lp.reduced_cost[column], lp.reduced_cost_magnitude[column]
        if cost_magnitude == 0.0:
            continue
        active_bound = lp.lower[column] if reduced_cost > 0.0 else lp.upper[column]
        max_bound = max(abs(lp.lower[column]), abs(lp.upper[column]))
        has_sign = abs(reduced_cost) > _RELATIVE_ERROR * cost_magnitude
        if (
            max_bound > FAR_BOUND
            and abs(reduced_cost)
            <= (_REPAIRABLE_FRACTION if abs(active_bound) > FAR_BOUND else _UNCERTAIN_FRACTION)
            * cost_magnitude
        ):
            lp.uncertain_columns[lp.uncertain_count] = column
            lp.uncertain_count += 1
            lp.uncertain_loss += (abs(reduced_cost) + _RELATIVE_ERROR * cost_magnitude) * (
                abs(active_bound) if has_sign else max_bound
            )
            continue
        bound += reduced_cost * active_bound
        magnitude += cost_magnitude * (abs(active_bound) if has_sign else max_bound)
    bound -= _RELATIVE_ERROR * magnitude
    return bound if bound > -INF else -INF


def _extract_uncertain_entries(lp: LinearProgram) -> tuple[Ints, Ints, Floats]:
    """Return the rows, positions in the uncertain list, and values of the uncertain columns' entries."""
    positions = np.full(lp.column_count, -1)
    positions[lp.uncertain_columns[: lp.uncertain_count]] = np.arange(lp.uncertain_count)
    entry_positions = positions[lp.index[: lp.row_start[lp.row_count]]]
    entries = np.flatnonzero(entry_positions >= 0)
    rows = np.searchsorted(lp.row_start[: lp.row_count + 1], entries, side="right") - 1
    return rows, entry_positions[entries], lp.coefficient[entries]


def _compute_multiplier_weights(lp: LinearProgram) -> Floats:
    """Return each multiplier's scale: its size, to preserve its sign, unless its row is two-sided."""
    weights = abs(lp.dual[: lp.row_count])
    sides = np.maximum(-lp.row_lower[: lp.row_count], lp.row_upper[: lp.row_count])
    return np.where((sides < FAR_BOUND) & (weights > 0.0), weights.max(initial=0.0), weights)


def _compute_rounded_repair_loss(lp: LinearProgram, with_cost: bool, data_errors: Floats) -> float:
    """Return the loss to multipliers that cancel the uncertain reduced costs to within `data_errors`."""
    columns = lp.uncertain_columns[: lp.uncertain_count]
    rows, positions, values = entries = _extract_uncertain_entries(lp)
    residuals = compute_exact_residuals(with_cost * lp.cost[columns], positions, values, lp.dual[rows])
    changes = solve_within_data_errors(
        entries, _compute_multiplier_weights(lp), residuals, lp.reduced_cost_magnitude[columns], data_errors
    )
    if changes is None:
        return INF
    lp.dual_change[: lp.row_count] = abs(changes)
    return _compute_repair_loss(lp)


def _estimate_repair_loss(lp: LinearProgram) -> float:
    """Return what the bound loses to multipliers that make the uncertain reduced costs exactly zero.

    Those reduced costs are known only to within their rounding errors. If the uncertain columns are linearly
    independent, some change of the multipliers removes any such residual. Solving for random residuals of
    that size tests the independence and bounds the change. The loss is infinite for dependent columns.
    """
    count = lp.uncertain_count
    columns = lp.uncertain_columns[:count]
    rows, positions, values = _extract_uncertain_entries(lp)
    weights = _compute_multiplier_weights(lp)
    residuals = abs(lp.reduced_cost[columns]) + _RELATIVE_ERROR * lp.reduced_cost_magnitude[columns]
    values *= weights[rows] / residuals[positions]
    probes = np.random.default_rng(0).standard_normal((count, _PROBE_COUNT))
    used_rows, changes, probe_residual = solve_least_norm(values, positions, rows, probes)
    if not probe_residual <= _MAX_PROBE_RESIDUAL:
        return INF
    deviations = np.sqrt((changes**2).mean(axis=1))
    lp.dual_change[: lp.row_count] = 0.0
    lp.dual_change[used_rows] = _PROBE_MARGIN * math.sqrt(count) * deviations * weights[used_rows]
    return _compute_repair_loss(lp)


@kernel
def _compute_repair_loss(lp: LinearProgram) -> float:
    """Return the maximum loss from rows and certain columns if the multipliers change by `lp.dual_change`."""
    loss = 0.0
    for column in range(lp.column_count):
        lp.reduced_change[column] = 0.0
    for row in range(lp.row_count):
        change, low, high = lp.dual_change[row], abs(lp.row_lower[row]), abs(lp.row_upper[row])
        if change > 0.0:
            loss += change * (
                max(low, high) if change > abs(lp.dual[row]) else low if lp.dual[row] > 0.0 else high
            )
            for entry in range(lp.row_start[row], lp.row_start[row + 1]):
                lp.reduced_change[lp.index[entry]] += change * abs(lp.coefficient[entry])
    for entry in range(lp.uncertain_count):
        lp.reduced_change[lp.uncertain_columns[entry]] = 0.0
    for column in range(lp.column_count):
        change = lp.reduced_change[column]
        reduced_cost = lp.reduced_cost[column]
        low = abs(lp.lower[column])
        high = abs(lp.upper[column])
        if change > 0.0:
            loss += change * (
                max(low, high)
                if change + _RELATIVE_ERROR * lp.reduced_cost_magnitude[column] > abs(reduced_cost)
                else low
                if reduced_cost > 0.0
                else high
            )
    return loss


def _compute_exact_bound(lp: LinearProgram, with_cost: bool) -> float:
    """Return the bound from multipliers repaired in rational arithmetic, or -inf if none is found."""
    rows, positions, values = _extract_uncertain_entries(lp)
    dual = lp.dual[: lp.row_count]
    max_multiplier = abs(dual).max(initial=0.0)
    is_two_sided = np.isfinite(lp.row_upper[: lp.row_count] - lp.row_lower[: lp.row_count])
    priorities = abs(dual) + _DUAL_NOISE * max_multiplier * is_two_sided
    active_rows = np.flatnonzero(priorities)
    if (
        lp.row_start[active_rows + 1] - lp.row_start[active_rows]
    ).sum() > PARAMETERS.subsolvers.max_exact_entries:
        return -INF
    multipliers = {row: Fraction(dual[row]) for row in np.flatnonzero(dual).tolist()}
    uncertain = lp.uncertain_columns[: lp.uncertain_count].tolist()
    columns: list[dict[int, Fraction]] = [{} for _ in uncertain]
    for row, position, value in zip(rows.tolist(), positions.tolist(), values.tolist(), strict=True):
        if priorities[row]:
            columns[position][row] = Fraction(value)
    reduced_costs = _compute_reduced_costs(lp, multipliers, with_cost)
    # Columns away from their bounds come first: they are basic, so their reduced costs must vanish.
    slack = np.minimum(lp.x - lp.lower, lp.upper - lp.x)[uncertain]
    equations = (
        (columns[index], reduced_costs.get(uncertain[index], Fraction(0)))
        for index in np.argsort(slack <= 0, kind="stable")
    )
    changes = solve_exactly(equations, priorities.item)
    if changes is None:
        return -INF
    for row, change in changes.items():
        multipliers[row] = multipliers.get(row, 0) + change
    terms = [
        (multiplier, lp.row_lower[row] if multiplier > 0 else lp.row_upper[row])
        for row, multiplier in multipliers.items()
        if multiplier
    ]
    reduced_costs = _compute_reduced_costs(lp, multipliers, with_cost)
    terms += [
        (reduced_cost, lp.lower[column] if reduced_cost > 0 else lp.upper[column])
        for column, reduced_cost in reduced_costs.items()
        if reduced_cost
    ]
    products = [float(factor) * active_bound for factor, active_bound in terms]
    bound = (
        math.fsum(products) - _RELATIVE_ERROR * sum(map(abs, products))
        if all(map(math.isfinite, products))
        else -INF
    )
    return float(bound)


def _compute_reduced_costs(
    lp: LinearProgram, multipliers: dict[int, Fraction], with_cost: bool
) -> dict[int, Fraction]:
    cost_columns = np.flatnonzero(lp.cost[: lp.column_count]).tolist() if with_cost else []
    reduced_costs = {column: Fraction(lp.cost[column]) for column in cost_columns}
    for row, multiplier in multipliers.items():
        entries = slice(lp.row_start[row], lp.row_start[row + 1])
        for column, coefficient in zip(
            lp.index[entries].tolist(), lp.coefficient[entries].tolist(), strict=True
        ):
            reduced_costs[column] = reduced_costs.get(column, 0) - multiplier * Fraction(coefficient)
    return reduced_costs
