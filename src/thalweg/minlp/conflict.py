"""Irreducible infeasible sets of constraints and bounds, by a deletion filter over blocks of them."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np

from thalweg import graph
from thalweg.graph.traversal import find_reachable_nodes
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.instance import NonlinearRowBlock, ProblemInstance
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.result import Result, SolveLimit, Status
from thalweg.minlp.solve import solve
from thalweg.support.errors import InputError
from thalweg.support.types import Bools, Ints


def find_conflict(instance: ProblemInstance, options: SolveOptions) -> list[str]:
    """Return the names of constraints and bounds of `instance` that no point satisfies together.

    The time limit in `options` covers all solves. If a subproblem stays undecided, the set is still
    infeasible, and a warning says that it may be reducible. Raises `InputError` without a proof of
    infeasibility.
    """
    search = _ConflictSearch(instance, options)
    result = search.solve_subset(search.is_member, math.inf)
    if result.point is not None:
        raise InputError("There is no conflict: a point satisfies all constraints and bounds.")
    if result.status is not Status.INFEASIBLE:
        reason = f"limit ({result.limit})" if result.limit else result.status
        raise InputError(f"No conflict was proved: the status is {reason}. {result.message}".strip())
    max_nodes = PARAMETERS.tree.conflict_base_nodes + PARAMETERS.tree.conflict_node_factor * result.nodes

    def is_infeasible(is_member: Bools) -> bool | None:
        result = search.solve_subset(is_member, max_nodes)
        return False if result.point is not None else (result.status is Status.INFEASIBLE or None)

    # Constraints go first: they matter more to the user, and proofs need the bounds.
    rows = np.arange(search.constraint_count)
    is_irreducible = search.delete_redundant(rows, is_infeasible)
    search.delete_unrelated_bounds()
    bounds = np.flatnonzero(search.is_member)
    is_irreducible &= search.delete_redundant(bounds[bounds >= search.constraint_count], is_infeasible)
    if not is_irreducible:
        warnings.warn(
            "The conflict is infeasible, but may be reducible: a subset was neither proved infeasible nor "
            "solved within the limits.",
            stacklevel=3,
        )
    names = [
        *instance.row_names,
        *(ordered_set.name for ordered_set in instance.special_ordered_sets),
        *(f"{side} bound of {name}" for side in ("lower", "upper") for name in instance.column_names),
    ]
    return [names[index] for index in np.flatnonzero(search.is_member)]


class _ConflictSearch:
    """`is_member` marks an infeasible set among the rows, the SOS, and the lower and upper bounds."""

    def __init__(self, instance: ProblemInstance, options: SolveOptions) -> None:
        self._instance, self._options = instance, options
        self._deadline = Deadline(options.time_limit)
        # The bounds of a binary are part of its type, like integrality.
        self._is_binary = instance.is_integer & (instance.lower == 0) & (instance.upper == 1)
        has_bounds = [np.isfinite(bounds) & ~self._is_binary for bounds in (instance.lower, instance.upper)]
        self.constraint_count = instance.row_count + len(instance.special_ordered_sets)
        self.is_member: Bools = np.concatenate([np.ones(self.constraint_count, bool), *has_bounds])

    def solve_subset(self, is_member: Bools, max_nodes: float) -> Result:
        """Search for a point that satisfies the items in `is_member`, in at most `max_nodes` nodes."""
        options = replace(
            self._options,
            time_limit=max(self._deadline.remaining_seconds, 0.0),
            node_limit=min(self._options.node_limit, max_nodes),
        )
        result = solve(self._build_subproblem(is_member), options)
        if result.limit is SolveLimit.INTERRUPT:
            raise KeyboardInterrupt
        return result

    def delete_redundant(self, items: Ints, is_infeasible: Callable[[Bools], bool | None]) -> bool:
        """Remove those of `items` without which the set stays infeasible. Blocks that fail are halved.

        Return whether each remaining item is proved necessary.
        """
        blocks, is_decided = [items] if len(items) else [], True
        while blocks:
            if self._deadline.is_expired:
                return False
            block, trial = blocks.pop(), self.is_member.copy()
            trial[block] = False
            if verdict := is_infeasible(trial):
                self.is_member = trial
            elif len(block) > 1:
                blocks += np.array_split(block, 2)
            else:
                is_decided &= verdict is not None
        return is_decided

    def delete_unrelated_bounds(self) -> None:
        """Remove the bounds of variables outside the remaining rows, unless there is no such row."""
        subproblem = self._build_subproblem(self.is_member)
        if not self.is_member[: self.constraint_count].any():
            return
        is_used = np.zeros(subproblem.column_count, bool)
        is_used[subproblem.linear.indices] = True
        is_used[[condition.column for condition in subproblem.complementarities]] = True
        for ordered_set in subproblem.special_ordered_sets:
            is_used[ordered_set.columns] = True
        for node in find_reachable_nodes(body for _, body in subproblem.nonlinear_blocks):
            if (column := subproblem.first_columns.get(node)) is not None:
                is_used[column : column + node.size] = True
        self.is_member[self.constraint_count :] &= np.tile(is_used, 2)

    def _build_subproblem(self, is_member: Bools) -> ProblemInstance:
        instance = self._instance
        has_row = is_member[: instance.row_count]
        has_lower, has_upper = is_member[self.constraint_count :].reshape(2, -1) | self._is_binary
        rows, new_indices = np.flatnonzero(has_row), np.cumsum(has_row) - 1
        blocks = []
        for first_row, body in instance.nonlinear_blocks:
            elements = np.flatnonzero(has_row[first_row : first_row + body.size])
            if len(elements):
                selection = body if len(elements) == body.size else body.ravel()[elements]
                blocks.append(NonlinearRowBlock(int(new_indices[first_row + elements[0]]), selection))
        return replace(
            instance,
            lower=np.where(has_lower, instance.lower, -np.inf),
            upper=np.where(has_upper, instance.upper, np.inf),
            cost=np.zeros(instance.column_count),
            objective=graph.constant(0.0),
            row_names=[instance.row_names[row] for row in rows.tolist()],
            row_lower=instance.row_lower[rows],
            row_upper=instance.row_upper[rows],
            linear=instance.linear[rows],
            nonlinear_blocks=blocks,
            special_ordered_sets=list(
                compress(instance.special_ordered_sets, is_member[instance.row_count :])
            ),
            complementarities=[
                condition._replace(row=int(new_indices[condition.row]))
                for condition in instance.complementarities
                if has_row[condition.row]
            ],
        )
