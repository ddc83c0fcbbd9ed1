"""The LLVM module of a plan: its kernels, a function per stage, and the loop over steps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from enum import IntEnum

from thalweg.codegen.ir_builder import IRBuilder, Value
from thalweg.codegen.target import Target
from thalweg.engines.native.allocation import WorkspaceSize
from thalweg.engines.native.kernel_builder import KernelBuilder
from thalweg.engines.native.kernels import Kernel, KernelKind, Stage
from thalweg.engines.native.layout import Buffer, MemoryRegion, Tiling
from thalweg.engines.native.loops import emit_map, emit_reduce, emit_scatter_add
from thalweg.engines.native.matmul import emit_matmul, emit_transpose
from thalweg.engines.native.sparse import emit_sparse_product
from thalweg.engines.native.transfer import emit_transfer

_MIN_ROWS_PER_SLICE = 4
_FLUSH_TO_ZERO = 0x8040  # the FTZ and DAZ bits of x86's MXCSR register


class HeaderSlot(IntEnum):
    """The indices of the 64-bit fields at the start of the workspace."""

    TOTAL_ROWS = 0
    BATCH_SIZE = 1
    SLICE_COUNT = 2
    ORDER = 3
    THREAD_POOL = 4
    FORK_JOIN = 5
    CANCEL = 6
    # Written at every step, so they have their own cache line.
    STEP_START = 8
    STEP_ROWS = 9
    STEP_SLICE_COUNT = 10
    ARRAYS = 16  # the addresses of the caller's arrays follow


_EMITTERS: dict[KernelKind, Callable[[KernelBuilder], None]] = {
    KernelKind.MAP: emit_map,
    KernelKind.REDUCE: emit_reduce,
    KernelKind.MATMUL: emit_matmul,
    KernelKind.TRANSPOSE: emit_transpose,
    KernelKind.SCATTER_ADD: emit_scatter_add,
    KernelKind.SPARSE_PRODUCT: emit_sparse_product,
    KernelKind.READ_ROWS: emit_transfer,
    KernelKind.WRITE_ROWS: emit_transfer,
}


class _CallerBuilder:
    """Builds a function that calls kernels for one slice."""

    def __init__(self, workspace_size: WorkspaceSize, is_stage: bool) -> None:
        self.ir = IRBuilder()
        self.workspace_size = workspace_size
        self.memory = Value(self.ir, "%memory", "ptr")
        self.slice = Value(self.ir, "%slice", "i64") if is_stage else self.ir.as_i64(0)
        self.loop_steps: list[Value] = []  # of the enclosing LOOP kernels, outermost first
        self.named_values = {
            "slice": self.slice,
            "cancel": self.get_slot_address(HeaderSlot.CANCEL),
            "slice_bytes": self.ir.as_i64(workspace_size.slice_bytes),
        }

    def get_slot_address(self, slot: int) -> Value:
        return self.memory.gep(int(slot), "i64")

    def load_slot(self, slot: int, element_type: str = "i64") -> Value:
        return self.get_slot_address(slot).load(element_type)

    def emit_cancellation_check(self) -> None:
        self.ir.emit_return_if_set(self.get_slot_address(HeaderSlot.CANCEL))

    def resolve_argument(self, key: Buffer | str | int, kernel: Kernel) -> Value:
        if isinstance(key, int):
            return self.load_slot(HeaderSlot.ARRAYS + key, "ptr")
        if isinstance(key, str):
            return self.named_values[key]
        if key.external_index is not None:
            return self.resolve_argument(key.external_index, kernel)
        if key.slot:
            parent, depth, stride_bytes, shift, slot_count = key.slot
            index = self.loop_steps[depth] + shift
            index = index.emit_binary("urem", slot_count) if slot_count else index
            return self.resolve_argument(parent, kernel).gep(index * stride_bytes)
        if key.region is MemoryRegion.SHARED:
            return self.memory.gep(key.start)
        # A reader of partial results gets the address of slice 0's.
        is_slice_local = key.region is MemoryRegion.PRIVATE or key in kernel.output_buffers
        base = (
            self.memory.gep(self.slice * self.workspace_size.slice_bytes) if is_slice_local else self.memory
        )
        return base.gep(self.workspace_size.shared_bytes + key.start)


class ModuleWriter:
    """Emits the module for one plan. With `flush_to_zero`, x86 code treats subnormal numbers as zero."""

    def __init__(
        self,
        tiling: Tiling,
        workspace_size: WorkspaceSize,
        target: Target,
        has_updates: bool,
        flush_to_zero: bool,
    ) -> None:
        self.tiling, self.workspace_size, self.target = tiling, workspace_size, target
        self.has_updates, self.flush_to_zero = has_updates, flush_to_zero and target.is_x86
        # Names by IR text, so that identical kernels compile once.
        self.functions: dict[str, str] = {}

    def _define_function(self, text: str) -> str:
        return self.functions.setdefault(text, f"@f{len(self.functions)}")

    def _emit_loop(self, caller: _CallerBuilder, kernel: Kernel) -> None:
        assert kernel.anchor_op is not None
        body = kernel.anchor_op.attrs[0]
        with caller.ir.emit_for_loop(0, body.length) as counter:
            if not self.has_updates:
                caller.emit_cancellation_check()
            caller.loop_steps.append(body.length - 1 - counter if body.reverse else counter)
            for body_kernel in kernel.body:
                self._emit_kernel_call(caller, body_kernel)
            caller.loop_steps.pop()

    def _emit_kernel_call(self, caller: _CallerBuilder, kernel: Kernel) -> None:
        if kernel.kind is KernelKind.LOOP:
            self._emit_loop(caller, kernel)
            return
        builder = KernelBuilder(kernel, self.tiling, self.target.register_count, self.has_updates)
        _EMITTERS[kernel.kind](builder)
        parameters = ", ".join(
            f"ptr noalias {value.name}" if value.element_type == "ptr" else str(value)
            for value in builder.arguments.values()
        )
        name = self._define_function(builder.ir.format_function(f"define internal void @NAME({parameters})"))
        arguments = ", ".join(str(caller.resolve_argument(key, kernel)) for key in builder.arguments)
        caller.ir.emit_line(f"call void {name}({arguments})")

    @contextmanager
    def _enable_flush_to_zero(self, ir: IRBuilder) -> Iterator[None]:
        """Set the FTZ and DAZ flags within the block, which must not return early."""
        if not self.flush_to_zero:
            yield
            return
        saved, changed = (ir.allocate_local(ir.make_literal(0, "i32")) for _ in range(2))
        ir.emit_line(f"call void @llvm.x86.sse.stmxcsr({saved.slot})")
        changed.set(saved.get() | _FLUSH_TO_ZERO)
        ir.emit_line(f"call void @llvm.x86.sse.ldmxcsr({changed.slot})")
        yield
        ir.emit_line(f"call void @llvm.x86.sse.ldmxcsr({saved.slot})")

    def _emit_entry_point(self, callee: str, signature: str, arguments: str) -> str:
        """Emit a function with `signature` that sets the floating-point mode and calls `callee`."""
        ir = IRBuilder()
        with self._enable_flush_to_zero(ir):
            ir.emit_line(f"call void {callee}({arguments})")
        return ir.format_function(f"define {signature}({arguments})")

    def _emit_chunk_loop(self, caller: _CallerBuilder, stage: Stage) -> None:
        ir, named_values = caller.ir, caller.named_values
        batch_rows, slice_count = named_values["batch_rows"], named_values["slice_count"]
        # Slice boundaries are even, like the height of the remainder tiles.
        begin, end = (
            ((batch_rows * (caller.slice + k) // slice_count + 1) & -2).minimum(batch_rows) for k in (0, 1)
        )
        named_values |= {
            "order": caller.load_slot(HeaderSlot.ORDER, "ptr"),
            "last_row_offset": caller.load_slot(HeaderSlot.TOTAL_ROWS) - 1,
        }
        start = caller.load_slot(HeaderSlot.STEP_START)
        cursor = ir.allocate_local(begin)
        with ir.emit_do_while() as continue_conditions:
            caller.emit_cancellation_check()
            first_row = cursor.get()
            remaining_rows = end - first_row
            is_single_chunk = (end - begin).compare("le", self.tiling.max_chunk_rows)
            is_last_chunk = is_single_chunk | remaining_rows.compare("le", self.tiling.max_last_chunk_rows)
            chunk_rows = ir.as_i64(self.tiling.chunk_rows).select(is_last_chunk, remaining_rows)
            is_first_chunk = first_row.compare("eq", begin)
            named_values |= {
                "chunk_rows": chunk_rows,
                "first_row": first_row,
                "row_offset": start + first_row,
                "is_first_chunk": is_first_chunk.convert_to("i64"),
            }
            for kernels, expected in (stage.single_chunk_kernels, True), (stage.kernels, False):
                with ir.emit_if(is_single_chunk, expected) if stage.single_chunk_kernels else nullcontext():
                    for kernel in kernels:
                        with ir.emit_if(is_first_chunk) if kernel.first_chunk_only else nullcontext():
                            self._emit_kernel_call(caller, kernel)
            cursor.set(first_row + chunk_rows)
            continue_conditions.append((first_row + chunk_rows).compare("lt", end))

    def _define_stage(self, stage: Stage) -> str:
        caller = _CallerBuilder(self.workspace_size, is_stage=True)
        caller.named_values |= {
            "batch_rows": caller.load_slot(HeaderSlot.STEP_ROWS),
            "slice_count": caller.load_slot(HeaderSlot.STEP_SLICE_COUNT),
        }
        if stage.is_row_stage:
            self._emit_chunk_loop(caller, stage)
        else:
            for kernel in stage.kernels:
                with (
                    nullcontext() if kernel.is_parallel else caller.ir.emit_if(caller.slice.compare("eq", 0))
                ):
                    self._emit_kernel_call(caller, kernel)
        arguments = "ptr %memory, i64 %slice"
        name = self._define_function(caller.ir.format_function(f"define internal void @NAME({arguments})"))
        if not self.flush_to_zero:
            return name
        return self._define_function(self._emit_entry_point(name, "internal void @NAME", arguments))

    def _emit_step(self, caller: _CallerBuilder, stages: list[Stage]) -> None:
        ir = caller.ir
        for stage in stages:
            if not stage.is_row_stage and not any(kernel.is_parallel for kernel in stage.kernels):
                for kernel in stage.kernels:
                    self._emit_kernel_call(caller, kernel)
                continue
            fork_join = caller.load_slot(HeaderSlot.FORK_JOIN, "ptr")
            pool = caller.load_slot(HeaderSlot.THREAD_POOL, "ptr")
            task = f"ptr {self._define_stage(stage)}, {caller.memory}, {caller.named_values['slice_count']}"
            ir.emit_line(f"call void {fork_join.name}({pool}, {task})")
            # Updates are written after the last row stage, so a cancelled step changes no state.
            if stage.is_row_stage or not self.has_updates:
                caller.emit_cancellation_check()

    def emit_module(self, stages: list[Stage]) -> str:
        """Return the IR of a module that runs `stages` and exports `run(memory)`."""
        caller = _CallerBuilder(self.workspace_size, is_stage=False)
        total_rows = caller.load_slot(HeaderSlot.TOTAL_ROWS)
        batch_size = caller.load_slot(HeaderSlot.BATCH_SIZE)
        with caller.ir.emit_for_loop(0, total_rows, batch_size) as start:
            batch_rows = (total_rows - start).minimum(batch_size)
            slice_count = caller.load_slot(HeaderSlot.SLICE_COUNT)
            if any(stage.is_row_stage for stage in stages):
                slice_count = slice_count.minimum((batch_rows // _MIN_ROWS_PER_SLICE).maximum(1))
            for slot, value in (
                (HeaderSlot.STEP_START, start),
                (HeaderSlot.STEP_ROWS, batch_rows),
                (HeaderSlot.STEP_SLICE_COUNT, slice_count),
            ):
                caller.get_slot_address(slot).store(value)
            caller.named_values |= {"batch_rows": batch_rows, "slice_count": slice_count}
            self._emit_step(caller, stages)
        step_loop = self._define_function(
            caller.ir.format_function("define internal void @NAME(ptr %memory)")
        )
        functions = [text.replace("@NAME", name, 1) for text, name in self.functions.items()]
        return "\n".join([*functions, self._emit_entry_point(step_loop, "void @run", "ptr %memory")])
