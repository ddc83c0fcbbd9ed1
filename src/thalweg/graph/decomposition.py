"""Replacement of array operations by the more basic ones that their records define them with."""

from collections.abc import Callable, Sequence

from thalweg.graph.expr import ArrayOp, Expr, intern_node
from thalweg.graph.traversal import rewrite_graph, sort_topologically


def rewrite_new_nodes(result: Expr, existing: Sequence[Expr], rule: Callable[[Expr], Expr]) -> Expr:
    """Rebuild `result` as `rewrite_graph` does with `rule`, but only down to the nodes in `existing`."""
    rebuilt = {expr: expr for expr in existing}
    for expr in sort_topologically([result], stop=rebuilt.__contains__):
        if expr not in rebuilt:
            inputs = tuple([rebuilt[source] for source in expr.inputs])
            rebuilt[expr] = rule(intern_node(expr.op, inputs, expr.attrs, expr.shape, expr.dtype))
    return rebuilt[result]


def is_decomposable(expr: Expr) -> bool:
    """Return True if the record of `expr` defines it with other array operations."""
    return isinstance(expr.op, ArrayOp) and expr.op.decompose is not None


def decompose_graph(outputs: Sequence[Expr], keep: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Return `outputs` without decomposable nodes, except those for which `keep` returns True."""

    def decompose_node(expr: Expr) -> Expr:
        op = expr.op
        if not isinstance(op, ArrayOp) or op.decompose is None or (keep and keep(expr)):
            return expr
        return rewrite_new_nodes(op.decompose(expr), expr.inputs, decompose_node)

    return rewrite_graph(outputs, decompose_node)
