"""Lowering of smooth array expressions to a tape, a whole array at a time.

A local solve needs none of the shared terms and simplifications that relaxations need. Without them, each
array is one sparse matrix over the tape's columns, and the cost per element is that of NumPy.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array, vstack

from thalweg import graph
from thalweg.codegen.numba_kernel.unary_functions import UNARY_OPS
from thalweg.graph import Expr, elementwise, leaves, reductions
from thalweg.graph.expr import ArrayOp
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.tolerances import FEASIBILITY_TOLERANCE, INF
from thalweg.minlp.expressions.size_limits import check_coefficient_count, check_term_count
from thalweg.minlp.expressions.tape import Tape, assemble_tape
from thalweg.minlp.expressions.terms import PRODUCT, SUM, UNIVARIATE, VARIABLE
from thalweg.minlp.expressions.univariate import POWER, UnivariateFunction
from thalweg.support.types import Floats, Ints

_MIN_MEAN_NODE_SIZE = 50  # below this, the scalar lowering is faster
_MAX_COLUMNS_PER_ELEMENT = 4  # a quotient needs two sums, a reciprocal and a product
_MAX_ELEMENTS = 5_000_000


class _UnsupportedGraphError(Exception):
    """The graph needs the scalar lowering."""


class _Affine(NamedTuple):
    """The elements of an array in C order, as `matrix` @ columns + `offset`."""

    matrix: csr_array
    offset: Floats

    def select_elements(self, indices: Ints) -> "_Affine":
        return _Affine(self.matrix[indices], self.offset[indices])

    def scale_elements(self, factors: Floats | float) -> "_Affine":
        matrix = self.matrix.copy()
        matrix.data *= np.repeat(np.broadcast_to(factors, self.offset.shape), np.diff(matrix.indptr))
        return _Affine(matrix, factors * self.offset)

    def add_elements(self, other: "_Affine") -> "_Affine":
        return _Affine(self.matrix + other.matrix, self.offset + other.offset)


def lower_arrays(instance: ProblemInstance, deadline: Deadline) -> Tape | None:
    """Return the tape of `instance` as a continuous minimisation, or None if its graph is unsuitable."""
    outputs = [instance.objective, *(body for _, body in instance.nonlinear_blocks)]
    if len(outputs) * _MIN_MEAN_NODE_SIZE > instance.column_count + instance.row_count:
        return None
    order = graph.sort_topologically(outputs)
    element_count = sum(node.size for node in order)
    if not _MIN_MEAN_NODE_SIZE * len(order) <= element_count <= _MAX_ELEMENTS:
        return None
    lowering = _ArrayLowering(instance, instance.column_count + _MAX_COLUMNS_PER_ELEMENT * element_count)
    values: dict[Expr, _Affine] = {}
    try:
        for node in deadline.check_each(order):
            values[node] = lowering.lower_node(node, [values[operand] for operand in node.inputs])
        return lowering.build_tape([values[output] for output in outputs])
    except _UnsupportedGraphError:
        return None


def _stack_arrays(arrays: list[_Affine]) -> _Affine:
    return _Affine(vstack([a.matrix for a in arrays], "csr"), np.concatenate([a.offset for a in arrays]))


def _enumerate_elements(shape: Any, start: int = 0) -> Ints:
    return np.arange(start, start + np.prod(shape, dtype=int)).reshape(shape)


class _ArrayLowering:
    """Collects the columns and the sums of the tape of `instance`, which has at most `capacity` columns."""

    def __init__(self, instance: ProblemInstance, capacity: int) -> None:
        self._instance, self._capacity = instance, capacity
        self._definitions = [np.tile([VARIABLE, -1, -1], (instance.column_count, 1))]
        self._column_count, self._row_count = instance.column_count, instance.row_count
        self._sums: list[_Affine] = []
        self._function_indices: dict[UnivariateFunction, int] = {}

    def lower_node(self, node: Expr, inputs: list[_Affine]) -> _Affine:
        """Return the value of `node`, given those of its `inputs`."""
        op = node.op
        if op is leaves.VARIABLE:
            return self._select_columns(self._instance.first_columns[node] + np.arange(node.size))
        if not any(operand.matrix.nnz for operand in inputs):
            pairs = zip(inputs, node.inputs, strict=True)
            constants = tuple(graph.constant(a.offset.reshape(x.shape), x.dtype) for a, x in pairs)
            constant_node = graph.expr.intern_node(op, constants, node.attrs, node.shape, node.dtype)
            return self._make_constant(graph.evaluate_graph([constant_node])[0])
        if isinstance(op, elementwise.Elementwise):
            operands = [
                value
                if operand.shape == node.shape
                else value.select_elements(
                    np.broadcast_to(_enumerate_elements(operand.shape), node.shape).ravel()
                )
                for value, operand in zip(inputs, node.inputs, strict=True)
            ]
            return self._lower_elementwise(op, *operands)
        if op is reductions.SUM:
            axes = node.attrs[0]
            sources = np.moveaxis(_enumerate_elements(node.inputs[0].shape), axes, range(-len(axes), 0))
            offsets = np.arange(node.size + 1) * (sources.size // node.size)
            summation = csr_array(
                (np.ones(sources.size), sources.ravel(), offsets), (node.size, sources.size)
            )
            return _Affine(summation @ inputs[0].matrix, summation @ inputs[0].offset)
        if isinstance(op, ArrayOp) and op.is_layout:
            return self._lower_layout(node, op, inputs)
        raise _UnsupportedGraphError

    def _lower_layout(self, node: Expr, op: ArrayOp, inputs: list[_Affine]) -> _Affine:
        """Apply `op` to the indices of the elements of `inputs`, and select those elements."""
        starts = np.cumsum([0, *(operand.size for operand in node.inputs)]).tolist()
        arguments = [
            _enumerate_elements(x.shape, start) for x, start in zip(node.inputs, starts, strict=False)
        ]
        if op.name == "take":
            if inputs[1].matrix.nnz:
                raise _UnsupportedGraphError
            arguments[1], inputs = inputs[1].offset.astype(int).reshape(node.inputs[1].shape), inputs[:1]
        indices = np.ravel(op.forward(np, node.shape, node.attrs, *arguments))
        check_coefficient_count(indices.size * max(a.matrix.nnz / max(len(a.offset), 1) for a in inputs))
        return (inputs[0] if len(inputs) == 1 else _stack_arrays(inputs)).select_elements(indices)

    def _lower_elementwise(
        self, op: Any, left: _Affine, right: _Affine | None = None, *_: _Affine
    ) -> _Affine:
        if op is elementwise.negative:
            return left.scale_elements(-1.0)
        if op is graph.sqrt:
            return self._apply_function(UnivariateFunction(POWER, 0.5), left)
        if op in UNARY_OPS:
            return self._apply_function(UnivariateFunction(UNARY_OPS.index(op)), left)
        if right is None:
            raise _UnsupportedGraphError
        if op is elementwise.add or op is elementwise.subtract:
            return left.add_elements(right if op is elementwise.add else right.scale_elements(-1.0))
        if op is elementwise.multiply:
            return self._multiply(left, right)
        if op is elementwise.divide and not right.matrix.nnz:
            return left.scale_elements(1.0 / right.offset)
        if op is elementwise.divide:
            return self._multiply(left, self._apply_function(UnivariateFunction(POWER, -1.0), right))
        if op is graph.power and not right.matrix.nnz:
            exponents = np.unique(right.offset).tolist()
            if len(exponents) == 1 and exponents[0] not in (0.0, 1.0):
                return self._apply_function(UnivariateFunction(POWER, exponents[0]), left)
        raise _UnsupportedGraphError

    def _multiply(self, left: _Affine, right: _Affine) -> _Affine:
        for first, second in (left, right), (right, left):
            if not first.matrix.nnz:
                return second.scale_elements(first.offset)
        left_columns = self._define_columns(left)
        right_columns = self._define_columns(right, excluded_columns=left_columns)
        return self._select_columns(self._add_terms(PRODUCT, left_columns, right_columns))

    def _apply_function(self, function: UnivariateFunction, argument: _Affine) -> _Affine:
        index = self._function_indices.setdefault(function, len(self._function_indices))
        return self._select_columns(self._add_terms(UNIVARIATE, self._define_columns(argument), index))

    def _define_columns(self, array: _Affine, excluded_columns: Ints | int = -1) -> Ints:
        """Return a column that equals each element of `array`, and differs from its `excluded_columns`."""
        matrix = array.matrix
        first_entries = np.minimum(matrix.indptr[:-1], matrix.nnz - 1)
        columns: Ints = matrix.indices[first_entries].astype(np.int64)
        is_column = (np.diff(matrix.indptr) == 1) & (matrix.data[first_entries] == 1) & (array.offset == 0)
        elements = np.flatnonzero(~is_column | (columns == excluded_columns))
        columns[elements] = self._add_terms(SUM, self._row_count + np.arange(len(elements)), -1)
        self._row_count += len(elements)
        sums = array.select_elements(elements).add_elements(self._select_columns(columns[elements], -1.0))
        sums.matrix.sort_indices()  # a sum's own column must be the last entry of its row
        self._sums.append(sums)
        return columns

    def _add_terms(self, kind: int, lefts: Ints, rights: Ints | int) -> Ints:
        self._definitions.append(np.column_stack(np.broadcast_arrays(kind, lefts, rights)))
        self._column_count += len(lefts)
        check_term_count(self._column_count)
        return np.arange(self._column_count - len(lefts), self._column_count)

    def _select_columns(self, columns: Ints, coefficient: float = 1.0) -> _Affine:
        count = len(columns)
        entries = np.full(count, coefficient), columns, np.arange(count + 1)
        return _Affine(csr_array(entries, (count, self._capacity)), np.zeros(count))

    def _make_constant(self, values: Any) -> _Affine:
        return _Affine(csr_array((np.size(values), self._capacity)), np.ravel(values).astype(float))

    def _widen_matrix(self, matrix: csr_array) -> _Affine:
        shape = matrix.shape[0], self._capacity
        return _Affine(csr_array((matrix.data, matrix.indices, matrix.indptr), shape), np.zeros(shape[0]))

    def build_tape(self, outputs: list[_Affine]) -> Tape:
        """Return the tape. `outputs` holds the values of the objective and of the nonlinear blocks."""
        instance, (objective, *bodies) = self._instance, outputs
        sources, source_count = np.zeros(instance.row_count, np.int64), 1
        for first_row, body in instance.nonlinear_blocks:
            sources[first_row : first_row + body.size] = source_count + np.arange(body.size)
            source_count += body.size
        constraints = _stack_arrays([self._make_constant(0.0), *bodies]).select_elements(sources)
        objective = objective.add_elements(self._widen_matrix(csr_array(instance.cost[None])))
        matrix, constants = _stack_arrays(
            [
                constraints.add_elements(self._widen_matrix(instance.linear)),
                *self._sums,
                objective.scale_elements(-1.0 if instance.maximize else 1.0),
            ]
        )
        if not (np.isfinite(matrix.data).all() and np.isfinite(constants).all()):
            raise _UnsupportedGraphError
        zeros = np.zeros(self._row_count - instance.row_count)
        return assemble_tape(
            definitions=np.concatenate(self._definitions),
            is_integer=np.zeros(self._column_count, np.int64),
            functions=list(self._function_indices),
            constraint_count=instance.row_count,
            entries=(
                np.repeat(np.arange(len(constants)), np.diff(matrix.indptr)),
                matrix.indices.astype(np.int64),
                matrix.data,
            ),
            sides=np.array([np.r_[instance.row_lower, zeros, -INF], np.r_[instance.row_upper, zeros, INF]]),
            constants=constants,
            row_allowance=np.zeros(len(constants)),
            feasibility_tolerance=FEASIBILITY_TOLERANCE,
            width=instance.upper - instance.lower,
            allows_poles=False,
        )
