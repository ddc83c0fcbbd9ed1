"""Convolution, pooling, stacked products and `scan` against JAX."""

import pickle

import jax
import numpy as np
import pytest

from tests.graph.array_cases import CASES, JAX, add_case_gradients, sample_case_arguments
from thalweg import graph as g
from thalweg.engines.xla.convolution import rewrite_convolution
from thalweg.support.errors import InputError


def evaluate_with_graph(function, arguments, transform=list, xp=np):
    variables = [g.variable("x", array.shape, array.dtype) for array in arguments]
    return g.evaluate_graph(transform(function(*variables)), dict(zip(variables, arguments, strict=True)), xp)


def assert_all_close(actual, expected):
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_array, expected_array, rtol=1e-9, atol=1e-11, strict=True)


def call_jitted(function, arguments):
    with jax.enable_x64(True):
        options = {"xla_backend_optimization_level": 0}  # compiles several times as fast
        return jax.jit(function).lower(*arguments).compile(options)(*arguments)


@pytest.mark.parametrize("name", CASES)
def test_values_gradients_and_decompositions_match_jax(name):
    arguments = sample_case_arguments(name, 3)
    expected = call_jitted(add_case_gradients(name, JAX, jax.grad), arguments)
    for transform in (list, g.decompose_graph):
        assert_all_close(evaluate_with_graph(add_case_gradients(name), arguments, transform), expected)


@pytest.mark.parametrize(
    ("name", "convolution_count"),
    [
        ("small_network", 6),
        ("conv_2d_strided", 3),
        ("lstm", 0),
        ("swapped_carries", 0),
        ("embedded_tokens", 2),
    ],
)
def test_xla_evaluation_matches_numpy(name, convolution_count):
    arguments, function = sample_case_arguments(name, 3), add_case_gradients(name)

    def rewrite_for_xla(outputs):
        outputs = g.rewrite_graph(g.expand_composites(outputs), rewrite_convolution)
        names = [expr.op.name for expr in g.sort_topologically(outputs)]
        assert names.count("xla_convolution") >= convolution_count
        return outputs

    actual = call_jitted(lambda *xs: evaluate_with_graph(function, xs, rewrite_for_xla, jax.numpy), arguments)
    assert_all_close(actual, evaluate_with_graph(function, arguments))


@pytest.mark.parametrize(
    "name",
    ["conv_1d_one_filter", "max_pool_1d", "narrow_attention", "reversed_narrow_rnn", "swapped_carries",
     "nested_loops", "embedded_tokens"],
)  # fmt: skip
def test_hessian_matches_finite_differences_of_the_gradient(name):
    arguments = sample_case_arguments(name, 2)
    argnums, rng = tuple(range(len(arguments))), np.random.default_rng(1)
    directions = [rng.normal(size=array.shape) for array in arguments]

    def compute_loss(*args):
        return g.sin(CASES[name][0](g, *args)).sum()

    after, before = (
        g.grad(compute_loss, argnums)(*[x + step * d for x, d in zip(arguments, directions, strict=True)])
        for step in (1e-6, -1e-6)
    )
    for blocks, high, low in zip(g.hessian(compute_loss, argnums)(*arguments), after, before, strict=True):
        product = sum(np.tensordot(block, d, d.ndim) for block, d in zip(blocks, directions, strict=True))
        np.testing.assert_allclose(product, (high - low) / 2e-6, rtol=1e-5, atol=1e-6)


def test_the_graph_of_a_loop_does_not_grow_with_its_length():
    def count_nodes(length):
        shapes = (g.ROWS, length, 6), *CASES["lstm"][2:]
        return len(g.sort_topologically(add_case_gradients("lstm")(*[g.variable("x", s) for s in shapes])))

    assert count_nodes(5) == count_nodes(5000)


def test_scan_promotes_its_carry_and_accepts_an_empty_sequence():
    def accumulate(carry, sequence):
        return g.evaluate_graph(g.scan(lambda total, item: (total + item, total), carry, sequence))

    assert accumulate(1.0, np.ones(3, np.float32))[0].dtype == np.float32
    assert accumulate(np.float32(1), np.full(2, 1e-12))[0] == 1 + 1e-12 + 1e-12
    total, history = accumulate(np.ones(2), np.ones((0, 2)))
    assert (total.tolist(), history.shape) == ([1, 1], (0, 2))


def test_a_step_may_take_gradients_and_a_loop_can_be_pickled():
    def descend(x, rate):
        return x - rate * g.grad(lambda y: (y - 3) ** 2)(x), None

    result = pickle.loads(pickle.dumps(g.scan(descend, 1.0, [0.25, 0.25])[0]))
    assert g.evaluate_graph([result])[0] == 2.5


def test_a_loop_is_drawn_unrolled():
    drawing = str(g.draw(lambda x: g.scan(lambda c, item: (c * item, None), 1.5, x)[0], [2.0, 7.0]))
    assert ">21<" in drawing and "grad [10, 3]" in drawing


def leak_carry():
    leaked = []
    g.scan(lambda carry, item: (leaked.append(carry + item) or carry, None), 0.0, np.ones(3))
    g.evaluate_graph(leaked)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: g.convolve(np.ones((2, 5, 3)), np.ones((2, 4, 1))),
            r"\(length, 3, filters\), not \(2, 4, 1\)",
        ),
        (lambda: g.convolve(np.ones((2, 5)), np.ones((2, 4))), r"x must have the shape .* not \(2, 5\)"),
        (lambda: g.convolve(np.ones((2, 5, 3)), np.ones((6, 3, 1))), r"size \(6,\) does not fit .* \(5,\)"),
        (lambda: g.max_pool(np.ones((2, 5, 3)), 2, 0), "stride must be an integer of at least 1"),
        (lambda: g.max_pool(np.ones((2, 5, 3)), 2, 1, 2), "padding must be less than"),
        (lambda: g.average_pool(np.ones((2, 5, 3)), 2, 1, "full"), "padding must be 'valid'"),
        (lambda: g.scan(lambda c, x: (c + x, None), 0.0, np.ones((3, 2))), r"shape \(\), not \(2,\)"),
        (lambda: g.scan(lambda c, x: ((c, c), None), 0.0, np.ones(3)), "carry with the structure"),
        (lambda: g.scan(lambda c, x: c, 0.0, np.ones(3)), r"pair \(carry, output\)"),
        (lambda: g.scan(lambda c, x: (c, None), 0.0, (np.ones(3), np.ones(4))), "must have size 3"),
        (leak_carry, "used outside"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
