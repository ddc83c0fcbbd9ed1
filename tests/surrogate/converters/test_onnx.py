"""ONNX conversion, with ONNX Runtime as the independent oracle."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import thalweg as tw
from tests.surrogate.helpers import X, evaluate_embedded
from thalweg import graph
from thalweg.surrogate.converters.onnx_operators import OPERATORS

RNG = np.random.default_rng(0)
TENSOR_SHAPE = (1, 2, 3)
GAINS = np.float32([0.5, -2, 1.5])
NO_AXES = np.zeros(0, np.int64)


def build_model(nodes, constants, input_shape, opset=20, input_type=TensorProto.FLOAT):
    """Return a model from the input `x` to the output `y`."""
    x = helper.make_tensor_value_info("x", input_type, input_shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_model(
        helper.make_graph(nodes, "net", [x], [y], tensors), opset_imports=opsets, ir_version=9
    )


def build_single_node_model(op_type, opset, operands, attributes, input_shape=TENSOR_SHAPE):
    """The node's inputs are `x` and then the constants `operands`, in which None is an omitted input."""
    names = ["" if operand is None else f"c{index}" for index, operand in enumerate(operands)]
    constants = {name: operand for name, operand in zip(names, operands, strict=True) if name}
    node = helper.make_node(op_type, ["x", *names], ["y"], **attributes)
    return build_model([node], constants, input_shape, opset)


def build_dense_model(*hidden_nodes, batch_size=None):
    """Return a dense layer from x to z, `hidden_nodes` from z to h, and a dense layer from h to y."""
    rng = np.random.default_rng(1)
    shapes = {"w1": (5, 3), "b1": 5, "w2": (5, 2), "b2": 2, "gain": 5, "shift": 5}
    constants = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    constants |= {"variance": constants["gain"] ** 2, "one": np.float32(1), "first": [0], "last": [-1]}
    nodes = [
        helper.make_node("Gemm", ["x", "w1", "b1"], ["z"], transB=1),
        *(
            helper.make_node(op_type, inputs.split(), [output], name=f"/{op_type}", **attributes)
            for op_type, inputs, output, attributes in hidden_nodes
        ),
        helper.make_node("MatMul", ["h", "w2"], ["product"]),
        helper.make_node("Add", ["product", "b2"], ["y"]),
    ]
    return build_model(nodes, constants, [batch_size, 3])


def run_onnxruntime(model, x):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": np.float32(x)})[0]


ACTIVATIONS = [
    "Relu",
    "Tanh",
    "Sigmoid",
    "Softplus",
    "Elu",
    "Selu",
    "Gelu",
    "Mish",
    "HardSwish",
    "HardSigmoid",
    "Softsign",
    "Softmax",
    "LogSoftmax",
    "Erf",
    "Identity",
    "Flatten",
]
HIDDEN_NODE_CASES = [
    *([(op_type, "z", "h", {})] for op_type in ACTIVATIONS),
    [("LeakyRelu", "z", "h", {"alpha": 0.2})],
    [("Gelu", "z", "h", {"approximate": "tanh"})],
    [("Celu", "z", "h", {"alpha": 0.3})],
    [("Elu", "z", "h", {"alpha": 2.5})],
    [("PRelu", "z gain", "h", {})],
    [("Sigmoid", "z", "gate", {}), ("Mul", "z gate", "h", {})],
    [("BatchNormalization", "z gain shift b1 variance", "h", {"epsilon": 1e-3})],
    [("LayerNormalization", "z gain shift", "h", {})],
    [("Constant", "", "floor", {"value_float": -0.5}), ("Clip", "z floor one", "h", {})],
    [("Constant", "", "floor", {"value_float": float(np.finfo("f").min)}), ("Clip", "z floor one", "h", {})],
    [("Dropout", "z", "dropped", {}), ("Cast", "dropped", "h", {"to": TensorProto.FLOAT})],
    [
        ("Shape", "z", "shape", {}),
        ("Gather", "shape first", "row_count", {}),
        ("Concat", "row_count last", "new_shape", {"axis": 0}),
        ("Unsqueeze", "z last", "expanded", {}),
        ("Reshape", "expanded new_shape", "h", {}),
    ],
]


