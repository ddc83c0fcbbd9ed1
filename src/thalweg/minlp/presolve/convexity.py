"""Convexity detection, and the sides of each term that must be relaxed.

The objective and the rows lock columns down or up, and each term propagates its locks to its operands. A term
that is locked down needs underestimators only. The problem is convex if every term that is locked down is
convex and every term that is locked up is concave: the composition rule, applied top-down. The results only
steer effort; no bound depends on them.
"""

from collections.abc import Sequence

import numpy as np

from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.codegen.numba_kernel.struct import Struct, allocate_ints
from thalweg.minlp.expressions.fbbt import Domain
from thalweg.minlp.expressions.intervals import classify_shape
from thalweg.minlp.expressions.terms import (
    BOTH,
    DOWN,
    MAXIMUM,
    PRODUCT,
    SUM,
    UNIVARIATE,
    UP,
    LinearExpression,
    LinearRow,
    TermTable,
    get_columns,
    orient_locks,
)
from thalweg.minlp.presolve.convex_structures import (
    TermProperties,
    collect_inner_columns,
    detect_convex_structure,
    propagate_locks,
)
from thalweg.support.types import Ints

_MAX_EXACT_MCCORMICK_WIDTH = 1e9
"""A factor with a wider range counts as unbounded."""


class ConvexityInfo(Struct):
    relaxed_sides: Ints
    """The sides of each term that get cuts."""
    enforced_sides: Ints
    """The sides on which a violation requires branching."""
    nonconvex_sides: Ints
    """The enforced sides on which cuts alone cannot make the term exact."""
    is_column_used: Ints
    """Whether the relaxation contains the column."""

    is_row_used: Ints
    """The same for a constraint. An unused constraint serves only for propagation."""

    # Structure k bounds `structure_column[k]`. Its members are its leaves, then from
    # `structure_inner_start[k]` its terms.
    structure_count: int
    structure_column: Ints
    structure_side: Ints
    structure_start: Ints
    structure_inner_start: Ints
    structure_member: Ints

    is_convex: int
    """Whether cuts alone make the relaxation exact once the integer variables are integral."""


class _UnivariateShapes(Struct):
    curvature: Ints
    monotonicity: Ints
    domain_locks: Ints
    """The locks that keep the operand within the function's domain."""


@kernel
def _analyze_univariate_terms(domain: Domain, shapes: _UnivariateShapes) -> None:
    tape, table = domain.tape, domain.tape.univariates
    for column in range(tape.variable_count, tape.column_count):
        if tape.kind[column] == UNIVARIATE:
            function, low, high = (
                tape.right[column],
                domain.lower[tape.left[column]],
                domain.upper[tape.left[column]],
            )
            shapes.domain_locks[column] = UP * (low < table.domain_lower[function]) + DOWN * (
                high > table.domain_upper[function]
            )
            low, high = max(low, table.domain_lower[function]), min(high, table.domain_upper[function])
            is_convex, is_concave, is_increasing, is_decreasing = classify_shape(
                table, function, low, max(low, high)
            )
            shapes.curvature[column] = DOWN * is_convex + UP * is_concave
            shapes.monotonicity[column] = DOWN if is_increasing else UP if is_decreasing else BOTH


