"""Convolution, pooling and `scan` in saved models, in ONNX and in the solver, against NumPy evaluation."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

import thalweg as tw
from tests.graph.array_cases import CASES, sample_case_arguments
from thalweg import graph as g
from thalweg import nn
from thalweg.tables.export.operators import OnnxGraphBuilder, get_element_type

ROW_WISE_CASES = [name for name in CASES if name != "coupled_rows"]


def bind_weights(name, dtype):
    """Return the case `name` as a function of x alone, a value of x, and the function's result for it."""
    x, *weights = sample_case_arguments(name, 3, dtype)

    def compute(x):
        return CASES[name][0](g, x, *map(g.constant, weights))

    return compute, x, g.evaluate_graph([compute(g.constant(x))])[0]


@pytest.mark.parametrize("name", ROW_WISE_CASES)
def test_a_saved_model_keeps_the_operations(name, tmp_path):
    compute, x, expected = bind_weights(name, np.float64)

    class Case(nn.Layer):
        def forward(self, x, scope):
            return compute(x).reshape(x.shape[0], -1) + scope.weight((), lambda rng, shape: np.zeros(shape))

    targets = expected.reshape(len(x), -1)
    model = nn.train(Case(), x, targets, optimizer=nn.SGD(1e-30), epochs=1, device="numpy")
    model.save(tmp_path / "case.model")
    np.testing.assert_allclose(tw.load(tmp_path / "case.model").predict(x, "numpy"), targets, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ROW_WISE_CASES)
def test_onnxruntime_computes_the_same_result(name, dtype):
    compute, x, expected = bind_weights(name, dtype)
    builder, rows = OnnxGraphBuilder(""), g.variable("x", (g.ROWS, *x.shape[1:]), dtype)
    output_name = builder.add_graph(compute(rows), rows, "x")
    inputs, outputs = (
        [helper.make_tensor_value_info(tensor, get_element_type(array.dtype), [None, *array.shape[1:]])]
        for tensor, array in (("x", x), (output_name, expected))
    )
    onnx_graph = helper.make_graph(builder.nodes, name, inputs, outputs, builder.constants)
    model = helper.make_model(onnx_graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    onnx.checker.check_model(model, full_check=True)
    (actual,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(actual, expected, atol=300 * np.finfo(dtype).eps)


def test_the_solver_finds_the_enumerated_optimum_of_a_convolutional_and_recurrent_function():
    rng = np.random.default_rng(0)
    kernel, recurrence = rng.normal(size=(2, 2, 1, 2)), rng.normal(size=(2, 2))

    def compute_score(pixels):
        features = tw.relu(tw.convolve(pixels, kernel, padding="same"))
        pooled = tw.max_pool(features, (1, 2), 1, "same") - tw.average_pool(features, 2, 1, "same")
        state, _ = tw.scan(
            lambda h, item: (tw.relu(h @ recurrence + item), None),
            pooled[:, 1, 0],
            pooled[:, 0].transpose(1, 0, 2),
        )
        return state[:, 0] - state[:, 1]

    images = np.reshape(list(itertools.product((0.0, 1.0), repeat=6)), (-1, 2, 3, 1))
    problem = tw.Problem()
    problem.maximize(compute_score(problem.binary("pixels", (1, 2, 3, 1))))
    result, (scores,) = problem.solve(), g.evaluate_graph([compute_score(images)])
    assert scores.max() > np.median(scores)
    assert (result.status, result.objective) == ("optimal", pytest.approx(scores.max(), abs=1e-5))
