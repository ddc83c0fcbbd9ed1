"""Planning of a block of nodes with no barrier between them: their buffers, and their kernels in order."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from thalweg.engines.native.fusion import (
    MAX_FUSED_NODES,
    FusionGroup,
    fuse_nodes,
    is_aligned_reader,
    is_pointwise,
)
from thalweg.engines.native.kernels import Kernel, KernelKind
from thalweg.engines.native.layout import MAX_NARROW_AXIS, Buffer, BufferView, MemoryRegion, Tiling, round_up
from thalweg.engines.native.loop_planner import plan_loop
from thalweg.engines.native.lowering import (
    MIN_PARALLEL_WORK,
    estimate_work,
    is_partial_reduction,
    uses_row_axis,
)
from thalweg.engines.native.operations import (
    DENSE,
    LOOP,
    PART,
    PRODUCT_OPS,
    REDUCTION_OPS,
    SPARSE_PRODUCT,
    VIEW_OPS,
    WINDOW_STORE,
    get_labels,
    is_literal,
)
from thalweg.engines.program import StorageFormat, is_row_reduction
from thalweg.graph.expr import Expr
from thalweg.graph.indexing import SLICE_SCATTER
from thalweg.graph.leaves import constant
from thalweg.graph.shapes import ROWS, Shape, count_elements_per_row
from thalweg.graph.structure import CONCATENATE

_MERGE_WINDOW = 16  # the number of preceding kernels that a small map may merge with


class BlockPlanner:
    """Plans for the vector width and chunk size of `tiling`. `input_formats` are those of the batch inputs.

    The planner of a loop's body has the planner of the loop as `outer`, and all its buffers in `region`.
    """

    def __init__(
        self,
        tiling: Tiling,
        input_formats: Sequence[StorageFormat],
        outer: "BlockPlanner | None" = None,
        region: MemoryRegion | None = None,
    ) -> None:
        self.tiling, self.input_formats, self.outer, self.region = tiling, input_formats, outer, region
        self.loop_depth: int = outer.loop_depth + 1 if outer else -1
        self.views: dict[Expr, BufferView] = {}
        self.part_views: dict[Expr, list[BufferView]] = {}
        self.placements: dict[Expr, BufferView] = {}  # of nodes that are written into a larger array
        self.invariant_buffers: set[Buffer] = set()  # which no step of the loop changes
        self.kernels: list[Kernel] = []  # of the block being planned

    def create_body_planner(self, region: MemoryRegion) -> "BlockPlanner":
        return BlockPlanner(self.tiling, self.input_formats, self, region)

    def get_region(self, expr: Expr) -> MemoryRegion:
        if self.region:
            return self.region
        if ROWS in expr.shape:
            return MemoryRegion.PRIVATE
        return MemoryRegion.PARTIAL if is_partial_reduction(expr) else MemoryRegion.SHARED

    def allocate_view(self, expr: Expr) -> BufferView:
        """Return the view that `expr` is written to, in a new buffer unless it has a placement."""
        region = self.get_region(expr)
        if expr in self.placements:
            view = self.placements[expr]
        elif expr.op is WINDOW_STORE:
            view = self._allocate_windows(expr)
        elif expr.op is DENSE:
            strides, count = self.tiling.compute_dense_strides(expr.shape)
            view = BufferView(Buffer(region, expr.dtype, count * expr.dtype.itemsize), strides)
        else:
            view = self.tiling.allocate_view(expr.shape, expr.dtype, region)
        self.views[expr] = view
        return view

    def _allocate_windows(self, store: Expr) -> BufferView:
        """Allocate the array of the WINDOW_STORE `store`, and return the view of its windows."""
        window, stride, shape = store.attrs
        total = self.tiling.allocate_view(shape, store.dtype, self.get_region(store))
        self.part_views[store] = [total]
        if window != stride or count_elements_per_row(shape) != count_elements_per_row(store.shape):
            self.kernels.append(self.make_copy_kernel(constant(0, store.dtype), total, shape))
        return replace(
            total.get_windows(store.shape, stride),
            is_padded=self.tiling.get_lane_axis(store.shape) == store.ndim - 1 and total.strides[-1] == 1,
            is_accumulated=any(length > step for length, step in zip(window, stride, strict=True)),
        )

    def get_view(self, expr: Expr) -> BufferView:
        chain = []
        while expr.op in VIEW_OPS and expr.op is not PART:
            chain.append(expr)
            expr = expr.inputs[0]
        view = self.part_views[expr.inputs[0]][expr.attrs[0]] if expr.op is PART else self.views[expr]
        for step in reversed(chain):
            view = self.tiling.derive_view(step, view)
        return view

    def assign_concatenated_views(self, members: Sequence[Expr]) -> None:
        """Make the pointwise and concatenated inputs of the concatenations in `members` write directly into
        them."""
        for expr in reversed(members):
            if expr.op is CONCATENATE:
                self.placements[expr] = target = self.allocate_view(expr)
                lane_axis = self.tiling.get_lane_axis(expr.shape)
                for part, view in _split_concatenation(expr, target):
                    can_be_placed = is_pointwise(part) or (part.op is CONCATENATE and not self.outer)
                    if can_be_placed and self.tiling.get_lane_axis(part.shape) == lane_axis:
                        self.placements.setdefault(part, view)

    def schedule_waves(self, members: list[Expr], escaping: Collection[Expr]) -> list[list[Kernel]]:
        """Return the kernels for `members` in waves, each of which depends only on earlier waves."""
        self.kernels = []
        for group in fuse_nodes(members, escaping):
            self._add_group(group)
        waves: list[list[Kernel]] = []
        ready_wave: dict[Buffer, int] = {}
        for kernel in self.kernels:
            if 0 in kernel.shape and kernel.kind is not KernelKind.REDUCE:
                continue
            wave = max(
                (ready_wave.get(buffer, 0) for buffer in kernel.input_buffers + kernel.output_buffers),
                default=0,
            )
            ready_wave.update(dict.fromkeys(kernel.output_buffers, wave + 1))
            if wave == len(waves):
                waves.append([])
            _add_to_wave(waves[wave], kernel)
        return waves

    def _add_group(self, group: FusionGroup) -> None:
        anchor_op = group.anchor_op
        if anchor_op is not None and anchor_op.op is LOOP:
            self.part_views[anchor_op] = plan_loop(self, anchor_op)
            return
        if anchor_op is not None and anchor_op.op not in PRODUCT_OPS and anchor_op.op not in REDUCTION_OPS:
            self._add_data_movement(anchor_op)
            return
        kernel = Kernel(KernelKind.MAP, group.shape, anchor_op, group.pointwise_nodes)
        group_nodes = [*group.pointwise_nodes, *([] if anchor_op is None else [anchor_op])]
        for expr in group_nodes:
            for source in expr.inputs if expr.op not in PRODUCT_OPS else ():
                if not is_aligned_reader(expr):
                    kernel.operands.append(self.get_view(source))
                    kernel.reads[source] = kernel.operands[-1]
                elif source not in set(group_nodes) and not is_literal(source):
                    kernel.reads[source] = self.get_view(source)
        if anchor_op is not None:
            kernel.kind = KernelKind.MATMUL if anchor_op.op in PRODUCT_OPS else KernelKind.REDUCE
        if anchor_op is not None and anchor_op.op in PRODUCT_OPS:
            kernel.operands[:0] = self._get_factor_views(anchor_op)
        kernel.writes = [(expr, self.allocate_view(expr)) for expr in group.stored_nodes]
        if self.outer or any(view.is_accumulated for _, view in kernel.writes):
            kernel.is_parallel = False
        elif (
            anchor_op is not None
            and anchor_op.op in REDUCTION_OPS
            and count_elements_per_row(anchor_op.shape) == 1
        ):
            kernel.is_parallel = is_partial_reduction(anchor_op) and not uses_row_axis(anchor_op)
        else:
            kernel.is_parallel = (
                not any(map(uses_row_axis, group_nodes))
                and sum(map(estimate_work, group_nodes)) >= MIN_PARALLEL_WORK
            )
        self.kernels.append(kernel)

    def _get_factor_views(self, product: Expr) -> list[BufferView]:
        """Return views of the factors of `product`. If the vector-loaded factor is contiguous along the
        wrong axis, add a kernel that transposes it."""
        views = [self.get_view(factor) for factor in product.inputs]
        *factor_labels, labels = get_labels(product)
        lane_label = labels[self.tiling.get_lane_axis(product.shape) or 0]
        index = int(lane_label in factor_labels[1])
        factor, source, lane_axis = (
            product.inputs[index],
            views[index],
            factor_labels[index].index(lane_label),
        )
        if source.strides[lane_axis] not in (0, 1) and 1 in source.strides:
            # Each slice transposes its own copy, which is faster than a barrier and cross-core reads.
            region = self.region or (MemoryRegion.PRIVATE if uses_row_axis(product) else MemoryRegion.SHARED)
            shape, source_axis = list(factor.shape), source.strides.index(1)
            if shape[source_axis] is not ROWS:
                shape[source_axis] = round_up(shape[source_axis], self.tiling.lanes)
            views[index] = self.tiling.allocate_view(tuple(shape), factor.dtype, region, lane_axis)
            owner = self
            while owner.outer and source.buffer in owner.invariant_buffers:
                owner = owner.outer
            first_chunk_only = region is MemoryRegion.PRIVATE and ROWS not in factor.shape and not owner.outer
            kernel = Kernel(KernelKind.TRANSPOSE, factor.shape, first_chunk_only=first_chunk_only)
            kernel.writes, kernel.operands = [(factor, views[index])], [source]
            owner.kernels.append(kernel)
        return views

    def make_copy_kernel(self, source: Expr, target: BufferView, shape: Shape | None = None) -> Kernel:
        """Return a kernel that copies `source`, broadcast to `shape` if provided, to `target`."""
        shape = source.shape if shape is None else shape
        reads = {} if is_literal(source) else {source: self.get_view(source)}
        is_parallel = (
            not self.outer and ROWS not in shape and count_elements_per_row(shape) >= MIN_PARALLEL_WORK
        )
        return Kernel(KernelKind.MAP, shape, reads=reads, writes=[(source, target)], is_parallel=is_parallel)

    def _add_data_movement(self, expr: Expr) -> None:
        """Add the kernels for `expr`: a dense copy, a concatenation, a scatter or a sparse product."""
        target, source = self.allocate_view(expr), expr.inputs[0]
        if expr.op is DENSE:
            self.kernels.append(self.make_copy_kernel(source, target))
        elif expr.op is CONCATENATE:
            for part, view in _split_concatenation(expr, target):
                if self.placements.get(part) != view:
                    self.kernels.append(self.make_copy_kernel(part, view))
        else:
            zeros = self.make_copy_kernel(constant(0, expr.dtype), target, expr.shape)
            self.kernels.append(
                replace(zeros, is_parallel=False, first_chunk_only=True) if is_row_reduction(expr) else zeros
            )
            if expr.op is SLICE_SCATTER:
                self.kernels.append(self.make_copy_kernel(source, target.select(expr.attrs)))
                return
            kernel = Kernel(KernelKind.SCATTER_ADD, source.shape, expr, writes=[(expr, target)])
            kernel.operands = [self.get_view(part) for part in expr.inputs]
            if expr.op is SPARSE_PRODUCT:
                (slot,) = expr.attrs
                kernel.kind, kernel.shape = KernelKind.SPARSE_PRODUCT, (ROWS, expr.shape[1])
                kernel.external_array = slot, self.input_formats[slot]
            self.kernels.append(kernel)


def _split_concatenation(expr: Expr, target: BufferView) -> list[tuple[Expr, BufferView]]:
    """Return each input of the concatenation `expr` with its part of `target`."""
    axis, starts = expr.attrs
    return [
        (
            part,
            target.select(
                tuple(range(start, start + n) if a == axis else None for a, n in enumerate(part.shape))
            ),
        )
        for part, start in zip(expr.inputs, starts, strict=True)
    ]


def _add_to_wave(wave: list[Kernel], kernel: Kernel) -> None:
    """Add `kernel` to `wave`. Small maps of one shape are merged, to save compile time and call overhead."""
    if (
        kernel.kind is KernelKind.MAP
        and kernel.pointwise_nodes
        and count_elements_per_row(kernel.shape) <= MAX_NARROW_AXIS
    ):
        for other in wave[-_MERGE_WINDOW:]:
            is_compatible = (
                other.kind is KernelKind.MAP
                and other.shape == kernel.shape
                and other.is_parallel == kernel.is_parallel
            )
            if (
                is_compatible
                and other.pointwise_nodes
                and len(other.pointwise_nodes) + len(kernel.pointwise_nodes) <= MAX_FUSED_NODES
            ):
                other.pointwise_nodes += kernel.pointwise_nodes
                other.reads |= kernel.reads
                other.writes += kernel.writes
                other.operands += kernel.operands
                return
    wave.append(kernel)
