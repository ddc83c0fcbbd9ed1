"""Rewriting of contractions over windows as XLA's own convolutions, which do not copy the windows."""

from typing import Any

import jax
from jax import lax

from thalweg.graph.contraction import CONTRACT
from thalweg.graph.convolution import get_convolution_labels
from thalweg.graph.expr import OPS, ArrayOp, Expr, intern_node
from thalweg.graph.shapes import Shape
from thalweg.graph.windows import OVERLAP_ADD, WINDOWS

_INPUT, _KERNEL, _OUTPUT = range(3)


def _compute_operand(xp: Any, shape: Shape, attrs: tuple[int, Shape], *others: Any) -> Any:
    """Return a convolution's output, or the cotangent of its input or kernel, from the `others` of the
    three."""
    operand, stride = attrs
    layout = ("NWC", "WIO", "NWC") if len(stride) == 1 else ("NHWC", "HWIO", "NHWC")

    def convolve(x: Any, kernel: Any) -> Any:
        return lax.conv_general_dilated(x, kernel, stride, "VALID", dimension_numbers=layout)

    if operand == _OUTPUT:
        return convolve(*others)
    other, cotangent = others
    transpose = jax.linear_transpose(
        lambda value: convolve(value, other) if operand == _INPUT else convolve(other, value),
        jax.ShapeDtypeStruct(shape, other.dtype),  # type: ignore[no-untyped-call,unused-ignore]
    )
    return transpose(cotangent)[0]


# attrs: the operand that it computes, and the strides
_CONVOLUTION = ArrayOp("xla_convolution", _compute_operand)
del OPS[_CONVOLUTION.name]


def rewrite_convolution(expr: Expr) -> Expr:
    """Return `expr` as an XLA convolution if it is a decomposed convolution or one of its gradients."""
    product = expr.inputs[0] if expr.op is OVERLAP_ADD else expr
    if product.op is not CONTRACT or (expr is product and product.inputs[0].op is not WINDOWS):
        return expr
    (a, b), stride = product.inputs, (product.inputs[0] if expr is product else expr).attrs[1]
    windows, kernel, output = get_convolution_labels(len(stride))
    if expr is not product:
        operand, inputs, labels = _INPUT, (b, a), (output, kernel, windows)
    elif product.attrs[2] == kernel:
        operand, inputs, labels = _KERNEL, (a.inputs[0], b), (windows, output, kernel)
    else:
        operand, inputs, labels = _OUTPUT, (a.inputs[0], b), (windows, kernel, output)
    if product.attrs != labels:
        return expr
    return intern_node(_CONVOLUTION, inputs, (operand, stride), expr.shape, expr.dtype)
