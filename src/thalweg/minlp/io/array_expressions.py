"""The expressions of a large continuous .nl file, as a few array operations instead of many scalar ones.

A discretised model repeats a few formulas thousands of times, and every pass over a scalar graph costs more
than the local solve. Here NumPy parses the prefix notation, and all nodes with the same height and operator
become one array node. Anything unusual, an error included, is left to the scalar reader.
"""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from thalweg import graph
from thalweg.graph import Expr
from thalweg.minlp.core.instance import NonlinearRowBlock, ProblemInstance
from thalweg.minlp.io.header import NlHeader
from thalweg.minlp.io.operators import OPCODES, OPERATORS, SUM_OPCODE
from thalweg.support.types import Floats, Ints

MIN_COLUMN_COUNT = 1000
_MAX_HEIGHT = 40
_MIN_MEAN_GROUP_SIZE = 100  # an array node costs about as much as this many scalar ones

_COMMENT = re.compile(rb"#[^\n]*")
_SECTION = re.compile(rb"\n(C\d+|O0 [01])[ \t\r]*((?:\n[onv0-9][^\n]*)+)")
_KEYS_TO_SPACES = bytes.maketrans(b"onv", b"   ")
_CONSTANT, _VARIABLE, _POWER_OPCODE = -1, -2, 5
_SMOOTH_OPCODES = (0, 1, 2, 3, _POWER_OPCODE, 16, *range(37, 47), 49, 51, 53, SUM_OPCODE)
# The builders in OPERATORS accept only scalars.
_ARRAY_BUILDERS: dict[int, Any] = {code: op for op, code in OPCODES.items()} | {42: graph.log10}
_ARITY_BY_OPCODE = np.array([OPERATORS[code].arity if code in _SMOOTH_OPCODES else 0 for code in range(55)])


class ArrayExpressions(NamedTuple):
    """`bodies` holds the nonlinear parts of the first constraints, in terms of the vector `variable`."""

    remaining_data: bytes
    """The file without its constraint expressions, and with an objective expression of zero."""
    constraint_count: int
    """The number of constraint sections removed, which are those of the first rows."""
    variable: Expr
    bodies: Expr | None
    objective: Expr

    def add_to_instance(self, instance: ProblemInstance) -> ProblemInstance:
        """Return `instance`, which was read from `remaining_data`, with these expressions."""
        return replace(
            instance,
            first_columns={self.variable: 0},
            objective=self.objective,
            nonlinear_blocks=[] if self.bodies is None else [NonlinearRowBlock(0, self.bodies)],
        )


class _Forest(NamedTuple):
    """Node i has the operands `operands[offsets[i] : offsets[i + 1]]`."""

    opcodes: Ints
    numbers: Floats
    """The value of a constant, or the column of a variable."""
    offsets: Ints
    operands: Ints
    roots: Ints


def extract_array_expressions(data: bytes, header: NlHeader) -> ArrayExpressions | None:
    """Return the expressions of the file content `data`, or None if it does not suit array operations."""
    if (
        header.is_binary
        or header.column_count < MIN_COLUMN_COUNT
        or header.integer_mask.any()
        or header.defined_variable_count
        or header.objective_count > 1
    ):
        return None
    parts = _SECTION.split(_COMMENT.sub(b"", data[header.byte_count - 1 :]))
    labels, texts = parts[1::3], parts[2::3]
    objective_labels = [label for label in labels if label.startswith(b"O")]
    rows = np.array(
        [-1 if label.startswith(b"O") else min(int(label[1:]), len(data)) for label in labels], int
    )
    order, constraint_count = np.argsort(rows), len(labels) - len(objective_labels)
    remaining_sections = b"".join(parts[::3])
    if (
        not labels
        or constraint_count > header.row_count
        or not np.array_equal(rows[order], np.arange(-len(objective_labels), constraint_count))
        or re.search(rb"\n[CO]", remaining_sections)
        or (forest := _parse_forest(texts, header.column_count)) is None
    ):
        return None
    variable = graph.variable("#columns", (header.column_count,))
    if (builder := _build_groups(forest, variable)) is None:
        return None
    objective_roots, row_roots = np.split(forest.roots[order], [len(objective_labels)])
    is_zero = (forest.opcodes[row_roots] == _CONSTANT) & (forest.numbers[row_roots] == 0)
    row_roots = row_roots[: np.flatnonzero(~is_zero).max(initial=-1) + 1]
    objective_section = b"".join(b"%s\nn0\n" % label for label in objective_labels)
    return ArrayExpressions(
        data[: header.byte_count] + objective_section + remaining_sections,
        constraint_count,
        variable,
        builder.gather_nodes(row_roots) if len(row_roots) else None,
        builder.gather_nodes(objective_roots).reshape(()) if objective_labels else graph.constant(0.0),
    )


