"""The user's options for a solve, and their validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

from thalweg.minlp.core.tolerances import FEASIBILITY_TOLERANCE, MIN_ABSOLUTE_GAP, MIN_RELATIVE_GAP
from thalweg.support.errors import InputError

MIN_FEASIBILITY_TOLERANCE, MAX_FEASIBILITY_TOLERANCE = 1e-12, 1e-2
METHODS = ("auto", "bb", "oa", "spatial", "local")


@dataclass(frozen=True)
class SolveOptions:
    time_limit: float = math.inf
    """Seconds of wall time. The one-time compilation of the solver's kernels does not count."""
    gap: float = 1e-4
    absolute_gap: float = 1e-6
    """At its default, it is scaled down for an objective whose range is small."""
    method: str = "auto"
    node_limit: float = math.inf
    node_memory: float = 2048
    """The memory limit for open nodes, in megabytes. Beyond it the search ends with the status `limit`."""
    seed: int = 0
    feasibility_tolerance: float = FEASIBILITY_TOLERANCE
    """The largest violation of a constraint in a returned point, relative to the constraint's scale."""
    known_optimum: Sequence[float] | None = None
    """Debug mode: a point, one value per column, that no step of the search may cut off."""
    threads: int | None = None
    """The maximum number of cores that the search uses. None means the available ones."""
    cutoff: float | None = None
    """Points with a worse objective are of no interest, so the search prunes with it from the start."""
    solution_limit: int | None = None
    """The search stops after this many successively better points."""
    pool_size: int = 10
    """The maximum length of `Result.solutions`."""

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"There is no method {self.method!r}. Choose one of: {', '.join(METHODS)}.")
        for name in ("time_limit", "gap", "absolute_gap", "node_limit", "node_memory", "seed"):
            value = getattr(self, name)
            if not (isinstance(value, Real) and float(value) >= 0):
                raise InputError(
                    f"The {name.replace('_', ' ')} must be a number, zero or more, not {value!r}."
                )
        for name in ("threads", "solution_limit", "pool_size"):
            value = getattr(self, name)
            is_unset = value is None and getattr(SolveOptions, name) is None
            if not (is_unset or (isinstance(value, Integral) and int(value) >= 1)):
                raise InputError(f"{name} must be an integer, 1 or more, not {value!r}.")
        if self.cutoff is not None and not (isinstance(self.cutoff, Real) and not math.isnan(self.cutoff)):
            raise InputError(f"cutoff must be a number, not {self.cutoff!r}.")
        tolerance = self.feasibility_tolerance
        if not (
            isinstance(tolerance, Real)
            and MIN_FEASIBILITY_TOLERANCE <= float(tolerance) <= MAX_FEASIBILITY_TOLERANCE
        ):
            raise InputError(
                f"The feasibility tolerance must be a number from {MIN_FEASIBILITY_TOLERANCE:g} to "
                f"{MAX_FEASIBILITY_TOLERANCE:g}, not {tolerance!r}."
            )

    def compute_gap_tolerance(self, objective: float, objective_scale: float = 1.0) -> float:
        """Return the largest distance between the dual bound and `objective` that counts as a closed gap.

        `objective_scale` is one, or less for an objective whose range is small.
        """
        is_default = self.absolute_gap == SolveOptions.absolute_gap
        absolute_gap = self.absolute_gap * objective_scale if is_default else self.absolute_gap
        return max(
            absolute_gap, MIN_ABSOLUTE_GAP * objective_scale, max(self.gap, MIN_RELATIVE_GAP) * abs(objective)
        )
