"""The state that all searches share: incumbent, bounds, limits, status and progress."""

import math
from typing import TYPE_CHECKING, Generic, TypeVar, cast

import numpy as np

from thalweg.minlp.core.deadline import Deadline, LimitReached
from thalweg.minlp.core.feasibility import FeasibilityViolation
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.result import ProgressCallback, Result, SolveLimit, SolveProgress, Status
from thalweg.minlp.core.solution import Multipliers
from thalweg.minlp.core.solution_pool import SolutionPool
from thalweg.minlp.core.tolerances import INF
from thalweg.support.types import Floats

if TYPE_CHECKING:
    import typing_extensions

    PointT = typing_extensions.TypeVar("PointT", default=Floats)
else:  # `typing.TypeVar` accepts a default only from Python 3.13.
    PointT = TypeVar("PointT")

_REPORT_INTERVAL_SECONDS = 0.25
_MIN_RELATIVE_IMPROVEMENT = 1e-9
# The cutoff lies these fractions of the gap tolerance, or of the objective's step, below the primal bound.
_CUTOFF_GAP_FRACTION, _CUTOFF_STEP_FRACTION = 0.999, 0.9999
_GRANULARITY_TOLERANCE = 1e-5
"""A dual bound this many steps above an attainable objective value is not rounded up to the next one."""
_ASSUMED_RELATIVE_GAP = 0.1
"""Stands in for the gap while there is no incumbent."""
_USER_CUTOFF_RELATIVE_MARGIN, _USER_CUTOFF_ABSOLUTE_MARGIN = 1e-6, 1e-12
"""They keep a point whose objective equals the user's cutoff."""
_MAX_POLISHING_LOSS = 0.1
"""The fraction of the gap tolerance that polishing may lose, as it removes constraint violations."""


