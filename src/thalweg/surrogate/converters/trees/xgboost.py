"""Reader of XGBoost's JSON model format, for a `Booster` or a scikit-learn style estimator."""

import json
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import xgboost
from scipy import special

from thalweg import graph
from thalweg.support.errors import InputError
from thalweg.support.types import Floats
from thalweg.surrogate.converters.trees.model import Link, Tree, TreeModel, combine_trees, convert_thresholds

_IDENTITY_OBJECTIVES = (
    *("reg:squarederror", "reg:squaredlogerror", "reg:pseudohubererror", "reg:absoluteerror"),
    *("reg:quantileerror", "binary:logitraw", "rank:pairwise", "rank:ndcg", "rank:map"),
)
_LOG_OBJECTIVES = ("count:poisson", "reg:gamma", "reg:tweedie", "survival:cox", "survival:aft")
_LINKS: dict[str, tuple[Link, Callable[[Floats], Floats]]] = {
    **dict.fromkeys(_IDENTITY_OBJECTIVES, (lambda margins: margins, np.positive)),
    **dict.fromkeys(_LOG_OBJECTIVES, (graph.exp, np.log)),
    **dict.fromkeys(("binary:logistic", "reg:logistic"), (graph.sigmoid, special.logit)),
    **dict.fromkeys(("multi:softprob", "multi:softmax"), (graph.softmax, np.positive)),
}
"""For each objective, its link, and the function that converts `base_score` to a margin."""


def read_model(model: Any) -> TreeModel:
    """Return the trees that the `predict` method of `model` uses.

    An estimator stops at its best iteration, if it has one. A `Booster` uses all its trees.
    """
    is_booster = isinstance(model, xgboost.Booster)
    booster = model if is_booster else model.get_booster()
    learner = json.loads(booster.save_raw("json").decode())["learner"]
    objective, settings = learner["objective"]["name"], learner["learner_model_param"]
    _validate_model(model, objective, learner["gradient_booster"]["name"])
    forest = learner["gradient_booster"].get("gbtree", learner["gradient_booster"])["model"]
    tree_count = len(forest["trees"])
    if not is_booster and "best_iteration" in learner["attributes"]:
        tree_count = forest["iteration_indptr"][int(learner["attributes"]["best_iteration"]) + 1]
    weights = (
        learner["gradient_booster"].get("weight_drop") or forest.get("weight_drop") or [1.0] * tree_count
    )
    trees = list(map(_read_tree, forest["trees"][:tree_count], weights, forest["tree_info"]))
    output_count = max(int(settings["num_class"]), int(settings["num_target"]))
    link, convert_base_score = _LINKS[objective]

    def predict(rows: Floats) -> Any:
        if not is_booster:
            return getattr(model, "predict_proba", model.predict)(rows, validate_features=False)
        if objective == "multi:softmax":  # its prediction is the class
            return special.softmax(
                booster.inplace_predict(rows, predict_type="margin", validate_features=False), 1
            )
        return booster.inplace_predict(rows, validate_features=False)

    return TreeModel(
        combine_trees(trees, int(settings["num_feature"]), output_count),
        predict,
        booster.feature_names or (),
        convert_base_score(_round_to_float32(json.loads(settings["base_score"]))),
        link,
        _read_category_codes(forest.get("cats", {}).get("enc", [])),
    )


def _validate_model(model: Any, objective: str, booster_name: str) -> None:
    if booster_name not in ("gbtree", "dart"):
        raise InputError(f"Cannot embed XGBoost's booster {booster_name!r}. Use 'gbtree' or 'dart'.")
    if objective not in _LINKS:
        raise InputError(
            f"Cannot embed XGBoost's objective {objective!r}. The supported ones are {', '.join(_LINKS)}."
        )
    if np.isfinite(np.array(getattr(model, "missing", None), float)):
        raise InputError(
            f"Cannot embed an XGBoost model with missing={model.missing!r}. Mark missing values with NaN."
        )


def _round_to_float32(values: Any) -> Floats:
    """The file holds the shortest decimal that identifies each float32."""
    return np.array(values, np.float32).astype(float)


def _read_tree(fields: dict[str, Any], weight: float, first_output: int) -> Tree:
    """The input is cast to float32 and compared by `<`. The listed categories select the right child."""
    left, right = np.array(fields["left_children"]), np.array(fields["right_children"])
    values = conditions = _round_to_float32(fields["split_conditions"])
    if (width := int(fields["tree_param"]["size_leaf_vector"])) > 1:
        values = _round_to_float32(fields.get("leaf_weights", fields["base_weights"])).reshape(-1, width)
        if "leaf_weights" in fields:  # a leaf's `right` is its index among the leaves
            values = values[np.where(left < 0, right, 0)]
    left_categories = {}
    for node, start, size in zip(
        fields["categories_nodes"], fields["categories_segments"], fields["categories_sizes"], strict=True
    ):
        if left[node] >= 0:
            left[node], right[node] = right[node], left[node]
            left_categories[node] = np.array(fields["categories"][start : start + size], np.int64)
    thresholds = convert_thresholds(conditions, np.float32, is_strict=True)
    return Tree(
        fields["split_indices"], thresholds, left, right, weight * values, first_output, left_categories
    )


def _read_category_codes(encodings: list[dict[str, Any]]) -> dict[int, dict[Any, int]]:
    category_codes = {}
    for index, encoding in enumerate(encodings):
        labels = encoding["values"]
        if "offsets" in encoding:
            # XGBoost stores character counts as byte offsets, which garbles labels outside ASCII.
            text = bytes(labels).decode() if all(0 <= byte < 128 for byte in labels) else ""
            labels = [text[start:stop] for start, stop in pairwise(encoding["offsets"])] if text else []
        if labels:
            category_codes[index] = {label: code for code, label in enumerate(labels)}
    return category_codes
