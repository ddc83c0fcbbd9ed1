"""The sub-NLP heuristic: fix the integers near a point, with propagation, and solve the rest locally."""

from functools import cached_property

import numpy as np

from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.codegen.numba_kernel.struct import Struct, allocate_floats, allocate_ints
from thalweg.minlp.core.parameters import PARAMETERS
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.expressions.fbbt import (
    Domain,
    copy_changed_bounds,
    create_domain,
    intersect_bounds,
    propagate_bounds,
)
from thalweg.minlp.expressions.tape import TapePoint, create_tape_point, evaluate_tape
from thalweg.minlp.relaxation.separators.linearization import linearize_at_point
from thalweg.minlp.spatial.context import SearchContext
from thalweg.minlp.spatial.heuristics.rounding import RowGuidedRounding
from thalweg.minlp.spatial.heuristics.switched_bounds import SwitchedBounds
from thalweg.minlp.subsolvers.nlp_model import INTERIOR_POINT
from thalweg.minlp.subsolvers.nlp_solver import NlpSolution
from thalweg.minlp.subsolvers.sequential_lp import SequentialLp
from thalweg.support.types import Floats, Ints


class _RoundingWorkspace(Struct):
    box: Domain
    initial_box: Domain
    """The bounds from which each rounding starts."""
    backup_box: Domain
    target: Floats
    integer_count: int
    fixing_order: Ints


@kernel
def _fix_and_propagate(rounding: _RoundingWorkspace) -> bool:
    """Fix each integer at the value nearest its target or, if propagation fails, at the adjacent one."""
    box = rounding.box
    box.is_empty = 0
    for column in range(box.tape.column_count):
        box.lower[column] = rounding.backup_box.lower[column] = rounding.initial_box.lower[column]
        box.upper[column] = rounding.backup_box.upper[column] = rounding.initial_box.upper[column]
    for index in range(rounding.integer_count):
        column = rounding.fixing_order[index]
        if box.lower[column] == box.upper[column]:
            continue
        value = min(max(np.rint(rounding.target[column]), box.lower[column]), box.upper[column])
        copy_changed_bounds(box, box, rounding.backup_box)
        intersect_bounds(box, column, value, value)
        if not propagate_bounds(box):
            copy_changed_bounds(box, rounding.backup_box, box)
            should_round_up = value == box.lower[column] or (
                value < box.upper[column] and rounding.target[column] > value
            )
            value += 1.0 if should_round_up else -1.0
            intersect_bounds(box, column, value, value)
            if not propagate_bounds(box):
                return False
    return True


