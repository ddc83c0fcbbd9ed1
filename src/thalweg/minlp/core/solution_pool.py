"""The best distinct points of a solve, its solution callback and its solution limit."""

from bisect import insort

import numpy as np

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.result import SolveLimit
from thalweg.minlp.core.solution import Solution, SolutionCallback, notify_callback
from thalweg.minlp.core.tolerances import INF
from thalweg.support.types import Floats

_MIN_RELATIVE_DISTANCE = 0.01
"""Points are distinct if an integer differs, or a continuous variable by this fraction of its scale."""


class SolutionPool:
    """Collects the points of all passes over `instance`, in its units. Objective arguments are minimised.

    `options` gives the pool's size and the solution limit. That limit and `callback` stop `deadline`.
    """

    def __init__(
        self,
        instance: ProblemInstance,
        options: SolveOptions,
        deadline: Deadline,
        callback: SolutionCallback | None = None,
    ) -> None:
        self._instance, self._options, self._deadline, self._callback = instance, options, deadline, callback
        self._sign = -1.0 if instance.maximize else 1.0
        self._entries: list[tuple[float, Floats]] = []
        self._best_objective, self._incumbent_count = INF, 0
        self._new_points: list[tuple[Floats, float]] | None = None
        self.factors: Floats | float = 1.0
        """Converts the current pass's points to the units of `instance`."""

    @property
    def has_observer(self) -> bool:
        """Whether incumbents reach the user during the search, so that each needs the full check."""
        return self._callback is not None or self._options.solution_limit is not None

    def is_candidate(self, objective: float) -> bool:
        """Return whether a point with `objective` would be among the best."""
        return len(self._entries) < self._options.pool_size or objective < self._entries[-1][0]

    def add_point(self, scaled_point: Floats, objective: float) -> None:
        """Store the feasible `scaled_point` with `objective`, unless a similar point is at least as good."""
        point = scaled_point * self.factors
        distinct_entries = []
        for entry in self._entries:
            if self._are_distinct(point, entry[1]):
                distinct_entries.append(entry)
            elif entry[0] <= objective:
                return
        insort(distinct_entries, (objective, point), key=lambda entry: entry[0])
        self._entries = distinct_entries[: self._options.pool_size]
        if self._new_points is not None:
            self._new_points.append((scaled_point.copy(), objective))

    def detach_callback(self) -> None:
        """Collect points for `pop_new_points`, instead of calling back and applying the solution limit."""
        self._new_points = []

    def pop_new_points(self) -> list[tuple[Floats, float]]:
        """Return the arguments of `add_point` that a detached pool has stored since the last call."""
        if not self._new_points:
            return []
        points, self._new_points = self._new_points, []
        return points

    def add_incumbent(self, scaled_point: Floats, objective: float) -> None:
        """Call `add_point`. A new best point also goes to the callback, and counts towards the limit."""
        self.add_point(scaled_point, objective)
        if not self.has_observer or self._new_points is not None or objective >= self._best_objective:
            return
        self._best_objective = objective
        self._incumbent_count += 1
        solution = self._create_solution(scaled_point * self.factors, objective)
        if self._callback and notify_callback(self._callback, solution):
            self._deadline.stop(SolveLimit.CALLBACK)
        if self._incumbent_count == self._options.solution_limit:
            self._deadline.stop(SolveLimit.SOLUTIONS)

    def list_scaled_points(self) -> list[Floats]:
        """Return the stored points in the current pass's units, best first."""
        return [point / self.factors for _, point in self._entries]

    def list_alternatives(self, point: Floats, user_objective: float) -> list[Solution]:
        """Return the stored points that differ from the final `point` and are not better, best first."""
        return [
            self._create_solution(other_point, objective)
            for objective, other_point in self._entries
            if objective >= self._sign * user_objective and self._are_distinct(point, other_point)
        ][: self._options.pool_size - 1]

    def _create_solution(self, point: Floats, objective: float) -> Solution:
        return Solution(self._instance, point, float(self._sign * objective + 0.0))

    def _are_distinct(self, first: Floats, second: Floats) -> bool:
        instance = self._instance
        scales = np.minimum(instance.upper - instance.lower, np.maximum(abs(first), 1.0))
        return bool((abs(first - second) > _MIN_RELATIVE_DISTANCE * scales * ~instance.is_integer).any())
