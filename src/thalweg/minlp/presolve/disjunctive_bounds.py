"""Lower bounds on inequalities in each alternative of a clique, by probing. Kernel code.

A clique is a set of binaries of which at most one is 1. In alternative 0 all are 0, and in alternative k its
k-th member is 1. Each inequality is oriented as g + (the members' terms) >= side, and the bounds are on g.
"""

import math

import numpy as np

from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.codegen.numba_kernel.struct import Struct
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF, INTEGRALITY_TOLERANCE, ROUNDING_ERROR
from thalweg.minlp.expressions.fbbt import Domain, copy_changed_bounds, propagate_bounds, tighten_bounds
from thalweg.support.types import Floats, Ints

MAX_ALTERNATIVES = PARAMETERS.presolve.max_lifted_clique_size + 1
_MAX_PAIRED_ROW_LENGTH = PARAMETERS.presolve.max_paired_row_length
_MAX_PARTNER_ROWS = PARAMETERS.presolve.max_partner_rows
_MIN_IMPROVEMENT = PARAMETERS.presolve.min_lifting_improvement
_MAX_MULTIPLIER = 1e3  # of a partner row, whose feasibility tolerance it magnifies
_MAX_BOUND_RATIO = 1e5  # of a bound to the row's scale; larger coefficients would absorb digits of the side


class CliqueProbing(Struct):
    box: Domain
    trial: Domain
    """A scratch copy of `box`."""
    max_work: int
    clique_count: int
    clique_start: Ints
    member: Ints
    is_member: Ints
    orientation: Floats
    """For each constraint, 1 if it has only a lower side, -1 if only an upper side, or 0 to skip it."""
    row_clique: Ints
    """For each constraint, the clique that strengthens it, or -1."""
    bound: Floats
    """Entry `MAX_ALTERNATIVES` * row + k is the bound in alternative k, infinite if that is infeasible."""
    rows: Ints
    row_mark: Ints
    coefficient: Floats
    """The coefficients of g by column; otherwise zero."""


def _compute_min_product(domain: Domain, column: int, coefficient: float) -> float:
    if coefficient == 0.0:
        return 0.0
    return float(coefficient * (domain.lower[column] if coefficient > 0.0 else domain.upper[column]))


def _get_oriented_side(probing: CliqueProbing, row: int) -> float:
    tape = probing.box.tape
    return float(tape.row_lower[row] if probing.orientation[row] > 0.0 else -tape.row_upper[row])


def _bound_by_box(probing: CliqueProbing, domain: Domain, row: int) -> float:
    """Return the minimum of g over `domain`, or the bound that `row` itself sets if that is higher."""
    tape = domain.tape
    minimum, magnitude, required = 0.0, 0.0, _get_oriented_side(probing, row)
    for entry in range(tape.row_start[row], tape.row_start[row + 1]):
        column, coefficient = tape.index[entry], probing.orientation[row] * tape.coefficient[entry]
        if probing.is_member[column]:
            required -= coefficient * probing.trial.lower[column]
        else:
            product = _compute_min_product(domain, column, coefficient)
            minimum, magnitude = minimum + product, magnitude + abs(product)
    minimum -= ROUNDING_ERROR * magnitude * (tape.row_start[row + 1] - tape.row_start[row])
    probing.trial.work += tape.row_start[row + 1] - tape.row_start[row]
    return minimum if minimum > required else required


def _bound_by_partner(probing: CliqueProbing, row: int, partner: int, multiplier: float) -> float:
    """Bound g by `multiplier` times a side of `partner`, plus the minimum of g - `multiplier` * `partner`."""
    domain, tape = probing.trial, probing.trial.tape
    total = multiplier * (tape.row_lower[partner] if multiplier > 0.0 else tape.row_upper[partner])
    magnitude = abs(total)
    for entry in range(tape.row_start[partner], tape.row_start[partner + 1]):
        column, product = tape.index[entry], multiplier * tape.coefficient[entry]
        total += _compute_min_product(domain, column, probing.coefficient[column] - product)
        magnitude += (abs(product) + abs(probing.coefficient[column])) * max(
            -domain.lower[column], domain.upper[column]
        )
    for entry in range(tape.row_start[row], tape.row_start[row + 1]):
        is_shared = False
        for partner_entry in range(tape.row_start[partner], tape.row_start[partner + 1]):
            is_shared |= tape.index[partner_entry] == tape.index[entry]
        if not is_shared:
            product = _compute_min_product(domain, tape.index[entry], probing.coefficient[tape.index[entry]])
            total, magnitude = total + product, magnitude + abs(product)
    domain.work += _MAX_PAIRED_ROW_LENGTH
    return float(total - 4.0 * ROUNDING_ERROR * magnitude)