class SolveState(Generic[PointT]):
    """The state of a minimisation. It is consistent between calls, so a limit may end a search anywhere.

    `options` and `deadline` set the limits, and `callback` receives the progress. Without an `instance`, the
    incumbent may be of any type, and `try_solution` and `build_result` are unavailable.

    `min_gap_tolerance` is a floor on the absolute gap that counts as closed. If `min_improvement_fraction` is
    positive, a new incumbent must improve the primal bound by that fraction of the gap tolerance. `pool`
    receives the incumbents.
    """

    def __init__(
        self,
        instance: ProblemInstance | None,
        options: SolveOptions,
        deadline: Deadline,
        callback: ProgressCallback | None = None,
        *,
        min_gap_tolerance: float = 0.0,
        min_improvement_fraction: float = 0.0,
        pool: SolutionPool | None = None,
    ) -> None:
        self._instance, self.options, self.deadline = instance, options, deadline
        self.method = "spatial" if options.method == "auto" else options.method
        self.incumbent: PointT | None = None
        self.incumbent_source = ""
        self.primal_bound = INF
        self._objective_sign = -1.0 if instance and instance.maximize else 1.0
        self.objective_limit = INF
        """The user's cutoff. A worse incumbent still guides the search, but the user does not see it."""
        if options.cutoff is not None:
            self.objective_limit = self._objective_sign * options.cutoff
            if math.isfinite(options.cutoff):
                self.objective_limit += (
                    _USER_CUTOFF_RELATIVE_MARGIN * abs(options.cutoff) + _USER_CUTOFF_ABSOLUTE_MARGIN
                )
        self.cutoff = self.objective_limit
        """A node whose dual bound reaches this value is pruned."""
        self.dual_bound = -INF
        self.node_count = self.open_node_count = 0
        self.objective_granularity = (0.0, 0.0)
        """(offset, step) if the optimal value is the offset plus an integer multiple of the step."""
        self.objective_scale = 1.0
        """One, or less if the objective's range is small."""
        self.no_proof_reason = ""
        """Why the search cannot prove optimality or infeasibility; empty if it can."""
        self.failure_reason = ""
        """Why a part of the problem may have no finite dual bound."""
        self.infeasibility_reason = ""
        self.is_unbounded = False
        self.is_local_optimum = False
        """Whether the method `local` has converged to the incumbent."""
        self.multipliers: Multipliers | None = None
        """The multipliers of that solve."""
        self.pool = pool
        self._checked_point: tuple[Floats, FeasibilityViolation] | None = None
        self._min_gap_tolerance = min_gap_tolerance
        self._min_improvement_fraction = min_improvement_fraction
        self._callback, self._next_report_time = callback, 0.0

    @property
    def instance(self) -> ProblemInstance:
        assert self._instance is not None, "This state was created without a problem instance."
        return self._instance

    @property
    def gap_tolerance(self) -> float:
        """The absolute gap that counts as closed. It requires an incumbent."""
        tolerance = self.options.compute_gap_tolerance(self.primal_bound, self.objective_scale)
        return max(tolerance, self._min_gap_tolerance)

    def try_solution(self: "SolveState[Floats]", values: Floats, source: str) -> bool:
        """Make `values` the incumbent and return True, if it is improving and feasible.

        It is first clipped to the bounds, and its integers are rounded. `source` labels it in the log.
        """
        point = values[: self.instance.column_count]
        point = np.clip(point, self.instance.lower, self.instance.upper)
        point = np.where(self.instance.is_integer, np.rint(point) + 0.0, point)
        objective = self._objective_sign * self.instance.evaluate_objective(point)
        if not (self.is_improving(objective) and self._is_feasible(point)):
            return False
        self.set_incumbent(point, objective, source)
        return True

    def try_polished_solution(self: "SolveState[Floats]", point: Floats, objective: float) -> None:
        """Make the local optimum `point` the incumbent, if it is feasible and `objective` is hardly worse."""
        max_objective = self.primal_bound + _MAX_POLISHING_LOSS * self.gap_tolerance
        if self.is_gap_closed:
            tolerance = self.options.compute_gap_tolerance(objective, self.objective_scale)
            max_objective = min(max_objective, self.dual_bound + tolerance)
        if self.primal_bound <= self.objective_limit:
            max_objective = min(max_objective, self.objective_limit)
        if objective <= max_objective and self._is_feasible(point):
            self.set_incumbent(point, objective, "polishing")

    def compute_violation(self, point: Floats) -> FeasibilityViolation:
        """Return the instance's check of `point`. It is slow, so the last result is cached."""
        if self._checked_point is None or self._checked_point[0] is not point:
            self._checked_point = point, self.instance.compute_violation(point)
        return self._checked_point[1]

    def _is_feasible(self, point: Floats) -> bool:
        return self.compute_violation(point).scaled <= self.options.feasibility_tolerance

    def is_pool_candidate(self, objective: float) -> bool:
        """Return whether `pool` would keep a feasible point with `objective`."""
        return (
            self.pool is not None and objective <= self.objective_limit and self.pool.is_candidate(objective)
        )

    def is_improving(self, objective: float) -> bool:
        """Return whether `objective` is below the primal bound by at least the minimum improvement."""
        if self._min_improvement_fraction and self.incumbent is not None:
            return objective < self.primal_bound - self._min_improvement_fraction * self.gap_tolerance
        return objective < self.primal_bound - _MIN_RELATIVE_IMPROVEMENT * abs(objective)

    def set_incumbent(self, point: PointT, objective: float, source: str) -> None:
        """Store the already checked `point` and its `objective`. `source` labels it in the log."""
        self.incumbent, self.primal_bound, self.incumbent_source = point, objective, source
        self.cutoff = min(self.cutoff, objective - _CUTOFF_GAP_FRACTION * self.gap_tolerance)
        offset, step = self.objective_granularity
        if step:  # a point with slack in the row that defines the objective lies between two steps
            step_count = math.ceil((objective - offset) / step - _GRANULARITY_TOLERANCE)
            self.cutoff = min(self.cutoff, offset + step * (step_count - _CUTOFF_STEP_FRACTION))
        if objective <= self.objective_limit:
            self.report_progress(source)
            if self.pool:
                self.pool.add_incumbent(cast(Floats, point), objective)

    def update_dual_bound(self, bound: float) -> None:
        """Raise the dual bound to `bound`, rounded up to the objective's granularity, if that is higher."""
        bound = min(bound, self.objective_limit)  # nothing is known about the points that it pruned
        offset, step = self.objective_granularity
        if step and math.isfinite(bound):
            bound = max(bound, offset + step * math.ceil((bound - offset) / step - _GRANULARITY_TOLERANCE))
        self.dual_bound = max(self.dual_bound, bound)

    def set_infeasible(self, reason: str) -> None:
        """Record a proof of infeasibility that did not use the cutoff. `reason` may be empty."""
        self.dual_bound, self.infeasibility_reason, self.no_proof_reason = INF, reason, ""

    @property
    def is_gap_closed(self) -> bool:
        return self.incumbent is not None and self.primal_bound - self.dual_bound <= self.gap_tolerance

    @property
    def is_finished(self) -> bool:
        """Whether the gap is closed, or no point within the user's cutoff exists."""
        return self.is_gap_closed or self.dual_bound >= self.objective_limit

    def estimate_gap(self, bound: float) -> float:
        """Return the distance from `bound` to the cutoff, or an estimate if there is no cutoff."""
        return self.cutoff - bound if self.cutoff < INF else _ASSUMED_RELATIVE_GAP * abs(bound)

    def check_limits(self, used_bytes: int) -> None:
        """Raise `LimitReached` on a timeout, an interrupt, the node limit, or too many `used_bytes`."""
        self.deadline.check()
        if self.node_count >= self.options.node_limit:
            raise LimitReached(SolveLimit.NODES)
        self.check_memory(used_bytes)

    def check_memory(self, used_bytes: int) -> None:
        """Raise `LimitReached` if `used_bytes` exceeds the memory limit for open nodes."""
        if used_bytes > self.options.node_memory * 2**20:
            raise LimitReached(SolveLimit.MEMORY)

    def detach_callbacks(self) -> None:
        """Stop calling the user's code, in a forked worker whose parent reports for it."""
        self._callback = None
        if self.pool:
            self.pool.detach_callback()

    def report_progress(self, note: str = "") -> None:
        """Call the progress callback: always if there is a `note`, otherwise a few times per second."""
        if self._callback and (note or self.deadline.elapsed_seconds >= self._next_report_time):
            self._next_report_time = self.deadline.elapsed_seconds + _REPORT_INTERVAL_SECONDS
            self._callback(
                SolveProgress(
                    self.deadline.elapsed_seconds,
                    self.node_count,
                    self.open_node_count,
                    *self._get_user_bounds(),
                    note,
                )
            )

    def determine_status(self, limit: SolveLimit | None) -> tuple[Status, str]:
        """Return the final status and its message. `limit` is what stopped the search, if anything."""
        can_prove = not self.no_proof_reason
        if self.is_unbounded:
            return Status.UNBOUNDED, self.failure_reason
        if can_prove and (self.is_gap_closed or (self.incumbent is None and self.dual_bound == INF)):
            return Status.INFEASIBLE if self.incumbent is None else Status.OPTIMAL, self.infeasibility_reason
        if limit:
            return Status.LIMIT, self.no_proof_reason or self.failure_reason
        if can_prove:
            return Status.FAILED, self.failure_reason or "Rounding errors keep the gap from closing."
        if self.incumbent is None:
            qualifier = " within the cutoff" if self.objective_limit < INF else ""
            return Status.FAILED, f"No feasible point{qualifier} was found. {self.no_proof_reason}"
        if self.method == "local" and not self.is_local_optimum:
            return Status.FAILED, self.no_proof_reason
        return Status.LOCAL, self.no_proof_reason

    def build_result(self: "SolveState[Floats]", limit: SolveLimit | None) -> Result:
        """Return the result in the user's sense. `limit` is what stopped the search, if anything."""
        has_proof = not self.no_proof_reason
        is_cut_off = has_proof and self.objective_limit <= self.dual_bound < INF
        # A point beyond the cutoff is returned only if it is optimal, and the cutoff lies within its gap.
        is_needed = self.is_unbounded or (has_proof and self.is_gap_closed and not is_cut_off)
        if self.primal_bound > self.objective_limit and not is_needed:
            self.incumbent, self.primal_bound = None, INF
        status, message = self.determine_status(limit)
        if is_cut_off and self.incumbent is None:
            status, limit = Status.LIMIT, SolveLimit.CUTOFF
            message = f"No feasible point is as good as cutoff={self.options.cutoff:.9g}."
        objective, bound = self._get_user_bounds()
        limit = limit if status is Status.LIMIT else None
        seconds = self.deadline.elapsed_seconds
        return Result(
            self.instance,
            status,
            objective,
            bound,
            self.incumbent,
            self.node_count,
            seconds,
            self.method,
            message,
            limit,
        )

    def _get_user_bounds(self) -> tuple[float | None, float]:
        bound = (
            -INF
            if self.no_proof_reason and self.dual_bound >= self.objective_limit
            else min(self.dual_bound, self.primal_bound)
        )
        is_visible = self.primal_bound <= self.objective_limit or self.is_gap_closed or self.is_unbounded
        return (
            None
            if self.incumbent is None or not is_visible
            else self._objective_sign * self.primal_bound + 0.0,
            self._objective_sign * bound + 0.0,
        )
