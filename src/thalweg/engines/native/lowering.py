"""Lowering a graph to the operations that the kernels implement, and the cost model."""

from collections.abc import Mapping, Sequence

from thalweg.codegen.vector_math import POLYNOMIAL_EMITTERS, SCALARIZED_INTRINSICS
from thalweg.engines.native.layout import get_default_lane_axis, is_regrouping
from thalweg.engines.native.loop_lowering import close_loop_bodies, unroll_row_coupled_loops
from thalweg.engines.native.operations import (
    COMBINE,
    COPY,
    DENSE,
    LOOP,
    PART,
    PRODUCT_OPS,
    REDUCTION_OPS,
    SPARSE_PRODUCT,
    VIEW_OPS,
    WINDOW_STORE,
    get_labels,
)
from thalweg.engines.program import is_row_reduction
from thalweg.graph import (
    broadcast_to,
    concatenate,
    constant,
    exp,
    expand_composites,
    expand_dims,
    log,
    ones_like,
    sqrt,
)
from thalweg.graph.contraction import CONTRACT, contract_stacks, get_label_sizes, multiply_and_sum
from thalweg.graph.decomposition import rewrite_new_nodes
from thalweg.graph.elementwise import Elementwise, add, multiply
from thalweg.graph.expr import FLOAT64, Expr, Op, intern_node
from thalweg.graph.functions import power
from thalweg.graph.indexing import SCATTER_ADD, SLICE_SCATTER
from thalweg.graph.kernel_expansion import is_kernel_marker
from thalweg.graph.leaves import CONSTANT, is_number
from thalweg.graph.loops import LOOP_INDEX, SCAN
from thalweg.graph.reductions import MATMUL
from thalweg.graph.shapes import ROWS, broadcast_shapes, count_elements_per_row
from thalweg.graph.structure import BROADCAST, RESHAPE, TRANSPOSE
from thalweg.graph.traversal import find_reachable_nodes, rewrite_graph
from thalweg.graph.tree_ensemble import NOT_COMPILABLE_MESSAGE, TREE_ENSEMBLE
from thalweg.graph.windows import OVERLAP_ADD
from thalweg.support.errors import InputError

# The work, in scalar operations, from which a kernel without a row axis runs on several threads.
MIN_PARALLEL_WORK = 40_000
MIN_LARGE_ELEMENTS = 1 << 15
_WORK_PER_SPARSE_ROW = 200  # per column of the product
_MAX_MERGED_SCATTERS = 16


def uses_row_axis(expr: Expr) -> bool:
    """Return True if `expr` has the row axis or reduces over it."""
    return ROWS in expr.shape or is_row_reduction(expr)


def is_large_array(expr: Expr) -> bool:
    """Return True if `expr` has no row axis, and enough elements that avoiding a copy of it pays."""
    return ROWS not in expr.shape and expr.size >= MIN_LARGE_ELEMENTS


def is_partial_reduction(expr: Expr) -> bool:
    """Return True if each slice computes a partial result of `expr`, which a COMBINE node reduces."""
    if is_row_reduction(expr):
        return True
    is_full_reduction = expr.op in REDUCTION_OPS and set(expr.shape) <= {1}
    return is_full_reduction and expr.inputs[0].size >= MIN_PARALLEL_WORK // 20


def estimate_cost(expr: Expr) -> int:
    """Estimate the instruction count for one vector of `expr`."""
    name = expr.op.name
    return (
        600
        if name in SCALARIZED_INTRINSICS
        else 25
        if name in POLYNOMIAL_EMITTERS
        else 8
        if name in ("divide", "sqrt")
        else 1
    )


