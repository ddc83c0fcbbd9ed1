"""Graph evaluation with an array namespace such as NumPy or `jax.numpy`."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from thalweg.graph.decomposition import rewrite_new_nodes
from thalweg.graph.elementwise import CAST, Elementwise, add, divide, multiply, subtract, where
from thalweg.graph.expr import FLOAT64, ArrayOp, Expr, Op
from thalweg.graph.functions import erfc
from thalweg.graph.leaves import CONSTANT, ROW_COUNT, RUNTIME_PARAMETER, get_leaf_value
from thalweg.graph.loops import (
    CARRY,
    ITEM,
    LOOP_INDEX,
    SCAN,
    UNBOUND_INDEX_MESSAGE,
    Loop,
    Schedule,
    is_stacked,
)
from thalweg.graph.shapes import ROWS, ShapeError, resolve_shape
from thalweg.graph.traversal import rewrite_graph
from thalweg.support.errors import InputError

_SCALAR_OPERATORS: dict[Op, Callable[[Any, Any], Any]] = {
    add: operator.add,
    subtract: operator.sub,
    multiply: operator.mul,
    divide: operator.truediv,
}


def _is_composite(op: Op) -> bool:
    if isinstance(op, ArrayOp):
        return op.forward is None and op.decompose is not None and op is not SCAN
    return isinstance(op, Elementwise) and op.value is not None


def _expand_node(expr: Expr) -> Expr:
    op: Any = expr.op
    if not _is_composite(op):
        return expr
    body = op.decompose(expr) if isinstance(expr.op, ArrayOp) else op.value(*expr.inputs)
    return rewrite_new_nodes(body, expr.inputs, _expand_node)


def expand_composites(outputs: Sequence[Expr], keep: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Return graphs equivalent to `outputs` in which every composite operation is replaced by primitives,
    except in the nodes for which `keep` returns True."""
    return rewrite_graph(outputs, lambda expr: expr if keep and keep(expr) else _expand_node(expr))


def _evaluate_primitive(xp: Any, expr: Expr, arguments: list[Any]) -> Any:
    if expr.op is CAST:
        return arguments[0]
    if expr.op is where:
        return xp.where(arguments[0] != 0, *arguments[1:])
    if expr.op is erfc:
        if xp is np:
            from scipy import special
        else:
            from jax.scipy import special  # type: ignore[no-redef,unused-ignore]
        return special.erfc(*arguments)
    return getattr(xp, expr.op.name)(*arguments)


