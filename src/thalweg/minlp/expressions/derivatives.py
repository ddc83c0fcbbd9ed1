"""Sparse Jacobians and Hessians, computed by sweeps over the tape.

Each column stores its gradient with respect to the variables. The Hessian of the Lagrangian is the sum, over
the terms, of adjoint times second derivative times the outer product of the operands' gradients.
"""

import numpy as np

from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.codegen.numba_kernel.struct import Struct, allocate_floats, allocate_ints
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF, MAX_SLOPE
from thalweg.minlp.expressions import univariate
from thalweg.minlp.expressions.tape import Tape, TapePoint, create_tape_point
from thalweg.minlp.expressions.terms import PRODUCT, SUM, UNIVARIATE
from thalweg.support.types import Floats, Ints

_MAX_HESSIAN_CONTRIBUTIONS = PARAMETERS.presolve.max_hessian_contributions


class DerivativeWorkspace(Struct):
    """Gradients of the columns, then of the constraints, then of the objective."""

    tape: Tape
    point: TapePoint
    gradient_start: Ints
    gradient_variable: Ints
    gradient: Floats
    dense_gradient: Floats

    multiplier: Floats
    """One per constraint, then one for the objective."""
    adjoint: Floats
    is_sparsity_pass: int = 0
    """If set, `compute_hessian` only stores row * variable_count + column in `contribution_entry`."""
    contribution_count: int = 0
    contribution_entry: Ints
    entry_count: int = 0
    hessian: Floats


class _GradientPatterns(Struct):
    """The variables of each gradient, in CSR format. `count` of the `capacity` entries are used."""

    start: Ints
    variable: Ints
    last_owner: Ints
    """For each variable, the last gradient that has received it."""
    count: int = 0
    capacity: int = 0


def _get_operand_entries(tape: Tape, gradient: int) -> tuple[int, int]:
    """Return the range of the entries of the sum, constraint or objective with the index `gradient`."""
    if gradient < tape.column_count:
        row = tape.left[gradient]
        return tape.row_start[row], tape.row_start[row + 1] - 1
    row = gradient - tape.column_count
    if row == tape.constraint_count:
        row = tape.row_count - 1
    return tape.row_start[row], tape.row_start[row + 1]


def _merge_pattern(patterns: _GradientPatterns, gradient: int, operand: int) -> None:
    for entry in range(patterns.start[operand], patterns.start[operand + 1]):
        variable = patterns.variable[entry]
        if patterns.last_owner[variable] != gradient and patterns.count < patterns.capacity:
            patterns.last_owner[variable] = gradient
            patterns.variable[patterns.count] = variable
            patterns.count += 1


@kernel
def _find_gradient_patterns(tape: Tape, patterns: _GradientPatterns) -> bool:
    """Fill `patterns` for `tape`. Return False if its capacity is too small."""
    patterns.start[0] = 0
    for variable in range(tape.variable_count):
        patterns.variable[variable] = variable
        patterns.start[variable + 1] = variable + 1
    patterns.count = tape.variable_count
    for gradient in range(tape.variable_count, tape.column_count + tape.constraint_count + 1):
        if gradient >= tape.column_count or tape.kind[gradient] == SUM:
            first_entry, stop_entry = _get_operand_entries(tape, gradient)
            for entry in range(first_entry, stop_entry):
                _merge_pattern(patterns, gradient, tape.index[entry])
        else:
            _merge_pattern(patterns, gradient, tape.left[gradient])
            if tape.kind[gradient] != UNIVARIATE:
                _merge_pattern(patterns, gradient, tape.right[gradient])
        if patterns.count == patterns.capacity:
            return False
        patterns.start[gradient + 1] = patterns.count
    return True


