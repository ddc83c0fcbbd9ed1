"""Evaluation of single ONNX nodes on arrays, in float64, with the `onnx` package's reference evaluator.

It folds constants, and it is the oracle that a converted model is compared with, so it shares no arithmetic
with `onnx_operators`. The cases in which the evaluator departs from the specification are computed here.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import special

from thalweg.support.errors import require_extra
from thalweg.surrogate.converters.onnx_operators import (
    FLOAT_TYPES,
    SINGLE_AXIS_SOFTMAX_OPSET,
    read_attributes,
)

with require_extra("onnx"):
    from onnx import helper
    from onnx.reference import ReferenceEvaluator


def promote_to_float64(value: Any) -> Any:
    """Return `value` in float64 if it is a floating-point array, and unchanged otherwise."""
    is_float = isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "f"
    return np.asarray(value, np.float64) if is_float else value


def evaluate_node(node: Any, operands: Sequence[Any], opsets: Mapping[str, int]) -> list[Any]:
    """Return the outputs of `node` for the arrays `operands`. `opsets` maps each domain to its version."""
    with np.errstate(all="ignore"):
        output = None if node.domain else _evaluate_special_case(node, operands, opsets[""])
        if output is not None:
            return [np.asarray(output)]
        feed = {name: operand for name, operand in zip(node.input, operands, strict=True) if name}
        # For a bare node the evaluator ignores `opsets`, and uses the latest version of the operator.
        inputs, outputs = (
            list(map(helper.make_empty_tensor_value_info, names)) for names in (feed, node.output)
        )
        evaluator = ReferenceEvaluator(
            helper.make_graph([node], "node", inputs, outputs), opsets=dict(opsets)
        )
        return list(map(promote_to_float64, evaluator.run(None, feed)))


def _evaluate_pooling(x: Any, attributes: Mapping[str, Any], is_maximum: bool) -> Any:
    """Pool `x` one spatial axis at a time, which gives the same maximum or mean as whole windows."""
    rank, auto_pad = x.ndim - 2, attributes["auto_pad"]
    pads = attributes.get("pads", [0] * 2 * rank) if auto_pad == b"NOTSET" else [0] * 2 * rank
    strides = attributes.get("strides", [1] * rank)
    for index, (width, stride) in enumerate(zip(attributes["kernel_shape"], strides, strict=True)):
        x = np.moveaxis(x, 2 + index, 0)
        size, before, after = len(x), pads[index], pads[rank + index]
        if auto_pad.startswith(b"SAME"):
            total = max((math.ceil(size / stride) - 1) * stride + width - size, 0)
            before = (math.floor if auto_pad == b"SAME_UPPER" else math.ceil)(total / 2)
            after = total - before
        round_count = math.ceil if attributes.get("ceil_mode") else math.floor
        count = round_count((before + size + after - width) / stride) + 1
        results = []
        for start in range(-before, min(count * stride - before, size), stride):
            window = x[max(start, 0) : start + width]
            divisor = min(width, size + after - start) if attributes.get("count_include_pad") else len(window)
            results.append(window.max(0) if is_maximum else window.sum(0) / divisor)
        x = np.stack(results, 2 + index)
    return x


def _evaluate_special_case(node: Any, operands: Sequence[Any], opset: int) -> Any:
    """Return the first output of `node`, or None if the reference evaluator is right for it."""
    match node.op_type, operands:
        case "Softmax" | "LogSoftmax", [x] if opset < SINGLE_AXIS_SOFTMAX_OPSET:  # evaluated as in opset 13
            axes = tuple(range(x.ndim)[read_attributes(node, opset)["axis"] :])
            return (special.softmax if node.op_type == "Softmax" else special.log_softmax)(x, axes)
        case "BatchNormalization", [x, *parameters] if opset < 14:  # evaluated in training mode
            scale, bias, mean, variance = (parameter.T[..., None] for parameter in parameters)
            deviation = np.sqrt(variance + read_attributes(node, opset)["epsilon"])
            return ((x.T - mean) / deviation * scale + bias).T
        case "PRelu", [x, slope] if opset < 7:  # the slope applies along the channel axis
            return np.where(x < 0, (x.T * slope.T[..., None]).T, x)
        case "Slice", [x, starts, ends, axes, steps] if steps is not None:  # `starts` is not clamped
            for index, axis in enumerate(range(len(starts)) if axes is None else axes):
                size = x.shape[axis]
                x = x.take(range(size)[max(starts[index], -size) : ends[index] : steps[index]], axis)
            return x
        case "MaxPool" | "AveragePool", [x]:  # wrong with `pads`, `auto_pad` or `ceil_mode`
            attributes = read_attributes(node, opset)
            if set(attributes.get("dilations", [1])) == {1}:
                return _evaluate_pooling(x, attributes, node.op_type == "MaxPool")
        case "Dropout", [x] if opset < 7:  # not implemented
            return x
        case "Erf", [x]:  # rounded to float32
            return special.erf(x)
        case "Cast", [x] if read_attributes(node, opset)["to"] in FLOAT_TYPES:  # the conversion never rounds
            return np.asarray(x, np.float64)
    return None
