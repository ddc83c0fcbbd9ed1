"""Computes the variables that presolve has removed from the LP. Kernel code."""

from thalweg.minlp.expressions.tape import compute_activity
from thalweg.minlp.relaxation.workspace import NodeWorkspace


def recover_removed_variables(workspace: NodeWorkspace) -> None:
    """Move each removed variable in the node's `x` to the nearest value that satisfies its rows."""
    tape, x = workspace.shared.tape, workspace.node.x
    for column in range(tape.variable_count):
        if workspace.shared.convexity.is_column_used[column]:
            continue
        for index in range(tape.dependent_start[column], tape.dependent_start[column + 1]):
            row, value, coefficient = tape.dependent[index], x[column], 0.0
            for entry in range(tape.row_start[row], tape.row_start[row + 1]):
                coefficient += tape.coefficient[entry] * (tape.index[entry] == column)
            x[column] = 0.0
            activity = compute_activity(tape, row, x)
            first, second = (
                (tape.row_lower[row] - activity) / coefficient,
                (tape.row_upper[row] - activity) / coefficient,
            )
            x[column] = min(max(value, min(first, second)), max(first, second))