def create_derivative_workspace(
    tape: Tape, deadline: Deadline | None = None
) -> tuple[DerivativeWorkspace, Ints | None]:
    """Return a workspace for `tape`, and the Hessian's entries as row * variable_count + column.

    The entries are None if the Hessian is too large. `deadline` is checked throughout.
    """
    deadline = deadline or Deadline()
    patterns = _GradientPatterns(
        start=allocate_ints(tape.column_count + tape.constraint_count + 2),
        variable=allocate_ints(0),
        last_owner=allocate_ints(tape.variable_count),
    )
    is_complete = False
    while not is_complete:
        deadline.check()
        patterns.capacity = 4 * max(patterns.capacity, tape.column_count + len(tape.index), 1)
        patterns.variable, patterns.last_owner[:] = np.empty(patterns.capacity, np.int64), -1
        is_complete = _find_gradient_patterns(tape, patterns)
    variables, sizes = patterns.variable[: patterns.count].copy(), np.diff(patterns.start)
    terms = np.flatnonzero(tape.kind > SUM)
    rights = np.where(tape.kind[terms] == UNIVARIATE, tape.left[terms], tape.right[terms])
    contribution_count = int(sizes[tape.left[terms]] @ sizes[rights])
    workspace = DerivativeWorkspace(
        tape=tape,
        point=create_tape_point(tape),
        gradient_start=patterns.start,
        gradient_variable=variables,
        gradient=allocate_floats(len(variables), 1.0),
        dense_gradient=allocate_floats(tape.variable_count),
        multiplier=allocate_floats(tape.constraint_count + 1),
        adjoint=allocate_floats(tape.column_count),
        is_sparsity_pass=1,
        contribution_entry=allocate_ints(
            contribution_count if contribution_count <= _MAX_HESSIAN_CONTRIBUTIONS else 0
        ),
        hessian=allocate_floats(0),
    )
    if contribution_count > _MAX_HESSIAN_CONTRIBUTIONS:
        return workspace, None
    compute_hessian(workspace)
    entries, workspace.contribution_entry = np.unique(
        workspace.contribution_entry[: workspace.contribution_count], return_inverse=True
    )
    workspace.is_sparsity_pass, workspace.entry_count = 0, len(entries)
    workspace.hessian = allocate_floats(len(entries))
    return workspace, entries


def _clip_derivative(derivative: float, max_slope: float) -> float:
    """Clip `derivative` to `max_slope`: a local solver cannot use the infinite slope of a root at zero."""
    if abs(derivative) < max_slope or max_slope == INF:
        return derivative
    return max_slope if derivative > 0.0 else -max_slope if derivative < 0.0 else 0.0


def compute_partials(tape: Tape, column: int, x: Floats, max_slope: float) -> tuple[float, float]:
    """Return the partial derivatives at `x` of term `column` of `tape` by its left and right operand.

    The derivative of a univariate function is clipped to `max_slope`.
    """
    left, right = tape.left[column], tape.right[column]
    if tape.kind[column] == PRODUCT:
        return x[right], x[left]
    if tape.kind[column] == UNIVARIATE:
        derivative = univariate.evaluate_derivative(tape.univariates, right, x[left])
        return _clip_derivative(derivative, max_slope), 0.0
    return (1.0, 0.0) if x[left] >= x[right] else (0.0, 1.0)


def propagate_adjoint(tape: Tape, column: int, x: Floats, adjoint: Floats, max_slope: float) -> None:
    """Add the contribution of term `column` at `x` to its operands' entries in `adjoint`.

    Derivatives are clipped to `max_slope`, which must be infinite for a cut to be valid.
    """
    left = tape.left[column]
    if tape.kind[column] == SUM:
        for entry in range(tape.row_start[left], tape.row_start[left + 1] - 1):
            adjoint[tape.index[entry]] += adjoint[column] * tape.coefficient[entry]
        return
    left_partial, right_partial = compute_partials(tape, column, x, max_slope)
    adjoint[left] += adjoint[column] * left_partial
    if tape.kind[column] != UNIVARIATE:
        adjoint[tape.right[column]] += adjoint[column] * right_partial


