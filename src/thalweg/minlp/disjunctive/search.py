"""The solve of an instance through its reformulation.

A strict inequality has no closed feasible set, so there are up to two passes:

1. The closure, in which an operation may take either value on its jump. Its dual bound is valid for the
   user's problem. Its point is moved off the jumps if necessary, and checked on the user's own expressions.
2. If that leaves a gap, the strict inequalities are given a margin of `JUMP_RESOLUTION`.

If the first point cannot be repaired, a short search with a wide margin between them provides an incumbent.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from thalweg.minlp.core.deadline import Deadline, LimitReached
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.result import ProgressCallback, Result, SolveLimit, SolveProgress, Status
from thalweg.minlp.core.solution import Solution, SolutionCallback, notify_callback
from thalweg.minlp.core.tolerances import INF, JUMP_RESOLUTION, MIN_RELATIVE_GAP
from thalweg.minlp.disjunctive.multipliers import compute_user_multipliers
from thalweg.minlp.disjunctive.reformulation import Reformulation
from thalweg.minlp.disjunctive.repair import build_repair_instance, iterate_snapped_points, verify_point
from thalweg.minlp.relaxation.debug_solution import LostOptimumError
from thalweg.support.types import Floats

Solver = Callable[[ProblemInstance, SolveOptions, ProgressCallback | None, SolutionCallback | None], Result]

_FINE_TOLERANCE = 0.1 * JUMP_RESOLUTION  # a looser feasibility tolerance would absorb the margin
_SEARCH_GAP_FRACTION = 0.5  # the rest of the gap is for moving the point off the jumps
_PASS_TIME_FRACTION = 0.85  # of the remaining time; the rest is for repairing the point
_WIDE_MARGIN, _WIDE_TIME_FRACTION, _WIDE_NODE_LIMIT = 1e-5, 0.5, 1000
_REPAIR_NODE_LIMIT = 20
_REPAIR_REWARD = 1e4  # for the full margin, in gap tolerances
_REPAIR_STEPS = (1.0, 0.1, 1e-2, 1e-3, 1e-4, 1e-6)
_NO_PROOF_MESSAGE = (
    "The best points lie on a jump of a comparison, `where` or `floor`, where rounding errors decide the "
    "value. Move the threshold away from them, or model the choice with a binary variable."
)


def solve_disjunctive(
    solve_continuous: Solver,
    instance: ProblemInstance,
    options: SolveOptions,
    deadline: Deadline,
    callback: ProgressCallback | None,
    solution_callback: SolutionCallback | None,
) -> Result:
    """Solve `instance` by passing its reformulations to `solve_continuous`."""
    with np.errstate(all="ignore"):
        try:
            reformulation = Reformulation(instance, deadline)
        except LimitReached as error:
            bound = INF if instance.maximize else -INF
            seconds, method = deadline.elapsed_seconds, options.method.replace("auto", "spatial")
            result = Result(instance, Status.LIMIT, None, bound, None, 0, seconds, method, limit=error.limit)
        else:
            search = _Search(solve_continuous, reformulation, options, deadline, callback, solution_callback)
            result = search.run()
    if callback:
        callback(
            SolveProgress(result.seconds, result.nodes, 0, result.objective, result.bound, result.status)
        )
    return result


class _Search:
    def __init__(
        self,
        solve_continuous: Solver,
        reformulation: Reformulation,
        options: SolveOptions,
        deadline: Deadline,
        callback: ProgressCallback | None,
        solution_callback: SolutionCallback | None,
    ) -> None:
        self.solve_continuous, self.reformulation = solve_continuous, reformulation
        self.options, self.deadline = options, deadline
        self.callback, self.solution_callback = callback, solution_callback
        self.sign = -1.0 if reformulation.original.maximize else 1.0
        self.best: Solution | None = None
        self.best_source: Result | None = None
        self.node_count = 0
        self.is_stop_requested = False

    def run(self) -> Result:
        reformulation, options = self.reformulation, self.options
        margins = reformulation.exact_margins
        is_inexact, fine_tolerance = (
            reformulation.inexact_mask,
            min(options.feasibility_tolerance, _FINE_TOLERANCE),
        )
        result = self._run_pass(
            margins, options.feasibility_tolerance, _PASS_TIME_FRACTION if is_inexact.any() else 1.0
        )
        if is_inexact.any() and self._needs_other_point(result):
            wide_margins = np.where(
                is_inexact, reformulation.estimate_margins(result.point, _WIDE_MARGIN), margins
            )
            time_fraction = _PASS_TIME_FRACTION if result.limit else _WIDE_TIME_FRACTION
            self._run_pass(wide_margins, options.feasibility_tolerance, time_fraction, _WIDE_NODE_LIMIT)
        if not self._is_conclusive(result, is_inexact.any()):
            margins = np.where(
                is_inexact, reformulation.estimate_margins(result.point, JUMP_RESOLUTION), margins
            )
            first_bound = self.sign * result.bound
            result = self._run_pass(margins, fine_tolerance, _PASS_TIME_FRACTION)
            result = replace(result, bound=self.sign * max(first_bound, self.sign * result.bound))
        if result.status is Status.FAILED and result.point is not None and not reformulation.jumps:
            # The search finds no ray through products with binaries, but does once those are fixed.
            restricted = self._solve_with_fixed_integers(result.point, 0.0)
            if restricted.status is Status.UNBOUNDED:
                result = replace(result, status=Status.UNBOUNDED, message=restricted.message)
        return self._build_result(result)

    def _needs_other_point(self, result: Result) -> bool:
        is_stopped = self.is_stop_requested or result.limit not in (None, SolveLimit.TIME)
        return not is_stopped and result.objective is not None and not self._is_gap_closed(result.objective)

    def _is_conclusive(self, result: Result, is_relaxation: bool) -> bool:
        if (
            self.is_stop_requested
            or self.deadline.is_interrupted
            or result.status in (Status.LIMIT, Status.INFEASIBLE)
        ):
            return True
        if result.status is Status.OPTIMAL:
            return self._is_gap_closed(result.bound)
        return not is_relaxation or (result.status is Status.LOCAL and self.best is not None)

    def _get_gap_tolerance(self, objective: float) -> float:
        return self.options.compute_gap_tolerance(objective, self.reformulation.objective_scale)

    def _is_gap_closed(self, bound: float) -> bool:
        best = self.best
        return best is not None and self.sign * (best.objective - bound) <= self._get_gap_tolerance(
            best.objective
        )

    def _run_pass(
        self, margins: Floats, tolerance: float, time_fraction: float, max_nodes: float = INF
    ) -> Result:
        options, has_jumps = self.options, bool(self.reformulation.jumps)
        fraction = _SEARCH_GAP_FRACTION if has_jumps else 1.0
        pass_options = replace(
            options,
            time_limit=max(self.deadline.remaining_seconds, 0.0) * time_fraction,
            gap=fraction * options.gap,
            absolute_gap=fraction * self._get_gap_tolerance(0.0),
            node_limit=min(max(options.node_limit - self.node_count, 0), max_nodes),
            feasibility_tolerance=tolerance,
            known_optimum=None,
        )
        result = self.solve_continuous(
            self.reformulation.build_instance(margins),
            pass_options,
            self._forward_progress if self.callback else None,
            self._forward_solution if self.solution_callback else None,
        )
        self.node_count += result.nodes
        self.deadline.is_interrupted |= result.limit is SolveLimit.INTERRUPT
        previous_best = self.best
        if result.point is not None and result.objective is not None:
            # Without a proof, a point is repaired until it is as good as the reformulation's.
            target = result.bound if result.status is Status.OPTIMAL else result.objective
            if not self._try_points(iterate_snapped_points(self.reformulation, result.point), target):
                self._repair_point(result.point, result.objective, target)
            if self.best is None:
                self._try_points((solution.point for solution in result.solutions[1:]), -self.sign * INF)
        if self.best is not previous_best or self.best_source is None:
            self.best_source = result
        return result

    def _solve_with_fixed_integers(self, point: Floats, objective: float) -> Result:
        tolerance = self._get_gap_tolerance(objective)
        options = SolveOptions(
            time_limit=max(self.deadline.remaining_seconds, 0.0),
            gap=MIN_RELATIVE_GAP,
            absolute_gap=0.1 * tolerance,
            node_limit=_REPAIR_NODE_LIMIT,
            seed=self.options.seed,
            feasibility_tolerance=min(self.options.feasibility_tolerance, _FINE_TOLERANCE),
            threads=1,
        )
        instance = build_repair_instance(self.reformulation, point, _REPAIR_REWARD * tolerance)
        return self.solve_continuous(instance, options, None, None)

    def _repair_point(self, point: Floats, objective: float, target: float) -> None:
        interior = self._solve_with_fixed_integers(point, objective).point
        if interior is not None:
            count = self.reformulation.original.column_count
            direction = interior[:count] - point[:count]
            steps = (interior[:count] - (1.0 - step) * direction for step in _REPAIR_STEPS)
            if not self._try_points(steps, target):
                self._try_points(iterate_snapped_points(self.reformulation, interior), target)

    def _try_points(self, points: Iterable[Floats], target: float) -> bool:
        """Keep the best feasible one of `points`. Return True once it is within the gap of `target`."""
        for point in points:
            solution = verify_point(self.reformulation, point, self.options.feasibility_tolerance)
            if solution and self._is_improving(solution.objective):
                self.best = solution
                if self.solution_callback and not self.is_stop_requested:
                    self.is_stop_requested = notify_callback(self.solution_callback, solution)
            if self._is_gap_closed(target):
                return True
        return False

    def _is_improving(self, objective: float) -> bool:
        if self.best is not None:
            return self.sign * objective < self.sign * self.best.objective
        cutoff = self.options.cutoff
        return cutoff is None or self.sign * (objective - cutoff) <= self._get_gap_tolerance(cutoff)

    def _forward_solution(self, solution: Solution) -> bool:
        self._try_points(iterate_snapped_points(self.reformulation, solution.point), solution.objective)
        return self.is_stop_requested

    def _forward_progress(self, progress: SolveProgress) -> None:
        if self.callback and not isinstance(progress.note, Status):  # a pass's end is not the solve's
            seconds, nodes = self.deadline.elapsed_seconds, self.node_count + progress.nodes
            self.callback(replace(progress, seconds=seconds, nodes=nodes))

    def _build_result(self, last: Result) -> Result:
        original, best, source = self.reformulation.original, self.best, self.best_source or last
        status, message, limit, bound = last.status, last.message, last.limit, last.bound
        if best is not None:
            bound = self.sign * min(self.sign * bound, self.sign * best.objective)
        if status in (Status.OPTIMAL, Status.INFEASIBLE, Status.FAILED) and self._is_gap_closed(bound):
            status, message = Status.OPTIMAL, ""
        elif status is Status.OPTIMAL and self.is_stop_requested:
            status, limit = Status.LIMIT, SolveLimit.CALLBACK
        elif status is Status.OPTIMAL and self.deadline.is_expired:
            status, limit = (
                Status.LIMIT,
                SolveLimit.INTERRUPT if self.deadline.is_interrupted else SolveLimit.TIME,
            )
        elif status is Status.OPTIMAL or (status is Status.LOCAL and best is None):
            status, message = Status.FAILED, _NO_PROOF_MESSAGE
        self._check_known_optimum(bound)
        result = Result(
            original,
            status,
            None,
            bound,
            None,
            self.node_count,
            self.deadline.elapsed_seconds,
            last.method,
            message,
            limit,
        )
        if best is None:
            return result
        return replace(
            result,
            objective=best.objective,
            point=best.point,
            max_violation=original.compute_violation(best.point).absolute,
            _alternatives=self._list_alternatives(source, best),
            _feasibility_tolerance=self.options.feasibility_tolerance,
            _multipliers=partial(compute_user_multipliers, self.reformulation, self.options, source),
        )

    def _list_alternatives(self, source: Result, best: Solution) -> list[Solution]:
        """Return the other points of the pool of `source` that differ in the user's columns, best first."""
        solutions = [best]
        for other in source._alternatives:
            solution = verify_point(self.reformulation, other.point, self.options.feasibility_tolerance)
            if (
                solution
                and self.sign * (solution.objective - best.objective) >= 0
                and not any(np.allclose(solution.point, known.point) for known in solutions)
            ):
                solutions.append(solution)
        return sorted(solutions[1:], key=lambda solution: self.sign * solution.objective)

    def _check_known_optimum(self, bound: float) -> None:
        if self.options.known_optimum is not None:
            objective = self.reformulation.original.evaluate_objective(
                np.array(self.options.known_optimum, float)
            )
            if self.sign * (bound - objective) > self._get_gap_tolerance(objective):
                raise LostOptimumError(f"The dual bound {bound} excludes the known optimum {objective}.")
