"""Batch normalisation (Ioffe and Szegedy, 2015)."""

from dataclasses import dataclass

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.shapes import count_elements_per_row
from thalweg.nn.checks import require_positive
from thalweg.nn.initializers import ones, zeros
from thalweg.nn.layers import Layer, require_features
from thalweg.nn.scope import Scope
from thalweg.support.errors import InputError


@dataclass(frozen=True)
class BatchNorm(Layer):
    """(x - mean) / sqrt(variance + epsilon) for each entry of the last axis, then a learned scale and shift.

    Training uses the batch's statistics over all other axes, and moves the running statistics towards them
    by the fraction `momentum`. Prediction uses the running statistics. The weights are the scale, the shift,
    the running mean and the running variance.
    """

    momentum: float = 0.1
    epsilon: float = 1e-5

    def __post_init__(self) -> None:
        require_positive("epsilon", self.epsilon)
        require_positive("momentum", self.momentum)
        if self.momentum > 1:
            raise InputError(f"momentum must be at most 1, not {self.momentum!r}.")

    def forward(self, x: Expr, scope: Scope) -> Expr:
        shape = (require_features(self, x),)
        scale, shift = scope.weight(shape, ones), scope.weight(shape, zeros)
        mean, variance = scope.state(shape, zeros), scope.state(shape, ones)
        if scope.training:
            mean, variance = self._build_batch_statistics(x, mean, variance, scope)
        factor = scale / graph.sqrt(variance + scope.create_runtime_parameter(self.epsilon))
        return (x - mean) * factor + shift

    def _build_batch_statistics(
        self, x: Expr, running_mean: Expr, running_variance: Expr, scope: Scope
    ) -> tuple[Expr, Expr]:
        """Return the mean and the variance that normalise the batch `x`, and update the running ones."""
        # Both moments come from one pass, since each reduction over rows is a barrier. Accumulating in
        # float64, about the running mean, limits the cancellation between them.
        origin, axes = running_mean.astype(np.float64), range(x.ndim - 1)
        deviations = x.astype(np.float64) - origin
        mean_deviation, mean_square = deviations.mean(axes), (deviations * deviations).mean(axes)
        mean = (origin + mean_deviation).astype(scope.dtype)
        variance = graph.maximum(mean_square - mean_deviation * mean_deviation, 0)

        # A single value, as in a final partial batch, has no variance: it uses the running statistics.
        count = graph.as_expr(x.shape[0]) * count_elements_per_row(x.shape[1:-1])
        unbiased_variance = graph.where(
            count > 1, variance * count / graph.maximum(count - 1, 1), mean_square
        )
        momentum = scope.create_runtime_parameter(self.momentum)
        for state, value in (running_mean, mean), (running_variance, unbiased_variance.astype(scope.dtype)):
            scope.update_state(state, state + momentum * (value - state))
        has_variance = (count > 1).astype(scope.dtype)
        return (
            graph.where(has_variance, mean, running_mean),
            graph.where(has_variance, variance.astype(scope.dtype), running_variance),
        )
