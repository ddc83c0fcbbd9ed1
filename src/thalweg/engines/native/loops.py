"""Emitters of kernels that visit each element once: maps, reductions and scatter-adds."""

import math
from dataclasses import replace
from functools import reduce

from thalweg.codegen.ir_builder import Value, get_element_type
from thalweg.engines.native.kernel_builder import KernelBuilder, LoopIndex, LoopPosition, list_offsets
from thalweg.engines.native.lowering import estimate_cost
from thalweg.engines.native.pointwise import NodeValues, emit_lookup, get_combiner, store_partial_result
from thalweg.graph.reductions import MAX, MIN, SUM
from thalweg.graph.shapes import ROWS, count_elements_per_row

# A float32 accumulator loses accuracy beyond this many terms, so longer sums use float64.
_MAX_FLOAT32_SUM_TERMS = 8192
_MAX_UNROLLED_WINDOW, _MAX_UNROLLED_COST = 9, 6


def _get_origin(builder: KernelBuilder, lane_axis: int | None) -> tuple[LoopPosition, list[int]]:
    """Return the first position of the kernel's shape, and the axes other than `lane_axis`."""
    rank = len(builder.kernel.shape)
    return LoopPosition((LoopIndex(),) * rank, lane_axis), [axis for axis in range(rank) if axis != lane_axis]


def _split_window_axes(builder: KernelBuilder, axes: list[int]) -> tuple[list[int], list[dict[int, int]]]:
    """Return those of `axes` that need loops, and the offsets that unroll the others: the short inner axes
    of a pooling window, whose loops would cost more than their bodies."""
    shape, sizes = builder.kernel.shape, dict[int, int]()
    cost = sum(map(estimate_cost, builder.kernel.pointwise_nodes))
    if builder.tiling.feature_sizes and len(shape) > 3 and cost <= _MAX_UNROLLED_COST:
        for axis in reversed(axes):
            if (
                not axis
                or shape[axis] is ROWS
                or math.prod(sizes.values()) * shape[axis] > _MAX_UNROLLED_WINDOW
            ):
                break
            sizes = {axis: shape[axis], **sizes}
    return [axis for axis in axes if axis not in sizes], list_offsets(sizes)


def emit_map(builder: KernelBuilder) -> None:
    """Emit the MAP kernel of `builder`."""
    origin, other_axes = _get_origin(builder, builder.lane_axis)
    loop_axes, window_offsets = _split_window_axes(builder, other_axes)
    with builder.emit_axis_loops(origin, loop_axes) as outer:
        for (position,) in builder.emit_lane_loops(outer):
            for offsets in window_offsets:
                NodeValues(builder, position.shift_by(offsets)).store()


