"""Planning of a LOOP node: the buffers of its carries, items and results, and the kernels of its body.

A value that changes with the step is a slot of a larger buffer. The body's kernels write their results
directly into the slots, so a step copies nothing.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from thalweg.engines.native.kernels import Kernel, KernelKind
from thalweg.engines.native.layout import CACHE_LINE_BYTES, Buffer, BufferView, StepSlot
from thalweg.engines.native.operations import VIEW_OPS, LoopBody
from thalweg.graph.expr import Expr

if TYPE_CHECKING:
    from thalweg.engines.native.block_planner import BlockPlanner


def _select_step(slots: BufferView, depth: int, shift: int = 0, slot_count: int | None = None) -> BufferView:
    """Return the view of `slots` at index (step + `shift`) % `slot_count` of axis 0, in the loop at nesting
    `depth`."""
    parent = slots.buffer
    slot = StepSlot(parent, depth, slots.strides[0] * parent.dtype.itemsize, shift, slot_count)
    buffer = Buffer(parent.region, parent.dtype, 0, slot=slot)
    return BufferView(buffer, slots.strides[1:], slots.offset, slots.is_padded)


def _allocate_slots(planner: "BlockPlanner", value: Expr, count: int) -> BufferView:
    """Return the view of a new buffer for `count` values like `value`, on a new axis 0."""
    view = planner.tiling.allocate_view(value.shape, value.dtype, planner.get_region(value))
    # At a multiple of this size, the slots would compete for a few cache sets.
    slot_bytes = view.buffer.size + (CACHE_LINE_BYTES if view.buffer.size % 512 == 0 else 0)
    view.buffer.size = slot_bytes * count
    return replace(view, strides=(slot_bytes // value.dtype.itemsize, *view.strides))


def _select_slots(slots: BufferView, selector: int | range) -> BufferView:
    return slots.select((selector, *[None] * (len(slots.strides) - 1)))


def plan_loop(outer: "BlockPlanner", node: Expr) -> list[BufferView]:
    """Add the kernels of the LOOP `node` to `outer`, and return the views of its results."""
    body: LoopBody = node.attrs[0]
    planner = outer.create_body_planner(outer.get_region(node))
    depth, length, reverse = planner.loop_depth, body.length, int(body.reverse)
    sources = iter(node.inputs)
    for parameter in body.captured:
        planner.views[parameter] = outer.get_view(next(sources))
        planner.invariant_buffers.add(planner.views[parameter].buffer)

    stacked_values = {value for value, is_stacked in body.results if is_stacked}
    result_views: dict[tuple[Expr, bool], BufferView] = {}
    for carry, update in zip(body.carries, body.updates, strict=True):
        # Two slots alternate, unless the carry's history is a result.
        count = length + 1 if carry in stacked_values or update in stacked_values else 2
        slots = _allocate_slots(planner, carry, count)
        initial_view = _select_slots(slots, reverse * length % count)
        outer.kernels.append(replace(outer.make_copy_kernel(next(sources), initial_view), is_parallel=False))
        planner.views[carry] = _select_step(slots, depth, reverse, count if count == 2 else None)
        planner.placements[update] = _select_step(slots, depth, 1 - reverse, count if count == 2 else None)
        result_views[carry, False] = _select_slots(slots, (1 - reverse) * length % count)
        result_views[carry, True] = _select_slots(slots, range(reverse, reverse + length))
        result_views[update, True] = _select_slots(slots, range(1 - reverse, 1 - reverse + length))
    for item in body.items:
        planner.views[item] = _select_step(outer.get_view(next(sources)), depth)
    for value, is_stacked in body.results:
        if (value, is_stacked) not in result_views:
            slots = _allocate_slots(planner, value, length)
            planner.placements[value] = _select_step(slots, depth)
            result_views[value, True] = _select_slots(slots, range(length))

    members = [expr for expr in body.program.node_indices if expr.inputs and expr.op not in VIEW_OPS]
    escaping = set(planner.placements)
    planner.assign_concatenated_views(members)
    kernels = [kernel for wave in planner.schedule_waves(members, escaping) for kernel in wave]
    outer.kernels.append(Kernel(KernelKind.LOOP, node.shape, node, body=kernels))
    return [result_views[result] for result in body.results]
