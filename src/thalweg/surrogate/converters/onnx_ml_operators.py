"""The supported operators of the domain ai.onnx.ml, which skl2onnx emits, as graph expressions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.annotations import SOFTMAX
from thalweg.surrogate.converters.kernels import build_kernel_sum

ML_DOMAIN = "ai.onnx.ml"

_POST_TRANSFORMS: dict[bytes, Callable[[Expr], Expr]] = {
    b"NONE": lambda scores: scores,
    b"LOGISTIC": graph.sigmoid,
    b"SOFTMAX": graph.softmax,
}


def _apply_post_transform(scores: Expr, post_transform: bytes) -> Expr:
    if post_transform not in _POST_TRANSFORMS:
        raise ValueError(f"post_transform={post_transform.decode()} is not NONE, LOGISTIC or SOFTMAX")
    return _POST_TRANSFORMS[post_transform](scores)


def _build_linear_scores(x: Expr, coefficients: Sequence[float], intercepts: Sequence[float]) -> Expr:
    return x @ np.reshape(coefficients, (-1, x.shape[-1])).T + np.array(intercepts)


def _convert_linear_regressor(
    x: Expr, *, coefficients: Any, intercepts: Any = (0.0,), post_transform: bytes, targets: int
) -> Expr:
    return _apply_post_transform(_build_linear_scores(x, coefficients, intercepts), post_transform)


def _convert_linear_classifier(
    x: Expr,
    *,
    coefficients: Any,
    intercepts: Any = (0.0,),
    post_transform: bytes,
    multi_class: int,  # `post_transform` already states its effect
    classlabels_ints: Any = (),
    classlabels_strings: Any = (),
) -> list[Expr | None]:
    scores = _build_linear_scores(x, coefficients, intercepts)
    if scores.shape[1] == 1 and len(classlabels_ints or classlabels_strings) == 2:
        scores = graph.concatenate([-scores, scores], 1)
    return [None, _apply_post_transform(scores, post_transform)]


def _convert_svm_regressor(
    x: Expr,
    *,
    coefficients: Any,
    kernel_params: Any = (0.0, 0.0, 0.0),
    kernel_type: bytes,
    n_supports: int,
    one_class: int,
    post_transform: bytes,
    rho: Any,
    support_vectors: Any = (),
) -> Expr:
    if one_class:
        raise ValueError("it is a one-class model, whose output is a label")
    if not n_supports:
        return _apply_post_transform(_build_linear_scores(x, coefficients, rho), post_transform)
    gamma, coef0, degree = kernel_params
    centers, weights = np.reshape(support_vectors, (n_supports, -1)), np.reshape(coefficients, (-1, 1))
    kernel = kernel_type.decode().lower()
    scores = build_kernel_sum(x, centers, weights, kernel, gamma=gamma, degree=degree, coef0=coef0)
    return _apply_post_transform(scores + rho[0], post_transform)


def _convert_normalizer(x: Expr, *, norm: bytes) -> Expr:
    """A classifier's export normalises its probabilities, which a softmax already has done."""
    if norm != b"L1":
        raise ValueError(f"norm={norm.decode()} is not supported; only L1 is")
    if x.op is SOFTMAX:
        return x
    return x / (x if x.op is graph.sigmoid else abs(x)).sum(-1, keepdims=True)


def _convert_imputer(x: Expr, *, replaced_value_float: float, **imputed_values: Any) -> Expr:
    if not math.isnan(replaced_value_float):
        raise ValueError(
            f"it replaces {replaced_value_float:g}, which a variable could equal, instead of NaN"
        )
    return x


ML_OPERATORS: dict[str, Callable[..., Any]] = {
    "Scaler": lambda x, *, offset=0.0, scale=1.0: (x - np.array(offset)) * np.array(scale),
    "Imputer": _convert_imputer,
    "Normalizer": _convert_normalizer,
    "ArrayFeatureExtractor": lambda x, indices: graph.take(x, np.ravel(indices), -1),
    "LinearRegressor": _convert_linear_regressor,
    "LinearClassifier": _convert_linear_classifier,
    "SVMRegressor": _convert_svm_regressor,
}
"""Each function takes a node's inputs by position, then its attributes by name. None stands for a label."""
