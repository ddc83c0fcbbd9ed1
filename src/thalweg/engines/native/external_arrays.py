"""External arrays: large arguments and results that compiled code accesses in the caller's memory."""

import math
from collections.abc import Sequence

import numpy as np

from thalweg.codegen.target import get_address
from thalweg.engines.native.layout import CACHE_LINE_BYTES, get_default_lane_axis
from thalweg.engines.native.lowering import is_large_array
from thalweg.engines.native.operations import COPY, LOOP, PRODUCT_OPS, VIEW_OPS, get_base_node
from thalweg.engines.program import Program
from thalweg.graph.expr import DType, Expr, intern_node
from thalweg.graph.shapes import ROWS, Shape
from thalweg.graph.traversal import find_reachable_nodes
from thalweg.support.types import Array

_PAGE_BYTES = 4096


def _can_be_external(expr: Expr) -> bool:
    """Return True if `expr` is large, and C order is contiguous along its lane axis."""
    lane_axis = get_default_lane_axis(expr.shape) or 0
    return is_large_array(expr) and math.prod(expr.shape[lane_axis + 1 :]) == 1


def materialize_outputs(outputs: Sequence[Expr]) -> list[Expr]:
    """Return the lowered `outputs`, with copies in place of those that could share an external array."""
    if not any(map(_can_be_external, find_reachable_nodes(outputs))):
        return list(outputs)
    last_indices = {y: index for index, y in enumerate(outputs)}
    results = []
    for index, y in enumerate(outputs):
        owns_array = _can_be_external(y) and y.inputs and y.op not in VIEW_OPS and last_indices[y] == index
        is_kept = owns_array or ROWS in y.shape
        results.append(y if is_kept else intern_node(COPY, (y,), (index,), y.shape, y.dtype))
    return results


def select_external_arrays(program: Program) -> list[Expr]:
    """Return the external state variables of the lowered `program`, then its external outputs."""
    if not program.borrows_arrays:
        return []
    # Products and loops read an operand many times, which repays a copy into the padded, aligned layout.
    reused_nodes = {
        get_base_node(source)
        for expr in program.node_indices
        if expr.op in (*PRODUCT_OPS, LOOP)
        for source in expr.inputs
    }
    arguments = [variable for variable in program.state_variables if variable not in reused_nodes]
    return list(filter(_can_be_external, [*arguments, *program.outputs]))


def allocate_padded_array(shape: Shape, dtype: DType, vector_bytes: int) -> Array:
    """Return an uninitialised, aligned array that is followed by `vector_bytes` of readable memory."""
    memory = np.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE_BYTES + vector_bytes, np.uint8)
    return np.ndarray(shape, dtype, memory, -get_address(memory) % CACHE_LINE_BYTES)


def as_readable_array(value: Array, shape: Shape, dtype: DType, vector_bytes: int) -> Array:
    """Return `value`, or a copy of it if a load of `vector_bytes` at its last element could reach the next
    page, which may be unmapped, or if it is not a C-order array of `shape` and `dtype`."""
    has_layout = (
        (value.shape, value.dtype) == (shape, dtype) and value.flags.c_contiguous and value.flags.aligned
    )
    if has_layout and -(get_address(value) + value.nbytes) % _PAGE_BYTES >= vector_bytes:
        return value
    array = allocate_padded_array(shape, dtype, vector_bytes)
    array[...] = value
    return array