@pytest.mark.parametrize("hidden_nodes", HIDDEN_NODE_CASES, ids=lambda nodes: nodes[-1][0])
def test_dense_networks_match_onnxruntime(hidden_nodes):
    model = build_dense_model(*hidden_nodes)
    expected = run_onnxruntime(model, X[:4])
    np.testing.assert_allclose(evaluate_embedded(model, X[:4]), expected, rtol=1e-4, atol=1e-4)


CHANNEL_PARAMETERS = list(np.float32(RNG.uniform(0.5, 2, (4, 2))))
UNARY_OPERATORS = "Neg Reciprocal Relu Tanh Sigmoid Softplus Exp Log Sqrt Sin Cos Abs Erf LeakyRelu Elu Selu"
SINGLE_NODE_CASES = [
    *((name, opset, [], {}) for name in UNARY_OPERATORS.split() for opset in (9, 20)),
    *(
        (name, opset, [GAINS], {})
        for name in ["Add", "Sub", "Mul", "Div", "Sum", "Max", "Min", "PRelu"]
        for opset in (8, 20)
    ),
    *((name, opset, [], {}) for name in ("Dropout", "Flatten", "Squeeze", "Transpose") for opset in (7, 20)),
    *(
        (name, opset, [], attributes)
        for name in ("Softmax", "LogSoftmax")
        for opset in (7, 11, 12, 13)
        for attributes in ({}, {"axis": 0}, {"axis": 1}, {"axis": 2}, {"axis": -2})
    ),
    *(
        case
        for name, opset in (("ReduceSum", 13), ("ReduceMean", 18))
        for case in (
            (name, opset - 1, [], {}),
            (name, opset - 1, [], {"axes": [-1], "keepdims": 0}),
            (name, opset, [[1]], {}),
            (name, opset, [[1]], {"noop_with_empty_axes": 1}),
            *(
                (name, opset, axes, {"noop_with_empty_axes": noop})
                for axes in ([], [NO_AXES])
                for noop in (0, 1)
            ),
        )
    ),
    *(("BatchNormalization", opset, CHANNEL_PARAMETERS, {}) for opset in (7, 9, 13, 15)),
    ("BatchNormalization", 7, list(np.float32(RNG.uniform(0.5, 2, (4, 2, 3)))), {"spatial": 0}),
    ("LayerNormalization", 17, [GAINS], {}),
    ("LayerNormalization", 17, [np.float32([GAINS, -GAINS])], {"axis": 1, "epsilon": 0.1}),
    ("ReduceProd", 18, [[-1]], {"keepdims": 0}),
    ("ReduceProd", 13, [], {}),
    ("ReduceMin", 13, [], {"axes": [1]}),
    ("Gather", 13, [[0, 0]], {}),
    ("Gather", 13, [[[-1, 0]]], {"axis": -1}),
    ("Gather", 13, [1], {"axis": 1}),
    ("Clip", 7, [], {"max": 0.5}),
    ("Clip", 13, [None, np.float32(0.5)], {}),
    ("Clip", 13, [np.float32(1), np.float32(0.5)], {}),
    ("Dropout", 13, [np.float32(0.5), False], {}),
    ("Slice", 9, [], {"starts": [1], "ends": [99], "axes": [2]}),
    ("Slice", 13, [[0, -1], [1, 2**63 - 1]], {}),
    ("Slice", 13, [[99], [-(2**63)], [-1], [-2]], {}),
    ("Slice", 13, [[-99], [-99], [2], [-1]], {}),
    ("Flatten", 13, [], {"axis": -1}),
    ("Flatten", 13, [], {"axis": 0}),
    ("Reshape", 14, [[0, -1, 2]], {}),
    ("Squeeze", 13, [[-3]], {}),
    ("Unsqueeze", 11, [], {"axes": [-1, 1]}),
    ("Transpose", 13, [], {"perm": [0, 2, 1]}),
    ("Concat", 13, [np.float32([[GAINS]])], {"axis": -2}),
    ("Pow", 15, [np.int64(3)], {}),
    ("MatMul", 13, [GAINS], {}),
    ("Selu", 13, [], {"alpha": 2.0, "gamma": 3.0}),
]


