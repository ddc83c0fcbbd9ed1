"""Operator fusion: grouping nodes into loop nests, so that intermediate values stay in registers."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from thalweg.engines.native.lowering import estimate_cost
from thalweg.engines.native.operations import (
    COMBINE,
    COPY,
    PRODUCT_OPS,
    REDUCTION_OPS,
    WINDOW_STORE,
    get_base_node,
)
from thalweg.graph.elementwise import Elementwise
from thalweg.graph.expr import Expr
from thalweg.graph.indexing import TAKE
from thalweg.graph.leaves import ARANGE, ROW_COUNT
from thalweg.graph.shapes import Shape

# LLVM's compile time is superlinear in the length of a basic block.
MAX_FUSED_NODES = 128
# A matrix product duplicates its epilogue for every vector of a tile. A costlier epilogue gets its own loop,
# whose overhead is small relative to its arithmetic.
MAX_EPILOGUE_COST = 10


def is_pointwise(expr: Expr) -> bool:
    """Return True if each element of `expr` can be computed independently."""
    return isinstance(expr.op, Elementwise) or expr.op in (
        COPY,
        WINDOW_STORE,
        COMBINE,
        TAKE,
        ARANGE,
        ROW_COUNT,
    )


def is_aligned_reader(consumer: Expr) -> bool:
    """Return True if `consumer` reads each input only at the current loop index."""
    return isinstance(consumer.op, Elementwise) or consumer.op in (COPY, WINDOW_STORE, *REDUCTION_OPS)


@dataclass(eq=False)
class FusionGroup:
    shape: Shape  # the iteration space
    anchor_op: Expr | None = None  # the one node that is not pointwise
    pointwise_nodes: list[Expr] = field(default_factory=list)  # in topological order
    stored_nodes: list[Expr] = field(default_factory=list)  # read outside the group

    @property
    def is_reduction(self) -> bool:
        return self.anchor_op is not None and self.anchor_op.op in REDUCTION_OPS

    def can_fuse(self, expr: Expr) -> bool:
        if expr.shape != self.shape:
            return False
        cost = sum(map(estimate_cost, self.pointwise_nodes))
        if expr.op in PRODUCT_OPS:
            return self.anchor_op is None and cost <= MAX_EPILOGUE_COST
        if self.anchor_op is None or self.is_reduction:
            return is_pointwise(expr) and len(self.pointwise_nodes) < MAX_FUSED_NODES
        return (
            is_pointwise(expr)
            and self.anchor_op.op in PRODUCT_OPS
            and cost + estimate_cost(expr) <= MAX_EPILOGUE_COST
        )


def _find_epilogue_nodes(members: Sequence[Expr]) -> set[Expr]:
    """Return the nodes of `members` that are cheap enough to be in the epilogue of a matrix product."""
    # For each node: the index of the last non-pointwise node that it depends on, and the cost since then.
    dependency_of: dict[Expr, tuple[int, float]] = {}
    for index, expr in enumerate(members):
        if not is_pointwise(expr):
            dependency_of[expr] = index, 0 if expr.op in PRODUCT_OPS else math.inf
            continue
        anchor_index, cost = max(
            (dependency_of.get(get_base_node(x), (-1, math.inf)) for x in expr.inputs), default=(-1, math.inf)
        )
        dependency_of[expr] = (
            anchor_index,
            cost + estimate_cost(expr) if members[anchor_index].shape == expr.shape else math.inf,
        )
    return {expr for expr, (_, cost) in dependency_of.items() if cost <= MAX_EPILOGUE_COST}


def fuse_nodes(members: Sequence[Expr], live_out: Collection[Expr]) -> list[FusionGroup]:
    """Partition `members` into groups, in execution order. The nodes in `live_out` are stored to memory.

    In reverse topological order, each node joins the earliest group that reads it, if that group can fuse it.
    """
    groups: list[FusionGroup] = []  # in reverse execution order
    readers: dict[Expr, list[tuple[int, bool]]] = defaultdict(list)
    epilogue_nodes = _find_epilogue_nodes(members)
    for expr in reversed(members):
        index = max((reader for reader, _ in readers[expr]), default=-1)
        is_aligned = all(aligned for reader, aligned in readers[expr] if reader == index)
        is_stored = expr in live_out or any(reader != index for reader, _ in readers[expr])
        # A node that is stored anyway is cheapest in the epilogue, while the product is in registers.
        is_epilogue = index >= 0 and is_stored and expr in epilogue_nodes and groups[index].is_reduction
        if index < 0 or not is_aligned or is_epilogue or not groups[index].can_fuse(expr):
            index = len(groups)
            groups.append(FusionGroup(expr.inputs[0].shape if expr.op in REDUCTION_OPS else expr.shape))
        group = groups[index]
        if is_pointwise(expr):
            group.pointwise_nodes.insert(0, expr)
        else:
            group.anchor_op = expr
        if expr in live_out or any(reader != index for reader, _ in readers[expr]):
            group.stored_nodes.append(expr)
        for source in expr.inputs:
            base = get_base_node(source)
            readers[base].append((index, base is source and is_aligned_reader(expr)))
    return groups[::-1]
