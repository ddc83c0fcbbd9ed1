"""Comparison of a converted scikit-learn estimator with the estimator's own predictions."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.impute._base import _BaseImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, PowerTransformer

from thalweg import graph
from thalweg.nn.predictor import Predictor
from thalweg.support.errors import InputError
from thalweg.surrogate.converters.sklearn import convert_estimator, get_delegate
from thalweg.surrogate.converters.sklearn_inputs import build_table
from thalweg.surrogate.converters.sklearn_models import to_dense_array
from thalweg.surrogate.converters.sklearn_steps import is_missing, list_column_steps
from thalweg.surrogate.converters.sklearn_transformers import (
    SCALER_CLASSES,
    invert_transformer,
    is_passthrough,
)
from thalweg.surrogate.converters.trees.conversion import find_tree_library
from thalweg.surrogate.converters.verification import verify_outputs

_TEST_POINT_COUNT = 4
_TEST_MAGNITUDES = (1.0, 1e2, 1e4)
"""An input of unknown range is positive, for a logarithm's sake. It grows until the prediction is defined."""
_TRAINING_ROW_ATTRIBUTES = ("support_vectors_", "X_fit_", "X_train_")


def verify_estimator(estimator: Any, input_count: int) -> None:
    """Raise `InputError` unless the conversion of `estimator` matches its predictions at test points.

    `input_count` is the number of inputs in one row. Thalweg's own estimators predict with the graph that is
    embedded, so they are compared only as part of a scikit-learn wrapper.
    """
    name, steps = f"this {type(estimator).__name__}", _list_steps(estimator)
    if isinstance(estimator, Predictor) or find_tree_library(steps[0]):  # a tree's conversion compares it
        return
    for magnitude in _TEST_MAGNITUDES:
        rows, has_labels = _sample_rows(estimator, input_count, magnitude)
        predictions = [convert_estimator(estimator, row) for row in rows.tolist()]
        if np.isfinite(actual := np.concatenate(graph.evaluate_graph(predictions))).all():
            break
    predict = estimator.predict_proba if is_classifier(estimator) else estimator.predict
    column_names = list(getattr(steps[0], "feature_names_in_", ()))
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = np.asarray(predict(build_table(rows, column_names, has_labels)), dtype=float)
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot embed {name}: it fails to predict at a test point: {error}") from error
    verify_outputs(actual, expected.reshape(_TEST_POINT_COUNT, -1), name)


def _list_steps(estimator: Any) -> list[Any]:
    """Return the transformers and the model inside `estimator`, in the order in which they are applied."""
    if (delegate := get_delegate(estimator)) is not None:
        return _list_steps(delegate)
    if isinstance(estimator, TransformedTargetRegressor):
        return _list_steps(estimator.regressor_)
    if isinstance(estimator, Pipeline):
        return [inner_step for _, step in estimator.steps for inner_step in _list_steps(step)]
    return [] if is_passthrough(estimator) else [estimator]


def _sample_rows(estimator: Any, input_count: int, magnitude: float) -> tuple[Any, bool]:
    """Return test rows for `estimator` as an object array, and whether they hold labels."""
    rng = np.random.default_rng(0)
    rows = magnitude * rng.uniform(0.1, 1, (_TEST_POINT_COUNT, input_count))
    samples = list(_sample_columns(estimator, list(range(input_count)), rng))
    # A tree may read a column that is passed through as a category's code.
    if find_tree_library(_list_steps(estimator)[-1]):
        is_passed_through = ~np.isin(range(input_count), [i for indices, _, _ in samples for i in indices])
        rows = np.where(is_passed_through, rows.round(), rows)
    rows = rows.astype(object)
    # Labels come last, since a column that is both scaled and encoded must hold a label.
    for indices, values, _ in sorted(samples, key=lambda sample: sample[2]):
        if values is not None:
            rows[:, indices] = values
    return rows, any(is_label for _, _, is_label in samples)


def _sample_columns(
    estimator: Any, indices: list[int], rng: np.random.Generator
) -> Iterator[tuple[list[int], Any, bool]]:
    """Yield input indices of `estimator`, test values for them, and whether those are labels.

    The values are near the training data if a step records those, since a model may be constant elsewhere.
    They are None for a step that takes positive numbers of unknown range.
    """
    step, *later_steps = _list_steps(estimator) or [None]
    shape = _TEST_POINT_COUNT, len(indices)
    # Only an imputer that neither drops nor appends a column leaves the indices valid.
    if isinstance(step, _BaseImputer) and later_steps and len(step.get_feature_names_out()) == len(indices):
        step = later_steps[0]
    if isinstance(step, ColumnTransformer | FeatureUnion):
        for _, inner_step, inner_indices in list_column_steps(step):
            yield from _sample_columns(inner_step, [indices[i] for i in inner_indices], rng)
    elif isinstance(step, OneHotEncoder | OrdinalEncoder):
        for index, categories in zip(indices, step.categories_, strict=True):
            labels = [label for label in categories.tolist() if not is_missing(label)] or categories.tolist()
            yield [index], rng.choice(np.array(labels, dtype=object), (_TEST_POINT_COUNT, 1)), True
    elif isinstance(step, FunctionTransformer | PowerTransformer):
        yield indices, None, False
    elif isinstance(step, SCALER_CLASSES):
        yield (
            indices,
            graph.evaluate_graph([invert_transformer(step, graph.constant(rng.random(shape)))])[0],
            False,
        )
    elif name := next((name for name in _TRAINING_ROW_ATTRIBUTES if hasattr(step, name)), None):
        if len(training_rows := to_dense_array(getattr(step, name))):
            yield indices, rng.choice(training_rows, (3, _TEST_POINT_COUNT)).mean(0), False
    elif (
        hasattr(step, "estimators_")
        and not hasattr(step, "estimators_features_")
        and not find_tree_library(step)
    ):
        for member in step.estimators_:
            yield from _sample_columns(member, indices, rng)
