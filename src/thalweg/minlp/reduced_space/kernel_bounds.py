"""First-order Taylor models of a kernel expansion on boxes.

The expansion is an inner product with the kernel's feature map, or a quadratic form in it. Its Taylor
remainder is therefore bounded through that of the feature map, whatever the size of its weights.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from thalweg.graph.kernel_expansion import RBF, KernelExpansion
from thalweg.minlp.core.tolerances import UNIT_ROUNDOFF
from thalweg.support.types import Floats

_CHUNK_ELEMENTS = 1 << 15  # points x centres, so that the temporary arrays stay in the cache
_MIN_SQUARED_RADIUS_FOR_INTERVALS = 4.0  # in length scales; a smaller box has a tighter Taylor model
_RBF_CUBIC_REMAINDER = 15**0.5 / 6  # the norm of the feature map's third derivative, over 3!
_TERM_ROUNDING_ERROR = 16 * UNIT_ROUNDOFF
"""Relative to the sum of the terms' magnitudes."""


class TaylorModel(NamedTuple):
    """On each box, the function is within `error` of `value + gradient @ (z - center)`."""

    value: Floats
    gradient: Floats
    """Of shape (inputs, boxes)."""
    error: Floats


class KernelBounder:
    """Evaluates and bounds `expansion`. Points and radii have the shape (inputs, count)."""

    def __init__(self, expansion: KernelExpansion) -> None:
        self.expansion = expansion
        self._centers = np.ascontiguousarray(expansion.centers.T)
        self._chunk_size = max(_CHUNK_ELEMENTS // len(expansion.centers), 1)
        self._squared_scales = np.array([kernel.inverse_length_scales**2 for kernel in expansion.kernels])
        self._curvatures = np.array([k.amplitude * k.profile.curvature for k in expansion.kernels])
        self.input_weights: Floats = self._curvatures @ self._squared_scales
        """The prior variance of each partial derivative."""

    def _iterate_chunks(self, count: int) -> list[slice]:
        return [slice(start, start + self._chunk_size) for start in range(0, count, self._chunk_size)]

    def _compute_covariances(self, points: Floats) -> tuple[Floats, Floats]:
        """Return k(x), of shape (points, centres), and its gradient, of shape (inputs, points, centres)."""
        differences = points[:, :, None] - self._centers[:, None, :]
        squares = differences * differences
        covariances, factors = np.zeros(differences.shape[1:]), np.zeros((1, 1, 1))
        for (profile, amplitude, _), scales in zip(self.expansion.kernels, self._squared_scales, strict=True):
            squared_distances = np.tensordot(scales, squares, 1)
            assert profile.slope is not None
            covariances += amplitude * profile.value(np, squared_distances)
            factors = factors + (amplitude * scales)[:, None, None] * profile.slope(np, squared_distances)
        return covariances, factors * differences

    @cached_property
    def _norm(self) -> float:
        """An upper bound on the norm of a weighted sum in the kernel's Hilbert space."""
        weights, total = self.expansion.weights, 0.0
        for rows in self._iterate_chunks(len(weights)):
            covariances = self._compute_covariances(self._centers[:, rows])[0]
            total += float(weights[rows] @ (covariances @ weights))
            total += _TERM_ROUNDING_ERROR * float(abs(weights[rows]) @ (covariances @ abs(weights)))
        return float(np.sqrt(max(total, 0.0)))

    def compute_max_magnitude(self) -> float:
        """Return a bound on the expansion's magnitude at every point."""
        variance = self.expansion.prior_variance
        return 2 * (variance if self.expansion.is_variance else self._norm * float(np.sqrt(variance)))

    def compute_taylor_model(self, centers: Floats, radii: Floats) -> TaylorModel:
        """Return the model on the boxes `centers` +- `radii`. With zero radii, `value` is the exact value."""
        chunks = self._iterate_chunks(centers.shape[1])
        parts = [self._bound_chunk(centers[:, rows], radii[:, rows]) for rows in chunks]
        return TaylorModel(*(np.concatenate(arrays, axis=-1) for arrays in zip(*parts, strict=True)))

    def _bound_chunk(self, centers: Floats, radii: Floats) -> TaylorModel:
        if self.expansion.is_variance:
            model = self._bound_variance(centers, radii)
        elif [kernel.profile for kernel in self.expansion.kernels] == [RBF]:
            model = self._bound_rbf_sum(centers, radii)
        else:
            model = self._bound_weighted_sum(centers, radii)
        if (self._squared_scales @ radii**2).max() < _MIN_SQUARED_RADIUS_FOR_INTERVALS:
            return model
        value, error = self._bound_by_intervals(centers, radii)
        is_tighter = error < model.error
        return TaylorModel(
            np.where(is_tighter, value, model.value),
            np.where(is_tighter, 0.0, model.gradient),
            np.where(is_tighter, error, model.error),
        )

    def _bound_by_intervals(self, centers: Floats, radii: Floats) -> tuple[Floats, Floats]:
        """Return the midpoint and radius of the range that each centre's distance to the box implies."""
        distances = abs(centers[:, :, None] - self._centers[:, None, :])
        maximum, minimum = (
            sum(
                kernel.amplitude * kernel.profile.value(np, np.tensordot(scales, extreme**2, 1))
                for kernel, scales in zip(self.expansion.kernels, self._squared_scales, strict=True)
            )
            for extreme in (np.maximum(distances - radii[:, :, None], 0), distances + radii[:, :, None])
        )
        weights = self.expansion.weights
        midpoint = 0.5 * (maximum + minimum) @ weights
        radius = (0.5 * (maximum - minimum) + _TERM_ROUNDING_ERROR * maximum) @ abs(weights)
        if not self.expansion.is_variance:
            return midpoint, radius
        variance = self.expansion.prior_variance
        largest = variance - (np.maximum(abs(midpoint) - radius, 0) ** 2).sum(1)
        smallest = np.maximum(variance - ((abs(midpoint) + radius) ** 2).sum(1), -variance)
        return 0.5 * (largest + smallest), 0.5 * abs(largest - smallest) + _TERM_ROUNDING_ERROR * variance

    def _bound_feature_remainder(self, radii: Floats) -> Floats:
        squared_distances = self._squared_scales @ radii**2
        squared_norms = [
            kernel.amplitude * kernel.profile.remainder[0] ** 2 * distance ** kernel.profile.remainder[1]
            for kernel, distance in zip(self.expansion.kernels, squared_distances, strict=True)
        ]
        return np.sqrt(np.sum(squared_norms, axis=0))  # type: ignore[no-any-return]

    def _bound_weighted_sum(self, centers: Floats, radii: Floats) -> TaylorModel:
        weights, (covariances, gradients) = self.expansion.weights, self._compute_covariances(centers)
        termwise_error = 0.5 * abs(weights).sum() * (self.input_weights @ radii**2)
        error = np.minimum(self._norm * self._bound_feature_remainder(radii), termwise_error)
        error += _TERM_ROUNDING_ERROR * (covariances @ abs(weights))
        return TaylorModel(covariances @ weights, gradients @ weights, error)

    def _bound_rbf_sum(self, centers: Floats, radii: Floats) -> TaylorModel:
        """A single RBF kernel has a cheap Hessian, with which only the cubic remainder needs the norm."""
        (_, amplitude, scales), weights = self.expansion.kernels[0], self.expansion.weights
        differences = (centers.T * scales)[:, :, None] - self._centers * scales[:, None]
        terms = np.exp(-0.5 * np.einsum("pic,pic->pc", differences, differences)) * (amplitude * weights)
        value, weighted_differences = terms.sum(1), differences * terms[:, None]
        hessian = weighted_differences @ differences.transpose(0, 2, 1)
        hessian -= value[:, None, None] * np.eye(len(scales))
        scaled_radii = radii.T * scales
        quadratic_terms = 0.5 * hessian * scaled_radii[:, :, None] * scaled_radii[:, None, :]
        squares = np.diagonal(quadratic_terms, axis1=1, axis2=2)  # each keeps its sign
        error = abs(quadratic_terms).sum((1, 2)) - 0.5 * abs(squares).sum(1)
        error += self._norm * amplitude**0.5 * _RBF_CUBIC_REMAINDER * (scaled_radii**2).sum(1) ** 1.5
        # Scaling before the subtraction costs digits in proportion to the scaled coordinates.
        error += _TERM_ROUNDING_ERROR * abs(terms).sum(1) * (1 + abs(centers.T) @ scales)
        return TaylorModel(value + 0.5 * squares.sum(1), -(weighted_differences.sum(2) * scales).T, error)

    def _bound_variance(self, centers: Floats, radii: Floats) -> TaylorModel:
        """The variance is |P phi(x)|^2 for a contraction P. With phi(x) = t + e for the Taylor polynomial t,
        it is within 2 |P t| |e| + |e|^2 of the convex quadratic |P t|^2."""
        weights, (covariances, gradients) = self.expansion.weights, self._compute_covariances(centers)
        whitened, whitened_gradients = covariances @ weights, gradients @ weights
        prior_variance = self.expansion.prior_variance
        variance = prior_variance - np.einsum("pc,pc->p", whitened, whitened)
        gradient = -2 * np.einsum("ipc,pc->ip", whitened_gradients, whitened)
        by_point = whitened_gradients.transpose(1, 0, 2)
        gradient_covariance = np.diag(self.input_weights) - by_point @ by_point.transpose(0, 2, 1)
        max_quadratic = np.einsum("pij,ip,jp->p", abs(gradient_covariance), radii, radii)
        rounding_error = _TERM_ROUNDING_ERROR * (
            prior_variance + np.einsum("pc,pc->p", abs(whitened), covariances @ abs(weights))
        )
        max_variance = abs(variance) + (abs(gradient) * radii).sum(0) + max_quadratic + rounding_error
        remainder = self._bound_feature_remainder(radii)
        error = 0.5 * max_quadratic + remainder * (2 * np.sqrt(max_variance) + remainder) + rounding_error
        return TaylorModel(variance + 0.5 * max_quadratic, gradient, error)
