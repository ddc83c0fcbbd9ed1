"""The expression graph: nodes, operations, differentiation and evaluation on arrays."""

# Imported first: it loads the operation modules, which its operator overloads depend on.
from thalweg.graph.expr import OPS, Expr
from thalweg.graph.traversal import rewrite_graph, sort_topologically, substitute_leaves

# isort: split
from thalweg.graph.convolution import convolve
from thalweg.graph.decomposition import decompose_graph
from thalweg.graph.differentiation import build_gradients
from thalweg.graph.drawing import draw
from thalweg.graph.elementwise import ceil, clip, floor, maximum, minimum, sign, stop_gradient, where
from thalweg.graph.evaluation import Evaluator, evaluate_graph, expand_composites
from thalweg.graph.functions import (
    absolute,
    acos,
    asin,
    atan,
    cos,
    cosh,
    erfc,
    exp,
    expm1,
    gelu,
    leaky_relu,
    log,
    log1p,
    log10,
    power,
    relu,
    sigmoid,
    silu,
    sin,
    sinh,
    softplus,
    sqrt,
    square,
    tan,
    tanh,
)
from thalweg.graph.indexing import take
from thalweg.graph.leaves import (
    arange,
    as_expr,
    build_row_count,
    constant,
    get_leaf_value,
    runtime_parameter,
    variable,
)
from thalweg.graph.piecewise import piecewise_linear
from thalweg.graph.pooling import average_pool, max_pool
from thalweg.graph.reductions import logsumexp, matmul, max, mean, min, softmax, std, sum, var
from thalweg.graph.scan import scan
from thalweg.graph.shapes import ROWS
from thalweg.graph.structure import (
    broadcast_to,
    concatenate,
    expand_dims,
    ones_like,
    reshape,
    stack,
    transpose,
    zeros_like,
)
from thalweg.graph.transforms import grad, hessian, jacobian, value_and_grad

__all__ = [
    "OPS",
    "ROWS",
    "Evaluator",
    "Expr",
    "absolute",
    "acos",
    "arange",
    "as_expr",
    "asin",
    "atan",
    "average_pool",
    "broadcast_to",
    "build_gradients",
    "build_row_count",
    "ceil",
    "clip",
    "concatenate",
    "constant",
    "convolve",
    "cos",
    "cosh",
    "decompose_graph",
    "draw",
    "erfc",
    "evaluate_graph",
    "exp",
    "expand_composites",
    "expand_dims",
    "expm1",
    "floor",
    "gelu",
    "get_leaf_value",
    "grad",
    "hessian",
    "jacobian",
    "leaky_relu",
    "log",
    "log1p",
    "log10",
    "logsumexp",
    "matmul",
    "max",
    "max_pool",
    "maximum",
    "mean",
    "min",
    "minimum",
    "ones_like",
    "piecewise_linear",
    "power",
    "relu",
    "reshape",
    "rewrite_graph",
    "runtime_parameter",
    "scan",
    "sigmoid",
    "sign",
    "silu",
    "sin",
    "sinh",
    "softmax",
    "softplus",
    "sort_topologically",
    "sqrt",
    "square",
    "stack",
    "std",
    "stop_gradient",
    "substitute_leaves",
    "sum",
    "take",
    "tan",
    "tanh",
    "transpose",
    "value_and_grad",
    "var",
    "variable",
    "where",
    "zeros_like",
]
