"""Vectorisation of a linear graph over a leading batch axis, so that Jacobian rows are computed together."""

from collections.abc import Sequence

from thalweg.graph.contraction import CONTRACT, contract, find_unused_label
from thalweg.graph.elementwise import Elementwise
from thalweg.graph.expr import ArrayOp, Expr, intern_node
from thalweg.graph.loops import Loop, Schedule, build_carry, build_item, build_result, is_stacked
from thalweg.graph.reductions import MATMUL
from thalweg.graph.structure import BROADCAST, CONCATENATE, RESHAPE, broadcast_to, reshape, transpose
from thalweg.graph.traversal import sort_topologically, substitute_leaves


def _pad_to_rank(batch: Expr, rank: int) -> Expr:
    """Insert axes of size 1 after the batch axis, so that `batch` broadcasts as an array of `rank`
    dimensions."""
    return reshape(batch, (batch.shape[0], *[1] * (rank + 1 - batch.ndim), *batch.shape[1:]))


def _get_batch(expr: Expr, batches: dict[Expr, Expr], batch_size: int) -> Expr:
    return broadcast_to(batches.get(expr, expr), (batch_size, *expr.shape))


def _vectorize_node(expr: Expr, batches: dict[Expr, Expr], batch_size: int) -> Expr:
    op, attrs = expr.op, expr.attrs
    inputs = [batches.get(source, source) for source in expr.inputs]
    if op is RESHAPE:
        return reshape(inputs[0], (batch_size, *expr.shape))
    if op is MATMUL and expr.ndim == 2:  # Batched vector-matrix products become one matrix product.
        a, b = inputs
        if b.ndim == 2 and expr.shape[0] == 1:
            return reshape(a[:, 0] @ b, (batch_size, *expr.shape))
        if a.ndim == 2 and expr.shape[1] == 1:
            return reshape(b[..., 0] @ a.T, (batch_size, *expr.shape))
    if op is CONTRACT:
        label = find_unused_label(expr)
        a_labels, b_labels = (label * (x in batches) + attrs[k] for k, x in enumerate(expr.inputs))
        return contract(inputs[0], a_labels, inputs[1], b_labels, label + attrs[2])
    if isinstance(op, Elementwise) or op in (MATMUL, BROADCAST):
        inputs = [_pad_to_rank(batches[x], expr.ndim) if x in batches else x for x in expr.inputs]
    else:
        assert isinstance(op, ArrayOp) and op.batch_attrs, f"{op} is not linear"
        attrs = op.batch_attrs(attrs)
        if op is CONCATENATE:
            inputs = [_get_batch(x, batches, batch_size) for x in expr.inputs]
    return intern_node(op, tuple(inputs), attrs, (batch_size, *expr.shape), expr.dtype)


def _swap_first_axes(x: Expr) -> Expr:
    return transpose(x, [1, 0, *range(2, x.ndim)])


def _vectorize_loop(loop: Loop, batches: dict[Expr, Expr], batch_size: int) -> None:
    """Add the batches of the results of `loop` to `batches`."""
    dependents, index = loop.find_dependents(batches), loop.index
    body_batches = {expr: batches[expr] for expr in loop.captured if expr in batches}
    for item in filter(dependents.__contains__, loop.items):
        body_batches[item] = build_item(_swap_first_axes(batches[item.inputs[0]]), index)
    for carry in filter(dependents.__contains__, loop.updates):
        body_batches[carry] = build_carry(
            _get_batch(carry.inputs[0], batches, batch_size), index, *carry.attrs
        )
    _vectorize_schedule(loop.body, body_batches, batch_size)
    updates = {
        body_batches.get(carry, carry): _get_batch(update, body_batches, batch_size)
        if carry in dependents
        else update
        for carry, update in loop.updates.items()
    }
    for result, value in zip(loop.results, loop.values, strict=True):
        if value in body_batches:
            batch = build_result(body_batches[value], index, updates, loop.reverse, is_stacked(result))
            batches[result] = _swap_first_axes(batch) if is_stacked(result) else batch


def _vectorize_schedule(schedule: Schedule, batches: dict[Expr, Expr], batch_size: int) -> None:
    """Add to `batches` those of the nodes of `schedule` that depend on its keys."""
    for expr in schedule.order:
        if expr not in batches and any(source in batches for source in schedule.get_inputs(expr)):
            if expr in schedule.loops:
                _vectorize_loop(schedule.loops[expr], batches, batch_size)
            else:
                batches[expr] = _vectorize_node(expr, batches, batch_size)


def find_dependents(outputs: Sequence[Expr], variable: Expr) -> list[Expr]:
    """Return `variable` and the nodes on paths from it to `outputs`, in topological order."""
    dependents = {variable: None}
    for expr in sort_topologically(outputs):
        if any(source in dependents for source in expr.inputs):
            dependents[expr] = None
    return list(dependents)


def vectorize(outputs: Sequence[Expr], variable: Expr, values: Expr) -> list[Expr]:
    """Return `outputs` for each entry along axis 0 of `values`, substituted for `variable`.

    `outputs` must be linear in `variable`. Each result has the batch as a new axis 0.
    """
    batch_size, batches = values.shape[0], {variable: values}
    if batch_size == 1:  # substitution keeps matrix products two-dimensional
        return [output[None] for output in substitute_leaves(outputs, {variable: values[0]})]
    _vectorize_schedule(Schedule(outputs), batches, batch_size)
    return [_get_batch(output, batches, batch_size) for output in outputs]
