"""Native code against the NumPy engine."""

import numpy as np
import pytest

from tests.graph.cases import CASES_WITH_REFERENCES, UNARY_OPS, add_gradients, sample_arguments, sample_domain
from thalweg import graph as g
from thalweg.engines.jit import jit
from thalweg.engines.native import executable as native
from thalweg.engines.native.executable import NativeExecutable
from thalweg.engines.numpy_engine import NumpyExecutable
from thalweg.engines.program import Program
from thalweg.graph import random
from thalweg.graph.shapes import RowsNeededError
from thalweg.graph.tracing import flatten_tree


@pytest.fixture(autouse=True)
def forced_multithreading(monkeypatch):
    monkeypatch.setattr(native, "_MIN_WORK_PER_SLICE", 1e-9)
    monkeypatch.setattr(native, "_MIN_WORK_TO_WAKE", 0)


def run_with_state(executable, program, state_variables, data):
    for variable, value in zip(program.state_variables, state_variables, strict=True):
        executable.set(variable, value)
    return executable.run(*data)


def assert_engines_agree(program, state_values, datasets):
    executables = [NativeExecutable(program, threads) for threads in (1, 2, 5)]
    for data in datasets:
        expected = run_with_state(NumpyExecutable(program), program, state_values, data)
        for executable in executables:
            for actual, expected_array in zip(
                run_with_state(executable, program, state_values, data), expected, strict=True
            ):
                assert actual.dtype == expected_array.dtype
                tolerance = 2e-3 if state_values[0].dtype == np.float32 else 1e-10
                scale = np.abs(expected_array).max(initial=1)
                np.testing.assert_allclose(
                    actual, expected_array, rtol=0, atol=tolerance * scale, strict=True
                )


SIZES = [
    (1, 1, np.float32),
    (7, 17, np.float64),
    (17, 1, np.float32),
    (37, 7, np.float64),
    (16, 70, np.float32),
]


