"""IR emission for the pointwise nodes of a kernel at one vector position."""

from collections.abc import Callable
from dataclasses import replace

from thalweg.codegen.ir_builder import Value, get_element_type
from thalweg.codegen.vector_math import PRIMITIVES
from thalweg.engines.native.kernel_builder import KernelBuilder, LoopPosition
from thalweg.engines.native.layout import MIN_PREFETCHED_BYTES, BufferView
from thalweg.engines.native.operations import COMBINE, COPY, WINDOW_STORE, is_literal
from thalweg.engines.program import is_row_reduction
from thalweg.graph.elementwise import CAST
from thalweg.graph.expr import Expr
from thalweg.graph.indexing import TAKE
from thalweg.graph.leaves import ARANGE, ROW_COUNT
from thalweg.graph.reductions import MAX, MIN
from thalweg.graph.shapes import ROWS

_PREFETCH_DISTANCE_BYTES = 1024


def get_combiner(reduction: Expr) -> Callable[[Value, Value], Value]:
    """Return the emitter that combines two partial results of `reduction`."""
    return PRIMITIVES["maximum" if reduction.op is MAX else "minimum" if reduction.op is MIN else "add"]


def store_partial_result(
    builder: KernelBuilder,
    reduction: Expr,
    view: BufferView,
    position: LoopPosition,
    value: Value,
    is_first: Value | None = None,
) -> None:
    """Store `value` to `view` at `position`. For a row `reduction`, first combine it with the result of
    the slice's earlier chunks, unless `is_first` (default: in the first chunk)."""
    if is_row_reduction(reduction):
        value = get_combiner(reduction)(value, builder.load(view, position)).select(
            is_first or builder.get_argument("is_first_chunk").compare("ne", 0), value
        )
    builder.store(view, position, value)


def emit_lookup(
    builder: KernelBuilder, expr: Expr, table: BufferView, indices: BufferView, position: LoopPosition
) -> tuple[BufferView, Value]:
    """For a TAKE or SCATTER_ADD `expr`, return `table` as a view over the loop's axes, and the element
    offset that `indices` selects at `position`."""
    axis, rank = expr.attrs[0], len(indices.strides)
    size = (expr.inputs[0] if expr.op is TAKE else expr).shape[axis]
    trailing = table.strides[axis + 1 :]
    indices = replace(indices, strides=(0,) * axis + indices.strides + (0,) * len(trailing))
    varies_by_lane = position.lane_axis is not None and indices.strides[position.lane_axis] != 0
    index_position = position if varies_by_lane else LoopPosition(position.indices)
    index = builder.load(indices, index_position).call_intrinsic("umin", size - 1)
    table_view = replace(table, strides=table.strides[:axis] + (0,) * rank + trailing)
    return table_view, (index if varies_by_lane else index.convert_to("i64")) * table.strides[axis]


def _emit_take(builder: KernelBuilder, expr: Expr, position: LoopPosition) -> Value:
    table, indices = (builder.kernel.reads[source] for source in expr.inputs)
    table_view, offset = emit_lookup(builder, expr, table, indices, position)
    element_type = get_element_type(expr.dtype)
    if offset.lanes == 1:
        return builder.load(
            table_view, position, builder.get_argument(table.buffer).gep(offset, element_type)
        )
    pointer, _ = builder.compute_address(table_view, position)
    return pointer.gep(offset, element_type).load_masked(element_type, builder.build_mask(position))


def _prefetch_ahead(
    builder: KernelBuilder,
    view: BufferView,
    position: LoopPosition,
    base: Value | None = None,
    for_write: bool = False,
) -> None:
    """In a parallel kernel that combines large partial results, prefetch `view` beyond `position`. The other
    slices' gradients and the weights are in other cores' caches, and the loop would wait for each line."""
    kernel = builder.kernel
    is_large = kernel.is_parallel and view.buffer.size >= MIN_PREFETCHED_BYTES
    if is_large and any(expr.op is COMBINE for expr in kernel.pointwise_nodes):
        builder.compute_address(view, position, base)[0].gep(_PREFETCH_DISTANCE_BYTES).prefetch(for_write)


def _emit_combine(builder: KernelBuilder, reduction: Expr, position: LoopPosition) -> Value:
    view = builder.kernel.reads[reduction]
    first = builder.get_argument(view.buffer)
    total = builder.ir.allocate_local(builder.load(view, position, first))
    step = builder.get_argument("slice_bytes")
    _prefetch_ahead(builder, view, position, first)
    with builder.ir.emit_for_loop(step, step * builder.get_argument("slice_count"), step) as slice_offset:
        _prefetch_ahead(builder, view, position, first.gep(slice_offset))
        total.set(get_combiner(reduction)(total.get(), builder.load(view, position, first.gep(slice_offset))))
    return total.get()


def _emit_arange(builder: KernelBuilder, expr: Expr, position: LoopPosition) -> Value:
    first = position.indices[0].to_value(builder.ir)
    if ROWS in expr.shape:
        first = first + builder.get_argument("first_row")
    indices = first.convert_to("i32").splat(builder.count_lanes(position))
    if position.lane_axis is not None:
        indices = indices + builder.make_lane_offsets(1)
    return indices.convert_to(get_element_type(expr.dtype))


class NodeValues:
    """The IR values of a kernel's nodes at `position`. `values` holds those that are already computed."""

    def __init__(
        self, builder: KernelBuilder, position: LoopPosition, values: dict[Expr, Value] | None = None
    ) -> None:
        self.builder, self.position, self.values = builder, position, values or {}
        for expr in builder.kernel.pointwise_nodes:
            self.values[expr] = self._emit_node(expr)

    def __getitem__(self, expr: Expr) -> Value:
        if expr not in self.values:
            builder = self.builder
            if is_literal(expr):
                return builder.ir.make_literal(
                    expr.attrs[0], get_element_type(expr.dtype), builder.count_lanes(self.position)
                )
            self.values[expr] = builder.load(builder.kernel.reads[expr], self.position)
        return self.values[expr]

    def _emit_node(self, expr: Expr) -> Value:
        builder, position = self.builder, self.position
        if expr.op is TAKE:
            return _emit_take(builder, expr, position)
        if expr.op is COMBINE:
            return _emit_combine(builder, expr.inputs[0], position)
        if expr.op is ARANGE:
            return _emit_arange(builder, expr, position)
        if expr.op is ROW_COUNT:
            return builder.get_argument("batch_rows").convert_to(get_element_type(expr.dtype))
        operands = [self[source] for source in expr.inputs]
        if expr.op in (CAST, COPY, WINDOW_STORE):
            return operands[0].convert_to(get_element_type(expr.dtype))
        return PRIMITIVES[expr.op.name](*operands)

    def store(self, exclude: Expr | None = None) -> None:
        """Store the kernel's outputs except `exclude`. All loads come first, since an output may alias an
        input."""
        results = [(view, self[expr]) for expr, view in self.builder.kernel.writes if expr is not exclude]
        for view, value in results:
            _prefetch_ahead(self.builder, view, self.position, for_write=True)
            if view.is_accumulated:
                value = value + self.builder.load(view, self.position)
            self.builder.store(view, self.position, value)
