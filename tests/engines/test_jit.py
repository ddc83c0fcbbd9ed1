import doctest
import weakref
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import rosen_der, rosen_hess

import thalweg as tw
from thalweg.engines import jit
from thalweg.engines.native import compiler
from thalweg.graph import transforms
from thalweg.nn import model


@pytest.mark.parametrize("module", [jit, transforms, model])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


def test_nested_arguments_and_results():
    def run_step(weights, x, *, rate):
        value, gradient = tw.value_and_grad(lambda w: ((x @ w["w"] + w["b"]) ** 2).mean())(weights)
        return value, {name: weights[name] - rate * gradient[name] for name in weights}, x.T

    x = np.random.default_rng(0).normal(size=(100, 3))
    value, new_weights, transposed = tw.jit(run_step)({"w": np.ones(3), "b": 0.5}, x, rate=0.1)
    residual = x.sum(1) + 0.5
    assert value == pytest.approx(np.mean(residual**2))
    np.testing.assert_allclose(new_weights["w"], 1 - 0.2 * x.T @ residual / 100)
    assert new_weights["b"] == pytest.approx(0.5 - 0.2 * residual.mean())
    np.testing.assert_equal(transposed, x.T)


def test_different_row_counts_and_scalars_do_not_recompile():
    scaled = tw.jit(lambda x, a: tw.tanh(x * a).mean(0))
    assert scaled(np.ones((40, 5), np.float32), 2.0).dtype == np.float32
    module_count = len(compiler._loaded_modules)
    np.testing.assert_allclose(scaled(np.ones((1234, 5), np.float32), 0.3), np.tanh(0.3), rtol=1e-5)
    assert len(compiler._loaded_modules) == module_count


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:] - x[:-1],
        lambda x: x @ x.T,
        lambda x: x / len(x) + np.arange(x.shape[0])[:, None],
        lambda x: x * (2 if x.shape[0] == 50 else 3),
        lambda x: x * (2 if x.shape[0] != x.shape[1] * 25 else 3),
        lambda x: x[:, :0].sum(1) + x[:0].sum(),
        lambda x: x,
    ],
)
def test_functions_that_depend_on_the_row_count(function):
    x = np.random.default_rng(0).normal(size=(50, 2))
    np.testing.assert_allclose(tw.jit(function)(x), function(x), atol=1e-12, strict=True)


def test_strided_unaligned_and_empty_arrays():
    x = np.arange(600.0).reshape(100, 6)
    double = tw.jit(lambda x: 2 * x)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float64, offset=1).reshape(x.shape)
    for array in (x[::-2, ::2], x.T, x.astype(">f8"), x.astype(np.int16), unaligned, x[:0], x[:, :0], x > 9):
        np.testing.assert_equal(double(array), 2.0 * array)
    with pytest.raises(ValueError, match="too large"):
        tw.jit(lambda x: tw.exp(x[:, None, None] * x[:, None] * x).sum())(np.ones(5000))


def test_jit_inside_grad_and_grad_inside_jit():
    assert tw.grad(lambda a: tw.jit(lambda b: a * b * b)(3.0))(2.0) == 9
    np.testing.assert_allclose(tw.jit(tw.hessian(lambda x: (x**3).sum()))([1, 2]), np.diag([6, 12]))


def test_a_long_float32_sum_is_accurate():
    x = np.full(3_000_000, 0.1, np.float32)
    assert tw.jit(lambda x: (x.sum(), x[1:].sum()))(x) == pytest.approx((3e5, 3e5), rel=1e-4)


def test_a_chain_of_100_000_operations():
    def build_chain(x):
        for _ in range(50_000):
            x = x * 1.00001 + 1e-5
        return x

    assert tw.jit(build_chain)(1.0) == pytest.approx(build_chain(1.0))


@pytest.mark.parametrize(
    "function",
    [
        lambda w, x: (tw.silu(w[0] * x) + w[1]).max(),
        lambda w, x: (w[0] * x + w[1]).min() + ((w[0] * x) ** 2).mean(),
        lambda w, x: tw.tanh(w[0] * x[:, None] + np.linspace(0, 1, 70) * w[1]).sum(1).max(),
    ],
)
def test_gradient_of_a_row_maximum_selects_the_argmax(function):
    compiled = tw.jit(tw.grad(function))
    for seed in range(40):
        rng = np.random.default_rng(seed)
        w, x = rng.normal(size=2), rng.normal(size=100)
        np.testing.assert_allclose(compiled(w, x), tw.grad(function)(w, x), atol=1e-10)


