"""The `Predictor` protocol: the interface through which prediction, export and embedding use any model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, runtime_checkable

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.shapes import Shape
from thalweg.support.errors import InputError
from thalweg.support.types import Array

Probabilities = TypeVar("Probabilities", Expr, Array)


@dataclass(frozen=True)
class ModelSignature:
    """The inputs and outputs of a `Predictor`.

    input_shape: the shape of one input row, or None if the model does not record it.
    dtype: the floating-point type of the model's weights.
    input_names: the name of each input column, or None if the model was fitted without names.
    classes: the class of each output column. None for a regressor, a plain network or a multilabel
        classifier, whose outputs are not one distribution over classes.
    has_scalar_output: True if the model's own `predict` returns one number per row, without a column axis.
    named_shapes: for a network with several inputs, the shape of a row of each. An input row then holds them
        flattened and concatenated, in this order.
    """

    input_shape: Shape | None
    dtype: np.dtype[Any]
    input_names: tuple[str, ...] | None = None
    classes: tuple[Any, ...] | None = None
    has_scalar_output: bool = False
    named_shapes: Mapping[str, Shape] | None = None

    def require_input_shape(self) -> Shape:
        """Return `input_shape`, or raise InputError if it is None."""
        if self.input_shape is None:
            raise InputError("The model has no input_shape. Construct it with Model(..., input_shape=...).")
        return self.input_shape


@runtime_checkable
class Predictor(Protocol):
    """A fitted model: `nn.Model`, an MLP estimator or a table model.

    Test for it with `isinstance(model, Predictor)`, which imports neither scikit-learn nor Polars. The
    members are methods, so that the test is also safe on an unfitted estimator; calling them on one raises
    scikit-learn's NotFittedError.

    Inputs have the shape (rows, *input_shape). Predictions have the shape (rows, outputs); a plain network
    may have other trailing axes. If the signature has `classes`, there is exactly one probability column
    per class, for a binary classifier too.
    """

    def get_signature(self) -> ModelSignature:
        """Return the description of the model's inputs and outputs."""

    def build_prediction_graph(self, x: Expr) -> Expr:
        """Return the predictions for the input expression `x`, with the weights as constants."""

    def predict_array(self, X: Array, device: str = "cpu") -> Array:
        """Return the predictions for the numeric array `X`, computed on `device`."""


def expand_binary_probabilities(probabilities: Probabilities) -> Probabilities:
    """Return the columns [1 - p, p] if `probabilities` is the single column p, and otherwise return it as is.

    `probabilities` is a classifier's output of shape (rows, outputs), as an expression or an array.
    """
    if probabilities.shape[1] != 1:
        return probabilities
    columns = [1 - probabilities, probabilities]
    return graph.concatenate(columns, 1) if isinstance(probabilities, Expr) else np.hstack(columns)
