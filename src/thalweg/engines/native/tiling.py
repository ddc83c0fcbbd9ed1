"""The choice of a program's vector width, chunk size and feature axes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from thalweg.codegen.target import Target
from thalweg.codegen.vector_math import POLYNOMIAL_EMITTERS
from thalweg.engines.native.layout import MemoryRegion, Tiling, round_up
from thalweg.engines.native.lowering import estimate_work
from thalweg.engines.native.operations import LOOP, PART, PRODUCT_OPS, VIEW_OPS, WINDOW_STORE
from thalweg.engines.program import is_row_reduction
from thalweg.graph.contraction import CONTRACT
from thalweg.graph.expr import FLOAT64, Expr
from thalweg.graph.reductions import MATMUL
from thalweg.graph.shapes import ROWS, count_elements_per_row
from thalweg.graph.windows import WINDOWS

# The size of a chunk of the largest per-row array: in general, with feature maps or sequences, and if those
# stay in memory between stages.
_CHUNK_BYTES, _LARGE_CHUNK_BYTES, _KEPT_CHUNK_BYTES = 16 * 1024, 256 * 1024, 16 * 1024 * 1024
_MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS, _CHUNK_ROW_MULTIPLE = 12, 960, 24
_MIN_LARGE_MATMUL_CHUNK_ROWS = 96
# The rows of an unsplit slice: in general, and with feature maps or sequences, which leave the cache sooner.
_MAX_SINGLE_CHUNK_ROWS, _MAX_SINGLE_CHUNK_MAP_ROWS = 2064, 528
_MAX_SINGLE_CHUNK_BYTES = 64 * 1024 * 1024  # of all its per-row products and loop results
_MIN_LONG_AXIS = 1000
_MIN_CHANNEL_COUNT, _MIN_LOOP_WIDTH = 2, 4  # of a narrow feature axis


def _is_scalar_or_long_vector(expr: Expr) -> bool:
    """Return True if `expr` is a scalar or has one long axis, so that wider vectors waste no lanes."""
    sizes = [size for size in expr.shape if size != 1]
    return expr.op not in (*PRODUCT_OPS, LOOP) and (
        sizes in ([], [ROWS]) or (len(sizes) == 1 and sizes[0] >= _MIN_LONG_AXIS)
    )


def _find_feature_sizes(nodes: Iterable[Expr]) -> set[int]:
    """Return the sizes of the channel axes of convolutions and poolings, and of the last axes of carries and
    items."""
    sizes, channel_counts, widths = set(), set(), set()
    for expr in nodes:
        # For a convolution this is the number of filters: it reads its input by broadcast, in any layout.
        if expr.op is WINDOW_STORE or (expr.op is CONTRACT and WINDOWS in [x.op for x in expr.inputs]):
            channel_counts.add(expr.shape[-1])
        elif expr.op is LOOP:
            body = expr.attrs[0]
            widths |= {x.shape[-1] for x in (*body.carries, *body.items) if x.shape}
            sizes |= _find_feature_sizes(body.program.node_indices)
        else:
            channel_counts |= {x.shape[-1] for x in expr.inputs if x.op is WINDOWS}
    sizes |= {size for size in channel_counts - {ROWS} if size >= _MIN_CHANNEL_COUNT}
    return sizes | {size for size in widths - {ROWS} if size >= _MIN_LOOP_WIDTH}


def _has_product_after_row_reduction(nodes: Sequence[Expr]) -> bool:
    """Return True if a per-row product or loop depends on a reduction over rows, as after a `BatchNorm`."""
    dependents: set[Expr] = set()
    for expr in nodes:
        if is_row_reduction(expr) or not dependents.isdisjoint(expr.inputs):
            dependents.add(expr)
    return any(expr.op in (*PRODUCT_OPS, LOOP) and ROWS in expr.shape for expr in dependents)


def _count_row_bytes(expr: Expr, tiling: Tiling) -> int:
    """Return the size of one row of `expr` in memory, or 0 if it lacks the row axis."""
    if ROWS not in expr.shape:
        return 0
    view = tiling.allocate_view(
        expr.shape, expr.dtype, MemoryRegion.PRIVATE, tiling.get_lane_axis(expr.shape)
    )
    return view.buffer.size // tiling.compute_sizes((ROWS,))[0]


def _choose_chunk_rows(nodes: Sequence[Expr], itemsize: int, tiling: Tiling) -> int:
    keeps_rows = tiling.keeps_rows
    matrix_bytes = itemsize * max((estimate_work(expr) for expr in nodes if expr.op is MATMUL), default=0)
    maps_and_sequences = [x for expr in nodes if expr.op in (WINDOWS, LOOP) for x in expr.inputs]
    maps_and_sequences += [expr for expr in nodes if expr.op is PART]
    if row_bytes := max((_count_row_bytes(expr, tiling) for expr in maps_and_sequences), default=0):
        # A chunk fits the L2 cache, unless that would make the passes over a dense layer's matrix dominate.
        chunk_bytes = _KEPT_CHUNK_BYTES if keeps_rows else max(_LARGE_CHUNK_BYTES, 2 * matrix_bytes)
        min_rows = _MIN_CHUNK_ROWS if any(expr.op is LOOP for expr in nodes) else 2
        chunk_rows = min(max(chunk_bytes // row_bytes, min_rows), _MIN_LARGE_MATMUL_CHUNK_ROWS)
        return round_up(chunk_rows, 2 if chunk_rows <= 4 else 6)
    row_nodes = [expr for expr in nodes if ROWS in expr.shape and expr.op not in VIEW_OPS]
    max_row_size = max((count_elements_per_row(expr.shape) for expr in row_nodes), default=1)
    # A chunk of narrow rows fits the L1 cache. More rows amortise each pass over a large matrix.
    chunk_rows = _CHUNK_BYTES // (itemsize * max(max_row_size, 1))
    if keeps_rows or matrix_bytes > 2 * _CHUNK_BYTES:
        chunk_rows = max(chunk_rows, _MIN_LARGE_MATMUL_CHUNK_ROWS)
    if chunk_rows < _MIN_CHUNK_ROWS:
        return _MIN_CHUNK_ROWS
    return min(round_up(chunk_rows, _CHUNK_ROW_MULTIPLE), _MAX_CHUNK_ROWS)


def _choose_single_chunk_rows(nodes: Sequence[Expr], tiling: Tiling) -> int:
    """Return the size up to which a slice is not split. Recomputing the values of a split slice in each stage
    takes time that is quadratic in the number of stages."""
    if not tiling.keeps_rows:
        return 0
    row_bytes = sum(_count_row_bytes(expr, tiling) for expr in nodes if expr.op in (*PRODUCT_OPS, PART))
    max_rows = _MAX_SINGLE_CHUNK_MAP_ROWS if tiling.feature_sizes else _MAX_SINGLE_CHUNK_ROWS
    row_count = min(_MAX_SINGLE_CHUNK_BYTES // max(row_bytes, 1), max_rows)
    return row_count - row_count % _CHUNK_ROW_MULTIPLE


def choose_tiling(nodes: Sequence[Expr], target: Target, has_updates: bool) -> Tiling:
    """Return the tiling of the lowered `nodes`, which are in topological order, on `target`."""
    float64_work = sum(estimate_work(expr) for expr in nodes if expr.dtype == FLOAT64 and expr.shape)
    total_work = sum(estimate_work(expr) for expr in nodes if expr.shape)
    itemsize = 8 if 2 * float64_work > total_work else 4
    lanes = target.vector_bytes // itemsize
    has_polynomials = any(expr.op.name in POLYNOMIAL_EMITTERS for expr in nodes)
    if has_polynomials and all(map(_is_scalar_or_long_vector, nodes)):
        # Polynomial evaluation is latency-bound, so interleave several registers.
        lanes *= target.register_count // 8
    keeps_rows = has_updates and _has_product_after_row_reduction(nodes)
    tiling = Tiling(lanes, _MIN_CHUNK_ROWS, frozenset(_find_feature_sizes(nodes)), keeps_rows)
    return replace(
        tiling,
        chunk_rows=_choose_chunk_rows(nodes, itemsize, tiling),
        single_chunk_rows=_choose_single_chunk_rows(nodes, tiling),
    )
