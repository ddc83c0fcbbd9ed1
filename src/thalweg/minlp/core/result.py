"""The result of a solve and its progress reports. Objective values are in the user's sense."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

from thalweg.graph import Expr
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.solution import Multipliers, Solution, select_by_name
from thalweg.minlp.core.tolerances import FEASIBILITY_TOLERANCE
from thalweg.support.errors import InputError
from thalweg.support.types import Floats

_MIN_GAP_DIVISOR = 0.01
"""The objective magnitude at which the default relative and absolute gaps are equal."""
_SELECTION_OPS = ("index", "take", "reshape", "transpose")


class Status(StrEnum):
    OPTIMAL = "optimal"
    """Proved within the gap."""
    LOCAL = "local"
    """A feasible point; nothing is proved."""
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    LIMIT = "limit"
    """Stopped early, with the current incumbent and dual bound."""
    FAILED = "failed"
    """Numerical failure, or a heuristic method found no feasible point. The message gives the reason."""

    def __repr__(self) -> str:
        return repr(self.value)


class SolveLimit(StrEnum):
    """The limit that stopped a solve early."""

    TIME = "time"
    NODES = "nodes"
    MEMORY = "memory"
    INTERRUPT = "interrupt"
    SOLUTIONS = "solutions"
    CALLBACK = "callback"
    CUTOFF = "cutoff"
    """The dual bound is worse than the user's cutoff, so no point of interest exists."""


class NoDualsError(InputError):
    """Duals or reduced costs were requested where none exist. The message gives the reason."""


def compute_relative_gap(objective: float | None, bound: float) -> float:
    """Return |`objective` - `bound`| / max(|`objective`|, 0.01), or infinity if `objective` is None."""
    return math.inf if objective is None else abs(objective - bound) / max(abs(objective), _MIN_GAP_DIVISOR)


@dataclass(frozen=True)
class SolveProgress:
    """A progress report, sent for each new incumbent, several times per second, and at the end."""

    seconds: float
    nodes: int
    open_nodes: int
    objective: float | None
    bound: float
    note: str = ""
    """A short label for the log, such as the heuristic that found the incumbent."""

    @property
    def gap(self) -> float:
        return compute_relative_gap(self.objective, self.bound)


ProgressCallback = Callable[[SolveProgress], None]


@dataclass(frozen=True, eq=False)
class Result:
    """`result[x]` is the value of a variable, of any expression, or of a column by its name."""

    instance: ProblemInstance = field(repr=False)
    status: Status
    objective: float | None
    bound: float
    """The dual bound of the entire problem; infinite if none is known."""
    point: Floats | None = field(repr=False)
    """One value per column of the instance."""
    nodes: int
    seconds: float
    method: str
    """The method that ran, never `auto`."""
    message: str = ""
    limit: SolveLimit | None = None
    max_violation: float | None = None
    """The point's largest violation of a constraint, unscaled; None without a point."""
    _alternatives: Sequence[Solution] = field(default=(), repr=False)
    """The pool's other points. `solutions` checks them against `_feasibility_tolerance` on first use."""
    _feasibility_tolerance: float = field(default=FEASIBILITY_TOLERANCE, repr=False)
    _multipliers: Multipliers | Callable[["Result"], Multipliers] | None = field(default=None, repr=False)
    """The multipliers, or the function that computes them on first use."""

    @property
    def gap(self) -> float:
        return compute_relative_gap(self.objective, self.bound)

    @property
    def values(self) -> dict[str, float]:
        """Each column's value by name; empty without a point."""
        return {} if self.point is None else self._get_best_solution().values

    def __getitem__(self, key: Expr | str) -> Any:
        return self._get_best_solution()[key]

    @cached_property
    def solutions(self) -> list[Solution]:
        """The best distinct points found, starting with the result's own."""
        if self.point is None:
            return []
        tolerance = self._feasibility_tolerance
        others = (other for other in self._alternatives if self.instance.is_feasible(other.point, tolerance))
        return [self._get_best_solution(), *others]

    @cached_property
    def multipliers(self) -> Multipliers:
        """All duals and reduced costs, with the integers fixed. Raises `NoDualsError` if none exist."""
        if self.point is None or self.status is Status.UNBOUNDED or self._multipliers is None:
            raise NoDualsError(
                f"There are no duals or reduced costs without an optimum: the status is {self.status}."
            )
        return self._multipliers(self) if callable(self._multipliers) else self._multipliers

    def get_dual(self, name: str) -> Any:
        """Return the derivative of the objective by the side of the constraint `name`, in its shape."""
        dual = select_by_name(self.instance.row_names, self.multipliers.duals, str(name))
        if dual is None:
            raise InputError(f"There is no constraint named {name!r}. Pass `name=` to `require`.")
        return dual

    def get_reduced_cost(self, variable: Expr | str) -> Any:
        """Return the derivative of the objective by the active bound of `variable`, or zero without one.

        `variable` is a variable, a selection of its elements, or a name.
        """
        reduced_costs = self.multipliers.reduced_costs
        if isinstance(variable, str):
            if (cost := select_by_name(self.instance.column_names, reduced_costs, variable)) is None:
                raise InputError(f"There is no variable named {variable!r}.")
            return cost
        source = variable
        while isinstance(source, Expr) and source.op.name in _SELECTION_OPS:
            source = source.inputs[0]
        if not isinstance(source, Expr) or source not in self.instance.first_columns:
            raise InputError(
                f"`variable` must be a variable of the problem, or its elements, not {variable!r}."
            )
        return Solution(self.instance, reduced_costs, math.nan)[variable]

    def _get_best_solution(self) -> Solution:
        if self.point is None or self.objective is None:
            raise InputError(
                f"There is no point to read: the status is {self.status}. {self.message}".strip()
            )
        return Solution(self.instance, self.point, self.objective)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as plain data. Its keys are those of the `--json` output."""
        return {
            "status": self.status,
            "objective": self.objective,
            "bound": self.bound,
            "gap": self.gap,
            "nodes": self.nodes,
            "seconds": self.seconds,
            "method": self.method,
            "message": self.message,
            "limit": self.limit,
            "max_violation": self.max_violation,
            "values": self.values,
        }
