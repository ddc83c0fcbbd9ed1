"""Maps the scaled LP's solution, basis and dual bound back to the node."""

from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF, ROUNDING_ERROR
from thalweg.minlp.expressions.fbbt import compute_min_activity, compute_row_allowance
from thalweg.minlp.relaxation.cut_pool import remove_aged_cuts, store_cut
from thalweg.minlp.relaxation.recovery import recover_removed_variables
from thalweg.minlp.relaxation.row_builder import add_entry, start_row
from thalweg.minlp.relaxation.workspace import NodeWorkspace
from thalweg.minlp.subsolvers.linear_program import AT_LOWER, AT_UPPER, BASIC

_MAX_CUT_AGE = PARAMETERS.separation.max_cut_age
_FARKAS_ALLOWANCE_FRACTION = 0.1  # of each row's feasibility allowance


@kernel
def compute_interval_bound(workspace: NodeWorkspace) -> float:
    """Return the objective's lower bound over the box in `workspace`, by interval arithmetic."""
    shared = workspace.shared
    min_activity, infinite_count, error = compute_min_activity(
        workspace.node.box, shared.tape.row_count - 1, 1.0
    )
    return (
        -INF
        if infinite_count
        else min_activity
        - error
        + shared.tape.objective_offset
        - ROUNDING_ERROR * abs(shared.tape.objective_offset)
    )


@kernel
def read_primal_solution(workspace: NodeWorkspace) -> None:
    """Unscale the LP's solution into the node's `x` in `workspace`, clipped to the box."""
    node, scratch = workspace.node, workspace.scratch
    for column in range(workspace.shared.tape.column_count):
        x = (
            scratch.shift[column] + scratch.scale[column] * scratch.lp.x[scratch.lp_column[column]]
            if scratch.lp_column[column] >= 0
            else scratch.shift[column]
        )
        node.x[column] = min(max(x, node.box.lower[column]), node.box.upper[column])
    recover_removed_variables(workspace)


def _store_active_row(workspace: NodeWorkspace, row: int) -> None:
    """Store an envelope row as a cut, which keeps the basis dual feasible if the next box changes the row."""
    node, scratch = workspace.node, workspace.scratch
    lp, builder, factor = scratch.lp, scratch.row_builder, scratch.row_factor[row]
    start_row(builder, lp.row_lower[row] / factor)
    magnitude = abs(builder.lower)
    for entry in range(lp.row_start[row], lp.row_start[row + 1]):
        column = scratch.tape_column[lp.index[entry]]
        coefficient = lp.coefficient[entry] / (factor * scratch.scale[column])
        add_entry(builder, column, coefficient)
        builder.lower += coefficient * scratch.shift[column]
        magnitude += abs(coefficient) * (abs(scratch.shift[column]) + abs(node.x[column]))
    builder.lower -= 2.0 * ROUNDING_ERROR * magnitude
    if store_cut(node.local_cuts, builder, scratch.row_source_term[row]):
        node.local_cuts.envelope_slot[node.local_cuts.count - 1] = scratch.row_origin[row]
        node.local_cuts.basis_status[node.local_cuts.count - 1] = AT_LOWER


def _read_basis(workspace: NodeWorkspace) -> None:
    """Copy the LP's basis into the node in `workspace`, and age its local cuts."""
    node, scratch = workspace.node, workspace.scratch
    lp, cuts = scratch.lp, node.local_cuts
    for lp_column in range(lp.column_count):
        lp.column_status[lp_column] = (
            AT_UPPER
            if lp.upper[lp_column] - lp.x[lp_column] < lp.x[lp_column] - lp.lower[lp_column]
            else AT_LOWER
        )
    for row in range(lp.row_count):
        lp.row_status[row] = AT_UPPER if lp.dual[row] < 0.0 else AT_LOWER
    for row in range(lp.row_count):
        if lp.basic_variables[row] >= 0:
            lp.column_status[lp.basic_variables[row]] = BASIC
        else:
            lp.row_status[-1 - lp.basic_variables[row]] = BASIC
    for lp_column in range(lp.column_count):
        node.column_status[scratch.tape_column[lp_column]] = lp.column_status[lp_column]
    for row in range(workspace.shared.tape.row_count):
        node.row_status[row] = BASIC
    for cut in range(cuts.count):
        cuts.age[cut] += 1 if cuts.envelope_slot[cut] < 0 else _MAX_CUT_AGE + 1
        cuts.basis_status[cut], cuts.envelope_slot[cut] = BASIC, -1
    for row in range(lp.row_count):
        if scratch.row_origin[row] < 0 and lp.row_status[row] != BASIC:
            cuts.basis_status[-1 - scratch.row_origin[row]] = AT_LOWER
            cuts.age[-1 - scratch.row_origin[row]] = 0
    remove_aged_cuts(cuts, _MAX_CUT_AGE)
    for row in range(lp.row_count):
        if 0 <= scratch.row_origin[row] < workspace.shared.tape.row_count:
            node.row_status[scratch.row_origin[row]] = lp.row_status[row]
        elif scratch.row_origin[row] >= 0 and lp.row_status[row] != BASIC:
            _store_active_row(workspace, row)


@kernel
def read_dual_bound(workspace: NodeWorkspace, lp_bound: float) -> float:
    """Return the bound on the objective that follows from `lp_bound`, a safe bound on the scaled LP."""
    bound = workspace.scratch.cost_scale * lp_bound
    workspace.node.bound = workspace.scratch.cost_offset + bound - ROUNDING_ERROR * abs(bound)
    return max(compute_interval_bound(workspace), workspace.node.bound)


@kernel
def read_lp_solution(workspace: NodeWorkspace, lp_bound: float, with_basis: int) -> float:
    """Copy the LP's solution, dual values and, if `with_basis`, basis into the node in `workspace`.

    Return the bound on the objective that follows from `lp_bound`.
    """
    node, scratch = workspace.node, workspace.scratch
    lp, bound = scratch.lp, read_dual_bound(workspace, lp_bound)
    read_primal_solution(workspace)
    if with_basis:
        _read_basis(workspace)
    for column in range(workspace.shared.tape.column_count):
        lp_column = scratch.lp_column[column]
        node.reduced_cost[column] = node.dual_value[column] = 0.0
        if lp_column >= 0:  # the larger of the reduced cost's positive and negative parts
            node.reduced_cost[column] = (
                lp.reduced_cost[lp_column] * scratch.cost_scale / scratch.scale[column]
            )
            node.dual_value[column] = (
                0.5
                * (lp.reduced_cost_magnitude[lp_column] + abs(lp.reduced_cost[lp_column]))
                * scratch.cost_scale
                / scratch.scale[column]
            )
    return bound


@kernel
def compute_infeasibility_margin(workspace: NodeWorkspace) -> float:
    """Return the value that the dual ray's bound must exceed to prove slightly relaxed rows infeasible."""
    scratch = workspace.scratch
    lp, margin = scratch.lp, 0.0
    for row in range(lp.row_count if scratch.feasibility_relaxation == 0.0 else 0):
        if 0 <= scratch.row_origin[row] < workspace.shared.tape.constraint_count and lp.dual[row] != 0.0:
            margin += (
                abs(lp.dual[row])
                * scratch.row_factor[row]
                * _FARKAS_ALLOWANCE_FRACTION
                * compute_row_allowance(workspace.node.box, scratch.row_origin[row])
            )
    return margin
