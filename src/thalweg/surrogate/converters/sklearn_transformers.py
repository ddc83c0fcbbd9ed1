"""Conversion of scikit-learn's numerical transformers, and of their inverses, to expressions."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special
from sklearn import decomposition, preprocessing
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline

from thalweg import graph
from thalweg.graph import Expr
from thalweg.support.errors import InputError
from thalweg.surrogate.converters.kernels import build_monomials
from thalweg.surrogate.converters.sklearn_models import PLS_CLASSES

SCALER_CLASSES = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
_SCALER_NAMES = ", ".join(scaler_class.__name__ for scaler_class in SCALER_CLASSES)
_MIN_POWER_EXPONENT = np.spacing(1.0)
"""Below this magnitude, `PowerTransformer` uses the logarithm."""
_UFUNC_FORMULAS: dict[Any, Callable[[Expr], Expr]] = {
    np.log2: lambda x: graph.log(x) / math.log(2),
    np.exp2: lambda x: graph.exp(x * math.log(2)),
    np.reciprocal: lambda x: 1 / x,
    special.exp10: lambda x: graph.exp(x * math.log(10)),
    special.expit: graph.sigmoid,
    special.logit: lambda x: graph.log(x) - graph.log1p(-x),
}
"""Functions that have no operation of their own name."""


def is_passthrough(step: Any) -> bool:
    """Return True if the pipeline step `step` is a placeholder that leaves its input unchanged."""
    if isinstance(step, preprocessing.FunctionTransformer):
        return step.func is None
    return step is None or step == "passthrough"


def transform_matrix(step: Any, x: Expr) -> Expr:
    """Return `step.transform(x)` for the matrix `x`."""
    result: Expr
    match step:
        case _ if isinstance(step, SCALER_CLASSES):
            result = _apply_scaler(step, x)
        case preprocessing.FunctionTransformer():
            result = _apply_function(step.func, x, step.kw_args)
        case preprocessing.PowerTransformer():
            result = _apply_power_transform(step, x, _apply_box_cox)
            result = _apply_scaler(step._scaler, result) if step.standardize else result
        case preprocessing.PolynomialFeatures():
            result = build_monomials(x, step.powers_)
        case decomposition.PCA() | decomposition.IncrementalPCA():
            deviations = np.sqrt(step.explained_variance_) if step.whiten else np.ones(1)
            deviations = np.maximum(deviations, np.finfo(deviations.dtype).eps)
            result = (x - step.mean_) @ (step.components_.T / deviations)
        case decomposition.TruncatedSVD():
            result = x @ step.components_.T
        case _ if isinstance(step, PLS_CLASSES):
            result = ((x - step._x_mean) / step._x_std) @ step.x_rotations_
        case SelectorMixin():
            result = x[:, step.get_support(indices=True)]
        case _:
            raise InputError(
                f"Cannot embed the step {type(step).__name__}. The supported steps are {_SCALER_NAMES}, "
                "PowerTransformer, FunctionTransformer, PolynomialFeatures, PCA, TruncatedSVD, PLS, feature "
                "selectors, imputers, OneHotEncoder, OrdinalEncoder, ColumnTransformer and FeatureUnion."
            )
    return result


def invert_transformer(step: Any, y: Expr) -> Expr:
    """Return `step.inverse_transform(y)` for the matrix `y`."""
    match step:
        case preprocessing.FunctionTransformer():
            return _apply_function(step.inverse_func, y, step.inv_kw_args)
        case _ if is_passthrough(step):
            return y
        case Pipeline():
            for _, inner_step in reversed(step.steps):
                y = invert_transformer(inner_step, y)
            return y
        case preprocessing.MinMaxScaler():
            return graph.as_expr((y - step.min_) / step.scale_)
        case _ if isinstance(step, SCALER_CLASSES):
            center, scale = _get_center_and_scale(step)
            return graph.as_expr(y * scale + center)
        case preprocessing.PowerTransformer():
            y = invert_transformer(step._scaler, y) if step.standardize else y
            return _apply_power_transform(step, y, _invert_box_cox)
    raise InputError(
        f"Cannot embed the target transformer {type(step).__name__}. The supported ones are {_SCALER_NAMES}, "
        "PowerTransformer, FunctionTransformer, and a pair of functions such as np.log and np.exp."
    )


def _get_center_and_scale(scaler: Any) -> tuple[Any, Any]:
    """Return the operands of a `scaler` that computes (x - center) / scale."""
    center = scaler.mean_ if getattr(scaler, "with_mean", False) else getattr(scaler, "center_", None)
    return 0.0 if center is None else center, 1.0 if scaler.scale_ is None else np.asarray(
        scaler.scale_, float
    )


def _apply_scaler(scaler: Any, x: Expr) -> Expr:
    """The operations are those of `scaler.transform`, so that a tree's thresholds see the same rounding."""
    if isinstance(scaler, preprocessing.MinMaxScaler):
        x = x * scaler.scale_ + scaler.min_
    else:
        center, scale = _get_center_and_scale(scaler)
        x = (x - center) / scale
    return graph.clip(x, *getattr(scaler, "feature_range", (-1, 1))) if getattr(scaler, "clip", False) else x


def _apply_function(function: Any, x: Expr, keywords: dict[str, Any] | None) -> Expr:
    """NumPy's functions dispatch on expressions, so a function of arrays can be called with one."""
    if function is None:
        return x
    try:
        formula = _UFUNC_FORMULAS.get(function, function) if isinstance(function, np.ufunc) else function
        return graph.as_expr(formula(x, **keywords or {})).reshape(len(x), -1)
    except Exception as error:  # the function is the user's own code
        raise InputError(
            f"Cannot embed the function {getattr(function, '__name__', function)} of a FunctionTransformer. "
            f"It must use only arithmetic, indexing and NumPy functions such as np.log: {error}"
        ) from error


def _apply_box_cox(x: Expr, exponent: float) -> Expr:
    return graph.log(x) if abs(exponent) < _MIN_POWER_EXPONENT else (x**exponent - 1) / exponent


def _invert_box_cox(y: Expr, exponent: float) -> Expr:
    return graph.exp(y) if abs(exponent) < _MIN_POWER_EXPONENT else (y * exponent + 1) ** (1 / exponent)


def _apply_power_transform(step: Any, x: Expr, box_cox: Callable[[Expr, float], Expr]) -> Expr:
    """Apply `box_cox`, the Box-Cox transform or its inverse, or the Yeo-Johnson counterpart of that."""
    shift = float(box_cox is _apply_box_cox)  # Yeo-Johnson transforms 1 + |x|
    columns = [
        box_cox(column, exponent)
        if step.method == "box-cox"
        else box_cox(graph.relu(column) + shift, exponent)
        - box_cox(graph.relu(-column) + shift, 2 - exponent)
        for column, exponent in zip(x.T, step.lambdas_.tolist(), strict=True)
    ]
    return graph.stack(columns, 1)
