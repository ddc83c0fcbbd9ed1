"""The supported ONNX operators as graph expressions, following the specification of each opset."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from thalweg import graph
from thalweg.graph import Expr, elementwise, functions
from thalweg.graph.leaves import CONSTANT
from thalweg.support.errors import require_extra
from thalweg.surrogate.converters import network_operators
from thalweg.surrogate.converters.onnx_convolution import CONVOLUTION_OPERATORS
from thalweg.surrogate.converters.onnx_ml_operators import ML_DOMAIN, ML_OPERATORS

with require_extra("onnx"):
    import onnx

FLOAT_TYPES = (onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
SINGLE_AXIS_SOFTMAX_OPSET = 13
"""Before this opset, Softmax and LogSoftmax normalise jointly over `axis` and all later axes."""

_NUMPY_BROADCASTING_OPSET = 7
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_IGNORED_ATTRIBUTES = {
    *("consumed_inputs", "broadcast", "momentum", "seed", "stash_type", "saturate", "round_mode"),
}
"""Attributes that do not affect a supported operator's value in inference mode and in float64."""


def _convert_gemm(
    a: Any, b: Any, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int
) -> Expr:
    product = graph.matmul(a.T if transA else a, b.T if transB else b)
    product = product if alpha == 1 else alpha * product
    return product if c is None else product + beta * c


def _is_softplus_of(value: Any, x: Any, scaled_x: Expr) -> bool:
    """Return True if `scaled_x` is `beta * x` and `value` is `softplus(scaled_x) / beta`, for some beta."""
    softplus = graph.softplus(scaled_x)
    if scaled_x is x:
        return value is softplus
    if scaled_x.op is not elementwise.multiply or value.op is not elementwise.divide:
        return False
    numerator, beta = value.inputs
    factors = [factor for factor in scaled_x.inputs if factor is not x]
    if numerator is not softplus or len(factors) != 1 or not (beta.op is factors[0].op is CONSTANT):
        return False
    return np.array_equal(*graph.evaluate_graph([beta, factors[0]]))


def _convert_where(condition: Any, if_true: Any, if_false: Any) -> Expr:
    """PyTorch exports softplus with a switch to its asymptote, which is dropped."""
    if isinstance(condition, Expr) and condition.op is elementwise.less and isinstance(if_false, Expr):
        threshold, z = condition.inputs
        is_asymptotic = threshold.op is CONSTANT and np.all(
            graph.evaluate_graph([threshold])[0] >= network_operators.MIN_SOFTPLUS_THRESHOLD
        )
        if is_asymptotic and _is_softplus_of(if_false, if_true, z):
            return if_false
    raise ValueError("it is supported only as part of PyTorch's softplus")


def _convert_clip(x: Expr, min: Any = None, max: Any = None) -> Expr:
    """The float32 extremes denote absent bounds. As constants they would cancel `x` in the solver."""
    has_lower = min is not None and np.any(min > -_FLOAT32_MAX)
    has_upper = max is not None and np.any(max < _FLOAT32_MAX)
    return graph.clip(x, min if has_lower else None, max if has_upper else None)


def _convert_hard_sigmoid(x: Expr, *, alpha: float, beta: float) -> Expr:
    """With these attributes, rounded to float32, it is the gate of an exported Hardswish."""
    is_standard = (np.float32(alpha), beta) == (np.float32(1 / 6), 0.5)
    return functions.hardsigmoid(x) if is_standard else graph.clip(alpha * x + beta, 0, 1)


def _convert_batch_norm(
    x: Expr, *parameters: Any, epsilon: float, spatial: int = 1, is_test: int = 1, training_mode: int = 0
) -> Expr:
    """With `spatial=0` the parameters have one value for each element of a row, which their shape shows."""
    if training_mode or not is_test:
        raise ValueError("it is in training mode. Export the network in inference mode")
    return network_operators.apply_batch_norm(x, *parameters, epsilon=epsilon)


def _convert_dropout(x: Expr, ratio: Any = None, training_mode: Any = None, *, is_test: int = 1) -> Expr:
    if (training_mode or not is_test) and (ratio is None or ratio != 0):
        raise ValueError("it is in training mode, so it is random. Export the network in inference mode")
    return x


def _convert_flatten(x: Expr, *, axis: int) -> Expr:
    return x.reshape(math.prod(x.shape[:axis]), -1)


def _convert_reshape(x: Expr, shape: Any, *, allowzero: int = 0) -> Expr:
    return x.reshape([int(size) or (0 if allowzero else x.shape[axis]) for axis, size in enumerate(shape)])


def _parse_axes(axes: Any) -> tuple[int, ...] | None:
    return None if axes is None else tuple(map(int, np.ravel(axes)))


def _convert_reduction(
    reduction: Callable[..., Expr], x: Expr, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0
) -> Expr:
    """Absent and empty `axes` both mean all axes, or none with `noop_with_empty_axes`."""
    reduced_axes = _parse_axes(axes) or None
    return x if reduced_axes is None and noop_with_empty_axes else reduction(x, reduced_axes, bool(keepdims))


def _convert_cast(x: Expr, *, to: int) -> Expr:
    if to not in FLOAT_TYPES:
        raise ValueError("it casts to a type other than float or double")
    return x


