"""The nodes of a loop, and the analysis that separates its body from the rest of the graph.

A body is part of the same graph as its surroundings: it consists of the nodes that depend on the loop's
LOOP_INDEX. Passes that treat each node in isolation therefore need no knowledge of loops, and loop-invariant
nodes are outside the body by construction. Each result of a loop is a SCAN node of its own.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from thalweg.graph.expr import UINT32, ArrayOp, Expr, intern_node
from thalweg.graph.leaves import create_identity
from thalweg.graph.shapes import ROWS, RowsNeededError, ShapeError
from thalweg.graph.structure import stack
from thalweg.graph.traversal import sort_topologically

UNBOUND_INDEX_MESSAGE = "A value from the step function of scan is used outside it. Return it as an output."
FreeIndices = Mapping[Expr, frozenset[Expr]]


def _unroll_result(result: Expr) -> Expr:
    free_indices = find_free_indices([result])
    loop, value = Loop([result], free_indices), result.inputs[0]
    carries, outputs = {carry: carry.inputs[0] for carry in loop.updates}, {}
    for step in loop.steps:
        replacements = carries | {item: item.inputs[0][step] for item in loop.items}
        *updated, outputs[step] = loop.substitute([*loop.updates.values(), value], replacements, free_indices)
        carries = dict(zip(carries, updated, strict=True))
    return stack(outputs[step] for step in range(loop.length)) if is_stacked(result) else carries[value]


def _build_saved_result(shape: Any, attrs: Any, value: Expr, index: Expr, *state: Expr) -> Expr:
    updates = dict(zip(state[::2], state[1::2], strict=True))
    return build_result(value, index, updates, bool(attrs[1]), bool(attrs[2]))


# attrs: the number of steps, identity
LOOP_INDEX = ArrayOp("loop_index", None, build=lambda shape, attrs: create_loop_index(attrs[0]))
# inputs: a sequence, the index. It is the sequence's entry at the current step.
ITEM = ArrayOp("item", None, build=lambda shape, attrs, sequence, index: build_item(sequence, index))
# inputs: the initial value, the index. attrs: a number that distinguishes it from the loop's other carries
CARRY = ArrayOp("carry", None, build=lambda shape, attrs, x, index: build_carry(x, index, int(attrs[0])))
# inputs: a value in the body, the index, then each carry followed by its update.
# attrs: the number of steps, reverse, is_stacked. It is the stack of the value at every step or, if not
# is_stacked, the carry `value` after the last step.
SCAN = ArrayOp("scan", None, decompose=_unroll_result, build=_build_saved_result)


def create_loop_index(length: int) -> Expr:
    """Create the index of a new loop of `length` steps."""
    if length is ROWS:
        raise RowsNeededError("A loop over the row axis requires a fixed row count.")
    if length < 1:
        raise ShapeError(f"A loop needs at least one step, not {length}.")
    return intern_node(LOOP_INDEX, (), (int(length), create_identity()), (), UINT32)


def _get_length(index: Expr) -> int:
    if index.op is not LOOP_INDEX:
        raise ShapeError(f"Expected a loop index, not {index}.")
    return int(index.attrs[0])


def build_item(sequence: Expr, index: Expr) -> Expr:
    """Return the entry of `sequence` at the loop index `index`."""
    if sequence.shape[:1] != (_get_length(index),):
        raise ShapeError(f"Axis 0 of each sequence must have size {index.attrs[0]}; got {sequence.shape}.")
    return intern_node(ITEM, (sequence, index), (), sequence.shape[1:], sequence.dtype)


def build_carry(initial: Expr, index: Expr, number: int) -> Expr:
    """Return the current value of the carry `number` of the loop of `index`, which starts at `initial`."""
    return intern_node(CARRY, (initial, index), (number,), initial.shape, initial.dtype)


def build_result(
    value: Expr, index: Expr, updates: Mapping[Expr, Expr], reverse: bool, stacked: bool
) -> Expr:
    """Return `value` at every step if `stacked`, else the carry `value` after the last step. `updates` maps
    each carry of the loop of `index` to its next value."""
    length = _get_length(index)
    for carry, update in updates.items():
        if not is_loop_input(carry, index, CARRY) or (carry.shape, carry.dtype) != (
            update.shape,
            update.dtype,
        ):
            raise ShapeError(f"Cannot update {carry} with {update} in a loop.")
    if not stacked and value not in updates:
        raise ShapeError(f"{value} is not a carry of its loop.")
    inputs = (value, index, *[expr for pair in updates.items() for expr in pair])
    shape = (length, *value.shape) if stacked else value.shape
    return intern_node(SCAN, inputs, (length, reverse, stacked), shape, value.dtype)


def is_stacked(result: Expr) -> bool:
    return bool(result.attrs[2])


def is_loop_input(expr: Expr, index: Expr, *ops: ArrayOp) -> bool:
    """Return True if `expr` is an item or a carry (or one of `ops`, if provided) of the loop of `index`."""
    return expr.op in (ops or (ITEM, CARRY)) and expr.inputs[1] is index


def find_free_indices(outputs: Sequence[Expr]) -> FreeIndices:
    """Return, for each node of `outputs`, the indices of the loops whose bodies contain it."""
    free_indices: dict[Expr, frozenset[Expr]] = {}
    for expr in sort_topologically(outputs):
        indices = frozenset([expr] if expr.op is LOOP_INDEX else ())
        indices = indices.union(*map(free_indices.__getitem__, expr.inputs))
        free_indices[expr] = indices - {expr.inputs[1]} if expr.op is SCAN else indices
    return free_indices


def stack_over_steps(value: Expr) -> Expr | None:
    """Return `value`, stacked over the steps if it is in a loop's body. Return None if that is impossible
    before the loop is complete: it depends on a carry, or on nested loops."""
    free_indices = find_free_indices([value])
    if not free_indices[value]:
        return value
    index, *other_indices = free_indices[value]
    if other_indices or any(is_loop_input(expr, index, CARRY) for expr in free_indices):
        return None
    return build_result(value, index, {}, reverse=False, stacked=True)


class Loop:
    """The loop that computes the SCAN nodes `results`, without the carries that they do not need.

    The leaves of `body` are the `items`, the carries (the keys of `updates`) and the loop-invariant nodes in
    `captured`. `inputs` lists the nodes that must be computed before the loop.
    """

    def __init__(self, results: Sequence[Expr], free_indices: FreeIndices) -> None:
        self.results, self.values = results, [result.inputs[0] for result in results]
        _, index, *state = results[0].inputs
        self.index, self.length, self.reverse = index, *results[0].attrs[:2]
        updates = dict(zip(state[::2], state[1::2], strict=True))

        def is_invariant(expr: Expr) -> bool:
            return index not in free_indices[expr]

        required = sort_topologically(
            self.values, is_invariant, lambda expr: (updates[expr],) if expr in updates else expr.inputs
        )
        self.updates = {expr: updates[expr] for expr in required if expr in updates}
        self.body = Schedule(
            [*self.values, *self.updates.values()],
            lambda expr: is_invariant(expr) or expr in updates or is_loop_input(expr, index, ITEM),
            free_indices,
        )
        self.items = [expr for expr in self.body.order if is_loop_input(expr, index, ITEM)]
        self.captured = list(filter(is_invariant, self.body.order))
        self.inputs = (*self.captured, *[expr.inputs[0] for expr in (*self.updates, *self.items)])

    @property
    def steps(self) -> range:
        """The values of the index, in execution order."""
        return range(self.length)[:: -1 if self.reverse else 1]

    def find_dependents(self, sources: Collection[Expr]) -> set[Expr]:
        """Return the nodes of the body that depend, at any step, on the outer nodes in `sources`."""
        dependents = {expr for expr in self.captured if expr in sources}
        dependents |= {expr for expr in (*self.updates, *self.items) if expr.inputs[0] in sources}
        while True:
            self.body.add_dependents(dependents)
            carries = {carry for carry, update in self.updates.items() if update in dependents}
            if carries <= dependents:
                return dependents
            dependents |= carries

    def substitute(
        self, outputs: Sequence[Expr], replacements: Mapping[Expr, Expr], free_indices: FreeIndices
    ) -> list[Expr]:
        """Rebuild `outputs` with the `replacements` for nodes of the body."""
        rebuilt = dict(replacements)
        for expr in sort_topologically(outputs, lambda e: e in rebuilt or self.index not in free_indices[e]):
            if expr not in rebuilt and self.index in free_indices[expr]:
                inputs = tuple([rebuilt.get(source, source) for source in expr.inputs])
                rebuilt[expr] = intern_node(expr.op, inputs, expr.attrs, expr.shape, expr.dtype)
        return [rebuilt.get(output, output) for output in outputs]


class Schedule:
    """The nodes of `outputs` in topological `order`, without the bodies of loops. Nodes for which `is_leaf`
    returns True are not expanded.

    `loops` maps each SCAN node to its loop, which it shares with the other results of that loop. All of a
    loop's inputs precede its first result.
    """

    def __init__(
        self,
        outputs: Sequence[Expr],
        is_leaf: Callable[[Expr], bool] | None = None,
        free_indices: FreeIndices | None = None,
    ) -> None:
        self._is_leaf = is_leaf
        self.loops: dict[Expr, Loop] = {}
        self.order = sort_topologically(outputs, is_leaf)
        if not any(expr.op is SCAN for expr in self.order):
            return
        free_indices = free_indices or find_free_indices(outputs)

        def get_result_inputs(expr: Expr) -> Sequence[Expr]:
            if expr.op is SCAN:
                self.loops[expr] = Loop([expr], free_indices)
            return self.get_inputs(expr)

        # Results at different depths are kept apart, since one of them could depend on another.
        depths: dict[Expr, int] = {}
        groups: dict[Any, list[Expr]] = defaultdict(list)
        for expr in sort_topologically(outputs, is_leaf, get_result_inputs):
            depths[expr] = max(map(depths.__getitem__, self.get_inputs(expr)), default=0) + (
                expr in self.loops
            )
            if expr in self.loops:
                key = depths[expr], ROWS in expr.shape, expr.attrs[1], *map(id, expr.inputs[1:])
                groups[key].append(expr)
        for results in groups.values():
            self.loops |= dict.fromkeys(results, Loop(results, free_indices))
        self.order = sort_topologically(outputs, is_leaf, self.get_inputs)

    def get_inputs(self, expr: Expr) -> Sequence[Expr]:
        """Return the nodes of `order` that are needed to compute `expr`."""
        if expr in self.loops:
            return self.loops[expr].inputs
        return () if self._is_leaf and self._is_leaf(expr) else expr.inputs

    def add_dependents(self, nodes: set[Expr]) -> None:
        """Add to `nodes` the nodes of `order` that depend on them."""
        for expr in self.order:
            if not nodes.isdisjoint(self.get_inputs(expr)):
                nodes.add(expr)
