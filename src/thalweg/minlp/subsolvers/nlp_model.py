"""What `LocalNlpSolver` exchanges with its back end, which is Uno or SciPy."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from thalweg.support.types import Floats, Ints

SQP, INTERIOR_POINT = "filtersqp", "ipopt"


class NlpModel(NamedTuple):
    """A minimisation problem. The callbacks have Uno's signatures: they fill their last array, and ignore
    their last argument. The Hessian is the lower triangle of that of `weight * objective + duals @ rows`."""

    start: Floats
    lower: Floats
    upper: Floats
    row_lower: Floats
    row_upper: Floats
    jacobian_indices: tuple[Ints, Ints]
    hessian_indices: tuple[Ints, Ints] | None
    evaluate_objective: Callable[[Floats, Any], float]
    evaluate_objective_gradient: Callable[[Floats, Floats, Any], None]
    evaluate_constraints: Callable[[Floats, Floats, Any], None]
    evaluate_jacobian: Callable[[Floats, Floats, Any], None]
    evaluate_lagrangian_hessian: Callable[[Floats, float, Floats, Floats, Any], None]


class NlpResult(NamedTuple):
    x: Floats
    row_duals: Floats
    """The derivatives of the objective by the rows' sides."""
    bound_duals: Floats
    converged: bool
    termination: str
    work: float
    """A deterministic estimate of the microseconds spent."""


class NlpBackend(Protocol):
    timeout_error: type[Exception]
    """What a callback raises to end the solve."""
    evaluation_error: type[Exception]
    """What a callback raises at a point outside the model's domain."""

    def optimize(self, model: NlpModel, method: str) -> NlpResult | None:
        """Solve `model` by `method`, which is SQP or INTERIOR_POINT. Return None on an evaluation error."""