def _convert_slice(x: Expr, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Expr:
    key = [slice(None)] * x.ndim
    for index, axis in enumerate(range(len(starts)) if axes is None else axes):
        # ONNX clamps a start before the first element to it, even for a negative step. Python does not.
        start = max(int(starts[index]), -x.shape[axis])
        key[axis] = slice(start, int(ends[index]), 1 if steps is None else int(steps[index]))
    return x[tuple(key)]


OPERATORS: dict[str, Callable[..., Any]] = {
    "Gemm": _convert_gemm,
    "MatMul": graph.matmul,
    "Add": elementwise.add,
    "Sub": elementwise.subtract,
    "Mul": network_operators.multiply_operands,
    "Div": elementwise.divide,
    "Pow": graph.power,
    "Neg": elementwise.negative,
    "Reciprocal": lambda x: 1 / x,
    "Sum": lambda *operands: reduce(elementwise.add, operands),
    "Max": lambda *operands: reduce(graph.maximum, operands),
    "Min": lambda *operands: reduce(graph.minimum, operands),
    "Clip": _convert_clip,
    "Relu": graph.relu,
    "Tanh": graph.tanh,
    "Sigmoid": graph.sigmoid,
    "Softplus": graph.softplus,
    "Exp": graph.exp,
    "Log": graph.log,
    "Sqrt": graph.sqrt,
    "Sin": graph.sin,
    "Cos": graph.cos,
    "Abs": graph.absolute,
    "Erf": lambda x: 1 - graph.erfc(x),
    "LeakyRelu": lambda x, *, alpha: graph.leaky_relu(x, alpha),
    "PRelu": lambda x, slope: graph.leaky_relu(x, slope),
    "Elu": network_operators.apply_elu,
    "Selu": lambda x, *, alpha, gamma: gamma * network_operators.apply_elu(x, alpha),
    "Celu": network_operators.apply_celu,
    "Gelu": lambda x, *, approximate: network_operators.apply_gelu(x, approximate.decode()),
    "Mish": functions.mish,
    "HardSwish": functions.hardswish,
    "HardSigmoid": _convert_hard_sigmoid,
    "Softsign": lambda x: x / (1 + abs(x)),
    "Softmax": lambda x, *, axis: graph.softmax(x, axis),
    "LogSoftmax": network_operators.apply_log_softmax,
    "BatchNormalization": _convert_batch_norm,
    "LayerNormalization": network_operators.apply_layer_norm,
    "ReduceSum": partial(_convert_reduction, graph.sum),
    "ReduceMean": partial(_convert_reduction, graph.mean),
    "ReduceMax": partial(_convert_reduction, graph.max),
    "ReduceMin": partial(_convert_reduction, graph.min),
    "ReduceProd": partial(_convert_reduction, network_operators.multiply_along_axes),
    "Greater": lambda a, b: elementwise.less(b, a),
    "Where": _convert_where,
    "Identity": lambda x: x,
    "Dropout": _convert_dropout,
    "Cast": _convert_cast,
    "Shape": lambda x, *, start=0, end=None: np.array(x.shape[start:end], np.int64),
    "Flatten": _convert_flatten,
    "Reshape": _convert_reshape,
    "Squeeze": lambda x, axes=None: x.reshape(np.empty(x.shape).squeeze(_parse_axes(axes)).shape),
    "Unsqueeze": lambda x, axes: x.reshape(np.expand_dims(np.empty(x.shape), _parse_axes(axes) or ()).shape),
    "Transpose": lambda x, *, perm=None: graph.transpose(x, perm),
    "Concat": lambda *operands, axis=1: graph.concatenate(operands, axis),
    "Gather": lambda x, indices, *, axis: graph.take(x, indices, axis),
    "Slice": _convert_slice,
    **CONVOLUTION_OPERATORS,
}
"""Each function takes a node's inputs by position, then its attributes by name."""


def read_attributes(node: Any, opset: int) -> dict[str, Any]:
    """Return the attributes of `node` by name, with the defaults of its operator's schema in `opset`."""
    definitions = onnx.defs.get_schema(
        node.op_type, opset, ML_DOMAIN if node.domain == ML_DOMAIN else ""
    ).attributes
    attributes = {
        name: entry.default_value for name, entry in definitions.items() if entry.default_value.type
    }
    for attribute in node.attribute:
        if attribute.name not in definitions:
            raise ValueError(f"opset {opset} defines no attribute {attribute.name!r} for it")
        attributes[attribute.name] = attribute
    return {
        name: onnx.helper.get_attribute_value(attribute)
        for name, attribute in attributes.items()
        if name not in _IGNORED_ATTRIBUTES
    }


def convert_node(node: Any, operands: Sequence[Any], opset: int) -> Any:
    """Return the first output of `node`, or a list of its outputs, as defined in `opset` of its domain.

    Its operator is in `OPERATORS` or `ML_OPERATORS`. Each of `operands` is an expression, an array, or None
    for an omitted input.
    """
    convert, x = (ML_OPERATORS if node.domain == ML_DOMAIN else OPERATORS)[node.op_type], operands[0]
    attributes: Mapping[str, Any] = read_attributes(node, opset)
    if node.op_type in ("Softmax", "LogSoftmax") and opset < SINGLE_AXIS_SOFTMAX_OPSET:
        return convert(_convert_flatten(x, **attributes), axis=1).reshape(x.shape)
    if node.op_type == "PRelu" and opset < _NUMPY_BROADCASTING_OPSET:
        return convert(x, network_operators.align_with_channels(operands[1], x.ndim))
    if node.op_type == "BatchNormalization" and any(node.output[1:]):
        attributes = {**attributes, "training_mode": 1}  # before opset 14, the extra outputs select the mode
    return convert(*operands, **attributes)
