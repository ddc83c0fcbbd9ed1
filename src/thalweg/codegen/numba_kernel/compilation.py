"""Compilation of kernels into the disk cache, in this process or divided among several.

Numba's front end holds the GIL, so threads would not help. The workers are plain subprocesses, which a
daemonic process may start too. They communicate only through the cache, so a worker that fails costs only
time: the parent compiles whatever it does not find there.
"""

import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from types import FunctionType

from thalweg.codegen import target
from thalweg.codegen.cache import CacheEntry, get_or_build_entry, has_entry
from thalweg.codegen.numba_kernel.call_graph import collect_reachable_functions, compute_cache_key
from thalweg.support.garbage_collection import pause_garbage_collection
from thalweg.support.progress import print_to_stderr

ENTRY_SYMBOL = "kernel"

_NAMESPACE = "solver"
_MAX_PROCESSES = 6  # the largest kernel takes longer than a sixth of the total
# Costs are in bytes of bytecode that Numba translates in the same time.
_WORKER_STARTUP_COST = 10_000
_BACK_END_COST_PER_BYTE = 0.3
_POLL_SECONDS = 0.05
_ENTRY_POINT = (
    "import sys; sys.path[:] = sys.argv[3:]; from thalweg.codegen.numba_kernel.compilation import run_worker;"
    "run_worker(int(sys.argv[1]), sys.argv[2].split())"
)


def get_or_compile(function: FunctionType) -> bytes:
    """Return the object code of the kernel `function`, which exports ENTRY_SYMBOL."""
    return get_or_build_entry(_NAMESPACE, compute_cache_key(function), partial(_compile_kernel, function))[0]


def compile_in_parallel(functions: Sequence[FunctionType], check_interrupt: Callable[[], None]) -> None:
    """Compile those of `functions` that are not cached, calling `check_interrupt` between steps."""
    missing = [function for function in functions if not has_entry(_NAMESPACE, compute_cache_key(function))]
    if not missing:
        return
    import subprocess

    from thalweg.support.executors import count_available_cores

    # In a frozen application, `sys.executable` is the application itself.
    has_interpreter = sys.executable and not getattr(sys, "frozen", False)
    process_count = min(count_available_cores(), _MAX_PROCESSES) if has_interpreter else 1
    own_functions, *partitions = partition_kernels(missing, process_count)
    with ExitStack() as stack:
        workers = []
        for partition in filter(None, partitions):
            names = " ".join(f"{function.__module__}:{function.__name__}" for function in partition)
            command = [sys.executable, "-c", _ENTRY_POINT, str(os.getpid()), names, *map(str, sys.path)]
            with suppress(OSError):
                null = subprocess.DEVNULL
                worker = stack.enter_context(subprocess.Popen(command, stdin=null, stdout=null, stderr=null))
                stack.callback(worker.kill)
                workers.append(worker)
        for function in own_functions:
            check_interrupt()
            get_or_compile(function)
        for worker in workers:
            while worker.poll() is None:
                check_interrupt()
                with suppress(subprocess.TimeoutExpired):
                    worker.wait(_POLL_SECONDS)


def partition_kernels(functions: Sequence[FunctionType], process_count: int) -> list[list[FunctionType]]:
    """Divide `functions` into `process_count` lists, of which the first is for the calling process.

    A process translates a shared callee once. So each kernel, largest first, goes to the process that would
    finish it earliest, given the callees that it has already translated.
    """
    reachable = {function: set(collect_reachable_functions(function)) for function in functions}
    partitions: list[list[FunctionType]] = [[] for _ in range(process_count)]
    translated: list[set[FunctionType]] = [set() for _ in range(process_count)]
    costs = [0.0] + [_WORKER_STARTUP_COST] * (process_count - 1)
    for function in sorted(functions, key=lambda function: -_count_code_bytes(reachable[function])):
        callees = reachable[function]
        new_costs = [
            cost + _count_code_bytes(callees - known) for cost, known in zip(costs, translated, strict=True)
        ]
        # A worker cannot import the main module without running it.
        index = 0 if function.__module__ == "__main__" else new_costs.index(min(new_costs))
        costs[index] = new_costs[index] + _BACK_END_COST_PER_BYTE * _count_code_bytes(callees)
        translated[index] |= callees
        partitions[index].append(function)
    return partitions


def run_worker(parent_pid: int, names: list[str]) -> None:
    """Compile the kernels `names`, each as MODULE:FUNCTION, unless the process `parent_pid` exits first."""
    from thalweg.support.orphans import exit_with_parent

    exit_with_parent(parent_pid)
    for name in names:
        module_name, _, function_name = name.partition(":")
        get_or_compile(inspect.unwrap(getattr(importlib.import_module(module_name), function_name)))


def _count_code_bytes(functions: Iterable[FunctionType]) -> int:
    return sum(len(inspect.unwrap(function).__code__.co_code) for function in functions)


@cache
def _print_compilation_notice() -> None:
    print_to_stderr("Compiling the solver's kernels. This happens once and takes up to a minute.")


def _compile_kernel(function: FunctionType) -> CacheEntry:
    _print_compilation_notice()
    with pause_garbage_collection():
        from thalweg.codegen.numba_kernel.build import compile_object_code

        machine = target.create_target_machine(target.get_host_target())
        return compile_object_code(function, collect_reachable_functions(function), ENTRY_SYMBOL, machine), {}