class _ReductionEmitter:
    def __init__(self, builder: KernelBuilder) -> None:
        kernel = builder.kernel
        assert kernel.anchor_op is not None
        self.builder, self.anchor_op = builder, kernel.anchor_op
        self.axes = self.anchor_op.attrs[0]
        self.combine = get_combiner(self.anchor_op)
        self.identity = -math.inf if self.anchor_op.op is MAX else math.inf if self.anchor_op.op is MIN else 0
        # Unrolling hides the latency of a short loop body.
        self.unroll = 4 if sum(map(estimate_cost, kernel.pointwise_nodes)) <= 4 else 1
        term_count = count_elements_per_row(tuple(kernel.shape[axis] for axis in self.axes))
        term_count //= builder.lanes if builder.lane_axis in self.axes else 1
        self.result_type = get_element_type(self.anchor_op.dtype)
        is_long = (
            self.anchor_op.op is SUM and self.result_type == "float" and term_count > _MAX_FLOAT32_SUM_TERMS
        )
        self.accumulator_type = "double" if is_long else self.result_type
        self.view = next(view for expr, view in kernel.writes if expr is self.anchor_op)
        if self.anchor_op.ndim < len(kernel.shape):
            result_strides = iter(self.view.strides)
            strides = tuple(
                0 if axis in self.axes else next(result_strides) for axis in range(len(kernel.shape))
            )
            self.view = replace(self.view, strides=strides)

    def emit_term(self, position: LoopPosition) -> Value:
        values = NodeValues(self.builder, position)
        term = values[self.anchor_op.inputs[0]]
        values.store(exclude=self.anchor_op)
        return term.convert_to(self.accumulator_type)

    def store_result(self, position: LoopPosition, total: Value) -> None:
        store_partial_result(
            self.builder, self.anchor_op, self.view, position, total.convert_to(self.result_type)
        )

    def reduce_across_lanes(self, outer: LoopPosition, inner_axes: list[int]) -> None:
        builder = self.builder
        identity = builder.ir.make_literal(self.identity, self.accumulator_type, builder.lanes)
        accumulator = builder.ir.allocate_local(identity)
        with builder.emit_axis_loops(outer, inner_axes) as inner:
            for positions in builder.emit_lane_loops(inner, self.unroll):
                terms = [
                    self.emit_term(position)
                    if position.lane_limit is None
                    else identity.select(builder.build_mask(position), self.emit_term(position))
                    for position in positions
                ]
                # Combine sequentially, so that the result does not depend on the unroll factor.
                accumulator.set(reduce(self.combine, terms, accumulator.get()))
        total = accumulator.get()
        while total.lanes > 1:
            half = total.lanes // 2
            total = self.combine(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
        self.store_result(LoopPosition(outer.indices), total)

    def reduce_within_lanes(self, outer: LoopPosition, inner_axes: list[int]) -> None:
        builder = self.builder
        loop_axes, window_offsets = _split_window_axes(builder, inner_axes)
        for positions in builder.emit_lane_loops(outer, self.unroll):
            identity = builder.ir.make_literal(
                self.identity, self.accumulator_type, builder.count_lanes(outer)
            )
            accumulators = [builder.ir.allocate_local(identity) for _ in positions]
            with builder.emit_axis_loops(outer, loop_axes) as inner:
                for position, accumulator in zip(positions, accumulators, strict=True):
                    for axis in loop_axes:
                        position = position.with_index(axis, inner.indices[axis])
                    terms = [self.emit_term(position.shift_by(offsets)) for offsets in window_offsets]
                    accumulator.set(reduce(self.combine, terms, accumulator.get()))
            for position, accumulator in zip(positions, accumulators, strict=True):
                self.store_result(position, accumulator.get())


def emit_reduce(builder: KernelBuilder) -> None:
    """Emit the REDUCE kernel of `builder`."""
    reduction = _ReductionEmitter(builder)
    origin, other_axes = _get_origin(builder, builder.lane_axis)
    inner_axes = [axis for axis in other_axes if axis in reduction.axes]
    outer_axes = [axis for axis in other_axes if axis not in reduction.axes]
    with builder.emit_axis_loops(origin, outer_axes) as outer:
        if origin.lane_axis in reduction.axes:
            reduction.reduce_across_lanes(outer, inner_axes)
        else:
            reduction.reduce_within_lanes(outer, inner_axes)


def emit_scatter_add(builder: KernelBuilder) -> None:
    """Emit the SCATTER_ADD kernel of `builder`."""
    kernel = builder.kernel
    (expr, table), (values, indices) = kernel.writes[0], kernel.operands
    lane_axis = builder.lane_axis
    if lane_axis is not None and 0 <= lane_axis - expr.attrs[0] < len(indices.strides):
        lane_axis = None  # two lanes could hold the same index
    origin, other_axes = _get_origin(builder, lane_axis)
    with builder.emit_axis_loops(origin, other_axes) as outer:
        for (position,) in builder.emit_lane_loops(outer):
            table_view, offset = emit_lookup(builder, expr, table, indices, position)
            base = builder.get_argument(table.buffer).gep(offset, get_element_type(expr.dtype))
            total = builder.load(table_view, position, base) + builder.load(values, position)
            builder.store(table_view, position, total, base)
