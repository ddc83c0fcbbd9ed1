"""Strengthens inequalities with the cliques that their binaries belong to.

If g >= L[0] when no member of a clique is 1, and g >= L[k] when member k is, then
g >= L[0] + sum((L[k] - L[0]) b[k]). That gives a big-M row one coefficient per alternative (Trespalacios and
Grossmann, 2015), and extends a set-packing row by the binaries that conflict with it. With a single binary as
the clique, it is coefficient tightening by probing.
"""

from dataclasses import replace

import numpy as np

from thalweg.codegen.numba_kernel.struct import allocate_floats, allocate_ints
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.fbbt import Domain, create_domain, propagate_bounds
from thalweg.minlp.expressions.terms import CONSTANT_COLUMN, LinearRow
from thalweg.minlp.presolve.disjunctive_bounds import MAX_ALTERNATIVES, CliqueProbing, probe_cliques
from thalweg.support.types import Bools

_EQUAL_BOUND_TOLERANCE = 1e-12  # relative to the row's largest coefficient


def _find_cliques(domain: Domain, is_binary: Bools) -> list[list[int]]:
    """Return the set-packing rows of `domain`, equations and long ones first, and then each binary."""
    tape = domain.tape
    lengths = np.diff(tape.row_start)
    entry_rows = np.repeat(np.arange(tape.row_count), lengths)
    sides = np.where(tape.row_upper < INF, tape.row_upper, tape.row_lower)
    is_packing_entry = is_binary[tape.index] & (tape.coefficient == sides[entry_rows])
    is_equation = tape.row_lower == tape.row_upper
    is_clique = (
        (np.bincount(entry_rows, is_packing_entry, tape.row_count) == lengths)
        & (((sides > 0) == (tape.row_upper < INF)) | is_equation)
        & (lengths > 1)
        & (lengths < MAX_ALTERNATIVES)
    )
    rows = np.flatnonzero(is_clique[: tape.constraint_count])
    rows = rows[np.lexsort((-lengths[rows], ~is_equation[rows]))]
    cliques = [tape.index[tape.row_start[row] : tape.row_start[row + 1]].tolist() for row in rows.tolist()]
    return cliques + [[column] for column in np.flatnonzero(is_binary).tolist()]


def _build_lifted_row(
    row: LinearRow, sign: float, members: list[int], bounds: list[float], keeps_side: bool
) -> LinearRow:
    """Return `row` with the `bounds` on `sign` times its other terms, in each alternative of `members`.

    With `keeps_side`, the result implies `row` even where several members are 1.
    """
    expression = {
        column: coefficient
        for column, coefficient in row.expression.items()
        if column != CONSTANT_COLUMN and column not in members
    }
    tolerance = _EQUAL_BOUND_TOLERANCE * max(map(abs, expression.values()))
    # Any value is valid for an infeasible alternative, but a lower one would admit it.
    max_bound = max(bound for bound in bounds if bound < INF)
    own_bounds = [
        sign
        * ((row.lower if sign > 0 else row.upper) - row.expression.get(CONSTANT_COLUMN, 0.0) - coefficient)
        for coefficient in (0.0, *(row.expression.get(member, 0.0) for member in members))
    ]
    bounds = [
        bound if bound < INF else max(max_bound, own_bound)
        for bound, own_bound in zip(bounds, own_bounds, strict=True)
    ]
    if keeps_side:
        bounds[0] = own_bounds[0]
    side = min(bound for bound in bounds if bounds[0] - bound <= tolerance)
    for member, bound in zip(members, bounds[1:], strict=True):
        if abs(bound - side) > tolerance:
            expression[member] = sign * (side - bound)
    return replace(
        row, expression=expression, lower=side if sign > 0 else -INF, upper=INF if sign > 0 else -side
    )


def lift_rows_by_cliques(rows: list[LinearRow], domain: Domain) -> list[LinearRow]:
    """Return `rows`, the constraints of the propagated `domain`, as strengthened rows without duplicates."""
    tape = domain.tape
    is_binary = (tape.is_integer > 0) & (domain.lower == 0) & (domain.upper == 1)
    is_binary[tape.variable_count :] = False
    if domain.is_empty or not is_binary.any():
        return rows
    cliques = _find_cliques(domain, is_binary)
    trial = create_domain(tape, domain.lower, domain.upper)
    propagate_bounds(trial)
    probing = CliqueProbing(
        box=domain,
        trial=trial,
        max_work=PARAMETERS.tree.probing_base_work
        + PARAMETERS.tree.probing_work_per_nonzero * len(tape.index),
        clique_count=len(cliques),
        clique_start=np.cumsum([0, *map(len, cliques)], dtype=np.int64),
        member=np.array([member for clique in cliques for member in clique], np.int64),
        is_member=allocate_ints(tape.column_count),
        orientation=1.0 * np.isfinite(tape.row_lower) - np.isfinite(tape.row_upper),
        row_clique=allocate_ints(tape.constraint_count, -1),
        bound=allocate_floats(MAX_ALTERNATIVES * tape.constraint_count),
        rows=allocate_ints(tape.constraint_count),
        row_mark=allocate_ints(tape.constraint_count),
        coefficient=allocate_floats(tape.column_count),
    )
    probe_cliques(probing)
    lifted_rows, signatures, clique_set = [], set(), set(map(tuple, cliques))
    for index, (row, clique) in enumerate(zip(rows, probing.row_clique.tolist(), strict=True)):
        if clique < 0:
            lifted_rows.append(row)
            continue
        members = cliques[clique]
        bounds = probing.bound[MAX_ALTERNATIVES * index :][: len(members) + 1].tolist()
        # Cliques must not depend on each other to be enforced.
        keeps_side = (
            tuple(tape.index[tape.row_start[index] : tape.row_start[index + 1]].tolist()) in clique_set
        )
        lifted = _build_lifted_row(row, float(probing.orientation[index]), members, bounds, keeps_side)
        signature = frozenset(lifted.expression.items()), lifted.lower, lifted.upper
        if signature not in signatures:
            signatures.add(signature)
            lifted_rows.append(lifted)
    return lifted_rows