@pytest.mark.parametrize(("d", "k", "dtype"), SIZES)
@pytest.mark.parametrize("name", CASES_WITH_REFERENCES)
def test_every_operation_and_its_gradient(name, d, k, dtype):
    rng = np.random.default_rng(0)
    x, w, b = (0.3 * a for a in sample_arguments(rng, 1601, d, k, dtype))
    compute_value_and_gradients = add_gradients(CASES_WITH_REFERENCES[name][0])
    state_variables = [g.variable("w", w.shape, dtype), g.variable("b", b.shape, dtype)]
    rows = g.variable("x", (g.ROWS, d), dtype)
    try:
        outputs = [
            y.T if g.ROWS in y.shape[1:] else y
            for y in flatten_tree(compute_value_and_gradients(rows, *state_variables))
        ]
    except RowsNeededError:
        assert name in ("row_slices", "all_pairs")
    else:
        row_counts = (
            (1, 3, 7, 17, 211) if name in ("gram", "sums") and dtype == np.float32 else (1, 3, 7, 17, 1601)
        )
        assert_engines_agree(Program(state_variables, [rows], outputs), [w, b], [[x[:n]] for n in row_counts])
    n = 1 if d == 1 else 7 if d == 17 else 131
    fixed = g.variable("x", (n, d), dtype)
    assert_engines_agree(
        Program(
            [*state_variables, fixed], [], flatten_tree(compute_value_and_gradients(fixed, *state_variables))
        ),
        [w, b, x[:n]],
        [[]],
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", UNARY_OPS, ids=str)
def test_functions_are_accurate_everywhere(op, dtype):
    rng = np.random.default_rng(1)
    info = np.finfo(dtype)
    magnitudes = np.exp(rng.uniform(np.log(info.tiny), np.log(info.max), 2000))
    edges = [0, 1, np.inf, np.nan, info.max, info.smallest_subnormal, 88.7, 709.7, 103, 745]
    x = np.concatenate([sample_domain(op, rng, 2000), magnitudes, 10 ** rng.uniform(0, 7, 2000), edges])
    x = np.concatenate([x, -x])
    with np.errstate(all="ignore"):
        x = x.astype(dtype)
        rows = g.variable("x", g.ROWS, dtype)
        (actual,) = NativeExecutable(Program([], [rows], [op(rows)])).run(x)
        expected = g.evaluate_graph([op(g.constant(x, np.float64))])[0].astype(dtype)
        # Composite functions lose accuracy in the far tails, from rounding x * x or intermediate overflow.
        is_composite = op.value is not None or op.name == "erfc"
        is_checked = np.abs(x) < 80 if is_composite else np.ones(len(x), bool)
    ulps = 2000 if op.name in ("erfc", "gelu", "gelu_tanh") else 8
    np.testing.assert_allclose(
        actual[is_checked], expected[is_checked], rtol=ulps * info.eps, atol=4 * info.tiny
    )


def test_random_numbers_are_the_same_on_each_engine_and_thread():
    key, x = g.variable("key", (), np.uint32), g.variable("x", (g.ROWS, 19), np.float32)
    samples = [random.sample_uniform(key, shape, np.float32) for shape in (x.shape, (g.ROWS, 3), (5, 70))]
    program = Program([key], [x], samples)
    data = [np.zeros((1500, 19), np.float32)]
    expected = run_with_state(NumpyExecutable(program), program, [2**32 - 5], data)
    for threads in (1, 2):
        np.testing.assert_equal(
            run_with_state(NativeExecutable(program, threads), program, [2**32 - 5], data), expected
        )


@pytest.mark.parametrize("threads", [1, 2])
def test_updates_are_simultaneous(threads):
    rng = np.random.default_rng(2)
    a, b, c, d, e = state_variables = [g.variable(name, (150, 150)) for name in "abcde"]
    total, x = g.variable("total"), g.variable("x", (g.ROWS, 150))
    updates = {
        a: b,
        b: a,
        c: c.T + x.T @ x,
        d: d @ d * 0.01 + e,
        e: e * 0.5 + d,
        total: total + (x @ c).max(),
    }
    program = Program([*state_variables, total], [x], updates=updates, input_formats=[np.int8])
    data, order = [rng.integers(-3, 4, (50, 150), np.int8)], rng.integers(0, 50, 45)
    executables = NativeExecutable(program, threads), NumpyExecutable(program)
    for variable in state_variables:
        value = rng.normal(size=variable.shape)
        for executable in executables:
            executable.set(variable, value)
    for executable in executables:
        executable.run_batches(data, order, 11)
    for variable in [*state_variables, total]:
        np.testing.assert_allclose(
            *(executable.get(variable) for executable in executables), rtol=1e-9, atol=1e-9
        )


def test_arrays_are_validated_before_any_code_runs():
    total, x = g.variable("total"), g.variable("x", (g.ROWS, 2))
    executable = NativeExecutable(Program([total], [x], updates={total: total + x.sum()}))
    for shape, order, batch_size in [((4, 3), [0], 1), ((4, 2), [4], 1), ((4, 2), [-1], 1), ((4, 2), [0], 0)]:
        with pytest.raises(ValueError, match=r"shape|order"):
            executable.run_batches([np.ones(shape)], np.array(order), batch_size)
    assert executable.get(total) == 0


@pytest.mark.parametrize("rows", [5, 333])
def test_a_compiled_hessian_over_rows_is_that_of_logistic_regression(rows):
    rng = np.random.default_rng(0)
    X, w = rng.normal(size=(rows, 17)), rng.normal(size=17)
    probability = 1 / (1 + np.exp(-X @ w))
    actual = jit(g.hessian(lambda w, X: g.softplus(X @ w).sum()))(w, X)
    np.testing.assert_allclose(actual, X.T * (probability * (1 - probability)) @ X, atol=1e-12)


def test_a_repeated_call_converts_its_arguments_as_the_first_did():
    scaled = jit(lambda x, factor: x * factor)
    for x in (np.arange(5), np.arange(40), np.arange(40, dtype=">f4"), np.arange(80.0)[::2] / 2):
        assert [scaled(x, factor).tolist() for factor in (2, 3)] == [(x * 2).tolist(), (x * 3).tolist()]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [33, 1001, 4097])
def test_elementary_functions_on_long_vectors(size, dtype):
    def compute_outputs(x):
        return np.sin(x) * np.exp(-x).max(), np.tanh(x).astype(np.float64).sum()

    x = np.random.default_rng(0).normal(size=size).astype(dtype)
    for case in (compute_outputs, lambda x: compute_outputs(x[3:] - x[-4::-1])):
        for actual, expected in zip(jit(case)(x), case(x), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=300 * np.finfo(dtype).eps, atol=size * 1e-8)
