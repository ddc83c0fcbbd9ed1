"""A network's inputs (a dense array, a sparse matrix or a dict of arrays), and how an engine reads them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from thalweg.engines.program import CsrFormat, StorageFormat
from thalweg.graph import ROWS, variable
from thalweg.graph.shapes import Shape
from thalweg.nn.checks import as_finite_array, as_input_array, is_sparse, require_no_overflow
from thalweg.nn.layers import Dense, Net, Sequential
from thalweg.nn.scope import format_shape
from thalweg.support.errors import InputError
from thalweg.support.types import Array

InputShape = Shape | dict[str, Shape]  # of one row; a dict for several inputs
SEVERAL_INPUTS_HINT = "Pass several inputs as a dict, such as {'image': images, 'table': rows}."
_DENSE_BLOCK_ELEMENTS = 1 << 21  # sparse rows are densified this many elements at a time
_MIN_ELEMENTS_PER_NONZERO = 5  # below this, the dense product is faster than the CSR product


def _has_leading_dense_layer(net: Net) -> bool:
    while type(net) is Sequential and net.layers:
        net = net.layers[0]
    return type(net) is Dense


def as_inputs(name: str, X: Any) -> Any:
    """Return the argument `name` as `as_input_array` does, or a dict of arrays for several inputs."""
    if not isinstance(X, Mapping):
        try:
            return as_input_array(name, X)
        except InputError as error:
            if isinstance(X, list | tuple) and len({getattr(item, "shape", None) for item in X}) > 1:
                raise InputError(f"{error} {SEVERAL_INPUTS_HINT}") from error
            raise
    if not X or not all(isinstance(key, str) for key in X):
        raise InputError(f"{name} must map one or more names to arrays, but its keys are {list(X)}.")
    arrays = {}
    for key, data in X.items():
        label = f"{name}[{key!r}]"
        if is_sparse(data):
            raise InputError(
                f"{label} is sparse, but several inputs must be dense. Convert it with toarray()."
            )
        arrays[key] = as_finite_array(label, data)
        if not arrays[key].ndim or not arrays[key].size:
            raise InputError(f"{label} must have one row per sample, but its shape is {arrays[key].shape}.")
    row_counts = {key: len(array) for key, array in arrays.items()}
    if len(set(row_counts.values())) > 1:
        raise InputError(f"The inputs in {name} must have the same number of rows, not {row_counts}.")
    return arrays


def get_input_arrays(X: Any) -> list[Any]:
    """Return the arrays in `X`, an array or a dict of them. A dict's are sorted by name."""
    return [X[name] for name in sorted(X)] if isinstance(X, dict) else [X]


def get_row_count(X: Any) -> int:
    """Return the number of rows in `X`, an array or a dict of them."""
    return int(get_input_arrays(X)[0].shape[0])


def get_input_shape(X: Any) -> InputShape:
    """Return the shape of one row of `X`, or a dict of them if `X` is a dict."""
    return {name: array.shape[1:] for name, array in X.items()} if isinstance(X, dict) else X.shape[1:]


def format_input_shape(input_shape: InputShape) -> str:
    """Return the shape of the inputs whose rows have `input_shape`, as text."""
    if isinstance(input_shape, dict):
        return format_shape({name: (ROWS, *shape) for name, shape in input_shape.items()})
    return format_shape((ROWS, *input_shape))


def create_input_variables(input_shape: InputShape, dtype: Any) -> Any:
    """Return a variable of type `dtype` for a batch of rows of `input_shape`, or a dict of variables."""
    if isinstance(input_shape, dict):
        return {name: variable(name, (ROWS, *shape), dtype) for name, shape in input_shape.items()}
    return variable("X", (ROWS, *input_shape), dtype)


def require_inputs_fit(name: str, X: Any, dtype: np.dtype[Any]) -> None:
    """Check that every array in `X`, the argument `name`, stays finite when it is cast to `dtype`."""
    for array in get_input_arrays(X):
        require_no_overflow(name, array, dtype)


class InputFormat(NamedTuple):
    """The properties of X that compiled code is specialised for.

    row_shapes: the shape of a row, or for several inputs the pairs of a name and a shape.
    storages: the storage of each array in `get_input_arrays(X)`.
    """

    row_shapes: tuple[Any, ...]
    storages: tuple[StorageFormat, ...]
    is_named: bool = False

    @classmethod
    def from_data(cls, X: Any, net: Net) -> "InputFormat":
        """Return the format in which `net` reads `X`: an array, a CSR matrix or a dict of arrays."""
        if isinstance(X, dict):
            row_shapes = tuple((name, array.shape[1:]) for name, array in X.items())
            return cls(row_shapes, tuple(array.dtype for array in get_input_arrays(X)), is_named=True)
        if (
            is_sparse(X)
            and _has_leading_dense_layer(net)
            and X.nnz * _MIN_ELEMENTS_PER_NONZERO <= X.shape[0] * X.shape[1]
        ):
            return cls(X.shape[1:], (CsrFormat(X.dtype, X.indices.dtype),))
        return cls(X.shape[1:], (X.dtype,))

    @property
    def shape(self) -> InputShape:
        return dict(self.row_shapes) if self.is_named else self.row_shapes

    def iterate_blocks(
        self,
        device: str,
        X: Any,
        columns: Sequence[Array] = (),
        row_order: Array | None = None,
        batch_size: int = 1,
    ) -> Iterator[tuple[list[Array], Any]]:
        """Yield blocks of `[X, *columns]` that the engine for `device` can read, each with its row order.

        There is one block, with `row_order` itself, unless a sparse `X` must be densified. The blocks then
        follow `row_order`, and each but the last has a multiple of `batch_size` rows.
        """
        if not is_sparse(X) or (device == "cpu" and isinstance(self.storages[0], CsrFormat)):
            yield [*get_input_arrays(X), *columns], row_order
            return
        block_size = max(_DENSE_BLOCK_ELEMENTS // X.shape[1] // batch_size, 1) * batch_size
        row_order = np.arange(X.shape[0]) if row_order is None else row_order
        for start in range(0, len(row_order), block_size):
            indices = row_order[start : start + block_size]
            yield [X[indices].toarray(), *[column[indices] for column in columns]], np.arange(len(indices))
