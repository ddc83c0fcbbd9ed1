"""Scheduling of a lowered graph into stages of kernels.

A node with a row axis is materialised for one chunk of rows at a time. A row reduction ends a stage, and a
later stage recomputes the per-row values that it needs, so the workspace size is independent of the row
count. With `Tiling.keeps_rows`, a slice that has only one chunk reads the costly ones instead.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from thalweg.engines.native.block_planner import BlockPlanner
from thalweg.engines.native.external_arrays import select_external_arrays
from thalweg.engines.native.kernels import Kernel, KernelKind, Stage
from thalweg.engines.native.layout import Buffer, BufferView, MemoryRegion, Tiling
from thalweg.engines.native.lowering import (
    is_large_array,
    uses_row_axis,
)
from thalweg.engines.native.operations import (
    LOOP,
    PRODUCT_OPS,
    REDUCTION_OPS,
    VIEW_OPS,
    WINDOW_STORE,
    get_base_node,
)
from thalweg.engines.program import Program, is_row_reduction
from thalweg.graph.expr import Expr
from thalweg.graph.leaves import CONSTANT, RUNTIME_PARAMETER, VARIABLE
from thalweg.graph.shapes import ROWS
from thalweg.graph.traversal import sort_topologically
from thalweg.support.errors import InputError

_STORED_LEAF_OPS = (VARIABLE, CONSTANT, RUNTIME_PARAMETER)
_COSTLY_OPS = (*PRODUCT_OPS, *REDUCTION_OPS, LOOP, WINDOW_STORE)


@dataclass
class ExecutionPlan:
    stages: list[Stage]
    views: dict[Expr, BufferView]  # of the leaves and outputs that have no row axis


def compute_stage_depths(order: Sequence[Expr]) -> dict[Expr, int]:
    """Return, for each node in `order`, the number of row stages that must follow its computation.

    Nodes are scheduled as late as possible, which puts a loss in the same pass over the rows as its gradient.
    """
    depth = dict.fromkeys(order, 0)
    for expr in reversed(order):
        for source in expr.inputs:
            needs_barrier = uses_row_axis(expr) and ROWS not in source.shape
            depth[source] = max(depth[source], depth[expr] + needs_barrier)
    return depth


def _find_row_nodes(
    reductions: list[Expr], row_outputs: list[Expr], available: Collection[Expr] = ()
) -> list[Expr]:
    """Return the nodes of a row stage in topological order, without the inputs of those in `available`."""

    def has_no_rows(expr: Expr) -> bool:
        return ROWS not in get_base_node(expr).shape and expr not in reduction_set

    reduction_set = set(reductions)
    # Order matrix products last, so that each other reduction can fuse its producers.
    roots = [*sorted(reductions, key=lambda expr: expr.op in PRODUCT_OPS), *row_outputs]
    order = sort_topologically(roots, lambda expr: has_no_rows(expr) or expr in available)
    return [expr for expr in order if not has_no_rows(expr)]


def _find_kept_nodes(stage_reductions: Sequence[list[Expr]]) -> set[Expr]:
    """Return the costly per-row nodes that a stage needs and an earlier one computes."""
    computed: set[Expr] = set()
    kept: set[Expr] = set()
    for reductions in stage_reductions:
        members = _find_row_nodes(reductions, [], computed)
        kept |= computed.intersection(members)
        computed |= {expr for expr in members if expr.op in _COSTLY_OPS and ROWS in expr.shape}
    return kept


class Planner(BlockPlanner):
    """Schedules the lowered `program` for the vector width and chunk size of `tiling`."""

    def __init__(self, program: Program, tiling: Tiling) -> None:
        super().__init__(tiling, program.resolved_formats)
        self.program = program
        self.kept_nodes: set[Expr] = set()  # per-row values that a later stage reads

    def build_plan(self) -> ExecutionPlan:
        """Return the stages of the program, and the views of the values that the caller accesses."""
        program = self.program
        roots = program.roots
        order = sort_topologically(roots)
        depth = compute_stage_depths(order)
        input_variables = {*program.state_variables, *program.batch_inputs}
        self._place_external_arrays()
        for expr in (*program.state_variables, *order):
            if expr.op is VARIABLE and expr not in input_variables:
                raise InputError(f"The variable '{expr.attrs[0]}' is not an input of the compiled function.")
            if expr.op in _STORED_LEAF_OPS and ROWS not in expr.shape and expr not in self.views:
                self.allocate_view(expr)
        if not program.updates:  # an update in place requires that one kernel writes the new value
            self.assign_concatenated_views([expr for expr in order if is_large_array(expr)])
        escaping = {get_base_node(root) for root in roots}
        blocks: dict[tuple[int, bool], list[Expr]] = defaultdict(list)
        for expr in order:
            for base in map(get_base_node, expr.inputs):
                if ROWS not in base.shape and (uses_row_axis(expr) or depth[base] != depth[expr]):
                    escaping.add(base)
            if is_row_reduction(expr):
                escaping.add(expr)
            if ROWS not in expr.shape and expr.op not in VIEW_OPS and expr.op not in _STORED_LEAF_OPS:
                blocks[depth[expr], is_row_reduction(expr)].append(expr)
        levels = range(max(depth.values(), default=0), -1, -1)
        if self.tiling.keeps_rows:
            self.kept_nodes = _find_kept_nodes([blocks[level, True] for level in levels])
        stages: list[Stage] = []
        for level in levels:
            row_outputs = [output for output in program.outputs if ROWS in output.shape and not level]
            if blocks[level, True] or row_outputs:
                stages.append(self._plan_row_stage(blocks[level, True], row_outputs))
            last_block = [Stage(wave) for wave in self.schedule_waves(blocks[level, False], escaping)]
            stages += last_block
        stages += self._commit_updates(last_block)
        visible = [*[expr for expr in self.views if expr.op in _STORED_LEAF_OPS], *program.outputs]
        return ExecutionPlan(
            stages, {expr: self.get_view(expr) for expr in visible if ROWS not in expr.shape}
        )

    def _place_external_arrays(self) -> None:
        program = self.program
        first_index = len(program.batch_inputs) + sum(ROWS in y.shape for y in program.outputs)
        for index, expr in enumerate(select_external_arrays(program), first_index):
            buffer = Buffer(MemoryRegion.SHARED, expr.dtype, 0, start=0, external_index=index)
            self.placements[expr] = BufferView(buffer, self.tiling.compute_dense_strides(expr.shape)[0])

    def _plan_row_stage(self, reductions: list[Expr], row_outputs: list[Expr]) -> Stage:
        available = {expr for expr in self.kept_nodes if expr in self.views or expr in self.part_views}
        members = _find_row_nodes(reductions, row_outputs, available)
        kernels = self._plan_chunk([e for e in members if e not in available], reductions, row_outputs)
        if available.isdisjoint(members):
            return Stage(kernels, is_row_stage=True)
        views, part_views = dict(self.views), dict(self.part_views)
        self.placements |= {expr: views[expr] for expr in reductions}
        recomputing = self._plan_chunk(_find_row_nodes(reductions, row_outputs), reductions, row_outputs)
        self.views, self.part_views = views, part_views
        return Stage(recomputing, is_row_stage=True, single_chunk_kernels=kernels)

    def _plan_chunk(
        self, members: list[Expr], reductions: list[Expr], row_outputs: list[Expr]
    ) -> list[Kernel]:
        slots = {variable: slot for slot, variable in enumerate(self.program.batch_inputs)}
        kernels = []
        for expr in members:
            if expr.op is VARIABLE:
                external_array = slots[expr], self.program.resolved_formats[slots[expr]]
                writes = [(expr, self.allocate_view(expr))]
                kernels.append(
                    Kernel(KernelKind.READ_ROWS, expr.shape, writes=writes, external_array=external_array)
                )
        computed_nodes = [expr for expr in members if expr.op is not VARIABLE and expr.op not in VIEW_OPS]
        escaping = {*reductions, *map(get_base_node, row_outputs), *self.kept_nodes}
        kernels += [kernel for wave in self.schedule_waves(computed_nodes, escaping) for kernel in wave]
        for slot, output in enumerate(row_outputs, len(slots)):
            reads = {output: self.get_view(output)}
            kernels.append(
                Kernel(KernelKind.WRITE_ROWS, output.shape, reads=reads, external_array=(slot, output.dtype))
            )
        return kernels

    def _commit_updates(self, last_block: list[Stage]) -> list[Stage]:
        """Write each update in place if nothing reads the old value later; return a stage that copies the
        others."""
        kernels = [(wave, kernel) for wave, stage in enumerate(last_block) for kernel in stage.kernels]
        loop_inputs = {buffer for _, kernel in kernels if kernel.body for buffer in kernel.input_buffers}
        copies = []
        buffer_aliases: dict[Buffer, Buffer] = {}
        for variable, new_value in self.program.updates.items():
            old_view, new_view = self.views[variable], self.views[new_value]
            writers = [(wave, kernel) for wave, kernel in kernels if new_view.buffer in kernel.output_buffers]
            readers = [(wave, kernel) for wave, kernel in kernels if old_view.buffer in kernel.input_buffers]
            # Aliases are not resolved within loops.
            is_fixed = new_view.buffer in buffer_aliases or new_view.buffer in loop_inputs
            if len(writers) == 1 and not is_fixed and new_view.is_padded:
                writer_wave, writer = writers[0]
                if all(
                    w < writer_wave or (k is writer and _can_update_in_place(k, variable, old_view))
                    for w, k in readers
                ):
                    buffer_aliases[new_view.buffer] = old_view.buffer
                    continue
            copies.append(self.make_copy_kernel(new_value, old_view))

        def resolve_alias(view: BufferView) -> BufferView:
            return replace(view, buffer=buffer_aliases.get(view.buffer, view.buffer))

        for kernel in [kernel for _, kernel in kernels] + copies:
            kernel.reads = {expr: resolve_alias(view) for expr, view in kernel.reads.items()}
            kernel.writes = [(expr, resolve_alias(view)) for expr, view in kernel.writes]
            kernel.operands = list(map(resolve_alias, kernel.operands))
        return [Stage(copies)] if copies else []


def _can_update_in_place(kernel: Kernel, variable: Expr, view: BufferView) -> bool:
    """Return True if `kernel` reads each element of `variable` only immediately before overwriting it."""
    others = [v for expr, v in kernel.reads.items() if expr is not variable] + kernel.operands
    is_same_iteration_space = kernel.kind is not KernelKind.REDUCE or kernel.shape == variable.shape
    return is_same_iteration_space and all(other.buffer is not view.buffer for other in others)
