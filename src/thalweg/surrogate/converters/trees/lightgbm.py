"""Reader of LightGBM's text model format, for a `Booster` or a scikit-learn style estimator."""

from typing import Any

import numpy as np

from thalweg import graph
from thalweg.support.errors import InputError
from thalweg.surrogate.converters.trees.model import Link, Tree, TreeModel, combine_trees, list_set_bits

_CATEGORICAL_MASK, _MISSING_TYPE_MASK, _ZERO_IS_MISSING = 1, 12, 4  # bits of `decision_type`
_ZERO_THRESHOLD = float(np.float32(1e-35))
"""LightGBM reads an input of at most this magnitude as zero."""
_IDENTITY_OBJECTIVES = (
    *("regression", "regression_l1", "huber", "fair", "quantile", "mape"),
    *("lambdarank", "rank_xendcg", "custom"),
)
_LINKS: dict[str, Link] = {
    **dict.fromkeys(_IDENTITY_OBJECTIVES, lambda margins: margins),
    **dict.fromkeys(("poisson", "gamma", "tweedie"), graph.exp),
    **dict.fromkeys(("binary", "multiclassova", "cross_entropy"), graph.sigmoid),
    "multiclass": graph.softmax,
    "cross_entropy_lambda": graph.softplus,
}


def read_model(model: Any) -> TreeModel:
    """Return the trees that the `predict` method of `model` uses: up to the best iteration, if it has one."""
    booster = getattr(model, "booster_", model)
    header_text, *tree_texts = booster.model_to_string().partition("\nend of trees")[0].split("\nTree=")
    header = _parse_fields(header_text)
    input_count, output_count = int(header["max_feature_idx"]) + 1, int(header["num_tree_per_iteration"])
    weight = output_count / max(len(tree_texts), 1) if "average_output" in header else 1.0
    trees = [
        _read_tree(_parse_fields(text), weight, index % output_count) for index, text in enumerate(tree_texts)
    ]
    return TreeModel(
        combine_trees(trees, input_count, output_count),
        getattr(model, "predict_proba", model.predict),
        booster.feature_name(),
        link=_build_link(header.get("objective", "custom")),
        category_codes=_read_category_codes(booster, header["feature_infos"].split()),
    )


def _parse_fields(text: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in text.split("\n"))


def _build_link(objective: str) -> Link:
    name, *settings = objective.split()
    if name not in _LINKS:
        raise InputError(
            f"Cannot embed LightGBM's objective {name!r}. The supported ones are {', '.join(_LINKS)}."
        )
    if "sqrt" in settings:
        return lambda margins: graph.relu(margins) ** 2 - graph.relu(-margins) ** 2
    slope = float(dict(setting.partition(":")[::2] for setting in settings).get("sigmoid", 1))
    return _LINKS[name] if slope == 1 else lambda margins: _LINKS[name](slope * margins)


def _read_tree(fields: dict[str, str], weight: float, output_index: int) -> Tree:
    """The comparison is `<=` in float64. The file numbers the splits from 0, and the leaves from -1 down."""
    if fields.get("is_linear") == "1":
        raise InputError(
            "Cannot embed a LightGBM model with linear_tree=True. Only constant leaves are supported."
        )
    input_index, decision_types, left, right, category_starts, category_words = (
        np.array(fields.get(name, "").split(), np.int64)
        for name in (
            "split_feature",
            "decision_type",
            "left_child",
            "right_child",
            "cat_boundaries",
            "cat_threshold",
        )
    )
    thresholds, leaf_values = (np.array(fields[name].split(), float) for name in ("threshold", "leaf_value"))
    is_categorical = decision_types & _CATEGORICAL_MASK != 0
    if (decision_types[~is_categorical] & _MISSING_TYPE_MASK == _ZERO_IS_MISSING).any():
        raise InputError(
            "Cannot embed a LightGBM model with zero_as_missing=True. Mark missing values with NaN."
        )
    left_categories = {
        node: list_set_bits(category_words[slice(*category_starts[int(thresholds[node]) :][:2])])
        for node in np.flatnonzero(is_categorical).tolist()
    }
    zero_edges = np.where(thresholds < 0, np.nextafter(-_ZERO_THRESHOLD, -1), _ZERO_THRESHOLD)
    thresholds = np.where(abs(thresholds) <= _ZERO_THRESHOLD, zero_edges, thresholds)
    left, right = (
        np.where(children < 0, len(thresholds) + ~children, children) for children in (left, right)
    )
    padding = np.full(len(leaf_values), -1)
    input_index, thresholds, left, right = (
        np.concatenate([array, padding]) for array in (input_index, thresholds, left, right)
    )
    values = np.concatenate([np.zeros(len(decision_types)), weight * leaf_values])
    return Tree(input_index, thresholds, left, right, values, output_index, left_categories)


def _read_category_codes(booster: Any, input_descriptions: list[str]) -> dict[int, dict[Any, int]]:
    """Match the label lists of a pandas training table with the inputs. Only their order is recorded."""
    label_lists = booster.pandas_categorical or []
    # A numerical input is described by its range, as "[0:1]", and an unused input as "none".
    declared = booster.params.get("categorical_column") or booster.params.get("categorical_feature") or []
    indices = [
        index
        for index, description in enumerate(input_descriptions)
        if not description.startswith("[") and (description != "none" or index in list(declared))
    ]
    if len(indices) != len(label_lists):
        return {}
    return {
        index: {label: code for code, label in enumerate(labels)}
        for index, labels in zip(indices, label_lists, strict=True)
    }
