"""Lowering of loops: each becomes one LOOP node with a closed body, so that the planner can treat it as a
single operation."""

from collections.abc import Sequence

from thalweg.engines.native.operations import COMBINE, COPY, LOOP, PART, VIEW_OPS, LoopBody, is_literal
from thalweg.graph.decomposition import decompose_graph
from thalweg.graph.expr import Expr, intern_node
from thalweg.graph.leaves import variable
from thalweg.graph.loops import (
    LOOP_INDEX,
    SCAN,
    UNBOUND_INDEX_MESSAGE,
    Loop,
    Schedule,
    find_free_indices,
    is_stacked,
)
from thalweg.graph.shapes import ROWS
from thalweg.support.errors import InputError


def unroll_row_coupled_loops(outputs: Sequence[Expr]) -> list[Expr]:
    """Unroll the loops that reduce over rows in each step, since a loop runs on one chunk of rows."""

    def has_independent_rows(result: Expr) -> bool:
        body = Loop([result], find_free_indices([result])).body
        return not any(
            ROWS not in expr.shape and ROWS in source.shape
            for expr in body.order
            for source in body.get_inputs(expr)
        )

    return decompose_graph(outputs, keep=lambda expr: expr.op is not SCAN or has_independent_rows(expr))


def _build_loop_body(loop: Loop) -> LoopBody:
    rebuilt = {
        leaf: leaf if is_literal(leaf) else variable("parameter", leaf.shape, leaf.dtype)
        for leaf in (*loop.captured, *loop.updates, *loop.items)
    }
    _rebuild_schedule(loop.body, rebuilt, is_body=True)
    stored_nodes: list[Expr] = []

    def allocate_own_buffer(value: Expr) -> Expr:
        if value.op in VIEW_OPS or not value.inputs or value in set(stored_nodes):
            value = intern_node(COPY, (value,), (len(stored_nodes),), value.shape, value.dtype)
        stored_nodes.append(value)
        return value

    updates = [allocate_own_buffer(rebuilt[update]) for update in loop.updates.values()]
    carries = [rebuilt[carry] for carry in loop.updates]
    state = {*carries, *updates}
    results = [
        (
            rebuilt[value] if rebuilt[value] in state else allocate_own_buffer(rebuilt[value]),
            is_stacked(result),
        )
        for result, value in zip(loop.results, loop.values, strict=True)
    ]
    captured, items = ([rebuilt[leaf] for leaf in leaves] for leaves in (loop.captured, loop.items))
    return LoopBody(captured, carries, items, updates, results, loop.length, loop.reverse)


def _rebuild_schedule(schedule: Schedule, rebuilt: dict[Expr, Expr], is_body: bool) -> None:
    for expr in schedule.order:
        if expr in rebuilt:
            continue
        if expr.op is LOOP_INDEX:
            raise InputError(UNBOUND_INDEX_MESSAGE)
        inputs = tuple([rebuilt[source] for source in schedule.get_inputs(expr)])
        if loop := schedule.loops.get(expr):
            shape = (ROWS,) if ROWS in expr.shape else ()
            node = intern_node(LOOP, inputs, (_build_loop_body(loop),), shape, expr.dtype)
            for index, result in enumerate(loop.results):
                rebuilt[result] = intern_node(PART, (node,), (index,), result.shape, result.dtype)
        elif is_body and expr.op is COMBINE:  # one thread runs a body, so its reductions are complete
            rebuilt[expr] = inputs[0]
        else:
            rebuilt[expr] = intern_node(expr.op, inputs, expr.attrs, expr.shape, expr.dtype)


def close_loop_bodies(outputs: Sequence[Expr]) -> list[Expr]:
    """Return `outputs` with the SCAN nodes of each loop replaced by the parts of a LOOP node."""
    rebuilt: dict[Expr, Expr] = {}
    _rebuild_schedule(Schedule(outputs), rebuilt, is_body=False)
    return [rebuilt[output] for output in outputs]
