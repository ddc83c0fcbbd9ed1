"""Buffer allocation within one workspace, with liveness-based reuse."""

from collections import defaultdict
from dataclasses import dataclass

from thalweg.engines.native.layout import CACHE_LINE_BYTES, Buffer, MemoryRegion, round_up
from thalweg.engines.native.planner import ExecutionPlan

# Vector loads may read this far past the last element of an array.
_OVERREAD_BYTES = 8 * CACHE_LINE_BYTES
_PAGE_BYTES = 4096


@dataclass(frozen=True)
class WorkspaceSize:
    """The workspace has `shared_bytes`, followed by `slice_bytes` for each slice."""

    shared_bytes: int
    slice_bytes: int


def allocate_buffers(plan: ExecutionPlan, reserved_bytes: int) -> WorkspaceSize:
    """Set `start` of every buffer in `plan`, leaving the first `reserved_bytes` of the workspace free."""
    steps: list[list[Buffer]] = []
    persistent = {view.buffer: None for view in plan.views.values()}
    for stage in plan.stages:
        kernel_buffers = [
            [buffer for buffer in kernel.input_buffers + kernel.output_buffers if not buffer.slot]
            for kernel in stage.all_kernels
        ]
        stage_buffers = [buffer for buffers in kernel_buffers for buffer in buffers]
        if not stage.is_row_stage:
            steps.append(stage_buffers)
            continue
        # A buffer that outlives one chunk is live for the entire stage.
        persistent |= {
            buffer: None
            for kernel in stage.all_kernels
            if kernel.first_chunk_only
            for buffer in kernel.output_buffers
        }
        stage_lifetime_buffers = [
            buffer for buffer in stage_buffers if buffer.region is not MemoryRegion.PRIVATE
        ]
        steps += [stage_lifetime_buffers, *kernel_buffers, stage_lifetime_buffers]

    last_use = {buffer: step for step, buffers in enumerate(steps) for buffer in buffers}
    end_offsets = {True: round_up(reserved_bytes, CACHE_LINE_BYTES), False: 0}
    free_offsets: dict[tuple[MemoryRegion, int], list[int]] = defaultdict(list)
    for step, buffers in enumerate([list(persistent), *steps], -1):
        for buffer in buffers:
            if buffer.start >= 0:
                continue
            if offsets := free_offsets[buffer.region, buffer.size]:
                buffer.start = offsets.pop()
            else:
                is_shared = buffer.region is MemoryRegion.SHARED
                buffer.start = end_offsets[is_shared]
                end_offsets[is_shared] += round_up(buffer.size, CACHE_LINE_BYTES)
        for buffer in dict.fromkeys(buffers):
            if buffer not in persistent and last_use[buffer] == step:
                free_offsets[buffer.region, buffer.size].append(buffer.start)
    return WorkspaceSize(
        round_up(end_offsets[True] + _OVERREAD_BYTES, _PAGE_BYTES),
        round_up(end_offsets[False] + _OVERREAD_BYTES, _PAGE_BYTES),
    )