@pytest.mark.parametrize(
    "select", [lambda x, m: x[m], lambda x, m: x[(x > 15) * (x < 35)], lambda x, m: x[(x[:, None] > 2)[:, 0]]]
)
def test_indexing_by_a_mask_is_rejected(select):
    x = np.array([10.0, 20, 30, 40])
    with pytest.raises(ValueError, match="mask"):
        tw.jit(select)(x, x > 25)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[np.arange(len(x)), i],
        lambda x, i: x[0][(i > 0).astype(int)] + x[0][(i > 0) * 1],
        lambda x, i: np.take(x, [4, 1]) * x.dot(x[0]).flatten()[3] + x.transpose()[0, 1] % 0.3,
        lambda x, i: x * (2 if x.shape[0] in {40, 50} else 3) * np.sqrt(x.shape[0]),
    ],
)
def test_numpy_idioms(function):
    rng = np.random.default_rng(0)
    x, i = rng.normal(size=(40, 3)), rng.integers(-3, 3, 40)
    np.testing.assert_allclose(tw.jit(function)(x, i), function(x, i), strict=True)


def test_infinities_masked_entries_and_fractional_indices():
    assert tw.jit(lambda x: tw.logsumexp(x, 1))([[-np.inf, -np.inf], [np.inf, 0]]).tolist() == [
        -np.inf,
        np.inf,
    ]
    assert tw.jit(tw.leaky_relu)([-np.inf, np.inf]).tolist() == [-np.inf, np.inf]
    np.testing.assert_equal(tw.jit(lambda x: x + 1)(np.ma.masked_equal([1, -99], -99)), [2, np.nan])
    np.testing.assert_equal(tw.jit(lambda x, i: x[i])([1, 2, 3], [1.7, 1]), [np.nan, 2])


def compute_rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_large_gradient_and_hessian_match_scipy():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 40_003)
    np.testing.assert_allclose(tw.jit(tw.grad(compute_rosenbrock))(x), rosen_der(x), atol=1e-10)
    x = rng.uniform(-1, 1, 601)
    np.testing.assert_allclose(tw.jit(tw.hessian(compute_rosenbrock))(x), rosen_hess(x), atol=1e-10)


@pytest.mark.parametrize(
    ("shape", "function"),
    [
        ((33_001,), lambda x: (tw.tanh(x[2:] - 2 * x[1:-1] + x[:-2]) ** 2).sum() + (x**3).mean()),
        ((33_001,), lambda x: (x[5:900] ** 2).sum() + (x[::2] ** 3).sum() + x[-1] * x[2000:].sum()),
        ((191, 183), lambda x: ((x[1:] - x[:-1]) ** 2 * x[0]).sum() + (x[:, 1:] / (3 + x[:, :-1])).sum()),
        ((11_003, 3), lambda x: ((x[1:] - x[:-1]) ** 2 * x[1:, :1]).sum()),
        ((191, 183), lambda x: ((x[1:] @ x[:-1].T) ** 2).mean()),
    ],
)
def test_large_slice_gradients_match_the_interpreter(shape, function):
    x = np.random.default_rng(0).uniform(-1, 1, shape)
    value, gradient = tw.jit(tw.value_and_grad(function))(x)
    expected_value, expected_gradient = tw.value_and_grad(function)(x)
    assert value == pytest.approx(expected_value)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-10)


def test_large_results_share_no_memory_and_arguments_are_released():
    def compute_results(x):
        difference = x[1:] - x[:-1]
        head = 2 * x[:20]
        concatenate = np.concatenate if isinstance(x, np.ndarray) else tw.concatenate
        return x, difference, difference, difference[::-1], x[:3], head, concatenate([head, difference])

    compiled, size = tw.jit(compute_results), 40_001
    memory = np.random.default_rng(0).normal(size=2 * size + 512)
    page_end = -(memory.ctypes.data + 8 * size) % 4096 // 8
    arguments = [memory[:size].copy(), memory[page_end : page_end + size], memory[: 2 * size : 2]]
    results = [compiled(x) for x in arguments]
    np.testing.assert_equal(results, [compute_results(x) for x in arguments])
    arrays = [memory, arguments[0], *results[0], *results[1]]
    assert not any(np.shares_memory(a, b) for a, b in combinations(arrays, 2))
    x = np.ones(size)
    reference = weakref.ref(x)
    compiled(x)
    del x
    assert reference() is None
