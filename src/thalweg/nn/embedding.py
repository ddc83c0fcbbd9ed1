"""The `Embedding` layer, and the check of its indices in users' data."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.indexing import take_clamped
from thalweg.graph.leaves import VARIABLE
from thalweg.graph.loops import stack_over_steps
from thalweg.nn.checks import is_sparse, require_count
from thalweg.nn.initializers import Initializer, Normal
from thalweg.nn.layers import MAX_UNITS, Layer, require_expression
from thalweg.nn.scope import IndexCheck, Scope, format_layer
from thalweg.support.errors import InputError
from thalweg.support.types import Array

MAX_EMBEDDING_COUNT = 1 << 24  # float32 represents every smaller index exactly
_CHECK_BLOCK_ELEMENTS = 1 << 20


def _is_valid_index(indices: Any, count: int) -> Any:
    """Return where `indices`, an array or an expression, holds an integer from 0 to `count` - 1."""
    return (indices >= 0) & (indices < count) & (np.floor(indices) == indices)


@dataclass(frozen=True)
class Embedding(Layer):
    """Replaces each index, from 0 to `count` - 1, with a learned vector of `width` entries.

    The result has one more axis than the input. The weight has the shape (count, width).
    """

    count: int
    width: int
    init: Initializer = field(default=Normal(0.1), repr=False)

    def __post_init__(self) -> None:
        require_count("count", self.count, MAX_EMBEDDING_COUNT)
        require_count("width", self.width, MAX_UNITS)

    def forward(self, x: Expr, scope: Scope) -> Expr:
        require_expression(self, x)
        table = scope.weight((int(self.count), int(self.width)), self.init)
        if (indices := stack_over_steps(x)) is not None:
            scope.index_checks.append(IndexCheck(indices, int(self.count), format_layer(self)))
        is_valid = _is_valid_index(x, int(self.count))
        # 0 / 0 marks an invalid index. `graph.take` has a NaN constant, which the solver would reject.
        marker = graph.expand_dims(is_valid / is_valid, -1)
        return take_clamped(table, graph.where(is_valid, x, 0), 0) * marker.astype(table.dtype)


class IndexValidator:
    """Evaluates those of `checks` that depend only on `inputs`, the variables of a network's inputs.

    An invalid index that depends on weights or on a loop's carry gives NaN instead.
    """

    def __init__(self, checks: Sequence[IndexCheck], inputs: Sequence[Expr]) -> None:
        self._inputs = inputs
        self._checks = [
            (check, graph.Evaluator([check.indices]), input_indices)
            for check in checks
            if (input_indices := check.find_inputs(inputs))
        ]

    def validate(self, name: str, arrays: Sequence[Array], row_indices: Array | None = None) -> None:
        """Check `arrays`, the inputs in the argument `name`, at `row_indices` (default: all rows)."""
        for check, evaluator, input_indices in self._checks:
            rows = np.arange(arrays[0].shape[0]) if row_indices is None else row_indices
            row_size = sum(math.prod(arrays[index].shape[1:]) for index in input_indices)
            block_size = max(_CHECK_BLOCK_ELEMENTS // row_size, 1)
            for start in range(0, len(rows), block_size):
                block = rows[start : start + block_size]
                (indices,) = evaluator(
                    {self._inputs[i]: _select_rows(arrays[i], block) for i in input_indices}
                )
                _require_valid_indices(name, check, indices, block)


def _require_valid_indices(name: str, check: IndexCheck, indices: Array, row_indices: Array | None) -> None:
    shape = check.indices.shape
    for position in np.argwhere(~_is_valid_index(indices, check.index_count))[:1]:
        if row_indices is not None and graph.ROWS in shape:
            name += f", row {row_indices[position[shape.index(graph.ROWS)]]}"
        raise InputError(
            f"{name}: {check.layer_name} expects integers from 0 to {check.index_count - 1}, "
            f"but got {indices[tuple(position)]:g}."
        )


def require_constant_indices(name: str, checks: Sequence[IndexCheck]) -> None:
    """Check that the indices of `checks`, from the argument `name`, are valid and depend on no variable."""
    for check in checks:
        variables = [expr for expr in graph.sort_topologically([check.indices]) if expr.op is VARIABLE]
        values = {variable: np.full(variable.shape, np.nan) for variable in variables}
        (indices,) = graph.evaluate_graph([check.indices], values)
        if np.isnan(indices).any():
            raise InputError(f"{name}: the indices of {check.layer_name} must be numbers, not variables.")
        _require_valid_indices(name, check, indices, None)


def _select_rows(array: Any, row_indices: Array) -> Any:
    rows = array[row_indices]
    return rows.toarray() if is_sparse(rows) else rows
