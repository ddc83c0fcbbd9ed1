"""Reverse-mode differentiation. A derivative is itself a graph."""

from collections.abc import Collection, Sequence
from typing import Any

from thalweg.graph.expr import Expr, intern_node
from thalweg.graph.leaves import variable
from thalweg.graph.loop_differentiation import Contributions, differentiate_loop
from thalweg.graph.loops import Schedule
from thalweg.graph.structure import ones_like, zeros_like
from thalweg.graph.traversal import substitute_leaves


def _backpropagate(schedule: Schedule, seeds: Contributions, active: Collection[Expr]) -> dict[Expr, Expr]:
    """Return the cotangents that `seeds` give to the `active` nodes of `schedule`."""
    cotangent_of: dict[Expr, Expr] = {}

    def accumulate(expr: Expr, term: Expr | None) -> None:
        if term is not None:
            cotangent_of[expr] = cotangent_of[expr] + term if expr in cotangent_of else term

    for seed in seeds:
        accumulate(*seed)
    # At a loop's first result, the consumers of all its results have been visited, and none of its inputs.
    first_results = {
        schedule.loops[expr]: expr for expr in reversed(schedule.order) if expr in schedule.loops
    }
    for expr in reversed(schedule.order):
        if loop := schedule.loops.get(expr):
            if first_results[loop] is expr and expr in active:
                for contribution in differentiate_loop(loop, cotangent_of, active, _backpropagate):
                    accumulate(*contribution)
        elif expr in cotangent_of:
            for input_index, source in enumerate(schedule.get_inputs(expr)):
                if source in active:
                    accumulate(source, expr.op.pullback(expr, cotangent_of[expr], input_index))
    return cotangent_of


def compute_cotangents(output: Expr, inputs: Sequence[Expr], seed: Expr | None = None) -> dict[Expr, Expr]:
    """Return the derivative of sum(seed * output) with respect to each node between `inputs` and `output`."""
    schedule, active = Schedule([output]), set(inputs)
    schedule.add_dependents(active)
    return _backpropagate(schedule, [(output, ones_like(output) if seed is None else seed)], active)


def build_gradients(output: Expr, inputs: Sequence[Expr], seed: Expr | None = None) -> list[Expr]:
    """Return the gradient of sum(seed * output) with respect to each of `inputs`; `seed` defaults to ones."""
    cotangent_of = compute_cotangents(output, inputs, seed)
    return [cotangent_of[x] if x in cotangent_of else zeros_like(x) for x in inputs]


def differentiate_decomposition(node: Expr, cotangent: Expr, input_index: int) -> Expr:
    """The pullback of an operation that has a decomposition, derived from it."""
    op: Any = node.op
    values = {variable("operand", x.shape, x.dtype): x for x in (cotangent, *node.inputs)}
    seed, *operands = values
    result = op.decompose(intern_node(op, tuple(operands), node.attrs, node.shape, node.dtype))
    return substitute_leaves(build_gradients(result, [operands[input_index]], seed), values)[0]
