"""Conversion of scikit-learn's linear models, kernel machines and MLPs to expressions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import cross_decomposition, linear_model, svm
from sklearn.base import is_classifier
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model._base import LinearModel
from sklearn.linear_model._stochastic_gradient import BaseSGDRegressor
from sklearn.neural_network import MLPClassifier, MLPRegressor

from thalweg import graph
from thalweg.graph import Expr
from thalweg.nn.predictor import expand_binary_probabilities
from thalweg.support.errors import InputError
from thalweg.support.formatting import format_list
from thalweg.support.types import Floats
from thalweg.surrogate.converters.kernels import KERNEL_NAMES, build_kernel_sum

PLS_CLASSES = (cross_decomposition.PLSRegression, cross_decomposition.PLSCanonical, cross_decomposition.CCA)

_ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    "identity": lambda z: z,
    "relu": graph.relu,
    "tanh": graph.tanh,
    "logistic": graph.sigmoid,
    "exp": graph.exp,
    "softmax": graph.softmax,
}


def convert_model(model: Any, x: Expr) -> Expr:
    """Return the predictions of the fitted `model` for `x`, of shape (rows, outputs or classes)."""
    match model:
        case MLPClassifier() | MLPRegressor():
            return _convert_mlp(model, x)
        case LinearModel() | BaseSGDRegressor():
            return _build_linear_scores(model, x)
        case linear_model.TweedieRegressor() if model.link == "identity" or (
            model.link == "auto" and model.power <= 0
        ):
            return _build_linear_scores(model, x)
        case (
            linear_model.TweedieRegressor() | linear_model.PoissonRegressor() | linear_model.GammaRegressor()
        ):
            return graph.exp(_build_linear_scores(model, x))
        case (
            linear_model.LogisticRegression()
            | LinearDiscriminantAnalysis()
            | linear_model.SGDClassifier(loss="log_loss")
        ):
            return _convert_linear_classifier(model, x)
        case svm.SVR() | svm.NuSVR():
            weights, intercept = to_dense_array(model.dual_coef_).T, to_dense_array(model.intercept_)
            return _convert_kernel_model(model, x, model.support_vectors_, weights, model._gamma) + intercept
        case KernelRidge():
            gamma = 1 / x.shape[1] if model.gamma is None else model.gamma
            weights = to_dense_array(model.dual_coef_).reshape(len(model.dual_coef_), -1)
            return _convert_kernel_model(model, x, model.X_fit_, weights, gamma)
    if isinstance(model, PLS_CLASSES):
        return _build_linear_scores(model, x - model._x_mean)
    raise InputError(
        f"Cannot embed a {type(model).__name__}. The supported scikit-learn models are linear regressors, "
        "GLMs, PLS, SVR, KernelRidge, GaussianProcessRegressor, LogisticRegression, "
        "LinearDiscriminantAnalysis, SGDClassifier(loss='log_loss'), MLPs, trees, forests and gradient "
        "boosting. docs/embedding.md has the full list."
    )


def to_dense_array(values: Any) -> Floats:
    """Return the fitted attribute `values`, which may be a sparse matrix, as a float64 array."""
    return np.asarray(values.toarray() if sparse.issparse(values) else values, float)


def _convert_mlp(model: Any, x: Expr) -> Expr:
    activations = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
    for weights, bias, activation in zip(model.coefs_, model.intercepts_, activations, strict=True):
        x = _ACTIVATIONS[activation](x @ weights + bias)
    return expand_binary_probabilities(x) if is_classifier(model) else x


def _build_linear_scores(model: Any, x: Expr) -> Expr:
    return x @ np.atleast_2d(to_dense_array(model.coef_)).T + to_dense_array(model.intercept_)


def _convert_linear_classifier(model: Any, x: Expr) -> Expr:
    scores = _build_linear_scores(model, x)
    if scores.shape[1] == 1:
        return expand_binary_probabilities(graph.sigmoid(scores))
    if isinstance(model, linear_model.SGDClassifier):  # one-versus-rest
        return graph.sigmoid(scores) / graph.sigmoid(scores).sum(1, keepdims=True)
    return graph.softmax(scores)


def _convert_kernel_model(model: Any, x: Expr, centers: Any, weights: Floats, gamma: float) -> Expr:
    kernel = "poly" if model.kernel == "polynomial" else model.kernel
    if kernel not in KERNEL_NAMES:
        raise InputError(
            f"Cannot embed a {type(model).__name__} with kernel={kernel!r}. "
            f"The supported kernels are {format_list(KERNEL_NAMES)}."
        )
    return build_kernel_sum(
        x, to_dense_array(centers), weights, kernel, gamma=gamma, degree=model.degree, coef0=model.coef0
    )
