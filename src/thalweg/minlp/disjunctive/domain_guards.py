"""Guards that keep a branch's domain from restricting the points where the branch is not selected.

The solver excludes every point at which a term is undefined. In where(x > 0, log(x), 0), that would exclude
x <= 0. So the logarithm's argument becomes where(x > 0, x, 1).
"""

import math
from collections.abc import Sequence

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.graph.elementwise import Elementwise, divide, logical_and, logical_or
from thalweg.graph.functions import Unary
from thalweg.graph.leaves import CONSTANT


def guard_branch_domains(outputs: Sequence[Expr]) -> list[Expr]:
    """Return `outputs` with the same values, and no undefined operation in an unselected branch."""
    restricted: set[Expr] = set()  # nodes that are undefined somewhere, or depend on such a node
    visited: set[Expr] = set()

    def guard_selection(node: Expr) -> Expr:
        for new_node in graph.sort_topologically([node], stop=visited.__contains__):
            if new_node not in visited:
                visited.add(new_node)
                if _get_restricted_operand(new_node) is not None or not restricted.isdisjoint(
                    new_node.inputs
                ):
                    restricted.add(new_node)
        if restricted.isdisjoint(node.inputs[1:]):
            return node
        condition = node.inputs[0]
        if node.op is graph.where:
            if_true, if_false = node.inputs[1:]
            return graph.where(
                condition,
                _guard_branch(if_true, condition, restricted),
                _guard_branch(if_false, ~condition, restricted),
            )
        if node.op is logical_and:  # as if evaluation short-circuited
            return logical_and(condition, _guard_branch(node.inputs[1], condition, restricted))
        if node.op is logical_or:
            return logical_or(condition, _guard_branch(node.inputs[1], ~condition, restricted))
        return node

    return graph.rewrite_graph(outputs, guard_selection)


def _get_restricted_operand(node: Expr) -> tuple[int, float] | None:
    """Return the index of the operand that can make `node` undefined, and a value for which it cannot."""
    op = node.op
    if isinstance(op, Unary) and op.domain != (-math.inf, math.inf):
        lower, upper = op.domain
        return 0, (lower + upper) / 2 if math.isfinite(lower + upper) else min(lower + 1, abs(upper - 1))
    if op is divide:
        divisor = node.inputs[1]
        return None if divisor.op is CONSTANT and graph.get_leaf_value(divisor).all() else (1, 1.0)
    if op is graph.power:
        exponent = node.inputs[1]
        if exponent.op is CONSTANT:
            values = graph.get_leaf_value(exponent)
            if ((values >= 0) & (values % 1 == 0)).all():
                return None
        return 0, 1.0
    return None


def _guard_branch(branch: Expr, is_selected: Expr, restricted: set[Expr]) -> Expr:
    nodes = graph.sort_topologically([branch], stop=lambda node: node not in restricted)
    nodes = [node for node in nodes if node in restricted]
    if is_selected.shape and not all(isinstance(node.op, Elementwise) for node in nodes):
        # The guard cannot broadcast through such a node, so each element gets its own copy of the branch.
        shape = np.broadcast_shapes(branch.shape, is_selected.shape)
        branch, is_selected = graph.broadcast_to(branch, shape), graph.broadcast_to(is_selected, shape)
        restricted = {*nodes, branch}
        elements = [
            _guard_branch(branch, is_selected[index], restricted)[index] for index in np.ndindex(shape)
        ]
        return graph.stack(elements).reshape(shape)
    guarded: dict[Expr, Expr] = {}
    for node in nodes:
        inputs = [guarded.get(source, source) for source in node.inputs]
        if (restriction := _get_restricted_operand(node)) is not None:
            index, safe_value = restriction
            inputs[index] = graph.where(is_selected, inputs[index], safe_value).astype(inputs[index].dtype)
        shape = node.shape
        if isinstance(node.op, Elementwise):
            shape = np.broadcast_shapes(*(source.shape for source in inputs))
        guarded[node] = graph.expr.intern_node(node.op, tuple(inputs), node.attrs, shape, node.dtype)
    return guarded.get(branch, branch)