def estimate_work(expr: Expr) -> int:
    """Estimate the number of scalar operations in `expr`, per row if it has a row axis."""
    if expr.op in VIEW_OPS:
        return 0
    if expr.op in PRODUCT_OPS:
        a_labels, b_labels, _ = get_labels(expr)
        sizes = get_label_sizes(expr.inputs[0], a_labels, expr.inputs[1], b_labels)
        return count_elements_per_row(tuple(sizes.values()))
    if expr.op is LOOP:
        body = expr.attrs[0]
        body_nodes = [node for node in body.program.node_indices if node.inputs]
        return int(body.length) * sum(map(estimate_work, body_nodes))
    if expr.op is SPARSE_PRODUCT:
        return _WORK_PER_SPARSE_ROW * expr.shape[1]
    iterated = expr.inputs[0] if expr.op in REDUCTION_OPS or expr.op is SCATTER_ADD else expr
    return count_elements_per_row(iterated.shape) * estimate_cost(expr) * 2


def _wrap_node(op: Op, x: Expr) -> Expr:
    return intern_node(op, (x,), (), x.shape, x.dtype)


def _expand_integer_power(x: Expr, exponent: int) -> Expr:
    if exponent <= 1:
        return (
            x if exponent == 1 else ones_like(x) if exponent == 0 else 1 / _expand_integer_power(x, -exponent)
        )
    half = _expand_integer_power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _lower_power(expr: Expr) -> Expr:
    x, exponent = expr.inputs
    if exponent.op is not CONSTANT or exponent.shape:
        return expr
    p = exponent.attrs[0]
    if p % 1 == 0:
        return _expand_integer_power(x, int(p)) if abs(p) <= 16 else expr
    if abs(p) == 0.5:
        return sqrt(x) if p > 0 else 1 / sqrt(x)
    return exp(log(x.astype(FLOAT64)) * constant(p)).astype(x.dtype)


def _merge_scatters(total: Expr) -> Expr | None:
    """Return the sum `total` as a concatenation, if its terms scatter into slices that partition one axis.
    That is the gradient of an array that is split, such as the gates of a recurrent cell."""
    terms = [total]
    for _ in range(_MAX_MERGED_SCATTERS):
        terms = [part for term in terms for part in (term.inputs if term.op is add else [term])]
        if len(terms) > _MAX_MERGED_SCATTERS or any(term.op not in (add, SLICE_SCATTER) for term in terms):
            return None
    if any(term.op is add or term.shape != total.shape for term in terms):
        return None
    axes = {axis for term in terms for axis, selector in enumerate(term.attrs) if selector is not None}
    axis = axes.pop()
    if axes or not all(isinstance(term.attrs[axis], range) for term in terms):
        return None
    terms.sort(key=lambda term: term.attrs[axis].start)
    if [index for term in terms for index in term.attrs[axis]] != list(range(total.shape[axis])):
        return None
    return concatenate([term.inputs[0] for term in terms], axis)


def _lower_elementwise(expr: Expr) -> Expr:
    if expr.op is add and expr.shape and (merged := _merge_scatters(expr)) is not None:
        return merged
    if expr.dtype.kind == "u" and (estimate_cost(expr) > 1 or expr.op.name in ("absolute", "floor")):
        raise InputError(f"{expr.op} needs floats, not uint32.")
    inputs = tuple(source.inputs[0] if source.op is BROADCAST else source for source in expr.inputs)
    lowered = intern_node(
        expr.op, inputs, (), broadcast_shapes(*[source.shape for source in inputs]), expr.dtype
    )
    if expr.op is power:
        lowered = _lower_power(lowered)
    elif expr.op is multiply:
        for a, b in (inputs, inputs[::-1]):
            lowered = b if is_number(a, 1) else -b if is_number(a, -1) else lowered
    return broadcast_to(lowered, expr.shape)


def _get_contiguous_axis(matrix: Expr) -> int | None:
    if matrix.op is not TRANSPOSE:
        return get_default_lane_axis(matrix.shape)
    axis = get_default_lane_axis(matrix.inputs[0].shape)
    return None if axis is None else 1 - axis


