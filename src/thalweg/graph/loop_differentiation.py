"""The pullback of a loop: a second loop in the opposite direction (backpropagation through time)."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce

from thalweg.graph.contraction import CONTRACT, contract, contract_stacks, find_unused_label
from thalweg.graph.elementwise import CAST, Elementwise, add
from thalweg.graph.expr import Expr, intern_node
from thalweg.graph.functions import Unary
from thalweg.graph.indexing import SCATTER_ADD, SLICE_SCATTER, scatter_add
from thalweg.graph.loops import (
    ITEM,
    Loop,
    Schedule,
    build_carry,
    build_item,
    build_result,
    create_loop_index,
    find_free_indices,
    is_loop_input,
    is_stacked,
)
from thalweg.graph.reductions import MATMUL, SUM
from thalweg.graph.structure import BROADCAST, RESHAPE, TRANSPOSE, transpose, zeros_like
from thalweg.graph.traversal import sort_topologically
from thalweg.graph.windows import WINDOWS

Contributions = list[tuple[Expr, Expr]]  # pairs of a node and a term of its cotangent
Backpropagate = Callable[[Schedule, Contributions, Collection[Expr]], dict[Expr, Expr]]


def _read_forward_values(loop: Loop, outputs: Sequence[Expr], index: Expr) -> list[Expr]:
    """Return `outputs` for the backward loop of `index`, which reads the values of the body of `loop` from
    stacks that `loop` saves."""
    free_indices = find_free_indices(outputs)
    body = set(loop.body.order).difference(loop.captured)

    def is_saved(expr: Expr) -> bool:
        # Views, and arithmetic on one saved value, are cheaper to recompute.
        is_arithmetic = isinstance(expr.op, Elementwise) and not isinstance(expr.op, Unary)
        is_cheap = is_arithmetic or expr.op in (BROADCAST, RESHAPE, TRANSPOSE, WINDOWS)
        return expr in body and not (is_cheap and len(body.intersection(expr.inputs)) == 1)

    all_updates = loop.results[0].inputs[2:]  # so that the stacks are results of the same loop
    updates = dict(zip(all_updates[::2], all_updates[1::2], strict=True))
    replacements = {}
    for expr in sort_topologically(outputs, lambda e: is_saved(e) or loop.index not in free_indices[e]):
        if is_loop_input(expr, loop.index, ITEM):
            replacements[expr] = build_item(expr.inputs[0], index)
        elif is_saved(expr):
            replacements[expr] = build_item(
                build_result(expr, loop.index, updates, loop.reverse, True), index
            )
    return loop.substitute(outputs, replacements, free_indices)


class _BackwardLoop:
    """Builds the results of the loop of `index` and `updates`."""

    def __init__(self, index: Expr, updates: Mapping[Expr, Expr], reverse: bool) -> None:
        self.index, self.updates, self.reverse = index, updates, reverse

    def build_final_carry(self, carry: Expr) -> Expr:
        return build_result(carry, self.index, self.updates, self.reverse, stacked=False)

    def stack_steps(self, value: Expr) -> Expr:
        if is_loop_input(value, self.index, ITEM):
            return value.inputs[0]
        if value.op is TRANSPOSE:
            return transpose(self.stack_steps(value.inputs[0]), [0, *[axis + 1 for axis in value.attrs]])
        if value.op in (RESHAPE, WINDOWS):
            source = self.stack_steps(value.inputs[0])
            return intern_node(value.op, (source,), value.attrs, (len(source), *value.shape), value.dtype)
        return build_result(value, self.index, self.updates, self.reverse, stacked=True)

    def sum_steps(self, value: Expr) -> Expr:
        """Return the sum of `value` over the steps. A reduction in `value` is merged with that sum, after the
        loop: one large product is faster than one per step, and the loop then has no reduction over rows."""
        terms, pending = [], [value]
        while pending:
            term = pending.pop()
            if term.op is add and all(source.shape == term.shape for source in term.inputs):
                pending += term.inputs
            else:
                terms.append(self._sum_term(term))
        return reduce(add, terms)

    def _sum_term(self, term: Expr) -> Expr:
        op, attrs = term.op, term.attrs
        if op in (RESHAPE, TRANSPOSE, SLICE_SCATTER, CAST):
            return intern_node(op, (self.sum_steps(term.inputs[0]),), attrs, term.shape, term.dtype)
        if op not in (MATMUL, CONTRACT, SUM, SCATTER_ADD):
            return self.stack_steps(term).sum(0)
        stacks = list(map(self.stack_steps, term.inputs))
        if op is SUM:
            return stacks[0].sum([0, *[axis + 1 for axis in attrs[0]]]).reshape(term.shape)
        if op is CONTRACT:
            label = find_unused_label(term)
            return contract(stacks[0], label + attrs[0], stacks[1], label + attrs[1], attrs[2])
        if op is MATMUL:
            a, b = (x.reshape(len(x), *[1] * (term.ndim + 1 - x.ndim), *x.shape[1:]) for x in stacks)
            return contract_stacks(a, b, term.shape)
        (values, indices), axis = stacks, attrs[0]
        values = transpose(values, [*range(1, axis + 1), 0, *range(axis + 1, values.ndim)])
        return scatter_add(values, indices, axis, term.shape)


def differentiate_loop(
    loop: Loop, cotangent_of: Mapping[Expr, Expr], active: Collection[Expr], backpropagate: Backpropagate
) -> Contributions:
    """Return the contributions of the cotangents of `loop`'s results to those of its inputs in `active`.

    `backpropagate(schedule, seeds, active)` returns the cotangents of the nodes of a body.
    """
    results = [result for result in loop.results if result in cotangent_of]
    if not results:
        return []
    loop = Loop(results, find_free_indices(results))
    index, body_active = create_loop_index(loop.length), loop.find_dependents(active)
    final = {result.inputs[0]: cotangent_of[result] for result in results if not is_stacked(result)}
    adjoints = {
        carry: build_carry(final.get(carry, zeros_like(carry)), index, number)
        for number, carry in enumerate(loop.updates)
        if carry in body_active
    }
    seeds = [(loop.updates[carry], adjoint) for carry, adjoint in adjoints.items()]
    seeds += [(y.inputs[0], build_item(cotangent_of[y], index)) for y in results if is_stacked(y)]
    body_cotangents = backpropagate(loop.body, seeds, body_active)

    leaves = [x for x in (*loop.items, *loop.captured) if x in body_cotangents and x in body_active]
    leaves += adjoints
    values = _read_forward_values(loop, [body_cotangents.get(x, zeros_like(x)) for x in leaves], index)
    value_of = dict(zip(leaves, values, strict=True))
    updates = {adjoint: value_of.pop(carry) for carry, adjoint in adjoints.items()}
    backward = _BackwardLoop(index, updates, not loop.reverse)
    return [(carry.inputs[0], backward.build_final_carry(adjoint)) for carry, adjoint in adjoints.items()] + [
        (leaf.inputs[0], backward.stack_steps(value))
        if is_loop_input(leaf, loop.index)
        else (leaf, backward.sum_steps(value))
        for leaf, value in value_of.items()
    ]