@pytest.mark.parametrize(("op_type", "opset", "operands", "attributes"), SINGLE_NODE_CASES)
def test_operators_match_onnxruntime_at_rank_3(op_type, opset, operands, attributes):
    model = build_single_node_model(op_type, opset, operands, attributes)
    x = np.random.default_rng(0).normal(size=TENSOR_SHAPE)
    (actual,) = graph.evaluate_graph([tw.embed(model, x.ravel())])
    np.testing.assert_allclose(np.ravel(actual), run_onnxruntime(model, x).ravel(), rtol=1e-5, atol=1e-5)


def test_gemm_attributes_match_onnxruntime():
    attributes = {"alpha": 2.0, "beta": -3.0, "transA": 1, "transB": 1}
    model = build_single_node_model("Gemm", 13, [np.float32([[1], [4], [2]]), GAINS], attributes, (1, 3))
    np.testing.assert_allclose(
        evaluate_embedded(model, X[0]), run_onnxruntime(model, X[:1]).ravel(), atol=1e-5
    )


def test_opset_6_prelu_applies_its_slope_along_the_channel_axis():
    model = build_single_node_model("PRelu", 6, [np.float32([2, 3])], {}, (1, 2, 2))
    assert evaluate_embedded(model, np.array([-1.0, 1, -1, 1])).tolist() == [-2, 1, -3, 1]


def test_constants_are_folded_in_the_opset_of_the_model():
    nodes = [
        helper.make_node("Unsqueeze", ["gains"], ["column"], axes=[0, 2]),
        helper.make_node("Softmax", ["column"], ["weights"]),
        helper.make_node("MatMul", ["x", "weights"], ["y"]),
    ]
    model = build_model(nodes, {"gains": GAINS}, (1, 3), opset=11)
    assert evaluate_embedded(model, X[0]) == pytest.approx(run_onnxruntime(model, X[:1]).item(), rel=1e-5)


def test_log_softmax_does_not_underflow():
    model = build_single_node_model("LogSoftmax", 13, [], {}, (1, 2))
    assert graph.evaluate_graph([tw.embed(model, [0, -2000])])[0].tolist() == [0, -2000]


def test_file_with_a_fixed_batch_size(tmp_path):
    onnx.save(build_dense_model(("Relu", "z", "h", {}), batch_size=7), tmp_path / "net.onnx")
    expected = run_onnxruntime(build_dense_model(("Relu", "z", "h", {})), X[:1])[0]
    np.testing.assert_allclose(evaluate_embedded(tmp_path / "net.onnx", X[0]), expected, rtol=1e-5)


INTEGER_DIVISION = build_model(
    [
        helper.make_node("Div", ["x", "divisor"], ["z"]),
        helper.make_node("Cast", ["z"], ["y"], to=TensorProto.FLOAT),
    ],
    {"divisor": 7},
    (1, 3),
    input_type=TensorProto.INT64,
)