def _scatter_gradient(workspace: DerivativeWorkspace, column: int, factor: float) -> None:
    for entry in range(workspace.gradient_start[column], workspace.gradient_start[column + 1]):
        workspace.dense_gradient[workspace.gradient_variable[entry]] += factor * workspace.gradient[entry]


@kernel
def compute_gradients(workspace: DerivativeWorkspace) -> None:
    """Compute all gradients at `workspace.point`, which must have been evaluated."""
    tape = workspace.tape
    for column in range(tape.variable_count, tape.column_count + tape.constraint_count + 1):
        if column >= tape.column_count or tape.kind[column] == SUM:
            first_entry, stop_entry = _get_operand_entries(tape, column)
            for entry in range(first_entry, stop_entry):
                _scatter_gradient(workspace, tape.index[entry], tape.coefficient[entry])
        else:
            left_partial, right_partial = compute_partials(tape, column, workspace.point.x, MAX_SLOPE)
            _scatter_gradient(workspace, tape.left[column], left_partial)
            if tape.kind[column] != UNIVARIATE:
                _scatter_gradient(workspace, tape.right[column], right_partial)
        for entry in range(workspace.gradient_start[column], workspace.gradient_start[column + 1]):
            variable = workspace.gradient_variable[entry]
            workspace.gradient[entry] = workspace.dense_gradient[variable]
            workspace.dense_gradient[variable] = 0.0


def _add_outer_product(workspace: DerivativeWorkspace, left: int, right: int, factor: float) -> None:
    """Add `factor` times the outer product of two columns' gradients, symmetrised if the columns differ."""
    contribution = workspace.contribution_count
    for left_entry in range(workspace.gradient_start[left], workspace.gradient_start[left + 1]):
        for right_entry in range(
            workspace.gradient_start[right],
            left_entry + 1 if left == right else workspace.gradient_start[right + 1],
        ):
            left_variable = workspace.gradient_variable[left_entry]
            right_variable = workspace.gradient_variable[right_entry]
            if workspace.is_sparsity_pass:
                row, column = max(left_variable, right_variable), min(left_variable, right_variable)
                workspace.contribution_entry[contribution] = row * workspace.tape.variable_count + column
            else:
                workspace.hessian[workspace.contribution_entry[contribution]] += (
                    factor
                    * workspace.gradient[left_entry]
                    * workspace.gradient[right_entry]
                    * (2.0 if left_variable == right_variable and left != right else 1.0)
                )
            contribution += 1
    workspace.contribution_count = contribution


@kernel
def compute_hessian(workspace: DerivativeWorkspace) -> None:
    """Compute the lower triangle of the Lagrangian's Hessian in `workspace`, after `compute_gradients`."""
    tape, x = workspace.tape, workspace.point.x
    workspace.contribution_count = 0
    for entry in range(workspace.entry_count):
        workspace.hessian[entry] = 0.0
    for column in range(tape.column_count):
        workspace.adjoint[column] = 0.0
    for multiplier_index in range(tape.constraint_count + 1):
        row = multiplier_index if multiplier_index < tape.constraint_count else tape.row_count - 1
        for entry in range(tape.row_start[row], tape.row_start[row + 1]):
            workspace.adjoint[tape.index[entry]] += (
                workspace.multiplier[multiplier_index] * tape.coefficient[entry]
            )
    for column in range(tape.column_count - 1, tape.variable_count - 1, -1):
        propagate_adjoint(tape, column, x, workspace.adjoint, MAX_SLOPE)
        left, right = tape.left[column], tape.right[column]
        if tape.kind[column] == PRODUCT:
            _add_outer_product(workspace, left, right, workspace.adjoint[column])
        elif tape.kind[column] == UNIVARIATE:
            second_derivative = univariate.evaluate_second_derivative(tape.univariates, right, x[left])
            factor = workspace.adjoint[column] * _clip_derivative(second_derivative, MAX_SLOPE)
            _add_outer_product(workspace, left, left, factor)