def _parse_forest(texts: list[bytes], column_count: int) -> _Forest | None:
    """Parse `texts`, each one expression with a line break before every token. Return None on failure."""
    text = b"".join(texts)
    characters = np.frombuffer(text, np.uint8)
    line_offsets = np.flatnonzero(characters == ord("\n"))
    keys = characters[line_offsets + 1]
    try:
        numbers = np.array(text.translate(_KEYS_TO_SPACES).split(), float)
    except ValueError:
        return None
    if len(numbers) != len(keys) or not np.isfinite(numbers).all():
        return None
    is_operator, is_variable, is_count = keys == ord("o"), keys == ord("v"), keys <= ord("9")
    limits = np.select([is_operator, is_variable], [len(_ARITY_BY_OPCODE), column_count], len(keys))
    if not ((keys == ord("n")) | ((numbers >= 0) & (numbers < limits) & (numbers % 1 == 0))).all():
        return None
    opcodes = np.where(is_operator, numbers, np.where(is_variable, _VARIABLE, _CONSTANT)).astype(np.int64)
    arities = np.where(is_operator, _ARITY_BY_OPCODE[opcodes], 0)
    is_sum = opcodes == SUM_OPCODE
    if not np.array_equal(np.flatnonzero(is_sum) + 1, np.flatnonzero(is_count)):
        return None
    arities[is_sum] = numbers[is_count]
    if (arities[is_operator] < 1).any():
        return None
    opcodes, numbers, arities = opcodes[~is_count], numbers[~is_count], arities[~is_count]
    # Think of a stack of open operand slots, which starts with one for each text. Each token fills the top
    # slot and pushes its own, so at each depth the pushes and the fills alternate.
    root_count = len(texts)
    offsets = np.r_[0, root_count + np.r_[0, arities.cumsum()]]
    if offsets[-1] != len(opcodes):
        return None
    depths = offsets[1:-1] - np.arange(len(opcodes))
    slot_counts = np.r_[root_count, arities]
    slot_depths = np.repeat(np.r_[1, depths] + offsets[1:] - 1, slot_counts) - np.arange(len(opcodes))
    slots = np.empty(len(opcodes), np.int64)
    slots[np.argsort(slot_depths, kind="stable")] = np.argsort(depths, kind="stable")
    text_offsets = np.cumsum([0, *map(len, texts[:-1])])
    if depths.min() < 1 or not np.array_equal(line_offsets[~is_count][slots[:root_count]], text_offsets):
        return None
    return _Forest(opcodes, numbers, offsets[1:], slots, slots[:root_count])


class _GroupBuilder:
    """Holds one vector for each group of nodes of `forest`. The first group is `variable` itself."""

    def __init__(self, forest: _Forest, variable: Expr) -> None:
        self._forest, self._vectors = forest, [variable]
        is_variable = forest.opcodes == _VARIABLE
        self._groups = np.where(is_variable, 0, _CONSTANT)
        self._indices = np.where(is_variable, forest.numbers, 0).astype(np.int64)

    def add_group(self, nodes: Ints) -> None:
        """Build `nodes`, which share their operator, arity and constant exponent, after their operands."""
        forest = self._forest
        opcode, arity = int(forest.opcodes[nodes[0]]), forest.offsets[nodes[0] + 1] - forest.offsets[nodes[0]]
        operands = forest.operands[forest.offsets[nodes] + np.arange(arity)[:, None]]
        if opcode == SUM_OPCODE:
            vector = self.gather_nodes(operands.ravel()).reshape(operands.shape).sum(0)
        else:
            arguments: list[Any] = [self.gather_nodes(operand) for operand in operands]
            if opcode == _POWER_OPCODE and forest.opcodes[operands[1, 0]] == _CONSTANT:
                arguments[1] = float(forest.numbers[operands[1, 0]])
            vector = _ARRAY_BUILDERS[opcode](*arguments)
        self._groups[nodes], self._indices[nodes] = len(self._vectors), np.arange(len(nodes))
        self._vectors.append(vector)

    def gather_nodes(self, nodes: Ints) -> Expr:
        """Return the values of `nodes` as a vector."""
        order = np.argsort(self._groups[nodes], kind="stable")
        groups, starts = np.unique(self._groups[nodes[order]], return_index=True)
        parts = []
        for group, members in zip(groups.tolist(), np.split(nodes[order], starts[1:]), strict=True):
            if group == _CONSTANT:
                parts.append(graph.constant(self._forest.numbers[members]))
            else:
                parts.append(_take_elements(self._vectors[group], self._indices[members]))
        return parts[0] if len(parts) == 1 else _take_elements(graph.concatenate(parts), np.argsort(order))


def _take_elements(vector: Expr, indices: Ints) -> Expr:
    return vector if np.array_equal(indices, np.arange(vector.size)) else graph.take(vector, indices, 0)


def _build_groups(forest: _Forest, variable: Expr) -> _GroupBuilder | None:
    """Build all nodes of `forest`. Return None if it is too deep or too irregular."""
    nodes = np.flatnonzero(forest.opcodes >= 0)
    if not len(nodes):
        return None
    starts, heights = forest.offsets[nodes], np.zeros(len(forest.opcodes), np.int64)
    for _ in range(_MAX_HEIGHT):
        node_heights = 1 + np.maximum.reduceat(heights[forest.operands], starts)
        if np.array_equal(node_heights, heights[nodes]):
            break
        heights[nodes] = node_heights
    else:
        return None
    # Constant operands stay apart from the others, so that a scaled variable remains visibly linear.
    is_constant, ends = forest.opcodes[forest.operands] == _CONSTANT, forest.offsets[nodes + 1]
    opcodes, last_operands = forest.opcodes[nodes], forest.operands[ends - 1]
    exponents = np.where((opcodes == _POWER_OPCODE) & is_constant[ends - 1], forest.numbers[last_operands], 0)
    exponent_ids = np.unique(exponents, return_inverse=True)[1]
    fields = node_heights, opcodes, ends - starts, is_constant[starts], is_constant[ends - 1], exponent_ids
    keys = np.ravel_multi_index(fields, [int(field.max()) + 1 for field in fields])
    order = np.argsort(keys, kind="stable")
    groups = np.split(nodes[order], np.flatnonzero(np.diff(keys[order])) + 1)
    if len(groups) * _MIN_MEAN_GROUP_SIZE > len(forest.opcodes):
        return None
    builder = _GroupBuilder(forest, variable)
    for group in groups:
        builder.add_group(group)
    return builder