@pytest.mark.parametrize(
    ("model", "input_count", "message"),
    [
        (build_dense_model(("Floor", "z", "h", {})), 3, r"the operator Floor \('/Floor'\)"),
        (build_dense_model(("Cast", "z", "h", {"to": TensorProto.INT64})), 3, "the operator Cast"),
        (build_dense_model(("Relu", "z", "h", {})), 2, "takes 3 inputs, but 2"),
        (build_single_node_model("Dropout", 13, [None, True], {}), 6, "training mode"),
        (
            build_single_node_model("BatchNormalization", 15, CHANNEL_PARAMETERS, {"training_mode": 1}),
            6,
            "training mode",
        ),
        (build_single_node_model("Gelu", 20, [], {"approximate": "sigmoid"}), 6, "neither 'none' nor 'tanh'"),
        (build_dense_model(("Softmax", "z", "h", {"axis": 0}), batch_size=4), 3, "does not match its source"),
        (build_single_node_model("ArgMax", 13, [], {}), 6, "depend on a label"),
        (INTEGER_DIVISION, 3, "does not match its source"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_unsupported_part(model, input_count, message):
    with pytest.raises(tw.InputError, match=message):
        tw.embed(model, graph.variable("x", input_count))


@pytest.mark.parametrize("faulty_operator", [graph.sigmoid, lambda x: graph.tanh(x) * np.nan])
def test_faulty_conversion_is_rejected(faulty_operator, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Tanh", faulty_operator)
    with pytest.raises(tw.InputError, match="does not match its source"):
        tw.embed(build_dense_model(("Tanh", "z", "h", {})), X[0])


def test_model_that_is_undefined_at_every_test_point_is_accepted():
    nodes = [helper.make_node("Sub", ["x", "offset"], ["z"]), helper.make_node("Log", ["z"], ["y"])]
    model = build_model(nodes, {"offset": np.float32(1e6)}, (1, 1))
    assert graph.evaluate_graph([tw.embed(model, [1e6 + 2])])[0] == pytest.approx(np.log(2))


def test_truncated_file_is_rejected(tmp_path):
    (tmp_path / "net.onnx").write_bytes(build_dense_model(("Relu", "z", "h", {})).SerializeToString()[:200])
    with pytest.raises(tw.InputError, match="not a complete ONNX model"):
        tw.embed(tmp_path / "net.onnx", [1.0, 2.0, 3.0])


@pytest.mark.parametrize("threshold", [20.0, 1.0])
def test_softplus_as_pytorch_exports_it(threshold):
    nodes = [
        helper.make_node("Softplus", ["x"], ["softplus"]),
        helper.make_node("Greater", ["x", "threshold"], ["is_asymptotic"]),
        helper.make_node("Where", ["is_asymptotic", "x", "softplus"], ["y"]),
    ]
    model = build_model(nodes, {"threshold": np.float32(threshold)}, (1, 3))
    if threshold < 20:
        with pytest.raises(tw.InputError, match="Where"):
            tw.embed(model, X[0])
    else:
        assert graph.evaluate_graph([tw.embed(model, X[0])])[0] == pytest.approx(np.logaddexp(0, X[0]))


@pytest.mark.parametrize("divisor", ["beta", "other"])
def test_softplus_with_a_beta_as_pytorch_exports_it(divisor):
    nodes = [
        helper.make_node("Mul", ["x", "beta"], ["scaled"]),
        helper.make_node("Softplus", ["scaled"], ["softplus"]),
        helper.make_node("Div", ["softplus", divisor], ["quotient"]),
        helper.make_node("Greater", ["scaled", "threshold"], ["is_asymptotic"]),
        helper.make_node("Where", ["is_asymptotic", "x", "quotient"], ["y"]),
    ]
    constants = {"threshold": np.float32(20), "beta": np.float32(2.5), "other": np.float32(3)}
    model = build_model(nodes, constants, (1, 3))
    if divisor == "other":
        with pytest.raises(tw.InputError, match="Where"):
            tw.embed(model, X[0])
    else:
        assert evaluate_embedded(model, X[0]) == pytest.approx(np.logaddexp(0, 2.5 * X[0]) / 2.5)


@pytest.mark.parametrize(
    ("gate_nodes", "name"),
    [
        ([("Softplus", "z", "softplus", {}), ("Tanh", "softplus", "gate", {})], "mish"),
        ([("HardSigmoid", "z", "gate", {"alpha": 1 / 6})], "hardswish"),
    ],
)
def test_an_activation_exported_as_a_product_becomes_one_operation(gate_nodes, name):
    output = tw.embed(build_dense_model(*gate_nodes, ("Mul", "z gate", "h", {})), graph.variable("x", 3))
    assert name in {expr.op.name for expr in graph.sort_topologically([output])}
