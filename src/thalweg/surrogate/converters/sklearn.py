"""Conversion of a scikit-learn estimator to an expression, through its pipelines and other wrappers."""

from typing import Any

import numpy as np
from sklearn import ensemble
from sklearn.base import is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import RANSACRegressor
from sklearn.model_selection._search import BaseSearchCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from thalweg import graph
from thalweg.graph import Expr
from thalweg.nn.predictor import Predictor
from thalweg.support.errors import InputError
from thalweg.surrogate.converters import gaussian_process
from thalweg.surrogate.converters.sklearn_models import convert_model
from thalweg.surrogate.converters.sklearn_steps import EstimatorInputs, apply_step, select_columns, to_matrix
from thalweg.surrogate.converters.sklearn_transformers import invert_transformer
from thalweg.surrogate.converters.table import convert_positional_inputs
from thalweg.surrogate.converters.trees.conversion import TreeConverter, find_tree_library
from thalweg.tables.estimators import TableClassifier, TableRegressor


def convert_estimator(estimator: Any, x: EstimatorInputs) -> Expr:
    """Return the predictions of the fitted `estimator` for `x`, of shape (rows, outputs or classes)."""
    require_fitted(estimator)
    if find_tree_library(estimator):
        return TreeConverter(estimator).convert(x)
    if is_classifier(estimator) and not hasattr(estimator, "predict_proba"):
        raise InputError(
            f"Cannot embed a {type(estimator).__name__}: a classifier needs predict_proba. Use "
            "LogisticRegression, LinearDiscriminantAnalysis, an MLP or a tree model."
        )
    if (delegate := get_delegate(estimator)) is not None:
        return convert_estimator(delegate, x)
    match estimator:
        case Pipeline():
            for _, step in estimator.steps[:-1]:
                x = apply_step(step, x)
            return convert_estimator(estimator[-1], x)
        case TransformedTargetRegressor():
            return invert_transformer(estimator.transformer_, convert_estimator(estimator.regressor_, x))
        case MultiOutputRegressor():
            return graph.concatenate(_convert_members(estimator, x), 1)
        case ensemble.VotingRegressor() | ensemble.VotingClassifier():
            return _compute_average(_convert_members(estimator, x), estimator._weights_not_none)
        case ensemble.BaggingRegressor() | ensemble.BaggingClassifier():
            return _convert_bagging(estimator, x)
        case ensemble.StackingRegressor():
            features = [*_convert_members(estimator, x), *([to_matrix(x)] if estimator.passthrough else [])]
            return convert_estimator(estimator.final_estimator_, graph.concatenate(features, 1))
        case TableRegressor() | TableClassifier():
            return convert_positional_inputs(estimator.model_, to_matrix(x))
        case GaussianProcessRegressor():
            return gaussian_process.convert_gaussian_process_mean(estimator, to_matrix(x))
        case gaussian_process.GaussianProcessDeviation():
            return gaussian_process.convert_gaussian_process_deviation(estimator.process, to_matrix(x))
        case Predictor():
            return estimator.build_prediction_graph(to_matrix(x))
    return convert_model(estimator, to_matrix(x))


def require_fitted(estimator: Any) -> None:
    """Raise `InputError` unless `estimator` is fitted."""
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise InputError(
            f"This {type(estimator).__name__} is not fitted. Call its fit method first."
        ) from None


def get_delegate(estimator: Any) -> Any:
    """Return the inner estimator whose predictions `estimator` returns unchanged, or None."""
    match estimator:
        case BaseSearchCV(best_estimator_=delegate) | RANSACRegressor(estimator_=delegate):
            return delegate
        case FrozenEstimator():
            return estimator.estimator
    return None


def _convert_members(estimator: Any, x: EstimatorInputs) -> list[Expr]:
    return [convert_estimator(member, x) for member in estimator.estimators_]


def _compute_average(predictions: list[Expr], weights: Any = None) -> Expr:
    weights = np.ones(len(predictions)) if weights is None else np.asarray(weights, float)
    average: Expr = (graph.stack(predictions, -1) * (weights / weights.sum())).sum(-1)
    return average


def _convert_bagging(estimator: Any, x: EstimatorInputs) -> Expr:
    predictions = []
    for member, indices in zip(estimator.estimators_, estimator.estimators_features_, strict=True):
        prediction = convert_estimator(member, select_columns(x, indices.tolist()))
        if is_classifier(estimator) and len(member.classes_) < estimator.n_classes_:
            prediction = prediction @ np.eye(estimator.n_classes_)[member.classes_]
        predictions.append(prediction)
    return _compute_average(predictions)
