"""Nodes without inputs."""

import itertools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalweg.graph.expr import FLOAT32, FLOAT64, ArrayOp, DType, Expr, Op, TracingError, intern_node
from thalweg.graph.shapes import ROWS, as_shape
from thalweg.support.errors import InputError

VARIABLE = Op("variable")  # attrs: name, identity
CONSTANT = Op("constant")  # attrs: the number, or an array's bytes
# The name "setting" is part of the model file format.
RUNTIME_PARAMETER = Op("setting")  # attrs: the number, identity
ROW_COUNT = Op("row_count")
ARANGE = ArrayOp("arange", lambda xp, shape, attrs: xp.arange(shape[0]))
# The name of a variable traced from a boolean array, which must not be accepted as indices.
MASK_VARIABLE_NAME = "booleans"

_serial_numbers = itertools.count()
_process_token = os.urandom(8)


def create_identity() -> tuple[bytes, int, int]:
    """Return an identifier that is unique across processes, so that unpickled leaves differ from local
    ones."""
    return _process_token, os.getpid(), next(_serial_numbers)


def variable(name: str, shape: int | Sequence[int] = (), dtype: Any = FLOAT64) -> Expr:
    """Create a variable of `shape` and `dtype`. Each call returns a distinct node, whatever its `name`."""
    return intern_node(VARIABLE, (), (name, create_identity()), as_shape(shape), np.dtype(dtype))


def create_scalar_variable(name: str) -> Expr:
    """Return `variable(name)` without validating a shape or a dtype: a file may hold millions."""
    return intern_node(VARIABLE, (), (name, create_identity()), (), FLOAT64)


def constant(value: Any, dtype: Any = None) -> Expr:
    """Create a constant from `value`. `dtype` defaults to float32 for a float32 `value`, else to float64."""
    if type(value) in (float, int) and (dtype is None or dtype is FLOAT64):
        return intern_node(CONSTANT, (), (float(value),), (), FLOAT64)
    array = as_real_array(value, dtype)
    return intern_node(
        CONSTANT, (), (array.tobytes() if array.ndim else array.item(),), array.shape, array.dtype
    )


def runtime_parameter(value: float, dtype: Any = FLOAT64) -> Expr:
    """Create a scalar of `dtype` whose `value` compiled code reads at run time, so that changing it does
    not recompile."""
    return intern_node(RUNTIME_PARAMETER, (), (float(value), create_identity()), (), np.dtype(dtype))


def build_row_count(dtype: Any = FLOAT64) -> Expr:
    """Return the size of the symbolic row axis, as a scalar of `dtype`."""
    return intern_node(ROW_COUNT, (), (), (), np.dtype(dtype))


def arange(size: int, dtype: Any = FLOAT64) -> Expr:
    """Return the vector 0, 1, ..., size - 1 of `dtype`. `size` may be ROWS."""
    return intern_node(ARANGE, (), (), (size,), np.dtype(dtype))


def get_leaf_value(leaf: Expr) -> NDArray[Any]:
    """Return the value of `leaf`, a constant or a runtime parameter."""
    if leaf.shape:
        return np.frombuffer(leaf.attrs[0], leaf.dtype).reshape(leaf.shape)
    return np.array(leaf.attrs[0], leaf.dtype)


def is_number(expr: Expr, number: float) -> bool:
    """Return True if `expr` is a scalar constant equal to `number`."""
    return expr.op is CONSTANT and not expr.shape and expr.attrs[0] == number


def fill_masked_with_nan(value: Any) -> NDArray[Any]:
    """Convert `value` to a plain array, with NaN for the masked entries of a masked array."""
    if hasattr(value, "filled") and np.ma.is_masked(value):
        value = value.astype(np.result_type(value.dtype, np.float32)).filled(np.nan)
    return np.asarray(value)


def as_real_array(value: Any, dtype: Any = None) -> NDArray[Any]:
    """Convert `value` to a real array. `dtype` defaults to float32 for a float32 `value`, else to float64."""
    array = fill_masked_with_nan(value)
    if array.dtype.kind not in "biuf":
        raise InputError(f"Expected real numbers, not {type(value).__name__} of dtype {array.dtype}.")
    if dtype is None:
        dtype = FLOAT32 if array.dtype == FLOAT32 else FLOAT64
    return array.astype(dtype, copy=False)


def as_expr(value: Any, dtype: DType | None = None) -> Expr:
    """Return `value` if it is an expression; convert a number or an array to a constant of `dtype`."""
    if isinstance(value, Expr):
        return value
    if value is ROWS:
        return build_row_count(dtype or FLOAT64)
    try:
        return constant(value, dtype)
    except TracingError:  # a list that contains expressions
        return Expr.from_sequence(value)