def _lower_matmul(expr: Expr) -> Expr:
    a, b = expr.inputs
    if a.shape[-1] == 1:
        return a * b
    if expr.ndim > 2:
        return rewrite_new_nodes(contract_stacks(a, b, expr.shape), _get_sources(expr), _lower_node)
    lane_axis = get_default_lane_axis(expr.shape)
    if lane_axis is None:
        return (_lower_node(expand_dims(a, -1)) * expand_dims(b, -3)).sum(-2)
    if expr.shape[1 - lane_axis] == 1 and _get_contiguous_axis(expr.inputs[lane_axis]) != lane_axis:
        # Matrix-vector product: dot products read the matrix along its contiguous axis.
        return (a * b.T).sum(1, keepdims=True) if lane_axis == 0 else (a.T * b).sum(0, keepdims=True)
    return expr


def _get_sources(expr: Expr) -> list[Expr]:
    """Return the lowered nodes that a new form of `expr` can read: its inputs, and what they reshape or
    transpose."""
    sources = list(expr.inputs)
    for source in sources:
        if source.op in (RESHAPE, TRANSPOSE):
            sources.append(source.inputs[0])
    return sources


def _has_register_tile(product: Expr) -> bool:
    """Return True if the contraction `product` has a contracted axis, and each factor has an axis of its
    own, one of which is the lane axis."""
    (a, b), (a_labels, b_labels, labels) = product.inputs, product.attrs
    sizes = get_label_sizes(a, a_labels, b, b_labels)
    in_a, in_b, in_result = ({label for label in group if sizes[label] != 1} for group in product.attrs)
    if not (in_a - in_b and in_b - in_a and in_a - in_result):
        return False
    lane_label = labels[get_default_lane_axis(product.shape) or 0]
    last_label = next(label for label in reversed(labels) if label in in_result)
    return not {lane_label, last_label} & in_a & in_b


def _lower_node(expr: Expr) -> Expr:
    if expr.op is TREE_ENSEMBLE:
        raise InputError(NOT_COMPILABLE_MESSAGE)
    if is_kernel_marker(expr):
        return expr.inputs[0]
    if isinstance(expr.op, Elementwise):
        return _lower_elementwise(expr)
    if expr.op is RESHAPE and is_regrouping(expr) and expr.inputs[0].op is not DENSE:
        return intern_node(RESHAPE, (_wrap_node(DENSE, expr.inputs[0]),), (), expr.shape, expr.dtype)
    if expr.op is OVERLAP_ADD:
        (windows,) = expr.inputs
        store = intern_node(WINDOW_STORE, (windows,), (*expr.attrs, expr.shape), windows.shape, expr.dtype)
        return intern_node(PART, (store,), (0,), expr.shape, expr.dtype)
    if expr.op is CONTRACT and not _has_register_tile(expr):
        return rewrite_new_nodes(multiply_and_sum(expr), _get_sources(expr), _lower_node)
    lowered = _lower_matmul(expr) if expr.op is MATMUL else expr
    is_partial = lowered.op is not SCAN and is_partial_reduction(lowered)
    return _wrap_node(COMBINE, lowered) if is_partial else lowered


def lower_graph(outputs: Sequence[Expr], sparse_slots: Mapping[Expr, int]) -> list[Expr]:
    """Return the lowered `outputs`. `sparse_slots` maps each sparse batch input to its index."""

    def lower_with_sparse_inputs(expr: Expr) -> Expr:
        if expr.op is MATMUL:
            a, b = expr.inputs
            slot = sparse_slots.get(a.inputs[0] if a.op is TRANSPOSE else a)
            if slot is not None:
                expr = intern_node(SPARSE_PRODUCT, (b,), (slot,), expr.shape, expr.dtype)
        return _lower_node(expr)

    outputs = expand_composites(outputs)
    if not any(expr.op is LOOP_INDEX for expr in find_reachable_nodes(outputs)):
        return rewrite_graph(outputs, lower_with_sparse_inputs)
    return close_loop_bodies(rewrite_graph(unroll_row_coupled_loops(outputs), lower_with_sparse_inputs))


def ensure_materialized(expr: Expr) -> Expr:
    """Return `expr`, or a copy of it if it is a view or a leaf, so that the result has its own buffer."""
    return _wrap_node(COPY, expr) if expr.op in VIEW_OPS or not expr.inputs else expr
