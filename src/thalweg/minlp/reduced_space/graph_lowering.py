"""Lowering of expression graphs to neurons and layers.

Each node becomes a sparse affine map of the inputs and of the neurons created so far. Neurons with the same
depth and activation then form one layer, regardless of how the problem was written.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from thalweg import graph
from thalweg.graph import Expr, elementwise, leaves, reductions
from thalweg.graph.expr import ArrayOp, intern_node
from thalweg.graph.functions import Unary
from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.reduced_space.activations import (
    PRODUCT,
    RELU,
    SQUARE,
    UNIT_CLIP,
    ActivationRelaxation,
)
from thalweg.minlp.reduced_space.affine_map import AffineMap, build_selection_matrix, concatenate_maps
from thalweg.minlp.reduced_space.layer import NetworkLayer
from thalweg.minlp.reduced_space.univariate_relaxation import get_power_relaxation, get_record_relaxation
from thalweg.minlp.reduced_space.weights import WeightMatrix


class UnsupportedNetworkError(Exception):
    """The problem contains an operation or a value that no layer can represent."""


def _enumerate_elements(expr: Expr, start: int = 0) -> Any:
    """Return consecutive indices from `start`, in the shape of `expr`."""
    return np.arange(start, start + expr.size).reshape(expr.shape)


class _NeuronGroup(NamedTuple):
    """The neurons created for one node: their indices among the values, and one map per operand."""

    depth: int
    activation: ActivationRelaxation
    indices: Any
    operands: list[AffineMap]


class GraphLowering:
    """Lowers expressions of `instance` to affine maps and neurons. `check_deadline` is called at each
    node."""

    def __init__(self, instance: ProblemInstance, check_deadline: Callable[[], None]) -> None:
        self.check_deadline = check_deadline
        is_free = instance.lower < instance.upper
        self.columns = np.flatnonzero(is_free)
        input_count = len(self.columns)
        matrix = build_selection_matrix(
            self.columns, np.arange(input_count), instance.column_count, input_count
        )
        self.variables = AffineMap(matrix, np.where(is_free, 0.0, instance.lower))
        self.first_columns = instance.first_columns
        self.depths = np.zeros(input_count, dtype=int)
        self.neuron_groups: list[_NeuronGroup] = []
        self.values: dict[Expr, AffineMap] = {}
        self.rules: dict[Any, Callable[..., AffineMap]] = {
            elementwise.add: AffineMap.add,
            elementwise.subtract: lambda a, b: a.add(b, -1.0),
            elementwise.negative: lambda a: a.scale(-1.0),
            elementwise.multiply: self._lower_product,
            elementwise.divide: lambda a, b: self._lower_product(
                a, self._apply_activation(get_power_relaxation(-1.0), b)
            ),
            elementwise.maximum: self._lower_maximum,
            elementwise.minimum: self._lower_minimum,
            elementwise.CAST: lambda a: a,
            elementwise.where: self._lower_where,
            graph.power: self._lower_power,
            graph.relu: lambda a: self._apply_activation(RELU, a),
            graph.absolute: self._lower_absolute,
        }

    def lower_expression(self, output: Expr) -> AffineMap:
        """Return the elements of `output` as an affine map, creating the neurons that it needs."""
        for expr in graph.sort_topologically([output], stop=self.values.__contains__):
            if expr not in self.values:
                self.check_deadline()
                self.values[expr] = self._lower_node(expr, [self.values[source] for source in expr.inputs])
        return self.values[output]

    def _lower_node(self, expr: Expr, inputs: list[AffineMap]) -> AffineMap:
        op = expr.op
        if op is leaves.VARIABLE:
            return self.variables.select(_enumerate_elements(expr, self.first_columns[expr]))
        if op is leaves.CONSTANT:
            return AffineMap.from_constant(leaves.get_leaf_value(expr))
        if all(part.is_constant for part in inputs):
            operands = zip(inputs, expr.inputs, strict=True)
            constants = tuple(graph.constant(part.offset.reshape(s.shape), s.dtype) for part, s in operands)
            return AffineMap.from_constant(
                graph.evaluate_graph([intern_node(op, constants, expr.attrs, expr.shape, expr.dtype)])[0]
            )
        if op is elementwise.minimum and expr.inputs[0].op is elementwise.maximum:
            z, lower, upper = (
                self._broadcast_operand(source, expr) for source in (*expr.inputs[0].inputs, expr.inputs[1])
            )
            clip_width = upper.offset - lower.offset
            if lower.is_constant and upper.is_constant and ((clip_width > 0) & (clip_width < np.inf)).all():
                return (
                    self._apply_activation(UNIT_CLIP, z.add(lower, -1.0).scale(1 / clip_width))
                    .scale(clip_width)
                    .add(lower)
                )
        if op in self.rules:
            return self.rules[op](*(self._broadcast_operand(source, expr) for source in expr.inputs))
        if isinstance(op, Unary):
            if relaxation := get_record_relaxation(op):
                return self._apply_activation(relaxation, *inputs)
            if op.value:
                return self.lower_expression(op.value(*expr.inputs))
        if op is reductions.MATMUL:
            return self._lower_matmul(expr, *inputs)
        if op in (reductions.SUM, reductions.MAX, reductions.MIN):
            return self._lower_reduction(expr, inputs[0])
        if isinstance(op, ArrayOp) and op.is_layout and (op.name != "take" or inputs[1].is_constant):
            start_indices = np.cumsum([0, *(source.size for source in expr.inputs)])
            element_indices = list(map(_enumerate_elements, expr.inputs, start_indices))
            if op.name == "take":
                element_indices[1] = inputs[1].offset.astype(int).reshape(expr.inputs[1].shape)
            elements = concatenate_maps(inputs) if op.name == "concatenate" else inputs[0]
            return elements.select(op.forward(np, expr.shape, expr.attrs, *element_indices))
        raise UnsupportedNetworkError(op.name)

    def _broadcast_operand(self, source: Expr, consumer: Expr) -> AffineMap:
        return self.values[source].select(np.broadcast_to(_enumerate_elements(source), consumer.shape))

    def _apply_activation(self, activation: ActivationRelaxation, *operands: AffineMap) -> AffineMap:
        """Return `activation` of `operands`, with a new neuron for each element that is not constant."""
        variable_rows = np.flatnonzero(sum(np.diff(operand.matrix.indptr) for operand in operands))
        offset = activation.evaluate_arrays(*(operand.offset for operand in operands))
        offset[variable_rows] = 0.0
        indices = len(self.depths) + np.arange(len(variable_rows))
        if len(variable_rows):
            depth = 1 + max(int(self.depths[operand.matrix.indices].max(initial=0)) for operand in operands)
            self.neuron_groups.append(
                _NeuronGroup(
                    depth, activation, indices, [operand.select(variable_rows) for operand in operands]
                )
            )
            self.depths = np.concatenate([self.depths, np.full(len(variable_rows), depth)])
        return AffineMap(
            build_selection_matrix(variable_rows, indices, len(offset), len(self.depths)), offset
        )

    def _lower_absolute(self, z: AffineMap) -> AffineMap:
        """Use two ReLUs. With `2 * relu(z) - z`, interval arithmetic would not prove the bound 0."""
        return self._apply_activation(RELU, z).add(self._apply_activation(RELU, z.scale(-1.0)))

    def _lower_product(self, a: AffineMap, b: AffineMap) -> AffineMap:
        if a is b:
            return self._apply_activation(SQUARE, a)
        if a.is_constant or b.is_constant:
            return b.scale(a.offset) if a.is_constant else a.scale(b.offset)
        return self._apply_activation(PRODUCT, a, b)

    def _lower_power(self, base: AffineMap, exponent: AffineMap) -> AffineMap:
        if not exponent.is_constant:
            if not (base.is_constant and (base.offset > 0).all()):
                raise UnsupportedNetworkError("a variable exponent without a positive constant base")
            relaxation = get_record_relaxation(graph.exp)
            assert relaxation
            return self._apply_activation(relaxation, exponent.scale(np.log(base.offset)))
        parts, order = [], []
        for p in np.unique(exponent.offset).tolist():
            order.append(np.flatnonzero(exponent.offset == p))
            part = base.select(order[-1])
            if p != 1:
                part = (
                    self._apply_activation(get_power_relaxation(p), part)
                    if p
                    else AffineMap.from_constant(part.offset**0)
                )
            parts.append(part)
        return concatenate_maps(parts).select(np.argsort(np.concatenate(order)))

    def _lower_maximum(self, a: AffineMap, b: AffineMap) -> AffineMap:
        a, b = (b, a) if a.is_constant else (a, b)
        if b.is_constant:  # -inf means no lower bound, as in a clip of only some elements
            has_lower_bound = np.isfinite(b.offset)
            b = AffineMap.from_constant(np.where(has_lower_bound, b.offset, np.maximum(b.offset, 0)))
            return (
                self._apply_activation(RELU, a.add(b, -1.0).scale(has_lower_bound))
                .add(b)
                .add(a.scale(~has_lower_bound))
            )
        return self._apply_activation(RELU, a.add(b, -1.0)).add(b)

    def _lower_minimum(self, a: AffineMap, b: AffineMap) -> AffineMap:
        return self._lower_maximum(a.scale(-1.0), b.scale(-1.0)).scale(-1.0)

    def _lower_where(self, condition: AffineMap, a: AffineMap, b: AffineMap) -> AffineMap:
        if not condition.is_constant:
            raise UnsupportedNetworkError("where with a variable condition")
        size = len(a.offset)
        return concatenate_maps([a, b]).select(np.arange(size) + size * (condition.offset == 0))

    def _lower_matmul(self, expr: Expr, a: AffineMap, b: AffineMap) -> AffineMap:
        left, right = map(_enumerate_elements, expr.inputs)
        product_shape = (*expr.shape, left.shape[-1])
        left = np.broadcast_to(left[..., :, None, :], product_shape).reshape(expr.size, product_shape[-1])
        right = np.broadcast_to(np.swapaxes(right, -1, -2)[..., None, :, :], product_shape).reshape(
            left.shape
        )
        if a.is_constant or b.is_constant:
            return b.combine(right, a.offset[left]) if a.is_constant else a.combine(left, b.offset[right])
        products = self._lower_product(a.select(left), b.select(right))
        return products.combine(np.arange(left.size).reshape(left.shape), 1.0)

    def _lower_reduction(self, expr: Expr, source: AffineMap) -> AffineMap:
        axes = expr.attrs[0]
        term_count = math.prod(expr.inputs[0].shape[axis] for axis in axes)
        indices = np.moveaxis(_enumerate_elements(expr.inputs[0]), axes, range(-len(axes), 0)).reshape(
            expr.size, term_count
        )
        if expr.op is reductions.SUM:
            return source.combine(indices, 1.0)
        lower_extremum = self._lower_maximum if expr.op is reductions.MAX else self._lower_minimum
        while term_count > 1:  # pairwise reduction; the halves overlap if `term_count` is odd
            term_count = (term_count + 1) // 2
            source = lower_extremum(
                source.select(indices[:, :term_count]), source.select(indices[:, -term_count:])
            )
            indices = np.arange(expr.size * term_count).reshape(expr.size, term_count)
        return source.select(indices)

    def build_layers(self, outputs: AffineMap) -> tuple[list[NetworkLayer], csr_array, Any]:
        """Group the neurons that `outputs` depend on into layers.

        Return the layers, the matrix of `outputs` over their values, and a mask of the inputs that they read.
        """
        value_count, input_count = len(self.depths), len(self.columns)
        groups_by_layer: dict[tuple[int, ActivationRelaxation], list[_NeuronGroup]] = {}
        for group in sorted(self.neuron_groups, key=lambda group: group.depth):
            groups_by_layer.setdefault((group.depth, group.activation), []).append(group)
        is_needed, is_read = np.zeros(value_count, dtype=bool), np.zeros(value_count, dtype=bool)
        is_needed[outputs.matrix.indices] = True
        reversed_layers = []
        for (_, activation), groups in reversed(groups_by_layer.items()):
            indices = np.concatenate([group.indices for group in groups])
            # An unused neuron with a restricted domain still constrains its operands.
            is_used = is_needed[indices] | (activation.domain != ActivationRelaxation.domain)
            z = concatenate_maps(
                [
                    group.operands[operand_index]
                    for operand_index in range(activation.operand_count)
                    for group in groups
                ],
                value_count,
            )
            z = z.select(np.flatnonzero(np.tile(is_used, activation.operand_count)))
            is_needed[z.matrix.indices] = is_read[z.matrix.indices] = True
            if is_used.any():
                reversed_layers.append((activation, indices[is_used], z))
        order = np.concatenate(
            [np.arange(input_count), *(indices for _, indices, _ in reversed(reversed_layers))]
        )
        new_indices = np.zeros(value_count, dtype=np.int32)
        new_indices[order] = np.arange(len(order))

        def renumber_columns(affine: AffineMap) -> csr_array:
            matrix = affine.matrix
            if not (np.isfinite(matrix.data).all() and np.isfinite(affine.offset).all()):
                raise UnsupportedNetworkError("a non-finite weight or bias")
            return csr_array(
                (matrix.data, new_indices[matrix.indices], matrix.indptr), shape=(matrix.shape[0], len(order))
            )

        layers = [
            NetworkLayer(
                WeightMatrix(renumber_columns(z)),
                z.offset,
                activation,
                slice(new_indices[indices[0]], new_indices[indices[-1]] + 1),
            )
            for activation, indices, z in reversed(reversed_layers)
        ]
        return layers, renumber_columns(outputs), is_read[:input_count]
