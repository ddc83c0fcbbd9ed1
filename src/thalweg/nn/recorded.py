"""A network with custom layers, traced into plain data so that it can be saved without their code.

Loading rebuilds each step with its operation's public function, which checks the shapes. A file therefore
cannot describe a graph that a program could not build. The keys of a step and the operation names are part of
the model file format.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from thalweg import graph
from thalweg.graph import ROWS, Expr, elementwise, functions
from thalweg.graph.annotations import FINITE_OR_ZERO, SOFTMAX
from thalweg.graph.elementwise import Elementwise
from thalweg.graph.expr import ArrayOp
from thalweg.graph.indexing import get_slice_arguments
from thalweg.graph.leaves import CONSTANT, RUNTIME_PARAMETER, VARIABLE
from thalweg.graph.loops import LOOP_INDEX
from thalweg.graph.shapes import Shape
from thalweg.nn.initializers import zeros
from thalweg.nn.inputs import InputShape, create_input_variables, get_input_arrays
from thalweg.nn.layers import Layer, Net
from thalweg.nn.scope import IndexCheck, Scope, Weight
from thalweg.support.errors import InputError

Steps = Sequence[dict[str, Any]]
_LEAF_NAMES = {CONSTANT: "constant", RUNTIME_PARAMETER: "setting"}
_ELEMENTWISE_OPS = {
    op.name: op
    for module in (elementwise, functions)
    for op in vars(module).values()
    if isinstance(op, Elementwise)
}


def _is_storable(expr: Expr) -> bool:
    return isinstance(expr.op, ArrayOp) and expr.op.build is not None


def _serialize_attributes(expr: Expr) -> Any:
    if expr.op in _LEAF_NAMES:
        return graph.get_leaf_value(expr)
    if expr.op.name == "index":
        return [item if isinstance(item, int) else get_slice_arguments(item) for item in expr.attrs]
    if expr.op is LOOP_INDEX:
        return [expr.attrs[0]]
    if not _is_storable(expr) and expr.op.name not in {*_ELEMENTWISE_OPS, "arange", "row_count"}:
        unsupported = "an external variable" if expr.op is VARIABLE else f"the operation {expr.op.name!r}"
        raise InputError(
            f"The network uses {unsupported}, which a model file cannot store. Pickle the model instead."
        )
    return list(expr.attrs)


def _is_custom_elementwise(expr: Expr) -> bool:
    return isinstance(expr.op, Elementwise) and _ELEMENTWISE_OPS.get(expr.op.name) is not expr.op


def _expand_annotation(expr: Expr) -> Expr:
    """Replace an operation of `graph.annotations`, which format 1 lacks, with the steps that compute it."""
    op: Any = expr.op
    return op.value(*expr.inputs) if op in (FINITE_OR_ZERO, SOFTMAX) else expr


def _restore_annotation(expr: Expr) -> Expr:
    """Undo `_expand_annotation` for the loaded step `expr`, so that the solver can bound the network."""
    if expr.op is graph.where:
        annotated = FINITE_OR_ZERO(expr.inputs[1])
    elif expr.op is elementwise.divide and expr.shape and expr.inputs[0].op is graph.exp:
        shifted = expr.inputs[0].inputs[0]
        if shifted.op is not elementwise.subtract or shifted.inputs[0].shape != expr.shape:
            return expr
        annotated = graph.softmax(shifted.inputs[0])
    else:
        return expr
    return annotated if _expand_annotation(annotated) is expr else expr


def _serialize_shape(shape: Shape) -> list[int | None]:
    return [None if size is ROWS else size for size in shape]


def _deserialize_shape(sizes: Sequence[int | None], row_count: int) -> Shape:
    return tuple(row_count if size is None else size for size in sizes)


def _serialize_steps(
    arguments: Sequence[Expr], outputs: Sequence[Expr], dtype: Any
) -> tuple[Steps, list[int]]:
    """Return the steps that compute `outputs` from `arguments`, and the index of each output."""
    outputs = graph.rewrite_graph(graph.decompose_graph(outputs, keep=_is_storable), _expand_annotation)
    if any(map(_is_custom_elementwise, graph.sort_topologically(outputs))):
        outputs = graph.expand_composites(outputs, keep=_is_storable)
    indices = {expr: index for index, expr in enumerate(graph.sort_topologically([*arguments, *outputs]))}
    steps = [
        {
            "op": _LEAF_NAMES.get(expr.op, expr.op.name),
            "inputs": [indices[operand] for operand in expr.inputs],
            "attrs": _serialize_attributes(expr),
            "shape": _serialize_shape(expr.shape),
            "dtype": None if expr.dtype == dtype else expr.dtype.name,
        }
        for expr in list(indices)[len(arguments) :]
    ]
    return steps, [indices[output] for output in outputs]


def _build_steps(steps: Steps, arguments: Sequence[Expr], row_count: int, default_dtype: Any) -> list[Expr]:
    """Return `arguments`, followed by the result of each of `steps`."""
    values = list(arguments)
    for step in steps:
        op, attrs, inputs = step["op"], step["attrs"], [values[index] for index in step["inputs"]]
        shape = _deserialize_shape(step["shape"], row_count)
        dtype = np.dtype(step["dtype"] or default_dtype)
        if op == "constant":
            value = graph.constant(attrs, dtype)
        elif op == "setting":
            value = graph.runtime_parameter(attrs, dtype)
        elif op == "arange":
            value = graph.arange(shape[0], dtype)
        elif op == "row_count":
            value = graph.as_expr(row_count, dtype)
        elif op == "cast":
            value = inputs[0].astype(dtype)
        elif op in _ELEMENTWISE_OPS:
            value = _restore_annotation(_ELEMENTWISE_OPS[op](*inputs))
        else:
            record: Any = graph.OPS[op]
            value = record.build(shape, attrs, *inputs)
        if value.shape != shape or dtype.name not in ("float32", "float64", "uint32"):
            raise InputError(f"The saved network's {op} must have the shape {shape}, not {value.shape}.")
        values.append(value)
    return values


class _TrainingTracer(Scope):
    """A scope in training mode whose random numbers are variables, which it lists in `random_variables`."""

    def __init__(self, dtype: Any, weight_expressions: Sequence[Expr]) -> None:
        super().__init__(dtype, graph.variable("key", (), np.uint32), weight_expressions)
        self.random_variables: list[Expr] = []

    def sample_uniform(self, shape: Shape) -> Expr:
        self.random_variables.append(graph.variable("uniform", shape, self.dtype))
        return self.random_variables[-1]


def _trace_training(net: Net, x: Any, weights: Sequence[Expr], dtype: Any) -> dict[str, Any]:
    """Return the value of `Recorded.training` for `net`, applied to the variables `x` and `weights`."""
    scope = _TrainingTracer(dtype, weights)
    outputs = [scope.apply(net, x), *scope.state_updates.values()]
    arguments = [*get_input_arrays(x), *weights, *scope.random_variables]
    steps, (output_index, *update_indices) = _serialize_steps(arguments, outputs, dtype)
    return {
        "random_shapes": [_serialize_shape(variable.shape) for variable in scope.random_variables],
        "steps": steps,
        "output": output_index,
        "state_updates": [list(pair) for pair in zip(scope.state_updates, update_indices, strict=True)],
    }


def _get_weight_kind(weight: Weight) -> str:
    return "state" if not weight.is_trainable else "regularized" if weight.is_regularized else "unregularized"


def _request_weight(scope: Scope, shape: Shape, kind: str) -> Expr:
    if kind == "state":
        return scope.state(shape, zeros)
    return scope.weight(shape, zeros, None if kind == "default" else kind == "regularized")


@dataclass(frozen=True, eq=False)
class Recorded(Layer):
    """A traced network. Values are indexed in this order: the inputs, the weights, each step's result.

    Several inputs are sorted by name. In a step's shape, None stands for the row axis. Format 1 has only
    the first three fields.

    weight_kinds: "regularized", "unregularized" or "state", for each weight.
    index_checks: for each `Embedding`, the index of its input value, its count and its name.
    training: the graph in training mode. Its random numbers follow the weights among the values, and its
        "state_updates" pair an index into the weights with that of the new value.
    """

    weight_shapes: Sequence[Shape]
    steps: Steps
    output_index: int
    weight_kinds: Sequence[str] | None = None
    index_checks: Sequence[Sequence[Any]] = ()
    training: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"Recorded({len(self.steps)} steps)"

    @classmethod
    def trace(cls, net: Net, input_shape: InputShape, weight_shapes: Sequence[Shape], dtype: Any) -> Self:
        """Record the graphs of `net`, for rows of `input_shape` and weights of `weight_shapes`."""
        x = create_input_variables(input_shape, dtype)
        weights = [graph.variable("weight", shape, dtype) for shape in weight_shapes]
        scope, arguments = Scope(dtype, weight_expressions=weights), [*get_input_arrays(x), *weights]
        y = scope.apply(net, x)
        checks = [check for check in scope.index_checks if check.find_inputs(get_input_arrays(x))]
        outputs = [y, *[check.indices for check in checks]]
        steps, (output_index, *check_indices) = _serialize_steps(arguments, outputs, dtype)
        return cls(
            list(weight_shapes),
            steps,
            output_index,
            list(map(_get_weight_kind, scope.weights)),
            [
                [index, check.index_count, check.layer_name]
                for index, check in zip(check_indices, checks, strict=True)
            ],
            _trace_training(net, x, weights, dtype),
        )

    def forward(self, x: Any, scope: Scope) -> Expr:
        inputs = get_input_arrays(x)
        row_count, kinds = inputs[0].shape[0], self.weight_kinds or ["default"] * len(self.weight_shapes)
        weights = [
            _request_weight(scope, shape, kind) for shape, kind in zip(self.weight_shapes, kinds, strict=True)
        ]
        values = _build_steps(self.steps, [*inputs, *weights], row_count, scope.dtype)
        scope.index_checks += [IndexCheck(values[index], *details) for index, *details in self.index_checks]
        if not scope.training or self.training is None:
            return values[int(self.output_index)]
        draws = [
            scope.sample_uniform(_deserialize_shape(sizes, row_count))
            for sizes in self.training["random_shapes"]
        ]
        values = _build_steps(self.training["steps"], [*inputs, *weights, *draws], row_count, scope.dtype)
        for weight_index, value_index in self.training["state_updates"]:
            scope.update_state(weights[weight_index], values[value_index])
        return values[int(self.training["output"])]