def _bound_by_partners(probing: CliqueProbing, row: int) -> float:
    """Return the best bound on g from one other short row, scaled so that a common column cancels."""
    tape, best_bound = probing.trial.tape, -INF
    start, stop = tape.row_start[row], tape.row_start[row + 1]
    for entry in range(start, stop):
        if not probing.is_member[tape.index[entry]]:
            probing.coefficient[tape.index[entry]] = probing.orientation[row] * tape.coefficient[entry]
    for entry in range(start, stop):
        column = tape.index[entry]
        if probing.trial.lower[column] == probing.trial.upper[column]:
            continue
        first = tape.dependent_start[column]
        for index in range(first, min(tape.dependent_start[column + 1], first + _MAX_PARTNER_ROWS)):
            partner = tape.dependent[index]
            if (
                partner == row
                or partner >= tape.row_count - 1
                or tape.row_start[partner + 1] - tape.row_start[partner] > _MAX_PAIRED_ROW_LENGTH
            ):
                continue
            multiplier, shared_count = 0.0, 0
            for partner_entry in range(tape.row_start[partner], tape.row_start[partner + 1]):
                shared_count += probing.coefficient[tape.index[partner_entry]] != 0.0
                if tape.index[partner_entry] == column:
                    multiplier = probing.coefficient[column] / tape.coefficient[partner_entry]
            if shared_count > 1 and 1.0 / _MAX_MULTIPLIER < abs(multiplier) < _MAX_MULTIPLIER:
                bound = _bound_by_partner(probing, row, partner, multiplier)
                best_bound = bound if bound > best_bound else best_bound
    for entry in range(start, stop):
        probing.coefficient[tape.index[entry]] = 0.0
    return best_bound


def _bound_row(probing: CliqueProbing, row: int) -> float:
    """Return a lower bound on g in the trial domain."""
    tape, bound = probing.trial.tape, _bound_by_box(probing, probing.trial, row)
    start, stop, is_integral = tape.row_start[row], tape.row_start[row + 1], True
    for entry in range(start, stop):
        is_integral &= probing.is_member[tape.index[entry]] != 0 or (
            tape.is_integer[tape.index[entry]] != 0
            and tape.coefficient[entry] == np.floor(tape.coefficient[entry])
        )
    if is_integral:
        return float(np.ceil(bound - INTEGRALITY_TOLERANCE - tape.row_allowance[row]))
    return max(bound, _bound_by_partners(probing, row)) if stop - start <= _MAX_PAIRED_ROW_LENGTH else bound


def _collect_rows(probing: CliqueProbing, clique: int) -> int:
    """List in `rows` the inequalities that hold a member of `clique` and are not strengthened yet."""
    tape, row_count = probing.box.tape, 0
    for index in range(probing.clique_start[clique], probing.clique_start[clique + 1]):
        member = probing.member[index]
        for entry in range(tape.dependent_start[member], tape.dependent_start[member + 1]):
            row = tape.dependent[entry]
            if (
                row < tape.constraint_count
                and probing.orientation[row] != 0.0
                and probing.row_clique[row] < 0
                and probing.row_mark[row] != clique + 1
            ):
                probing.rows[row_count], probing.row_mark[row] = row, clique + 1
                row_count += 1
    return row_count


def _is_well_scaled(probing: CliqueProbing, row: int, alternative_count: int) -> bool:
    tape, scale, max_bound = probing.box.tape, 0.0, 0.0
    for entry in range(tape.row_start[row], tape.row_start[row + 1]):
        if not probing.is_member[tape.index[entry]]:
            scale = max(scale, abs(tape.coefficient[entry]))
    for index in range(MAX_ALTERNATIVES * row, MAX_ALTERNATIVES * row + alternative_count):
        if probing.bound[index] != INF:
            max_bound = max(max_bound, abs(probing.bound[index]))
    return max_bound < _MAX_BOUND_RATIO * scale


@kernel
def probe_cliques(probing: CliqueProbing) -> None:
    """Set `row_clique` and `bound` in `probing` for each row whose bounds improve on those over the box."""
    box, trial = probing.box, probing.trial
    for clique in range(probing.clique_count):
        start, stop = probing.clique_start[clique], probing.clique_start[clique + 1]
        row_count = _collect_rows(probing, clique) if trial.work < probing.max_work else 0
        for index in range(start, stop):
            probing.is_member[probing.member[index]] = 1
        for alternative in range(stop - start + 1 if row_count else 0):
            copy_changed_bounds(trial, box, trial)
            for index in range(start, stop):
                value = 1.0 if index - start + 1 == alternative else 0.0
                tighten_bounds(trial, probing.member[index], value, value)
            is_feasible = propagate_bounds(trial)
            for index in range(row_count):
                row = probing.rows[index]
                bound = _bound_row(probing, row) if is_feasible else INF
                probing.bound[MAX_ALTERNATIVES * row + alternative] = bound
                if math.isfinite(bound):
                    old_bound = _bound_by_box(probing, box, row)
                    if bound - old_bound > _MIN_IMPROVEMENT * max(abs(old_bound), box.tape.row_scale[row]):
                        probing.row_clique[row] = clique
        for index in range(row_count):
            if not _is_well_scaled(probing, probing.rows[index], stop - start + 1):
                probing.row_clique[probing.rows[index]] = -1
        for index in range(start, stop):
            probing.is_member[probing.member[index]] = 0