class _Interpreter:
    """Computes `outputs` by evaluating the nodes of `schedule` in order."""

    def __init__(self, schedule: Schedule, outputs: Sequence[Expr]) -> None:
        self.schedule, self.outputs = schedule, outputs
        self.last_consumer: dict[Expr, Expr | None] = {
            source: expr
            for expr in schedule.order
            for source in (schedule.get_inputs(expr) if expr.op is SCAN else expr.inputs)
            if source.shape
        }
        self.last_consumer.update(dict.fromkeys(outputs))
        self.bodies = {
            loop: _Interpreter(loop.body, [*loop.updates.values(), *loop.values])
            for loop in set(schedule.loops.values())
        }

    def run(self, values: dict[Expr, Any], xp: Any, row_count: int) -> list[Any]:
        """Return the outputs. `values` has those of the schedule's leaves, and is modified."""
        for expr in self.schedule.order:
            op = expr.op
            # Fast path: a problem can have millions of scalar nodes, and an operator on NumPy scalars costs a
            # tenth of a ufunc call.
            if xp is np and not expr.shape and expr.dtype is FLOAT64 and expr not in values:
                if op in _SCALAR_OPERATORS:
                    values[expr] = _SCALAR_OPERATORS[op](values[expr.inputs[0]], values[expr.inputs[1]])
                    continue
                if op is CONSTANT:
                    values[expr] = np.float64(expr.attrs[0])
                    continue
            inputs = self.schedule.get_inputs(expr)
            if op is SCAN and expr not in values:
                values |= self._run_loop(self.schedule.loops[expr], values, xp, row_count)
            elif expr not in values:
                if op in (ITEM, CARRY, LOOP_INDEX):
                    raise InputError(UNBOUND_INDEX_MESSAGE)
                value = _evaluate_node(xp, expr, [values[source] for source in inputs], row_count)
                values[expr] = xp.asarray(value).astype(expr.dtype, copy=False)
            for source in inputs:
                if source.shape and self.last_consumer[source] is expr:
                    values.pop(source, None)
        return [xp.asarray(values[output]) for output in self.outputs]

    def _run_loop(self, loop: Loop, values: dict[Expr, Any], xp: Any, row_count: int) -> dict[Expr, Any]:
        """Return the value of each result of `loop`."""
        captured = {expr: values[expr] for expr in loop.captured}
        leaves, carry_count = [*loop.updates, *loop.items], len(loop.updates)
        stacked_results = list(filter(is_stacked, loop.results))

        def run_step(carries: list[Any], items: list[Any]) -> tuple[list[Any], list[Any]]:
            body_values = captured | dict(zip(leaves, [*carries, *items], strict=True))
            outputs = self.bodies[loop].run(body_values, xp, row_count)
            pairs = zip(loop.results, outputs[carry_count:], strict=True)
            return outputs[:carry_count], [output for result, output in pairs if is_stacked(result)]

        carries, sequences = ([values[x.inputs[0]] for x in group] for group in (loop.updates, loop.items))
        if xp is np:
            stacks = [np.empty(resolve_shape(y.shape, row_count), y.dtype) for y in stacked_results]
            for step in loop.steps:
                carries, outputs = run_step(carries, [sequence[step] for sequence in sequences])
                for stack, output in zip(stacks, outputs, strict=True):
                    stack[step] = output
        else:
            from jax import lax

            carries, stacks = lax.scan(run_step, carries, sequences, loop.length, loop.reverse)
        final = dict(zip(loop.updates, carries, strict=True))
        results = {result: final[result.inputs[0]] for result in loop.results if not is_stacked(result)}
        return results | dict(zip(stacked_results, stacks, strict=True))


class Evaluator:
    """The graph of `outputs`, expanded and sorted once for repeated evaluation."""

    def __init__(self, outputs: Sequence[Expr]) -> None:
        schedule = Schedule(outputs)
        if schedule.loops or any(map(_is_composite, {expr.op for expr in schedule.order})):
            outputs = expand_composites(outputs)
            schedule = Schedule(outputs)
        self.outputs, self.order = list(outputs), schedule.order
        self._interpreter = _Interpreter(schedule, self.outputs)

    def __call__(self, variable_values: Mapping[Expr, Any], xp: Any = np) -> list[Any]:
        """Return the outputs for `variable_values` (an array per variable), computed with the namespace
        `xp`."""
        values = {leaf: xp.asarray(value, dtype=leaf.dtype) for leaf, value in variable_values.items()}
        row_count = next((values[x].shape[x.shape.index(ROWS)] for x in values if ROWS in x.shape), 0)
        for leaf, value in values.items():
            if value.shape != resolve_shape(leaf.shape, row_count):
                raise ShapeError(f"The value for {leaf} has shape {value.shape}; expected {leaf.shape}.")
        with np.errstate(all="ignore"):
            return self._interpreter.run(values, xp, row_count)


def _evaluate_node(xp: Any, expr: Expr, arguments: list[Any], row_count: int) -> Any:
    if isinstance(expr.op, Elementwise):
        return _evaluate_primitive(xp, expr, arguments)
    if isinstance(expr.op, ArrayOp):
        return expr.op.forward(xp, resolve_shape(expr.shape, row_count), expr.attrs, *arguments)
    if expr.op is CONSTANT or expr.op is RUNTIME_PARAMETER:
        return get_leaf_value(expr)
    if expr.op is ROW_COUNT:
        return row_count
    raise InputError(f"The variable '{expr.attrs[0]}' has no value.")


def evaluate_graph(
    outputs: Sequence[Expr], variable_values: Mapping[Expr, Any] | None = None, xp: Any = np
) -> list[Any]:
    """Evaluate `outputs` once for `variable_values` (an array per variable) with the namespace `xp`."""
    return Evaluator(outputs)(variable_values or {}, xp)
