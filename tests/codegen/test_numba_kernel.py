"""The kernel cache, tested in new processes."""

import inspect
import os
import subprocess
import sys

import numpy as np
import pytest

from thalweg.codegen.compilation_lock import enter_compilation
from thalweg.codegen.numba_kernel import compilation
from thalweg.codegen.numba_kernel.struct import Struct
from thalweg.minlp.core import deadline
from thalweg.minlp.expressions.fbbt import compute_term_bounds, propagate_bounds
from thalweg.minlp.relaxation.lp_builder import build_lp
from thalweg.minlp.solve import warm_up
from thalweg.support.types import Floats

PROGRAM = """
import sys
import numpy as np
from thalweg.codegen.numba_kernel.kernel import kernel
from thalweg.codegen.numba_kernel.struct import Floats, Struct

FACTOR = {factor}

class Data(Struct):
    x: Floats
    total: float = 0.0

def scale_value(x):
    return FACTOR * x

@kernel
def accumulate_total(data: Data, count: int) -> None:
    for k in range(count):
        data.total += scale_value(data.x[k])

data = Data(x=np.arange(4.0))
accumulate_total(data, 4)
print(data.total, "numba" in sys.modules)
"""
SOLVE = """
import sys, thalweg as tw
p = tw.Problem()
x, n = p.continuous("x", 0, 4), p.integer("n", 0, 5)
p.require(x * n >= 2.5, x + 2 * n <= 7.3)
p.minimize(tw.sin(2 * x) + 0.3 * n + tw.exp(0.2 * x))
print(round(p.solve().objective, 3), "numba" in sys.modules)
"""
MODULE = """
from thalweg.codegen.numba_kernel.kernel import kernel

@kernel
def scale_value(x: float) -> float:
    return {factor} * x + compute_offset({factor})

def compute_offset(count, step=0):
    return count * step
"""
PARALLEL_PROGRAM = """
import multiprocessing, sys
from concurrent.futures import ThreadPoolExecutor
sys.path.append({directory!r})
import first_kernels, second_kernels, skipped_kernels
from thalweg.codegen.numba_kernel import compilation, kernel

def call_kernel(module):
    kernel.load_kernels("first", "second")
    return module.scale_value(1.0)

compilation.partition_kernels = lambda functions, count: [[], functions]
multiprocessing.current_process().daemon = True
with ThreadPoolExecutor(4) as pool:
    print(list(pool.map(call_kernel, [first_kernels, second_kernels] * 2)), "numba" in sys.modules)
"""


def run_program(program, **environment):
    process = subprocess.run(
        [sys.executable, "-c", program], env=os.environ | environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip(), "Compiling" in process.stderr


def test_a_kernel_is_recompiled_only_after_a_change_or_cache_corruption(tmp_path):
    def run_with_factor(factor):
        return run_program(PROGRAM.format(factor=factor), THALWEG_CACHE=str(tmp_path))

    assert run_with_factor(2) == ("12.0 True", True)
    assert run_with_factor(2) == ("12.0 False", False)
    (cache_file,) = tmp_path.glob("solver/*")
    assert run_with_factor(3) == ("18.0 True", True)
    cache_file.write_bytes(cache_file.read_bytes()[:-9])
    assert run_with_factor(2) == ("12.0 True", True)


def test_interpreted_kernels_stay_within_their_arrays_and_agree():
    warm_up()
    compiled = run_program(SOLVE)
    assert compiled[0].endswith("False") and run_program(SOLVE, THALWEG_INTERPRET="1") == compiled


def test_a_struct_rejects_a_wrong_dtype_or_a_strided_array():
    class Data(Struct):
        x: Floats

    for array in np.zeros(3, np.float32), np.zeros(6)[::2]:
        with pytest.raises(TypeError, match="contiguous array of float64"):
            Data(x=array)


def test_a_daemonic_process_compiles_only_the_requested_kernels_in_workers(tmp_path):
    for name in "first", "second", "skipped":
        (tmp_path / f"{name}_kernels.py").write_text(MODULE.format(factor=len(name)))
    output, _ = run_program(
        PARALLEL_PROGRAM.format(directory=str(tmp_path)), THALWEG_CACHE=str(tmp_path / "cache")
    )
    assert output == "[5.0, 6.0, 5.0, 6.0] False"
    assert len(list(tmp_path.glob("cache/solver/*"))) == 2


def test_kernels_that_share_callees_go_to_one_process(monkeypatch):
    monkeypatch.setattr(compilation, "_WORKER_STARTUP_COST", 0)
    functions = [inspect.unwrap(function) for function in (propagate_bounds, compute_term_bounds, build_lp)]
    partitions = compilation.partition_kernels(functions, 2)
    assert partitions == [functions[2:], functions[:2]]


def test_compilation_does_not_count_against_a_deadline(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(deadline.time, "perf_counter", lambda: now[0])
    monkeypatch.setattr(deadline._clock, "_state", (0.0, None))
    limit = deadline.Deadline(10)
    now[0] += 4
    with enter_compilation():
        now[0] += 60
        assert not limit.is_expired
    now[0] += 1
    assert (limit.elapsed_seconds, limit.remaining_seconds) == (5, 5)
