"""Conversion of scikit-learn's `GaussianProcessRegressor`: its mean and its standard deviation."""

import math
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
from sklearn.pipeline import Pipeline

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.kernel_expansion import MATERN, KernelExpansion, StationaryKernel, apply_kernel_expansion
from thalweg.support.errors import InputError


def _expand_kernel(kernel: Any, input_count: int) -> tuple[list[StationaryKernel], float]:
    """Return the stationary terms of `kernel`, and its white noise. A constant has infinite length scales."""
    kernel_type = type(kernel)
    if kernel_type is kernels.WhiteKernel:
        return [], float(kernel.noise_level)
    if kernel_type is kernels.ConstantKernel:
        return [StationaryKernel(MATERN[math.inf], float(kernel.constant_value), np.zeros(input_count))], 0.0
    if kernel_type in (kernels.RBF, kernels.Matern) and (
        profile := MATERN.get(getattr(kernel, "nu", math.inf))
    ):
        return [StationaryKernel(profile, 1.0, np.ones(input_count) / np.ravel(kernel.length_scale))], 0.0
    if kernel_type in (kernels.Sum, kernels.Product):
        parts = [_expand_kernel(part, input_count) for part in (kernel.k1, kernel.k2)]
        if kernel_type is kernels.Sum:
            return parts[0][0] + parts[1][0], parts[0][1] + parts[1][1]
        for (factors, factor_noise), (terms, noise) in parts, parts[::-1]:
            if not factor_noise and not any(factor.inverse_length_scales.any() for factor in factors):
                scale = sum(factor.amplitude for factor in factors)
                return [term._replace(amplitude=scale * term.amplitude) for term in terms], scale * noise
    raise InputError(
        f"Cannot embed a Gaussian process with the kernel {kernel}. The supported kernels are sums of RBF, "
        "Matern with nu of 0.5, 1.5, 2.5 or inf, WhiteKernel and ConstantKernel, each times any constant."
    )


def _get_kernels(process: Any, x: Expr) -> tuple[list[StationaryKernel], float]:
    if not hasattr(process, "X_train_"):
        raise InputError("This GaussianProcessRegressor is not fitted. Call its fit method first.")
    terms, noise = _expand_kernel(process.kernel_, x.shape[1])
    return terms or [StationaryKernel(MATERN[math.inf], 0.0, np.zeros(x.shape[1]))], noise


def convert_gaussian_process_mean(process: Any, x: Expr) -> Expr:
    """Return the means of `process` at `x`, of shape (rows, inputs), in the shape (rows, targets)."""
    terms, _ = _get_kernels(process, x)
    centers = np.asarray(process.X_train_, float)
    means = [
        apply_kernel_expansion(KernelExpansion(terms, centers, weights), x)
        for weights in process.alpha_.reshape(len(centers), -1).T
    ]
    result: Expr = graph.stack(means, axis=1) * process._y_train_std + process._y_train_mean
    return result


def convert_gaussian_process_deviation(process: Any, x: Expr) -> Expr:
    """As `convert_gaussian_process_mean`, for the standard deviation, which includes any `WhiteKernel`."""
    terms, noise = _get_kernels(process, x)
    centers = np.asarray(process.X_train_, float)
    whitening = solve_triangular(process.L_, np.eye(len(centers)), lower=True).T
    variance = apply_kernel_expansion(KernelExpansion(terms, centers, whitening), x)
    scales = np.ones(process.alpha_.size // len(centers)) * process._y_train_std
    result: Expr = graph.sqrt(graph.relu(variance) + noise)[:, None] * scales
    return result


class GaussianProcessDeviation(RegressorMixin, BaseEstimator):
    """An estimator whose prediction is the standard deviation of the fitted `process`."""

    def __init__(self, process: Any) -> None:
        self.process = process

    def __getattr__(self, name: str) -> Any:
        if name in ("n_features_in_", "feature_names_in_", "X_train_"):
            return getattr(self.process, name)
        raise AttributeError(name)

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any) -> "GaussianProcessDeviation":
        """Fit `process`. scikit-learn requires this method of a pipeline's last step."""
        self.process.fit(X, y)
        return self

    def predict(self, X: Any) -> Any:
        return self.process.predict(X, return_std=True)[1]


def build_deviation_estimator(model: Any) -> Any:
    """Return an estimator of the standard deviation of `model`, a Gaussian process or a pipeline."""
    model = getattr(model, "best_estimator_", model)
    if isinstance(model, Pipeline):
        return Pipeline([*model.steps[:-1], (model.steps[-1][0], build_deviation_estimator(model[-1]))])
    if not isinstance(model, GaussianProcessRegressor):
        raise InputError(
            "return_std needs a GaussianProcessRegressor, alone or at the end of a pipeline, "
            f"not a {type(model).__name__}."
        )
    return GaussianProcessDeviation(model)
