"""Reader of scikit-learn's trees, forests and gradient boosters."""

from typing import Any

import numpy as np
from sklearn import ensemble, tree
from sklearn.base import is_classifier
from sklearn.dummy import DummyClassifier, DummyRegressor

from thalweg import graph
from thalweg.support.errors import InputError
from thalweg.support.types import Floats, Ints
from thalweg.surrogate.converters.sklearn_inputs import build_table
from thalweg.surrogate.converters.trees.model import (
    Link,
    Tree,
    TreeModel,
    combine_trees,
    convert_thresholds,
    list_set_bits,
)

_TREES = (tree.DecisionTreeRegressor, tree.DecisionTreeClassifier)
_FORESTS = (
    ensemble.RandomForestRegressor,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.ExtraTreesClassifier,
)
_BOOSTERS = (ensemble.GradientBoostingRegressor, ensemble.GradientBoostingClassifier)
_HISTOGRAM_BOOSTERS = (ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier)
MODEL_CLASSES = (*_TREES, *_FORESTS, *_BOOSTERS, *_HISTOGRAM_BOOSTERS)

_LINKS: dict[str, Link] = {
    "IdentityLink": lambda margins: margins,
    "LogLink": graph.exp,
    "LogitLink": graph.sigmoid,
    "HalfLogitLink": lambda margins: graph.sigmoid(2 * margins),
    "MultinomialLogit": graph.softmax,
}
_MAX_INTEGER_LABEL = 2**31


def read_model(estimator: Any) -> TreeModel:
    """Return the tree model of the fitted `estimator`, an instance of one of `MODEL_CLASSES`."""
    name, input_count = type(estimator).__name__, estimator.n_features_in_
    input_names = list(getattr(estimator, "feature_names_in_", ()))
    category_codes: dict[int, dict[Any, int]] = {}
    if isinstance(estimator, _HISTOGRAM_BOOSTERS):
        trees, category_codes = _read_histogram_trees(estimator)
        offset, link = estimator._baseline_prediction[0], _get_link(estimator)
    elif isinstance(estimator, _BOOSTERS):
        if not isinstance(estimator.init_, str | DummyRegressor | DummyClassifier):
            raise InputError(
                f"Cannot embed a {name} whose init is a {type(estimator.init_).__name__}. Use None or 'zero'."
            )
        trees = [
            _read_tree(member, estimator.learning_rate, output_index)
            for (_, output_index), member in np.ndenumerate(estimator.estimators_)
        ]
        offset, link = (
            estimator._raw_predict_init(np.zeros((1, input_count), np.float32))[0],
            _get_link(estimator),
        )
    else:
        if is_classifier(estimator) and estimator.n_outputs_ > 1:
            raise InputError(f"Cannot embed a {name} with several targets. Fit one classifier for each.")
        members = [estimator] if isinstance(estimator, _TREES) else estimator.estimators_
        trees = [_read_tree(member, 1 / len(members), 0) for member in members]
        offset, link = np.zeros(trees[0].values.shape[1]), _LINKS["IdentityLink"]

    def predict(rows: Floats) -> Any:
        cells = rows.astype(object)
        for index, codes in category_codes.items():
            labels = {code: label for label, code in codes.items()}
            cells[:, index] = [labels[code] for code in rows[:, index]]
        table = build_table(cells, input_names, has_labels=bool(category_codes))
        return estimator.predict_proba(table) if is_classifier(estimator) else estimator.predict(table)

    return TreeModel(
        combine_trees(trees, input_count, len(offset)), predict, input_names, offset, link, category_codes
    )


def _get_link(estimator: Any) -> Link:
    link_name = type(estimator._loss.link).__name__
    if link_name not in _LINKS:
        raise InputError(f"Cannot embed the link {link_name}. The supported links are {', '.join(_LINKS)}.")
    return _LINKS[link_name]


def _read_tree(estimator: Any, weight: float, first_output: int) -> Tree:
    """The input is cast to float32, and compared with a float64 threshold by `<=`."""
    nodes = estimator.tree_
    return Tree(
        nodes.feature,
        convert_thresholds(nodes.threshold, np.float32),
        nodes.children_left,
        nodes.children_right,
        weight * nodes.value.reshape(nodes.node_count, -1),
        first_output,
    )


def _read_histogram_trees(estimator: Any) -> tuple[list[Tree], dict[int, dict[Any, int]]]:
    """The comparison is `<=` in float64. The trees see the categorical inputs first, as ordinal codes."""
    input_order, category_codes = np.arange(estimator.n_features_in_), {}
    if estimator.is_categorical_ is not None:
        input_order = np.argsort(~estimator.is_categorical_, kind="stable")
        categories = estimator._preprocessor.named_transformers_["encoder"].categories_
        category_codes = dict(zip(input_order.tolist(), map(_assign_codes, categories), strict=False))
    trees = []
    for predictors in estimator._predictors:
        for output_index, predictor in enumerate(predictors):
            nodes = predictor.nodes
            input_index = input_order[nodes["feature_idx"]]
            left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64))
            right = nodes["right"].astype(np.int64)
            left_categories: dict[int, Ints] = {}
            for node in np.flatnonzero(nodes["is_categorical"] & (left >= 0)).tolist():
                codes = np.array(list(category_codes[input_index[node]].values()), np.int64)
                left_bits = list_set_bits(predictor.raw_left_cat_bitsets[nodes["bitset_idx"][node]])
                is_listed = np.isin(np.arange(len(codes)), left_bits)
                if nodes["missing_go_to_left"][node]:  # an unknown category counts as missing
                    left[node], right[node], is_listed = right[node], left[node], ~is_listed
                left_categories[node] = codes[is_listed]
            trees.append(
                Tree(
                    input_index,
                    nodes["num_threshold"],
                    left,
                    right,
                    nodes["value"],
                    output_index,
                    left_categories,
                )
            )
    return trees, category_codes


def _assign_codes(categories: Any) -> dict[Any, int]:
    """Return each label's input value: the label itself if all are integers, otherwise its index."""
    labels = [label for label in categories.tolist() if label == label]
    if all(
        isinstance(label, int | float) and label % 1 == 0 and abs(label) < _MAX_INTEGER_LABEL
        for label in labels
    ):
        return {label: int(label) for label in labels}
    return {label: index for index, label in enumerate(labels)}
