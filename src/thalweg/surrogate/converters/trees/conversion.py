"""Recognition of tree models, encoding of their inputs, and comparison with their own predictions."""

import sys
import warnings
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.expr import FLOAT64
from thalweg.graph.tree_ensemble import TreeEnsemble, apply_ensemble
from thalweg.nn.predictor import expand_binary_probabilities
from thalweg.support.errors import InputError
from thalweg.support.types import Floats
from thalweg.surrogate.converters.trees.model import TreeModel
from thalweg.surrogate.converters.verification import verify_outputs

_BOOSTING_CLASSES = {"lightgbm": ("Booster", "LGBMModel"), "xgboost": ("Booster", "XGBModel")}
_TEST_POINT_COUNT = 64
_MAX_TEST_MAGNITUDE = 1e30  # a larger threshold only separates missing values, and overflows float32


def find_tree_library(model: Any) -> str | None:
    """Return the name of the library of which `model` is a tree model, or None. It imports no new one."""
    for library, class_names in _BOOSTING_CLASSES.items():
        if any(isinstance(model, getattr(sys.modules.get(library), name, ())) for name in class_names):
            return library
    if "onnx" in sys.modules and isinstance(model, sys.modules["onnx"].ModelProto):
        from thalweg.surrogate.converters.trees.onnx import TREE_OPERATORS

        return "onnx" if any(node.op_type in TREE_OPERATORS for node in model.graph.node) else None
    if "sklearn.tree" in sys.modules:
        from thalweg.surrogate.converters.trees.sklearn import MODEL_CLASSES

        return "sklearn" if isinstance(model, MODEL_CLASSES) else None
    return None


class TreeConverter:
    """Reads the tree model `model`, and raises `InputError` unless the result matches its predictions."""

    def __init__(self, model: Any) -> None:
        self._name = type(model).__name__
        if hasattr(model, "fit"):
            from thalweg.surrogate.converters.sklearn import require_fitted

            require_fitted(model)
        reader = import_module(f"thalweg.surrogate.converters.trees.{find_tree_library(model)}")
        self._model: TreeModel = reader.read_model(model)
        self._is_classifier = hasattr(model, "predict_proba") and len(model.classes_) > 1
        self.input_count = self._model.ensemble.input_count
        self._verify()

    def order_inputs(self, x: Mapping[Any, Any]) -> list[Any]:
        """Return the values of `x`, a dict by input name, in input order."""
        # LightGBM replaces the spaces in a name with underscores.
        names = list(self._model.input_names)
        entries = {key if key in names else str(key).replace(" ", "_"): value for key, value in x.items()}
        if not names:
            raise InputError(
                "This model does not record its input names. Pass `x` as a list, in input order."
            )
        if len(x) != len(names) or set(names) != set(entries):
            raise InputError(f"The model's inputs are {names}, but `x` has the keys {list(x)}.")
        return [entries[name] for name in names]

    def convert(self, x: Expr | list[Any]) -> Expr:
        """Return the predictions, of shape (rows, outputs or classes), for a matrix or one row's entries."""
        if isinstance(x, Expr):
            for index in self._model.category_codes:
                self._require_numerical_labels(index)
            return self._build_prediction(x)
        if len(x) != self.input_count:
            raise InputError(f"The model takes {self.input_count} inputs, but `x` has {len(x)}.")
        entries = [self._encode_entry(index, entry) for index, entry in enumerate(x)]
        return self._build_prediction(graph.as_expr(entries).astype(FLOAT64).reshape(1, len(x)))

    def _require_numerical_labels(self, index: int) -> None:
        codes = self._model.category_codes.get(index, {})
        if any(label != code for label, code in codes.items()):
            raise InputError(
                f"Input {index} of the model has the categories {list(codes)}. Pass `x` as a list or a dict, "
                "with a label or a dict from labels to binary variables for that input."
            )

    def _encode_entry(self, index: int, entry: Any) -> Any:
        if isinstance(entry, Expr):
            self._require_numerical_labels(index)
            return entry
        indicators = entry if isinstance(entry, Mapping) else {entry: 1.0}
        codes = self._model.category_codes.get(index)
        if codes is None:
            if any(isinstance(label, str) for label in indicators):
                raise InputError(
                    f"Input {index} of the model takes a number or a category's code, not {entry!r}."
                )
            codes = {label: label for label in indicators}
        if unknown_labels := [label for label in indicators if label not in codes]:
            raise InputError(f"The model has no category {unknown_labels[0]!r}. It has {list(codes)}.")
        return sum(codes[label] * indicator for label, indicator in indicators.items())

    def _build_prediction(self, rows: Expr) -> Expr:
        margins = apply_ensemble(self._model.ensemble, rows)
        outputs = self._model.link(margins + self._model.offset if np.any(self._model.offset) else margins)
        return expand_binary_probabilities(outputs) if self._is_classifier else outputs

    def _verify(self) -> None:
        rows = sample_split_points(self._model.ensemble)
        rng = np.random.default_rng(0)
        for index, codes in self._model.category_codes.items():
            rows[:, index] = rng.choice(list(codes.values()), len(rows))
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = np.asarray(self._model.predict(rows), float).reshape(len(rows), -1)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"Cannot embed this {self._name}: it fails to predict at a test point: {error}"
            ) from error
        (actual,) = graph.evaluate_graph([self._build_prediction(graph.constant(rows))])
        verify_outputs(actual, expected, f"this {self._name}")


def sample_split_points(ensemble: TreeEnsemble) -> Floats:
    """Return test rows in which each input is a category, or the last float on one side of a threshold."""
    rng = np.random.default_rng(0)
    rows = np.zeros((_TEST_POINT_COUNT, ensemble.input_count))
    for index in np.unique(ensemble.input_index[ensemble.input_index >= 0]).tolist():
        splits = np.flatnonzero(ensemble.input_index == index)
        if len(categorical_splits := splits[ensemble.is_categorical[splits]]):
            values = np.unique(
                np.concatenate([[0], *(ensemble.left_categories[node] for node in categorical_splits)])
            )
            values = np.append(values, values[-1] + 1)
        else:
            values = np.clip(ensemble.threshold[splits], -_MAX_TEST_MAGNITUDE, _MAX_TEST_MAGNITUDE)
            values = np.append(values, np.nextafter(values, np.inf))
        rows[:, index] = rng.choice(values, _TEST_POINT_COUNT)
    return rows
