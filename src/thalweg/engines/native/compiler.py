"""Compilation of a program to loaded machine code, through the memory and disk caches."""

import ctypes
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from thalweg.codegen.cache import CacheEntry
from thalweg.codegen.target import Target, emit_object_code, get_host_target, load_object_code
from thalweg.engines.native.allocation import allocate_buffers
from thalweg.engines.native.cache import get_or_compile
from thalweg.engines.native.external_arrays import materialize_outputs, select_external_arrays
from thalweg.engines.native.lowering import (
    ensure_materialized,
    estimate_work,
    lower_graph,
    uses_row_axis,
)
from thalweg.engines.native.module import HeaderSlot, ModuleWriter
from thalweg.engines.native.operations import LOOP, is_literal
from thalweg.engines.native.planner import Planner
from thalweg.engines.native.scatter_splitting import split_scatter_sums
from thalweg.engines.native.tiling import choose_tiling
from thalweg.engines.program import CsrFormat, Program, hash_structure
from thalweg.graph.expr import Expr
from thalweg.graph.shapes import ROWS, count_elements_per_row
from thalweg.graph.traversal import find_reachable_nodes
from thalweg.graph.windows import WINDOWS
from thalweg.support.errors import InputError, require_within_limit
from thalweg.support.memory_cache import MemoryCache

MAX_ELEMENTS = 2**30  # per array or chunk of rows, because gather offsets have 32 bits
_NOMINAL_CHUNK_ROWS = 64  # the chunk size assumed when checking MAX_ELEMENTS
MAX_NODES = 1_000_000


def _check_array_sizes(nodes: Iterable[Expr]) -> None:
    for expr in nodes:
        row_count = _NOMINAL_CHUNK_ROWS if ROWS in expr.shape else 1
        if expr.op is LOOP:
            _check_array_sizes(expr.attrs[0].program.node_indices)
        elif expr.op is not WINDOWS and count_elements_per_row(expr.shape) * row_count > MAX_ELEMENTS:
            raise InputError(f"An array of shape {expr.shape} is too large to compile.")


class LoweredProgram:
    """`program` lowered to the kernels' operations. `order` lists its nodes identically in every process."""

    def __init__(self, program: Program) -> None:
        require_within_limit(
            len(find_reachable_nodes(program.roots)), MAX_NODES, "nodes in the graph to compile"
        )
        formats = enumerate(zip(program.batch_inputs, program.resolved_formats, strict=True))
        sparse_slots = {x: slot for slot, (x, entry) in formats if isinstance(entry, CsrFormat)}
        results = split_scatter_sums(lower_graph(program.roots, sparse_slots))
        if program.updates:
            self.program = replace(
                program, updates=dict(zip(program.updates, map(ensure_materialized, results), strict=True))
            )
        else:
            self.program = replace(
                program, outputs=materialize_outputs(results) if program.borrows_arrays else results
            )
        self.order = list(self.program.node_indices)
        self.external_arrays = select_external_arrays(self.program)
        self._dense_nodes = [expr for expr in self.order if expr not in sparse_slots]
        _check_array_sizes(self._dense_nodes)

    @cached_property
    def cache_key(self) -> str:
        return hash_structure(self.program, is_embedded=is_literal)

    def emit_module(self, target: Target) -> tuple[str, dict[str, Any]]:
        """Return the LLVM IR for `target`, and the metadata that an executable needs to run it."""
        program, tiling = self.program, choose_tiling(self._dense_nodes, target, bool(self.program.updates))
        plan = Planner(program, tiling).build_plan()
        array_count = len(program.batch_inputs) + len(program.outputs) + len(self.external_arrays)
        workspace_size = allocate_buffers(plan, 8 * (HeaderSlot.ARRAYS + array_count))
        writer = ModuleWriter(tiling, workspace_size, target, bool(program.updates), program.flush_to_zero)
        views = [
            (program.node_indices[expr], view.buffer.start + view.offset * expr.dtype.itemsize, view.strides)
            for expr, view in plan.views.items()
            if view.buffer.external_index is None
        ]
        row_nodes = [expr for expr in self._dense_nodes if uses_row_axis(expr)]
        step_nodes = [expr for expr in self._dense_nodes if expr.inputs and not uses_row_axis(expr)]
        metadata = {
            "shared_bytes": workspace_size.shared_bytes,
            "slice_bytes": workspace_size.slice_bytes,
            "views": views,
            "lanes": tiling.lanes,
            "row_work": sum(map(estimate_work, row_nodes)) / tiling.lanes,
            "step_work": sum(map(estimate_work, step_nodes)) / tiling.lanes,
        }
        return writer.emit_module(plan.stages), metadata


_lowered_programs: WeakKeyDictionary[Program, LoweredProgram] = WeakKeyDictionary()


def lower_program(program: Program) -> LoweredProgram:
    """Return the lowered `program`, which is cached while `program` is alive."""
    if program not in _lowered_programs:
        _lowered_programs[program] = LoweredProgram(program)
    return _lowered_programs[program]


@dataclass(frozen=True)
class CompiledModule:
    run: Any  # takes the workspace's address and releases the GIL
    metadata: dict[str, Any]


# The bound is large because eviction does not unload the code, which a later miss loads again.
_loaded_modules: MemoryCache[str, CompiledModule] = MemoryCache(max_size=4096)


def compile_program(lowered: LoweredProgram) -> CompiledModule:
    """Return the loaded module for `lowered`. Threads that request one program compile it once."""

    def build() -> CacheEntry:
        ir, metadata = lowered.emit_module(get_host_target())
        return emit_object_code(ir, get_host_target()), metadata

    def load_module() -> CompiledModule:
        code, metadata = get_or_compile(key, build)
        return CompiledModule(
            ctypes.CFUNCTYPE(None, ctypes.c_void_p)(*load_object_code(code, "run")), metadata
        )

    key = lowered.cache_key
    return _loaded_modules.get_or_create(key, load_module)
