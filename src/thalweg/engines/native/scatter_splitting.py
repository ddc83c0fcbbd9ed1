"""A rewrite of sums of slice gradients, so that one loop computes them without intermediate arrays.

The gradient of `f(x[1:], x[:-1])` is a sum of arrays that are zero outside a slice. The slices' bounds split
the sum into blocks, in each of which a term is present throughout or absent. The sum becomes the
concatenation of those blocks, and each block evaluates cheap terms directly on slices of their operands.
"""

import math
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise

from thalweg.engines.native.lowering import MIN_LARGE_ELEMENTS, estimate_cost, is_large_array
from thalweg.graph import broadcast_to, concatenate, constant
from thalweg.graph.elementwise import Elementwise, add
from thalweg.graph.expr import Expr, intern_node
from thalweg.graph.indexing import INDEX, SLICE_SCATTER
from thalweg.graph.shapes import ROWS, broadcast_shapes
from thalweg.graph.traversal import find_reachable_nodes, sort_topologically

Block = tuple[range, ...]  # the indices along each axis

_MAX_BLOCKS, _MAX_TERMS = 9, 16
_MAX_INLINED_NODES, _MAX_INLINED_NODE_COST = 64, 8


def _get_selected_block(expr: Expr, shape: Sequence[int]) -> Block | None:
    """Return the block of `shape` that the selectors of `expr` cover, or None if one skips indices or
    removes an axis."""
    block = tuple(range(size) if part is None else part for part, size in zip(expr.attrs, shape, strict=True))
    return block if all(isinstance(part, range) and part and part.step == 1 for part in block) else None


def _get_scatter_block(expr: Expr) -> Block | None:
    return _get_selected_block(expr, expr.shape) if expr.op is SLICE_SCATTER else None


def _shift_block(block: Block, origin: Block, sign: int) -> Block:
    offsets = [sign * part.start for part in origin]
    return tuple(range(part.start + k, part.stop + k) for part, k in zip(block, offsets, strict=True))


def _select_block(expr: Expr, block: Block) -> Expr:
    selectors = tuple(
        None if len(part) == size else part for part, size in zip(block, expr.shape, strict=True)
    )
    if all(selector is None for selector in selectors):
        return expr
    return intern_node(INDEX, (expr,), selectors, tuple(map(len, block)), expr.dtype)


def _list_operand_blocks(expr: Expr, block: Block) -> list[tuple[Expr, Block]]:
    """Return the operands from which `block` of `expr` is recomputed, or none if it is read from memory."""
    if expr.size < MIN_LARGE_ELEMENTS // 2:
        return []
    if expr.op is INDEX and ROWS not in expr.inputs[0].shape:
        selected = _get_selected_block(expr, expr.inputs[0].shape)
        return [] if selected is None else [(expr.inputs[0], _shift_block(block, selected, 1))]
    if not isinstance(expr.op, Elementwise) or estimate_cost(expr) > _MAX_INLINED_NODE_COST:
        return []
    return [
        (x, tuple(range(1) if n == 1 else block[axis] for axis, n in enumerate(x.shape, -x.ndim)))
        for x in expr.inputs
    ]


def _compute_block(expr: Expr, block: Block) -> Expr:
    """Return `block` of `expr`, recomputed from its operands unless that takes too many nodes."""
    values: dict[tuple[Expr, Block], Expr] = {}
    pending = [(expr, block)]
    while pending:
        if len(values) + len(pending) > _MAX_INLINED_NODES:
            return _select_block(expr, block)
        node, _ = key = pending[-1]
        operand_keys = _list_operand_blocks(*key)
        if missing_keys := [operand_key for operand_key in operand_keys if operand_key not in values]:
            pending.append(missing_keys[0])
            continue
        operands = tuple(values[operand_key] for operand_key in operand_keys)
        if not operands:
            values[key] = _select_block(*key)
        elif node.op is INDEX:
            values[key] = operands[0]
        else:
            shape = broadcast_shapes(*[operand.shape for operand in operands])
            values[key] = intern_node(node.op, operands, node.attrs, shape, node.dtype)
        pending.pop()
    return values[expr, block]


def _sum_terms(terms: Sequence[Expr], block: Block) -> Expr:
    """Return `block` of the sum of `terms`. No bound of a term's slice lies inside it."""
    addends = []
    for term in terms:
        selected = _get_scatter_block(term)
        if selected is None:
            addends.append(_compute_block(term, block))
        elif all(part.start in indices for part, indices in zip(block, selected, strict=True)):
            addends.append(_compute_block(term.inputs[0], _shift_block(block, selected, -1)))
    shape, dtype = tuple(map(len, block)), terms[0].dtype
    if not addends:
        return broadcast_to(constant(0, dtype), shape)
    return reduce(lambda a, b: intern_node(add, (a, b), (), shape, dtype), addends)


def _concatenate_blocks(terms: Sequence[Expr], bounds: Sequence[Sequence[int]], prefix: Block = ()) -> Expr:
    """Return the sum of `terms` for the indices `prefix` of the first axes, split at `bounds` on the rest."""
    axis = len(prefix)
    if axis == len(bounds):
        return _sum_terms(terms, prefix)
    parts = [_concatenate_blocks(terms, bounds, (*prefix, range(*pair))) for pair in pairwise(bounds[axis])]
    return concatenate(parts, axis)


def _is_sum(expr: Expr) -> bool:
    return expr.op is add and all(source.shape == expr.shape for source in expr.inputs)


def _split_sum(total: Expr) -> Expr:
    terms = [total]
    while any(map(_is_sum, terms)):
        terms = [part for term in terms for part in (term.inputs if _is_sum(term) else [term])]
        if len(terms) > _MAX_TERMS:
            return total
    blocks = [block for block in map(_get_scatter_block, terms) if block]
    bounds = [
        sorted({0, size, *[bound for block in blocks for bound in (block[axis].start, block[axis].stop)]})
        for axis, size in enumerate(total.shape)
    ]
    if not blocks or math.prod(len(axis_bounds) - 1 for axis_bounds in bounds) > _MAX_BLOCKS:
        return total
    return _concatenate_blocks(terms, bounds)


def split_scatter_sums(outputs: list[Expr]) -> list[Expr]:
    """Return the lowered `outputs`, with each large sum of slice scatters split into blocks."""
    nodes = find_reachable_nodes(outputs)
    if not any(expr.op is SLICE_SCATTER and is_large_array(expr) for expr in nodes):
        return outputs
    # A partial sum is not split: only the complete sum has all the bounds.
    complete_sums = {*outputs, *[source for expr in nodes if not _is_sum(expr) for source in expr.inputs]}
    rebuilt: dict[Expr, Expr] = {}
    for expr in sort_topologically(outputs):
        inputs = tuple(rebuilt[source] for source in expr.inputs)
        node = intern_node(expr.op, inputs, expr.attrs, expr.shape, expr.dtype) if inputs else expr
        rebuilt[expr] = _split_sum(node) if expr in complete_sums and is_large_array(expr) else node
    return [rebuilt[output] for output in outputs]
