"""Translation of a graph to ONNX nodes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.graph import ROWS, Expr
from thalweg.graph.expr import FLOAT32, FLOAT64
from thalweg.graph.indexing import get_slice_arguments
from thalweg.graph.leaves import CONSTANT, RUNTIME_PARAMETER
from thalweg.graph.loops import SCAN, Loop, Schedule, is_stacked
from thalweg.support.errors import InputError, require_extra

with require_extra("onnx"):
    from onnx import helper, numpy_helper

_DIRECT_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "power": "Pow",
    "maximum": "Max",
    "minimum": "Min",
    "absolute": "Abs",
    "floor": "Floor",
    "sqrt": "Sqrt",
    "exp": "Exp",
    "log": "Log",
    "sin": "Sin",
    "cos": "Cos",
    "tanh": "Tanh",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "matmul": "MatMul",
}
_FLOAT32_ONLY = {"asin": "Asin", "acos": "Acos", "atan": "Atan", "erfc": "Erf"}  # in onnxruntime
_COMPARISONS = {"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal", "not_equal": "Equal"}
_REDUCTIONS = {"sum": "ReduceSum", "max": "ReduceMax", "min": "ReduceMin"}
# onnxruntime runs these only in float32.
_WINDOW_OPERATORS = {"convolve": "Conv", "max_pool": "MaxPool", "average_pool": "AveragePool"}
_MAX_INDEX = np.iinfo(np.int64).max


def get_element_type(dtype: Any) -> int:
    """Return the ONNX element type for the NumPy `dtype`."""
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _has_operator(expr: Expr) -> bool:
    """Return True if `expr`, which has a decomposition, is better exported as one ONNX operator."""
    return expr.op is SCAN or (expr.op.name in _WINDOW_OPERATORS and expr.dtype == FLOAT32)


class OnnxGraphBuilder:
    """Collects the nodes and constants of an ONNX graph. Each method returns the name of its result."""

    def __init__(self, prefix: str) -> None:
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self._prefix = prefix

    def add_node(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        """Add a node of `operator` on `inputs`. `output` overrides the generated name of its result."""
        output = output or f"{self._prefix}{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def add_constant(self, value: Any, dtype: Any = np.int64) -> str:
        """Add an initializer that holds `value` as `dtype`."""
        name = f"{self._prefix}constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.array(value, dtype), name))
        return name

    def add_cast(self, name: str, dtype: Any) -> str:
        """Add a cast of the tensor `name` to `dtype`."""
        return self.add_node("Cast", name, to=get_element_type(dtype))

    def add_graph(self, output: Expr, x: Expr, name: str) -> str:
        """Add the nodes that compute `output` from the variable `x`, whose value is the tensor `name`."""
        row_count = self.add_node("Shape", name, end=1)
        (output,) = graph.decompose_graph([output], keep=_has_operator)
        self._add_schedule(Schedule([output]), names := {x: name}, row_count)
        return names[output]

    def _add_schedule(self, schedule: Schedule, names: dict[Expr, str], row_count: str) -> None:
        for expr in schedule.order:
            if expr in names:
                continue
            value = getattr(expr.op, "value", None)
            if expr in schedule.loops:
                self._add_loop(schedule.loops[expr], names, row_count)
            elif value is not None and expr.op.name not in _DIRECT_OPERATORS:
                body = value(*expr.inputs)
                self._add_schedule(Schedule([body], set(expr.inputs).__contains__), names, row_count)
                names[expr] = names[body]
            else:
                names[expr] = self._add_primitive(expr, [names[source] for source in expr.inputs], row_count)

    def _add_loop(self, loop: Loop, names: dict[Expr, str], row_count: str) -> None:
        """Add a Scan node, and enter the results of `loop` in `names`."""
        prefix = f"{self._prefix}Scan_{len(self.nodes)}_"
        body, leaves = OnnxGraphBuilder(prefix), [*loop.updates, *loop.items]
        inputs = [names[leaf.inputs[0]] for leaf in leaves]
        if not loop.items:  # Scan takes its length from a sequence
            leaves.append(graph.variable("step"))
            inputs.append(self.add_constant(np.zeros(loop.length), FLOAT64))
        body_names = {expr: names[expr] for expr in loop.captured}
        body_names |= {leaf: f"{prefix}input_{index}" for index, leaf in enumerate(leaves)}
        body._add_schedule(loop.body, body_names, row_count)
        stacks = list(filter(is_stacked, loop.results))
        values = [*loop.updates.values(), *[stack.inputs[0] for stack in stacks]]

        def describe_tensor(name: str, expr: Expr) -> Any:
            shape = [None if size is ROWS else size for size in expr.shape]
            return helper.make_tensor_value_info(name, get_element_type(expr.dtype), shape)

        body_outputs = [describe_tensor(body.add_node("Identity", body_names[y]), y) for y in values]
        body_inputs = [describe_tensor(body_names[leaf], leaf) for leaf in leaves]
        outputs = {expr: f"{prefix}output_{index}" for index, expr in enumerate([*loop.updates, *stacks])}
        sequence_count = len(leaves) - len(loop.updates)
        directions = {"scan_input_directions": sequence_count, "scan_output_directions": len(stacks)}
        attributes: dict[str, Any] = {key: [1] * n for key, n in directions.items() if n and loop.reverse}
        attributes["body"] = helper.make_graph(body.nodes, prefix, body_inputs, body_outputs, body.constants)
        self.nodes.append(
            helper.make_node(
                "Scan", inputs, [*outputs.values()], num_scan_inputs=sequence_count, **attributes
            )
        )
        names |= {y: outputs[y if is_stacked(y) else y.inputs[0]] for y in loop.results}

    def _add_window_operator(self, expr: Expr, inputs: Sequence[str]) -> str:
        """Add a convolution or a pooling. ONNX has the channels before the spatial axes."""
        (window, stride, padding), spatial_axes = expr.attrs, range(1, expr.ndim - 1)
        orders = [0, expr.ndim - 1, *spatial_axes], [expr.ndim - 1, expr.ndim - 2, *range(expr.ndim - 2)]
        result = self.add_node(
            _WINDOW_OPERATORS[expr.op.name],
            *[
                self.add_node("Transpose", name, perm=order)
                for name, order in zip(inputs, orders, strict=False)
            ],
            kernel_shape=window,
            strides=stride,
            pads=[pair[side] for side in (0, 1) for pair in padding],
        )
        return self.add_node("Transpose", result, perm=[0, *range(2, expr.ndim), 1])

    def _add_shape(self, expr: Expr, row_count: str) -> str:
        sizes = [row_count if size is ROWS else self.add_constant([size]) for size in expr.shape]
        return self.add_node("Concat", *sizes, axis=0) if sizes else self.add_constant([])

    def _add_primitive(self, expr: Expr, inputs: Sequence[str], row_count: str) -> str:
        op, dtype = expr.op.name, expr.dtype
        if expr.op is CONSTANT or expr.op is RUNTIME_PARAMETER:
            return self.add_constant(graph.get_leaf_value(expr), dtype)
        if op in _DIRECT_OPERATORS:
            return self.add_node(_DIRECT_OPERATORS[op], *inputs)
        if op in _COMPARISONS:
            comparison = self.add_node(_COMPARISONS[op], *inputs)
            return self.add_cast(self.add_node("Not", comparison) if op == "not_equal" else comparison, dtype)
        if op in _FLOAT32_ONLY:
            result = self.add_cast(self.add_node(_FLOAT32_ONLY[op], self.add_cast(inputs[0], FLOAT32)), dtype)
            return self.add_node("Sub", self.add_constant(1, dtype), result) if op == "erfc" else result
        if op in ("expm1", "log1p"):  # ONNX has neither; float64 preserves their accuracy near 0
            x, one = self.add_cast(inputs[0], FLOAT64), self.add_constant(1, FLOAT64)
            result = (
                self.add_node("Sub", self.add_node("Exp", x), one)
                if op == "expm1"
                else self.add_node("Log", self.add_node("Add", x, one))
            )
            return self.add_cast(result, dtype)
        if op == "where":
            return self.add_node("Where", self.add_cast(inputs[0], bool), *inputs[1:])
        if op == "cast":
            return self.add_cast(inputs[0], dtype)
        return self._add_array_operation(expr, inputs, row_count)

    def _add_array_operation(self, expr: Expr, inputs: Sequence[str], row_count: str) -> str:
        op, attrs = expr.op.name, expr.attrs
        if op in _REDUCTIONS:
            keepdims = int(expr.ndim == expr.inputs[0].ndim)
            return self.add_node(_REDUCTIONS[op], inputs[0], self.add_constant(attrs[0]), keepdims=keepdims)
        if op in _WINDOW_OPERATORS:
            return self._add_window_operator(expr, inputs)
        if op in ("reshape", "broadcast"):
            return self.add_node(
                "Reshape" if op == "reshape" else "Expand", inputs[0], self._add_shape(expr, row_count)
            )
        if op == "transpose":
            return self.add_node("Transpose", inputs[0], perm=attrs)
        if op == "concatenate":
            return self.add_node("Concat", *inputs, axis=attrs[0])
        if op == "take":
            max_index = self.add_constant(expr.inputs[0].shape[attrs[0]] - 1)
            return self.add_node(
                "Gather",
                inputs[0],
                self.add_node("Min", self.add_cast(inputs[1], np.int64), max_index),
                axis=attrs[0],
            )
        if op == "index":
            return self.add_node(
                "Reshape",
                self._add_slice(inputs[0], dict(enumerate(attrs))),
                self._add_shape(expr, row_count),
            )
        if op == "arange" and expr.shape[0] is not ROWS:
            return self.add_constant(np.arange(expr.shape[0]), expr.dtype)
        raise InputError(f"The model uses the operation {op!r}, which cannot be exported to ONNX.")

    def _add_slice(self, name: str, indices: Mapping[int, int | range | None]) -> str:
        slices = {
            axis: slice(*get_slice_arguments(range(i, i + 1) if isinstance(i, int) else i))
            for axis, i in indices.items()
        }
        bounds = [
            (
                axis_slice.start or 0,
                (_MAX_INDEX if (axis_slice.step or 1) > 0 else -_MAX_INDEX)
                if axis_slice.stop is None
                else axis_slice.stop,
                axis,
                axis_slice.step or 1,
            )
            for axis, axis_slice in slices.items()
        ]
        return self.add_node("Slice", name, *map(self.add_constant, zip(*bounds, strict=True)))
