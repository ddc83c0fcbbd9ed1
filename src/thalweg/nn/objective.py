"""The graph of a network's loss over a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from thalweg import graph
from thalweg.engines.program import is_row_reduction
from thalweg.graph import ROWS, Expr
from thalweg.graph.indexing import scatter_add
from thalweg.graph.shapes import RowsNeededError, Shape, guard_row_count
from thalweg.nn.embedding import IndexValidator
from thalweg.nn.inputs import InputFormat, create_input_variables, get_input_arrays
from thalweg.nn.layers import Net
from thalweg.nn.losses import Loss, LossFunction
from thalweg.nn.scope import Scope
from thalweg.support.errors import InputError
from thalweg.support.types import Array


class Samples(NamedTuple):
    """Validated inputs, targets and sample weights."""

    X: Any
    y: Array
    sample_weight: Array | None = None


class ValidationSet(NamedTuple):
    """The rows of `samples` at `row_indices`. The inputs are not copied."""

    samples: Samples
    row_indices: Array

    @classmethod
    def from_samples(cls, samples: Samples) -> "ValidationSet":
        """Return the set of all rows of `samples`."""
        return cls(samples, np.arange(len(samples.y)))

    @property
    def y(self) -> Array:
        return self.samples.y[self.row_indices]

    @property
    def sample_weight(self) -> Array | None:
        weights = self.samples.sample_weight
        return None if weights is None else weights[self.row_indices]


@dataclass(frozen=True)
class TrainingObjective:
    """A network and a loss, specialised for one format of samples."""

    net: Net
    loss: LossFunction
    dtype: np.dtype[Any]
    input_format: InputFormat
    target_shape: Shape
    target_dtype: np.dtype[Any]
    is_weighted: bool

    @classmethod
    def from_net(cls, net: Net, loss: LossFunction, dtype: Any, samples: Samples) -> "TrainingObjective":
        """Return the objective of `net` and `loss`, with weights of type `dtype`, for data like `samples`."""
        X, y, sample_weight = samples
        input_format = InputFormat.from_data(X, net)
        return cls(net, loss, np.dtype(dtype), input_format, y.shape[1:], y.dtype, sample_weight is not None)

    def iterate_blocks(
        self, device: str, samples: Samples, row_order: Array | None, batch_size: int = 1
    ) -> Iterator[tuple[list[Array], Any]]:
        """As `InputFormat.iterate_blocks`, with the targets and weights of `samples` as the columns."""
        columns = [samples.y] if samples.sample_weight is None else [samples.y, samples.sample_weight]
        return self.input_format.iterate_blocks(device, samples.X, columns, row_order, batch_size)


class BatchLoss:
    """The graph of `objective` over one batch.

    `random_key` and `weight_expressions` are passed to `Scope`: with a key, the graph is in training mode.
    """

    def __init__(
        self,
        objective: TrainingObjective,
        random_key: Expr | None = None,
        weight_expressions: Sequence[Expr] | None = None,
    ) -> None:
        self.loss, dtype = objective.loss, objective.dtype
        x = create_input_variables(objective.input_format.shape, dtype)
        scope = Scope(dtype, random_key, weight_expressions)
        self.output, self.weights = scope.apply(objective.net, x), scope.weights
        self.state_updates = {self.weights[index].expr: value for index, value in scope.state_updates.items()}
        self.index_validator = IndexValidator(scope.index_checks, get_input_arrays(x))
        self.target = graph.variable("y", (ROWS, *objective.target_shape), dtype)
        self.sample_weight = graph.variable("sample_weight", ROWS, dtype) if objective.is_weighted else None
        self.batch_inputs = [*get_input_arrays(x), self.target]
        self.input_formats: list[Any] = [*objective.input_format.storages, objective.target_dtype]
        if self.sample_weight is not None:
            self.batch_inputs.append(self.sample_weight)
            self.input_formats.append(np.float64)

    def check_targets(self, name: str, y: Array) -> None:
        """Check the targets `y`, the argument `name`, against a built-in loss. A user's loss has no check."""
        if isinstance(self.loss, Loss):
            self.loss.check_targets(name, y, self.output.shape[1:])

    @property
    def weight_sum(self) -> Expr:
        """The batch's total sample weight."""
        return (
            graph.build_row_count(self.output.dtype)
            if self.sample_weight is None
            else self.sample_weight.sum()
        )

    def needs_static_batch_size(self) -> bool:
        """Return True if the loss slices or pairs rows, and so must be compiled for each batch size."""
        try:
            with guard_row_count():
                self.build_loss_sum()
        except (RowsNeededError, TypeError):  # a genuine error is raised again with a static size
            return True
        return False

    def has_coupled_rows(self) -> bool:
        """Return True if the loss is not a sum of independent terms, one per row."""
        if self.needs_static_batch_size():
            return True
        return sum(map(is_row_reduction, graph.sort_topologically([self.build_loss_sum()]))) > 1

    def build_loss_sum(self, batch_size: int = ROWS) -> Expr:
        """Return the weighted sum of the per-row losses, for a static or a symbolic `batch_size`."""

        def with_batch_size(x: Expr) -> Expr:
            if batch_size is ROWS:
                return x
            return scatter_add(x, graph.arange(ROWS, np.uint32), 0, (batch_size, *x.shape[1:]))

        output, target = self.output, self.target
        if {output.shape[1:], target.shape[1:]} == {(), (1,)}:
            output = output.reshape(target.shape)  # otherwise they would broadcast to a square matrix
        losses = self.loss(with_batch_size(output), with_batch_size(target))
        losses = graph.as_expr(losses).astype(output.dtype)
        if losses.shape[:1] != (batch_size,):
            if losses.shape or self.sample_weight is not None:
                qualifier = ", or a scalar" if losses.shape else " when rows are weighted"
                raise InputError(
                    f"loss must return a value for each row{qualifier}, but it returns the shape "
                    f"{losses.shape}."
                )
            return losses * graph.build_row_count(losses.dtype)
        if any(size != 1 for size in losses.shape[1:]):
            losses = losses.mean(range(1, losses.ndim), keepdims=True)
        if self.sample_weight is not None:
            losses = losses * with_batch_size(self.sample_weight).reshape(losses.shape)
        return losses.sum()
