"""Conversion of a pipeline's steps: those that route columns, impute and encode labels are converted here."""

import math
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.impute._base import _BaseImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.expr import FLOAT64
from thalweg.support.errors import InputError
from thalweg.surrogate.converters.sklearn_transformers import is_passthrough, transform_matrix

EstimatorInputs = Expr | list[Any]
"""An expression of shape (rows, inputs), or the entries of one row. In a row, a categorical entry is a label
or a dict from labels to indicator expressions, and a missing one is None or NaN."""


def is_missing(entry: Any) -> bool:
    """Return True if the input or label `entry` is None or NaN."""
    return entry is None or (isinstance(entry, Real) and math.isnan(entry))


def to_matrix(x: EstimatorInputs) -> Expr:
    """Return `x` as an expression of shape (rows, inputs). Raise `InputError` if it holds a label."""
    if isinstance(x, Expr):
        return x
    for entry in x:
        if isinstance(entry, str | Mapping) or is_missing(entry):
            raise InputError(f"The model takes a number where {entry!r} was passed.")
    return graph.as_expr(x).astype(FLOAT64).reshape(1, len(x))


def select_columns(x: EstimatorInputs, indices: Sequence[int]) -> EstimatorInputs:
    """Return the inputs of `x` at `indices`."""
    return x[:, list(indices)] if isinstance(x, Expr) else [x[index] for index in indices]


def list_column_steps(transformer: Any) -> list[tuple[str, Any, list[int]]]:
    """Return the name, step and input indices of each part of a `ColumnTransformer` or `FeatureUnion`."""
    if isinstance(transformer, FeatureUnion):
        parts = transformer.transformer_list
        indices = {name: list(range(transformer.n_features_in_)) for name, _ in parts}
    else:
        parts, indices = transformer.transformers_, transformer._transformer_to_input_indices
    return [(name, step, indices[name]) for name, step, *_ in parts if step != "drop" and indices[name]]


def apply_step(step: Any, x: EstimatorInputs) -> EstimatorInputs:
    """Return `step.transform(x)` for the fitted pipeline step `step`."""
    match step:
        case _ if is_passthrough(step):
            return x
        case Pipeline():
            for _, inner_step in step.steps:
                x = apply_step(inner_step, x)
            return x
        case ColumnTransformer() | FeatureUnion():
            weights = step.transformer_weights or {}
            blocks = [
                to_matrix(apply_step(inner_step, select_columns(x, indices))) * weights.get(name, 1.0)
                for name, inner_step, indices in list_column_steps(step)
            ]
            return graph.concatenate(blocks, axis=1)
        case _BaseImputer():
            return _apply_imputer(step, x)
        case OneHotEncoder():
            return _encode_one_hot(step, x)
        case OrdinalEncoder():
            columns = _read_indicators(step, x)
            return [sum(code * indicator for code, indicator in enumerate(column)) for column in columns]
    return transform_matrix(step, to_matrix(x))


def _apply_imputer(imputer: Any, x: EstimatorInputs) -> EstimatorInputs:
    """An expression is never missing, so only the constant entries of a row are imputed."""
    name, sentinel = type(imputer).__name__, imputer.missing_values
    if isinstance(sentinel, Real) and not is_missing(sentinel):
        raise InputError(
            f"Cannot embed a {name} with missing_values={sentinel!r}, which a variable could equal. "
            "Mark missing values with NaN."
        )
    entries = list(x.T) if isinstance(x, Expr) else list(x)
    missing_mask = [
        is_missing(entry) or (isinstance(entry, str) and entry == str(sentinel)) for entry in entries
    ]
    for index in np.flatnonzero(missing_mask).tolist():
        if not isinstance(imputer, SimpleImputer):
            raise InputError(f"A missing input needs a SimpleImputer, not a {name}. Pass a number for it.")
        entries[index] = imputer.statistics_.tolist()[index]
    # An imputer drops the columns that were empty in training, and it appends the indicators.
    input_names = list(getattr(imputer, "feature_names_in_", map(str, range(len(entries)))))
    output_names = set(imputer.get_feature_names_out(input_names))
    entries = [entry for entry, key in zip(entries, input_names, strict=True) if key in output_names]
    indicators = [float(missing_mask[index]) for index in getattr(imputer.indicator_, "features_", ())]
    if isinstance(x, Expr):
        return graph.stack([*entries, *(np.full(len(x), indicator) for indicator in indicators)], 1)
    return entries + indicators


def _read_indicators(encoder: Any, x: EstimatorInputs) -> Iterator[list[Any]]:
    """Yield, for each column of `encoder`, an indicator for each of its categories."""
    if isinstance(x, Expr):
        raise InputError("The model has categorical inputs, so pass one row, as a list or a dict by name.")
    if encoder.min_frequency or encoder.max_categories:
        raise InputError(f"Cannot embed a {type(encoder).__name__} that groups infrequent categories.")
    for entry, categories in zip(x, encoder.categories_, strict=True):
        if isinstance(entry, Expr):
            raise InputError("A category is a label, or a dict from labels to binaries, not an expression.")
        indicators, labels = entry if isinstance(entry, Mapping) else {entry: 1.0}, categories.tolist()
        if unknown_labels := [label for label in indicators if label not in labels or is_missing(label)]:
            raise InputError(f"The model has no category {unknown_labels[0]!r}. It has {labels}.")
        yield [indicators.get(label, 0.0) for label in labels]


def _encode_one_hot(encoder: Any, x: EstimatorInputs) -> Expr:
    one_hot = []
    for column_index, indicators in enumerate(_read_indicators(encoder, x)):
        dropped_code = None if encoder.drop_idx_ is None else encoder.drop_idx_[column_index]
        one_hot += [indicator for code, indicator in enumerate(indicators) if code != dropped_code]
    return to_matrix(one_hot)