class SubNlpHeuristic:
    """Solves within presolve's bounds, so that a solution is not restricted to the node of its start."""

    def __init__(self, context: SearchContext) -> None:
        self.context = context
        tape, variable_count = context.presolved.original_tape, context.presolved.original_tape.variable_count
        lower, upper = context.presolved.lower[:variable_count], context.presolved.upper[:variable_count]
        box, initial_box, backup_box = (create_domain(tape, lower, upper) for _ in range(3))
        propagate_bounds(initial_box)
        propagate_bounds(box)
        self.integer_columns = np.flatnonzero(tape.is_integer[:variable_count])
        self._rounding = _RoundingWorkspace(
            box=box,
            initial_box=initial_box,
            backup_box=backup_box,
            target=allocate_floats(variable_count),
            integer_count=len(self.integer_columns),
            fixing_order=allocate_ints(len(self.integer_columns)),
        )
        self.box = box
        self._switched_bounds = SwitchedBounds(tape)
        self._point = create_tape_point(context.presolved.relaxed_tape)
        self._seen_assignments: set[int] = set()
        self._solved_assignments: set[int] = set()
        self._sqp_failure_count = self._failed_retry_count = 0
        self.solve_count = self.success_count = 0
        self._nlp_work = 0.0
        self._sequential_lp: SequentialLp | None = None

    @cached_property
    def rounding(self) -> RowGuidedRounding:
        return RowGuidedRounding(self.context.presolved.original_tape)

    @property
    def sequential_lp(self) -> SequentialLp:
        """The feasibility solver, which is built on first use."""
        if self._sequential_lp is None:
            context = self.context
            self._sequential_lp = SequentialLp(
                context.nlp_solver.derivatives, context.solve_state.deadline, context.rng
            )
        return self._sequential_lp

    @property
    def work(self) -> float:
        """The work of the local solves."""
        return self._nlp_work + (self._sequential_lp.work if self._sequential_lp else 0.0)

    @property
    def total_work(self) -> float:
        """The work of the local solves and of all LPs."""
        return self.work + self.context.relaxation.lp_solver.work

    def extend_point(self, x: Floats) -> TapePoint:
        """Return `x` extended by the values of the relaxed tape's terms.

        The next call overwrites the result.
        """
        self._point.x[: len(x)] = x
        evaluate_tape(self.context.presolved.relaxed_tape, self._point)
        return self._point

    def _hash_assignment(self, x: Floats) -> int:
        return hash((np.rint(x[self.integer_columns]) + 0.0).tobytes())

    def is_new_assignment(self, x: Floats) -> bool:
        """Return whether the rounded integers of `x` have not been tried yet."""
        return self._hash_assignment(x) not in self._seen_assignments

    def fix_integers(self, x: Floats) -> bool:
        """Fix the integers near `x` and propagate, into `self.box`. Return False if that is infeasible."""
        targets = x[self.integer_columns]
        # Fix the least fractional first, preferring nonzero values, which usually propagate most.
        keys = abs(targets - np.rint(targets)) - PARAMETERS.heuristics.nonzero_fixing_preference * (
            targets > 0.5
        )
        return self.fix_columns(self.integer_columns[np.argsort(keys, kind="stable")], x)

    def fix_columns(self, columns: Ints, x: Floats) -> bool:
        """As `fix_integers`, but only for the integers `columns`, in their order."""
        rounding = self._rounding
        rounding.target[:] = x[: len(rounding.target)]
        rounding.integer_count, rounding.fixing_order[: len(columns)] = len(columns), columns
        return _fix_and_propagate(rounding)

    def complete_point(self, x: Floats | None, source: str) -> None:
        """Try a heuristic's result `x`, if any, as an incumbent from `source`, and solve locally from it."""
        if x is not None:
            self.context.incumbent_checker.try_solution(x, source)
            self.solve_near_point(x, source, skip_if_solved=True)

    def solve_near_point(
        self, x: Floats, source: str, skip_if_solved: bool = False, adds_cuts: bool = True
    ) -> NlpSolution | None:
        """Solve locally from `x` with its integers fixed, and try the result as an incumbent from `source`.

        Return None if the integers cannot be fixed or, with `skip_if_solved`, were solved for before. With
        `adds_cuts`, a convex problem's cut pool gets the tangents at the result, even if that is infeasible.
        """
        self._seen_assignments.add(self._hash_assignment(x))
        if not self.fix_integers(x):
            return None
        key = self._hash_assignment(self.box.lower)
        if skip_if_solved and key in self._solved_assignments:
            return None
        self._seen_assignments.add(key)
        self._solved_assignments.add(key)
        initial_work = self.context.nlp_solver.work
        solution = self._solve_nlp(x, source)
        self._nlp_work += (
            self.context.nlp_solver.work - initial_work + PARAMETERS.heuristics.run_overhead_work
        )
        self.solve_count += 1
        self.success_count += solution.is_feasible and solution.objective < self.context.solve_state.cutoff
        self.context.incumbent_checker.try_solution(solution.x, source)
        if adds_cuts and self.context.presolved.convexity.is_convex:
            workspace = self.context.relaxation.workspace
            box, workspace.node.box = workspace.node.box, workspace.shared.root_box
            linearize_at_point(workspace, self.extend_point(solution.x), workspace.shared.cut_pool)
            workspace.node.box = box
        return solution

    def _solve_nlp(self, x: Floats, source: str) -> NlpSolution:
        """Run SQP and, if it fails, the slower interior-point method.

        Failed retries make later retries rarer.
        """
        solver = self.context.nlp_solver
        lower, upper = self._switched_bounds.tighten_bounds(self.box.lower, self.box.upper)
        if (
            np.count_nonzero((lower < upper)[: solver.tape.variable_count])
            > PARAMETERS.subsolvers.max_sqp_variables
        ):
            return self._solve_large_nlp(x, lower, upper, source)
        solution = solver.solve(lower, upper, x)
        if not solution.is_feasible and self._failed_retry_count**2 <= self._sqp_failure_count:
            retry = solver.solve(lower, upper, x, INTERIOR_POINT)
            self._failed_retry_count = max(0, self._failed_retry_count + (-1 if retry.is_feasible else 1))
            solution = min(solution, retry, key=lambda point: point.violation)
        self._sqp_failure_count += not solution.is_feasible
        return solution

    def _solve_large_nlp(self, x: Floats, lower: Floats, upper: Floats, source: str) -> NlpSolution:
        """Run the interior-point method. It is slow to fail, so sequential LP first tests feasibility."""
        context, parameters = self.context, PARAMETERS.heuristics
        if len(self.integer_columns) and not context.presolved.convexity.is_convex:
            point, slack = self.sequential_lp.reduce_violation(
                x, lower, upper, parameters.max_sequential_lp_steps
            )
            if slack > parameters.max_sequential_lp_slack:
                return NlpSolution(point, INF, slack, converged=False)
            if context.incumbent_checker.try_solution(point, source):
                x = point
        return context.nlp_solver.solve(lower, upper, x, INTERIOR_POINT)
