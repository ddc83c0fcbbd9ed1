"""Convolution, pooling, stacked products and loops in native code, against the NumPy engine."""

import numpy as np
import pytest

from tests.engines.test_native import assert_engines_agree, forced_multithreading  # noqa: F401
from tests.graph.array_cases import CASES, add_case_gradients, sample_case_arguments
from thalweg import graph as g
from thalweg import nn
from thalweg.codegen.target import Target, emit_assembly, get_host_target
from thalweg.engines.native import compiler
from thalweg.engines.program import Program
from thalweg.support.memory_cache import MemoryCache


def check_symbolic_rows(name):
    x, *weights = sample_case_arguments(name, 67)
    rows = g.variable("x", (g.ROWS, *x.shape[1:]))
    variables = [g.variable("weight", weight.shape) for weight in weights]
    program = Program(variables, [rows], add_case_gradients(name)(rows, *variables))
    assert_engines_agree(program, weights, [[x[:n]] for n in (1, 7, 67)])


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_with_symbolic_rows(name):
    check_symbolic_rows(name)


class NeonSizedTarget(Target):
    """SSE2 code with NEON's vector width and tile sizes."""

    register_count = 32


@pytest.mark.skipif(not get_host_target().has_feature("avx2"), reason="needs a processor with AVX2")
@pytest.mark.parametrize("name", ["small_network", "lstm"])
@pytest.mark.parametrize(
    ("target_class", "cpu", "features"),
    [(Target, "haswell", "+avx"), (Target, "x86-64", ""), (NeonSizedTarget, "x86-64", "")],
)
def test_other_vector_widths_and_register_counts(name, target_class, cpu, features, monkeypatch):
    target = target_class(get_host_target().triple, cpu, features)
    monkeypatch.setattr(compiler, "get_host_target", lambda: target)
    monkeypatch.setattr(compiler, "_loaded_modules", MemoryCache(max_size=1))
    monkeypatch.setattr(compiler, "get_or_compile", lambda key, build: build())
    check_symbolic_rows(name)


def test_the_code_of_a_loop_does_not_grow_with_its_length():
    def emit_arm_assembly(length):
        shapes = (g.ROWS, length, 6), *CASES["lstm"][2:]
        rows, *weights = (g.variable("x", shape, np.float32) for shape in shapes)
        lowered = compiler.LoweredProgram(
            Program(weights, [rows], add_case_gradients("lstm")(rows, *weights))
        )
        target = Target("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon")
        return emit_assembly(lowered.emit_module(target)[0], target)

    assert 0 < emit_arm_assembly(3000).count("fmla") == emit_arm_assembly(300).count("fmla")


@pytest.mark.parametrize("name", ["conv_2d_strided", "max_pool_1d", "attention", "rnn", "swapped_carries"])
def test_values_and_gradients_with_fixed_rows(name):
    arguments = sample_case_arguments(name, 5, np.float32)
    variables = [g.variable("argument", array.shape, np.float32) for array in arguments]
    assert_engines_agree(Program(variables, [], add_case_gradients(name)(*variables)), arguments, [[]])


NORMALIZED_NETS = {
    "convolutional": nn.Sequential(
        nn.Conv1D(5, 3), nn.BatchNorm(), nn.ReLU(), nn.MaxPool(2), nn.Conv1D(18, 2, padding="same"),
        nn.Tanh(), nn.BatchNorm(), nn.Flatten(), nn.Dense(1),
    ),
    "recurrent": nn.Sequential(nn.GRU(6, return_sequences=True), nn.BatchNorm(), nn.RNN(3), nn.Dense(1)),
}  # fmt: skip


@pytest.mark.parametrize("name", NORMALIZED_NETS)
@pytest.mark.parametrize(("batch_size", "threads"), [(30, 2), (289, 2)])
def test_stages_keep_or_recompute_rows_with_the_same_result(name, batch_size, threads):
    """At a batch size of 289, one slice has a single chunk and the other has two."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 9, 2)), rng.normal(size=400)
    options = {
        "optimizer": nn.SGD(0.05),
        "epochs": 2,
        "batch_size": batch_size,
        "seed": 0,
        "threads": threads,
    }
    actual, expected = (nn.train(NORMALIZED_NETS[name], X, y, device=d, **options) for d in ("cpu", "numpy"))
    np.testing.assert_allclose(actual.predict(X), expected.predict(X, "numpy"), atol=1e-9)
