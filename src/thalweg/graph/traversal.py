"""Graph traversals that all passes use. They are iterative, so graph depth is not limited."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from thalweg.graph.expr import Expr, Op, intern_node
from thalweg.graph.shapes import Shape


def find_reachable_nodes(outputs: Iterable[Expr]) -> list[Expr]:
    """Return the nodes that `outputs` depend on, breadth first. This is faster than `sort_topologically`."""
    nodes = list(dict.fromkeys(outputs))
    visited = set(nodes)
    for expr in nodes:
        for source in expr.inputs:
            if source not in visited:
                visited.add(source)
                nodes.append(source)
    return nodes


def sort_topologically(
    outputs: Iterable[Expr],
    stop: Callable[[Expr], bool] | None = None,
    get_inputs: Callable[[Expr], Iterable[Expr]] | None = None,
) -> list[Expr]:
    """Return the nodes that `outputs` depend on, inputs first. The inputs of a node for which `stop`
    returns True are not visited. `get_inputs` replaces the inputs of the other non-leaf nodes."""
    order: list[Expr] = []
    visited: set[Expr] = set()
    stack: list[tuple[Expr | None, Iterator[Expr]]] = [(None, iter(outputs))]
    while stack:
        parent, children = stack[-1]
        for child in children:
            if child not in visited:
                visited.add(child)
                if child.inputs and not (stop and stop(child)):
                    stack.append((child, iter(get_inputs(child) if get_inputs else child.inputs)))
                    break
                order.append(child)
        else:
            stack.pop()
            if parent is not None:
                order.append(parent)
    return order


def rewrite_graph(outputs: Sequence[Expr], rule: Callable[[Expr], Expr]) -> list[Expr]:
    """Rebuild `outputs` bottom-up, replacing each rebuilt node with `rule(node)`."""
    rebuilt: dict[Expr, Expr] = {}
    for expr in sort_topologically(outputs):
        inputs = tuple([rebuilt[source] for source in expr.inputs])
        rebuilt[expr] = rule(intern_node(expr.op, inputs, expr.attrs, expr.shape, expr.dtype))
    return [rebuilt[output] for output in outputs]


def substitute_leaves(outputs: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    """Rebuild `outputs` with the `replacements` for leaves, which must have the same shape and dtype."""
    return rewrite_graph(outputs, lambda expr: expr if expr.inputs else replacements.get(expr, expr))


SerializedGraph = list[tuple[Op, tuple[int, ...], tuple[Any, ...], Shape, str]]


def serialize_graph(outputs: Iterable[Expr]) -> SerializedGraph:
    """Flatten the graph of `outputs` into a list whose entries refer to their inputs by index."""
    index_of = {expr: index for index, expr in enumerate(sort_topologically(outputs))}
    return [(e.op, tuple(index_of[i] for i in e.inputs), e.attrs, e.shape, e.dtype.name) for e in index_of]


def deserialize_graph(entries: SerializedGraph) -> Expr:
    """Rebuild the nodes in `entries`, from `serialize_graph`, and return the last."""
    nodes: list[Expr] = []
    for op, inputs, attrs, shape, dtype in entries:
        nodes.append(intern_node(op, tuple(nodes[i] for i in inputs), attrs, shape, np.dtype(dtype)))
    return nodes[-1]
