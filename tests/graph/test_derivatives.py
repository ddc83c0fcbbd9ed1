import math
from itertools import pairwise

import numpy as np
import pytest
from scipy import special

from tests.graph.array_cases import CASES, add_case_gradients, sample_case_arguments
from tests.graph.cases import CASES_WITH_REFERENCES, UNARY_OPS, add_gradients, sample_arguments, sample_domain
from thalweg import graph as g
from thalweg.graph.functions import Unary


def assert_gradient_matches_differences(function, args, rng):
    gradients = g.grad(function, argnums=tuple(range(len(args))))(*args)
    for index, gradient in enumerate(gradients):
        step = 1e-6 * rng.normal(size=args[index].shape)

        def evaluate_shifted(shift, index=index):
            shifted_args = [g.constant(arg + shift if i == index else arg) for i, arg in enumerate(args)]
            return g.evaluate_graph([function(*shifted_args)])[0]

        assert np.sum(gradient * step) == pytest.approx(
            (evaluate_shifted(step) - evaluate_shifted(-step)) / 2, rel=1e-4, abs=1e-11
        )


def evaluate_op(op, x):
    return g.evaluate_graph([op(x)])[0]


@pytest.mark.parametrize("op", UNARY_OPS, ids=str)
def test_first_and_second_derivative_of_each_function(op):
    rng = np.random.default_rng(0)
    x = sample_domain(op, rng, 17)
    assert_gradient_matches_differences(lambda x: op(x).sum(), [x], rng)
    assert_gradient_matches_differences(lambda x: g.grad(lambda x: op(x).sum())(x).sum(), [x], rng)


def test_gradient_check_detects_a_wrong_derivative():
    wrong = Unary("wrong", value=g.exp, slope=lambda x, y: 1.01 * y, pieces=())
    del g.OPS["wrong"]
    with pytest.raises(AssertionError):
        assert_gradient_matches_differences(lambda x: wrong(x).sum(), [np.ones(3)], np.random.default_rng(0))


REFERENCES = {
    "erfc": np.vectorize(math.erfc),
    "sigmoid": special.expit,
    "relu": lambda x: x * (x > 0),
    "softplus": lambda x: np.logaddexp(0, x),
    "gelu": lambda x: x * special.ndtr(x),
    "silu": lambda x: x * special.expit(x),
    "gelu_tanh": lambda x: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "hardswish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}


@pytest.mark.parametrize("op", UNARY_OPS, ids=str)
def test_record_value_range_inverse_and_pieces_are_correct(op):
    x = sample_domain(op, np.random.default_rng(1), 200)
    y = evaluate_op(op, x)
    np.testing.assert_allclose(y, (REFERENCES.get(op.name) or getattr(np, op.name))(x), rtol=1e-12)
    assert op.range[0] <= y.min() <= y.max() <= op.range[1]
    if op.inverse:
        np.testing.assert_allclose(evaluate_op(op.inverse, g.constant(y)), x, rtol=1e-9)
    end = op.pieces[0].start + op.period if op.period else op.domain[1]
    edges = np.clip([piece.start for piece in op.pieces] + [end], -7, 7)
    for piece, (lower, upper) in zip(op.pieces, pairwise(edges), strict=True):
        x = np.linspace(lower + 1e-9, upper - 1e-9, 50)
        slope = g.grad(lambda x: op(x).sum())
        assert (np.sign(slope(x)) == piece.monotone).all()
        assert (np.sign(g.grad(lambda x, slope=slope: slope(x).sum())(x)) != -piece.curvature).all() or (
            piece.curvature == 0
        )


@pytest.mark.parametrize("sizes", [(1, 1, 1), (7, 17, 1), (17, 7, 3)], ids=str)
@pytest.mark.parametrize("name", CASES_WITH_REFERENCES)
def test_values_match_numpy_and_gradients_match_differences(name, sizes):
    case, reference = CASES_WITH_REFERENCES[name]
    rng = np.random.default_rng(2)
    args = sample_arguments(rng, *sizes)
    np.testing.assert_allclose(
        g.evaluate_graph([case(*map(g.constant, args))])[0], reference(*args), atol=1e-12
    )
    assert_gradient_matches_differences(lambda *args: g.sin(case(*args)).sum(), args, rng)


@pytest.mark.parametrize("name", CASES_WITH_REFERENCES)
def test_gradients_can_be_differentiated_again(name):
    rng = np.random.default_rng(3)
    compute_value_and_gradients = add_gradients(CASES_WITH_REFERENCES[name][0])
    args = [0.5 * arg for arg in sample_arguments(rng, 4, 3, 2)]
    assert_gradient_matches_differences(
        lambda *a: sum(g.tanh(d).sum() for d in compute_value_and_gradients(*a)[1]), args, rng
    )


@pytest.mark.parametrize("max_block_elements", [1, 50, 10_000])
@pytest.mark.parametrize("name", CASES_WITH_REFERENCES)
def test_jacobian_rows_match_gradients(name, max_block_elements, monkeypatch):
    monkeypatch.setattr("thalweg.graph.transforms._MAX_BLOCK_ELEMENTS", max_block_elements)
    rng, (case, reference) = np.random.default_rng(4), CASES_WITH_REFERENCES[name]
    args = sample_arguments(rng, 4, 3, 2)
    weights, argnums = rng.normal(size=np.shape(reference(*args))), range(len(args))
    expected = g.grad(lambda *args: (case(*args) * weights).sum(), argnums)(*args)
    for jacobian, gradient in zip(g.jacobian(case, argnums)(*args), expected, strict=True):
        np.testing.assert_allclose(np.tensordot(weights, jacobian, weights.ndim), gradient, atol=1e-10)


def test_the_cases_use_every_operation():
    args = [g.variable("a", arg.shape) for arg in sample_arguments(np.random.default_rng(0), 4, 3, 2)]
    results = [add_gradients(case)(*args) for case, _ in CASES_WITH_REFERENCES.values()]
    used = {expr.op for value, gradients in results for expr in g.sort_topologically([value, *gradients])}
    for name in CASES:
        args = [g.variable("a", arg.shape) for arg in sample_case_arguments(name, 2)]
        used |= {expr.op for expr in g.sort_topologically(add_case_gradients(name)(*args))}
    # Random numbers, symbolic rows and the solver's operations have separate tests.
    tested_separately = {"arange", "bitwise_xor", "right_shift", "row_count", "setting"}
    tested_separately |= {"kernel_input", "kernel_output", "tree_ensemble", "interpolation"}
    assert {op.name for op in g.OPS.values() if op not in used and op not in UNARY_OPS} <= tested_separately
