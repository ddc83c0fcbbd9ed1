"""`scan`: a loop whose graph does not grow with the number of steps."""

from collections.abc import Callable
from typing import Any

from thalweg.graph.expr import FLOAT32, FLOAT64, Expr
from thalweg.graph.leaves import as_expr, constant
from thalweg.graph.loops import build_carry, build_item, build_result, create_loop_index
from thalweg.graph.shapes import ShapeError, make_shape_error
from thalweg.graph.structure import broadcast_to
from thalweg.graph.tracing import flatten_tree, map_tree, unflatten_tree
from thalweg.support.errors import InputError


def _align_with_carry(carry: Any, new_carry: Any) -> list[Any]:
    """Return the leaves of `new_carry` in the order of those of `carry`, whose structure it must have."""
    if isinstance(carry, dict) and isinstance(new_carry, dict) and carry.keys() == new_carry.keys():
        pairs = [(item, new_carry[key]) for key, item in carry.items()]
    elif (
        isinstance(carry, tuple | list)
        and isinstance(new_carry, tuple | list)
        and len(carry) == len(new_carry)
    ):
        pairs = list(zip(carry, new_carry, strict=True))
    elif carry is None and new_carry is None:
        return []
    elif isinstance(carry, Expr) and not isinstance(new_carry, dict | tuple | None):
        return [new_carry]
    else:
        raise InputError(f"step must return a carry with the structure {carry}, not {new_carry}.")
    return [leaf for pair in pairs for leaf in _align_with_carry(*pair)]


def _trace_step(step: Callable[[Any, Any], Any], carry: Any, item: Any) -> tuple[dict[Expr, Expr], Any]:
    """Return the update of each leaf of `carry`, and the output."""
    result = step(carry, item)
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InputError(f"step must return a pair (carry, output), not {result!r}.")
    updates = {}
    for leaf, new_value in zip(flatten_tree(carry), _align_with_carry(carry, result[0]), strict=True):
        updates[leaf] = update = as_expr(new_value, leaf.dtype)
        if update.shape != leaf.shape:
            raise make_shape_error(
                f"step must return a carry of the initial shape {leaf.shape}, not {update.shape}.",
                leaf.shape,
                update.shape,
            )
    return updates, map_tree(as_expr, result[1])


def scan(
    step: Callable[[Any, Any], Any], carry: Any, sequence: Any, reverse: bool = False
) -> tuple[Any, Any]:
    """Run `carry, output = step(carry, item)` for each `item` along axis 0 of `sequence`, and return the
    final carry and the outputs, stacked on a new axis 0.

    `carry`, `sequence` and `output` are arrays, or tuples, lists and dicts of them; `output` may be None.
    `step` is traced, not called for each item. With `reverse` the loop starts at the last item, and the
    outputs keep the order of `sequence`.

    >>> from thalweg import jit
    >>> jit(lambda x: scan(lambda total, item: (total + item, total), 0.0, x))([1.0, 2.0, 3.0])
    (6.0, array([0., 1., 3.]))
    """
    sequence = map_tree(as_expr, sequence)
    arrays = flatten_tree(sequence)
    if not arrays or not all(array.ndim for array in arrays):
        raise ShapeError(f"sequence must consist of arrays with at least one axis, not {sequence}.")
    if all(array.shape[0] == 0 for array in arrays):  # one step on zeros gives the outputs' shapes
        zeros = map_tree(lambda x: broadcast_to(constant(0, x.dtype), (1, *x.shape[1:])), sequence)
        return map_tree(as_expr, carry), map_tree(lambda y: y[:0], scan(step, carry, zeros)[1])
    index = create_loop_index(arrays[0].shape[0])
    item = map_tree(lambda array: build_item(array, index), sequence)
    # As in NumPy, a Python number does not promote float32 arrays.
    number_dtype = FLOAT32 if all(array.dtype == FLOAT32 for array in arrays) else FLOAT64
    initial = [as_expr(x, number_dtype if type(x) in (int, float) else None) for x in flatten_tree(carry)]
    while True:
        leaves = [build_carry(value, index, number) for number, value in enumerate(initial)]
        updates, output = _trace_step(step, unflatten_tree(carry, leaves), item)
        dtypes = [(leaf + update).dtype for leaf, update in updates.items()]
        if dtypes == [leaf.dtype for leaf in leaves]:
            break
        initial = [value.astype(dtype) for value, dtype in zip(initial, dtypes, strict=True)]
    updates = {leaf: update.astype(leaf.dtype) for leaf, update in updates.items()}
    final = [build_result(leaf, index, updates, bool(reverse), stacked=False) for leaf in leaves]
    outputs = map_tree(lambda value: build_result(value, index, updates, bool(reverse), stacked=True), output)
    return unflatten_tree(carry, final), outputs