def analyze_convexity(
    terms: TermTable,
    tape_columns: list[int],
    rows: Sequence[LinearRow],
    objective: LinearExpression,
    natural_domain: Domain,
) -> ConvexityInfo:
    """Propagate locks from `rows` and `objective` through `terms`, and detect convex structures.

    `natural_domain` holds the ranges that the variables' bounds imply, and `tape_columns` gives the column in
    `terms` of each of its columns.
    """
    shapes = _UnivariateShapes(
        curvature=allocate_ints(len(tape_columns)),
        monotonicity=allocate_ints(len(tape_columns)),
        domain_locks=allocate_ints(len(tape_columns)),
    )
    _analyze_univariate_terms(natural_domain, shapes)
    lower, upper, curvatures, monotonicities, domain_locks = (
        dict(zip(tape_columns, values.tolist(), strict=True))
        for values in (
            natural_domain.lower,
            natural_domain.upper,
            shapes.curvature,
            shapes.monotonicity,
            shapes.domain_locks,
        )
    )
    properties = TermProperties(terms, lower, upper, curvatures, monotonicities)
    relaxed, enforced = dict.fromkeys(tape_columns, 0), dict.fromkeys(tape_columns, 0)
    used_columns = set(range(terms.variable_count))
    for row in terms.deadline.check_each((*rows, LinearRow(objective, 0.0, 0.0, DOWN))):
        for column in get_columns(row.expression) if row.is_used else ():
            used_columns.add(column)
            locks = orient_locks(row.locks, row.expression[column])
            relaxed[column] |= locks
            enforced[column] |= 0 if row.is_implied else locks

    structures = []
    nonconvex = dict.fromkeys(tape_columns, 0)
    for column in terms.deadline.check_each(reversed(tape_columns[terms.variable_count :])):
        if column not in used_columns:
            continue
        kind, left, right = terms[column]
        convex_sides = (
            curvatures[column] if kind == UNIVARIATE else {SUM: BOTH, MAXIMUM: DOWN, PRODUCT: 0}[kind]
        )
        has_product_operand = kind == UNIVARIATE and terms[left].kind == PRODUCT
        structure = (
            detect_convex_structure(properties, column)
            if relaxed[column] & ~convex_sides or has_product_operand
            else None
        )
        if structure and structure.side & relaxed[column]:
            structures.append(
                (
                    column,
                    structure.side,
                    list(structure.leaves),
                    collect_inner_columns(terms, column, structure.leaves),
                )
            )
            for sides in relaxed, enforced:
                for leaf, monotonicity in structure.leaves.items():
                    used_columns.add(leaf)
                    sides[leaf] |= propagate_locks(sides[column] & structure.side, monotonicity)
            enforced[column] &= ~structure.side
            relaxed[column] &= ~structure.side | convex_sides
            if not relaxed[column]:
                continue
        for operand, monotonicity in properties.get_operand_monotonicities(column):
            used_columns.add(operand)
            for sides in relaxed, enforced:
                sides[operand] |= propagate_locks(sides[column], monotonicity) | domain_locks[column]
        if not (kind == PRODUCT and _is_mccormick_exact(properties, left, right)):
            nonconvex[column] = enforced[column] & ~convex_sides

    tape_index = {column: index for index, column in enumerate(tape_columns)}
    sizes = [len(leaves) + len(inner) for *_, leaves, inner in structures]
    starts = np.cumsum([0, *sizes], dtype=np.int64)
    return ConvexityInfo(
        relaxed_sides=np.array(list(relaxed.values()), np.int64),
        enforced_sides=np.array(list(enforced.values()), np.int64),
        nonconvex_sides=np.array(list(nonconvex.values()), np.int64),
        is_column_used=np.array([column in used_columns for column in tape_columns], np.int64),
        is_row_used=np.array([row.is_used for row in rows], np.int64),
        structure_count=len(structures),
        structure_column=np.array([tape_index[column] for column, *_ in structures], np.int64),
        structure_side=np.array([side for _, side, *_ in structures], np.int64),
        structure_start=starts,
        structure_inner_start=starts[:-1] + np.array([len(leaves) for *_, leaves, _ in structures], np.int64),
        structure_member=np.array(
            [tape_index[member] for *_, leaves, inner in structures for member in leaves + inner], np.int64
        ),
        is_convex=not any(nonconvex.values()),
    )


def _is_mccormick_exact(properties: TermProperties, left: int, right: int) -> bool:
    """Return whether one factor has at most two values and the other is bounded: McCormick is then exact."""
    lower, upper = properties.lower, properties.upper
    return any(
        lower[factor] == upper[factor]
        or (
            properties.terms.is_integer[factor]
            and upper[factor] - lower[factor] <= 1
            and upper[cofactor] - lower[cofactor] < _MAX_EXACT_MCCORMICK_WIDTH
        )
        for factor, cofactor in ((left, right), (right, left))
    )
