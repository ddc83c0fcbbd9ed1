"""Code generation for other processors: executed if the host supports it, else inspected as assembly."""

import re
import sys
from dataclasses import replace

import numpy as np
import pytest

from thalweg import nn
from thalweg.codegen import target
from thalweg.codegen.target import Target, get_host_target
from thalweg.engines.native import compiler
from thalweg.engines.native.thread_pool import emit_thread_pool_module
from thalweg.nn.objective import Samples, TrainingObjective
from thalweg.nn.step import TrainingStep, UpdateConfig
from thalweg.support.memory_cache import MemoryCache

NET = nn.Sequential(nn.Dense(70), nn.GELU(), nn.Dropout(0.2), nn.Dense(33), nn.LayerNorm(), nn.Dense(3))
X86 = "x86_64-unknown-linux-gnu"


@pytest.mark.parametrize(
    ("processor", "multiply_add", "fma_count"),
    [
        (Target(X86, "skylake-avx512", "+avx512f,+avx"), r"vfmadd\d+ps.*zmm", 24),
        (Target(X86, "haswell", "+avx"), r"vfmadd\d+ps.*ymm", 2 * 12),
        (Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), r"fmla\s+v\d+\.4s", 24),
        (Target("arm64-apple-darwin", "apple-m1", "+neon"), r"fmla\.4s", 24),
    ],
)
def test_each_target_uses_its_vector_width_and_tiles_do_not_spill(processor, multiply_add, fma_count):
    if sys.platform == "win32" and "apple" in processor.triple:
        pytest.skip("llvmlite on Windows emits only ELF, whose assembly syntax differs from Apple's")
    samples = Samples(np.ones((5, 20), np.float32), np.zeros(5))
    net = nn.Sequential(nn.Dense(128), *NET.layers[1:])
    step = TrainingStep(
        TrainingObjective.from_net(net, nn.cross_entropy, np.float32, samples),
        UpdateConfig(nn.Adam()),
    )
    ir, _ = compiler.LoweredProgram(step.get_program(nn.step.ROWS)).emit_module(processor)
    # A block ends at a label or a branch.
    blocks = re.split(r"\n\S+:|\n\s(?:j[a-z]+|b\.[a-z]+|cbn?z)\s", target.emit_assembly(ir, processor))
    tiles = [block for block in blocks if len(re.findall(multiply_add, block)) == fma_count]
    assert any(not re.search(r"\bsp\b|%rsp", block) for block in tiles)
    assert "fork_join" in target.emit_assembly(emit_thread_pool_module(processor), processor)


@pytest.mark.skipif(not get_host_target().has_feature("avx2"), reason="needs a processor with AVX2")
@pytest.mark.parametrize(("cpu", "features"), [("haswell", "+avx"), ("x86-64", "")])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_training_with_narrower_vectors_matches_numpy(cpu, features, dtype, monkeypatch):
    monkeypatch.setattr(
        compiler, get_host_target.__name__, lambda: replace(get_host_target(), cpu=cpu, features=features)
    )
    monkeypatch.setattr(compiler, "_loaded_modules", MemoryCache(max_size=100))
    monkeypatch.setattr(compiler, "get_or_compile", lambda key, build: build())
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(301, 19)).astype(dtype), rng.integers(0, 3, 301)
    native, reference = (
        nn.train(NET, X, y, loss=nn.cross_entropy, optimizer=nn.SGD(0.1), epochs=2, seed=0, device=device)
        for device in ("cpu", "numpy")
    )
    np.testing.assert_allclose(
        native.predict(X), reference.predict(X, "numpy"), atol=1000 * np.finfo(dtype).eps
    )
