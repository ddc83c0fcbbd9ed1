"""Padberg's triangle inequalities, for three columns whose pairwise products are all terms. Kernel code.

With each factor scaled to [0, 1], they are valid for continuous columns as well as for binaries.
"""

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.relaxation.cut_pool import store_cut
from thalweg.minlp.relaxation.row_builder import start_row
from thalweg.minlp.relaxation.separators.rlt import get_other_factor, mark_products
from thalweg.minlp.relaxation.separators.unit_products import (
    RHS_SAFETY_MARGIN,
    add_scaled_column,
    add_scaled_product,
    compute_scaled_product,
    compute_scaled_value,
    is_between_bounds,
)
from thalweg.minlp.relaxation.workspace import NodeWorkspace

_MIN_VIOLATION = PARAMETERS.separation.min_triangle_violation
_MAX_CUTS = PARAMETERS.separation.max_triangle_cuts
_MAX_TRIANGLES = PARAMETERS.separation.max_triangle_visits
_MEASURE_ONLY_THRESHOLD = 9.0  # above any violation of a point within the McCormick envelopes


def _try_triangle(
    workspace: NodeWorkspace,
    corners: tuple[int, int, int],
    products: tuple[int, int, int],
    min_violation: float,
) -> float:
    """Return the largest violation of the four inequalities, and store that cut if over `min_violation`.

    With the `corners` a, b, c scaled to u, v, w, they are uv + uw - vw <= u, its two rotations, and u + v + w
    - uv - uw - vw <= 1. `products` lists the term opposite each corner.
    """
    node = workspace.node
    (a, b, c), (bc, ac, ab) = corners, products
    u = compute_scaled_value(workspace, a)
    v = compute_scaled_value(workspace, b)
    w = compute_scaled_value(workspace, c)
    vw = compute_scaled_product(workspace, bc)
    uw = compute_scaled_product(workspace, ac)
    uv = compute_scaled_product(workspace, ab)
    violation_a, violation_b, violation_c = uv + uw - vw - u, uv + vw - uw - v, uw + vw - uv - w
    violation = float(max(violation_a, violation_b, violation_c, u + v + w - uv - uw - vw - 1.0))
    if violation > min_violation:
        apex = (
            a
            if violation == violation_a
            else b
            if violation == violation_b
            else c
            if violation == violation_c
            else -1
        )
        start_row(workspace.scratch.row_builder, (-1.0 if apex < 0 else 0.0) - RHS_SAFETY_MARGIN)
        for corner, product in ((a, bc), (b, ac), (c, ab)):
            add_scaled_product(workspace, product, 1.0 if apex < 0 or apex == corner else -1.0)
            add_scaled_column(workspace, corner, -1.0 if apex < 0 else 1.0 if apex == corner else 0.0)
        store_cut(node.local_cuts, workspace.scratch.row_builder, a)
    return violation


def _scan_triangles(workspace: NodeWorkspace, min_violation: float) -> float:
    node, scratch = workspace.node, workspace.scratch
    tape, max_violation, visit_count = workspace.shared.tape, 0.0, 0
    max_cut_count = node.local_cuts.count + _MAX_CUTS + tape.column_count // 10
    for first in range(tape.column_count):
        if not is_between_bounds(workspace, first):
            continue
        mark_products(workspace, first, True)
        for first_entry in range(tape.dependent_start[first], tape.dependent_start[first + 1]):
            second = get_other_factor(workspace, tape.dependent[first_entry] - tape.row_count, first)
            if second <= first or not is_between_bounds(workspace, second) or visit_count > _MAX_TRIANGLES:
                continue
            initial_cut_count = node.local_cuts.count
            for second_entry in range(tape.dependent_start[second], tape.dependent_start[second + 1]):
                third = get_other_factor(workspace, tape.dependent[second_entry] - tape.row_count, second)
                visit_count += 1
                if (
                    third > second
                    and scratch.product_term[third] >= 0
                    and is_between_bounds(workspace, third)
                    and node.local_cuts.count == initial_cut_count < max_cut_count
                ):
                    products = (
                        tape.dependent[second_entry] - tape.row_count,
                        scratch.product_term[third],
                        scratch.product_term[second],
                    )
                    max_violation = max(
                        max_violation,
                        _try_triangle(workspace, (first, second, third), products, min_violation),
                    )
        mark_products(workspace, first, False)
    return max_violation


def separate_triangles(workspace: NodeWorkspace) -> None:
    """Add local cuts to `workspace` for the triangles with at least half the maximum violation."""
    max_violation = _scan_triangles(workspace, _MEASURE_ONLY_THRESHOLD)
    if max_violation > _MIN_VIOLATION:
        _scan_triangles(workspace, 0.5 * max_violation)
