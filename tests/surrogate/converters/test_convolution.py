"""Embedded convolutional networks, with ONNX Runtime and enumeration as the independent oracles."""

import itertools

import numpy as np
import pytest
from onnx import helper

import thalweg as tw
from tests.surrogate.converters.test_onnx import build_model, build_single_node_model, run_onnxruntime
from thalweg import graph, nn

RNG = np.random.default_rng(0)
IMAGE, SEQUENCE = (1, 4, 7, 6), (1, 2, 10)


def draw_tensor(*shape):
    return RNG.normal(size=shape).astype(np.float32)


POOLING_CASES = [
    (IMAGE, {"kernel_shape": [2, 2], "strides": [2, 2]}),
    (IMAGE, {"kernel_shape": [3, 2]}),
    (IMAGE, {"kernel_shape": [3, 3], "strides": [2, 1], "pads": [1, 0, 2, 1]}),
    (IMAGE, {"kernel_shape": [3, 3], "pads": [1, 0, 2, 1]}),
    (IMAGE, {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}),
    (IMAGE, {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1}),
    (IMAGE, {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    (SEQUENCE, {"kernel_shape": [4], "strides": [3], "auto_pad": "SAME_UPPER"}),
    (SEQUENCE, {"kernel_shape": [3], "pads": [1, 1]}),
]
CASES = [
    ("Conv", 20, [draw_tensor(3, 4, 3, 3)], {}, IMAGE),
    ("Conv", 9, [draw_tensor(3, 4, 2, 3), draw_tensor(3)], {"strides": [2, 3], "pads": [1, 0, 2, 3]}, IMAGE),
    ("Conv", 20, [draw_tensor(6, 2, 3, 2)], {"group": 2, "dilations": [2, 3], "pads": [1, 1, 1, 1]}, IMAGE),
    *(
        ("Conv", 20, [draw_tensor(3, 4, 2, 3)], {"auto_pad": mode, "strides": [1, 2]}, IMAGE)
        for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")
    ),
    ("Conv", 20, [draw_tensor(2, 1, 3), draw_tensor(2)], {"group": 2, "pads": [2, 0]}, SEQUENCE),
    *(
        (name, opset, [], attributes | extra, shape)
        for name, opset, extra in (
            ("MaxPool", 20, {}),
            ("AveragePool", 11, {}),
            ("AveragePool", 20, {"count_include_pad": 1}),
        )
        for shape, attributes in POOLING_CASES
    ),
    *(
        (name, 20, [], {}, shape)
        for name in ("GlobalMaxPool", "GlobalAveragePool")
        for shape in (IMAGE, SEQUENCE)
    ),
    ("ReduceMax", 18, [[2, 3]], {"keepdims": 0}, IMAGE),
    ("Pad", 9, [], {"pads": [0, 0, 1, 0, 0, 2], "value": 1.5}, SEQUENCE),
    ("Pad", 20, [[0, 0, 1, 0, 0, 0, 2, 3]], {}, IMAGE),
    ("Pad", 20, [[1, 2], np.float32(-2), [-1]], {}, SEQUENCE),
]


@pytest.mark.parametrize(("op_type", "opset", "operands", "attributes", "shape"), CASES)
def test_operator_matches_onnxruntime(op_type, opset, operands, attributes, shape):
    model = build_single_node_model(op_type, opset, operands, attributes, shape)
    x = np.random.default_rng(1).normal(size=shape).astype(np.float32)
    (actual,) = graph.evaluate_graph([tw.embed(model, x[0])])
    np.testing.assert_allclose(actual, run_onnxruntime(model, x).ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("op_type", "operands", "attributes", "shape", "message"),
    [
        ("MaxPool", [], {"kernel_shape": [2], "dilations": [2]}, SEQUENCE, "MaxPool.*dilations"),
        ("Pad", [[0, 0, 1, 0, 0, 1]], {"mode": "reflect"}, SEQUENCE, "Pad.*'reflect'"),
        ("Conv", [draw_tensor(1, 1, 2, 2, 2)], {}, (1, 1, 3, 3, 3), "Conv.*1 or 2 spatial axes"),
    ],
)
def test_unsupported_use_is_named(op_type, operands, attributes, shape, message):
    with pytest.raises(tw.InputError, match=message):
        tw.embed(build_single_node_model(op_type, 20, operands, attributes, shape), np.zeros(shape))


def build_equivalent_models():
    """Return one network for images of 3 x 4 pixels, as an `nn.Model` and as an ONNX model."""
    kernel, bias, matrix = draw_tensor(2, 2, 1, 2), draw_tensor(2), draw_tensor(6, 1)
    statistics = [*draw_tensor(3, 2), np.float32([0.5, 2])]
    net = nn.Sequential(
        *[
            nn.Conv2D(2, 2, padding="same"),
            nn.BatchNorm(),
            nn.ReLU(),
            nn.MaxPool(2, 1),
            nn.AveragePool((2, 1)),
        ],
        *[nn.Flatten(), nn.Dense(1, bias=False)],
    )
    nodes = [
        helper.make_node("Conv", ["x", "kernel", "bias"], ["a"], auto_pad="SAME_UPPER"),
        helper.make_node("BatchNormalization", ["a", "scale", "shift", "mean", "variance"], ["b"]),
        helper.make_node("Relu", ["b"], ["c"]),
        helper.make_node("MaxPool", ["c"], ["d"], kernel_shape=[2, 2]),
        helper.make_node("AveragePool", ["d"], ["e"], kernel_shape=[2, 1]),
        helper.make_node("Flatten", ["e"], ["f"]),
        helper.make_node("MatMul", ["f", "matrix"], ["y"]),
    ]
    constants = dict(zip(["scale", "shift", "mean", "variance"], statistics, strict=True))
    constants |= {"kernel": kernel.transpose(3, 2, 0, 1), "bias": bias}
    constants["matrix"] = matrix.reshape(3, 2).T.reshape(6, 1)
    model = nn.Model(net, [kernel, bias, *statistics, matrix], input_shape=(3, 4, 1))
    return model, build_model(nodes, constants, [None, 1, 3, 4])


def test_the_optimum_over_binary_images_matches_enumeration():
    model, onnx_model = build_equivalent_models()
    images = np.reshape(list(itertools.product([0.0, 1.0], repeat=12)), (-1, 1, 3, 4))
    expected = run_onnxruntime(onnx_model, images)[:, 0]
    for inputs in images[5:8], images[5:8].reshape(3, 12):
        np.testing.assert_allclose(
            graph.evaluate_graph([tw.embed(onnx_model, inputs)])[0], expected[5:8], atol=1e-5
        )
    for source, shape in (model, (3, 4, 1)), (onnx_model, (1, 3, 4)):
        problem = tw.Problem()
        problem.minimize(tw.embed(source, problem.binary("pixels", shape=shape)))
        result = problem.solve(time_limit=60)
        assert (result.status, result.objective) == ("optimal", pytest.approx(expected.min(), abs=1e-4))
    with pytest.raises(tw.InputError, match=r"shape \(1, 3, 4\).* not the shape \(3, 4, 1\)"):
        tw.embed(onnx_model, np.zeros((3, 4, 1)))
