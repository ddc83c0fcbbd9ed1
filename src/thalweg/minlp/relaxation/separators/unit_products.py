"""Columns and their products with each factor scaled to [0, 1] over the box. Kernel code."""

from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import ROUNDING_ERROR
from thalweg.minlp.relaxation.row_builder import add_entry
from thalweg.minlp.relaxation.workspace import NodeWorkspace

RHS_SAFETY_MARGIN = 1e-10
"""Covers the rounding error of the coefficients of three scaled products."""
_MIN_VIOLATION = PARAMETERS.separation.min_triangle_violation
_MAX_VALUE_TO_MARGIN_RATIO = 1e5  # a range that is narrower relative to its value scales inaccurately


def get_width(workspace: NodeWorkspace, column: int) -> float:
    """Return the range of `column` in the box."""
    return float(workspace.node.box.upper[column] - workspace.node.box.lower[column])


def is_between_bounds(workspace: NodeWorkspace, column: int) -> bool:
    """Return whether the LP value of `column` is well inside a range that can be scaled accurately."""
    node = workspace.node
    margin = _MIN_VIOLATION * get_width(workspace, column)
    return bool(
        node.box.lower[column] + margin < node.x[column] < node.box.upper[column] - margin
        and abs(node.x[column]) < _MAX_VALUE_TO_MARGIN_RATIO * margin
    )


def compute_scaled_product(workspace: NodeWorkspace, term: int) -> float:
    """Return the LP value of the product of the scaled factors of `term`."""
    left = workspace.shared.tape.left[term]
    right = workspace.shared.tape.right[term]
    lower = workspace.node.box.lower
    x = workspace.node.x
    return float(
        (x[term] - lower[left] * x[right] - lower[right] * x[left] + lower[left] * lower[right])
        / (get_width(workspace, left) * get_width(workspace, right))
    )


def add_scaled_product(workspace: NodeWorkspace, term: int, sign: float) -> None:
    """Add `sign` times the product of the scaled factors of `term` to the row builder."""
    left = workspace.shared.tape.left[term]
    right = workspace.shared.tape.right[term]
    lower = workspace.node.box.lower
    builder = workspace.scratch.row_builder
    coefficient = sign / (get_width(workspace, left) * get_width(workspace, right))
    add_entry(builder, term, coefficient)
    add_entry(builder, left, -coefficient * lower[right])
    add_entry(builder, right, -coefficient * lower[left])
    builder.lower -= coefficient * lower[left] * lower[right] + 10.0 * ROUNDING_ERROR * abs(
        coefficient * lower[left] * lower[right]
    )


def add_scaled_column(workspace: NodeWorkspace, column: int, sign: float) -> None:
    """Add `sign` times the scaled `column` to the row builder."""
    add_entry(workspace.scratch.row_builder, column, sign / get_width(workspace, column))
    workspace.scratch.row_builder.lower += (
        sign * workspace.node.box.lower[column] / get_width(workspace, column)
    )


def compute_scaled_value(workspace: NodeWorkspace, column: int) -> float:
    """Return the LP value of the scaled `column`."""
    return float((workspace.node.x[column] - workspace.node.box.lower[column]) / get_width(workspace, column))
