"""The values and gradients of the layers, with PyTorch as the independent oracle."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional

import thalweg as tw
from thalweg import graph, nn
from thalweg.engines.native import executable, tiling

ROW_COUNT = 5


def make_reference_convolution(stride, padding):
    """`padding` is as in `functional.pad`: before and after, from the last spatial axis to the first."""

    def convolve(x, kernel, bias=None):
        operation = functional.conv1d if x.ndim == 3 else functional.conv2d
        padded = functional.pad(x.movedim(-1, 1), padding)
        return operation(padded, kernel.movedim((-1, -2), (0, 1)), bias, stride).movedim(1, -1)

    return convolve


def make_reference_pooling(operation, *arguments, **options):
    return lambda x: operation(x.movedim(-1, 1), *arguments, **options).movedim(1, -1)


def make_reference_recurrence(module_class, return_sequences, reverse):
    def run_module(x, W, U, bias, recurrent_bias=None):
        module = module_class(len(W), len(U), batch_first=True, dtype=torch.float64)
        recurrent_bias = torch.zeros_like(bias) if recurrent_bias is None else recurrent_bias
        parameters = {
            "weight_ih_l0": W.T,
            "weight_hh_l0": U.T,
            "bias_ih_l0": bias,
            "bias_hh_l0": recurrent_bias,
        }
        states, _ = torch.func.functional_call(module, parameters, x.flip(1) if reverse else x)
        if not return_sequences:
            return states[:, -1]
        return states.flip(1) if reverse else states

    return run_module


AVERAGE_1D, AVERAGE_2D = (
    partial(operation, count_include_pad=False)
    for operation in (functional.avg_pool1d, functional.avg_pool2d)
)
# The layer, the shape of a row, the equivalent PyTorch function, and the engine.
CASES = [
    (nn.Conv1D(5, 3), (11, 3), make_reference_convolution(1, (0, 0)), "numpy"),
    (nn.Conv1D(1, 4, 3, 2, bias=False), (13, 1), make_reference_convolution(3, (2, 2)), "numpy"),
    (nn.Conv1D(3, 4, padding="same"), (7, 2), make_reference_convolution(1, (1, 2)), "numpy"),
    (nn.Conv1D(19, 3, 2, "causal"), (9, 5), make_reference_convolution(2, (2, 0)), "cpu"),
    (nn.Conv2D(3, 3), (7, 5, 1), make_reference_convolution(1, (0, 0, 0, 0)), "numpy"),
    (nn.Conv2D(2, 1, 2), (5, 6, 3), make_reference_convolution(2, (0, 0, 0, 0)), "numpy"),
    (nn.Conv2D(4, 3, 2, "same"), (7, 6, 2), make_reference_convolution(2, (0, 1, 1, 1)), "numpy"),
    (
        nn.Conv2D(7, (2, 5), (3, 2), (1, 3)),
        (9, 7, 3),
        make_reference_convolution((3, 2), (3, 3, 1, 1)),
        "cpu",
    ),
    (nn.MaxPool(3), (11, 3), make_reference_pooling(functional.max_pool1d, 3), "numpy"),
    (nn.MaxPool(), (7, 5, 3), make_reference_pooling(functional.max_pool2d, 2), "numpy"),
    (
        nn.MaxPool((3, 2), (2, 1), 1),
        (7, 5, 3),
        make_reference_pooling(functional.max_pool2d, (3, 2), (2, 1), 1),
        "cpu",
    ),
    (nn.AveragePool(4, 3, 2), (11, 3), make_reference_pooling(AVERAGE_1D, 4, 3, 2), "numpy"),
    (nn.AveragePool(2), (5, 7, 1), make_reference_pooling(AVERAGE_2D, 2), "numpy"),
    (nn.AveragePool(3, 2, "same"), (7, 5, 3), make_reference_pooling(AVERAGE_2D, 3, 2, 1), "cpu"),
    (nn.GlobalMaxPool(), (7, 3), lambda x: x.amax(1), "numpy"),
    (nn.GlobalAveragePool(), (3, 5, 2), lambda x: x.mean((1, 2)), "numpy"),
    *[
        (layer(units, *options), shape, make_reference_recurrence(module_class, *options), device)
        for layer, module_class in ((nn.RNN, torch.nn.RNN), (nn.GRU, torch.nn.GRU), (nn.LSTM, torch.nn.LSTM))
        for units, shape, options, device in (
            (7, (3, 5), (False, False), "cpu"),
            (1, (1, 1), (True, False), "numpy"),
            (3, (7, 2), (True, True), "numpy"),
            (3, (4, 1), (False, True), "numpy"),
        )
    ],
]


def draw_weights(layer, x, rng):
    scope = nn.Scope(np.float64)
    scope.apply(layer, graph.constant(x))
    return [rng.normal(0, 0.5, weight.expr.shape) for weight in scope.weights]


def compute_training_gradients(model, x, target, device):
    """Return the gradients of the mean squared error, from one training step at a learning rate of 1."""
    trained = nn.train(model, x, target, optimizer=nn.SGD(1), epochs=1, batch_size=None, device=device)
    return [before - after for before, after in zip(model.weights, trained.weights, strict=True)]


class InputOffset(nn.Layer):
    """Its weight's gradient is that of the input, summed over the rows."""

    def forward(self, x, scope):
        return x + scope.weight(x.shape[1:], nn.zeros)


@pytest.mark.parametrize(
    ("layer", "shape", "reference", "device"), CASES, ids=[str(case[0]) for case in CASES]
)
def test_values_and_gradients_match_pytorch(layer, shape, reference, device):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROW_COUNT, *shape))
    weights = [np.zeros(shape), *draw_weights(layer, x, rng)]
    offset, *parameters = tensors = [torch.tensor(weight, requires_grad=True) for weight in weights]
    expected = reference(torch.tensor(x) + offset, *parameters)
    target = rng.normal(size=expected.shape)
    functional.mse_loss(expected, torch.tensor(target)).backward()

    model = nn.Model(nn.Sequential(InputOffset(), layer), weights)
    np.testing.assert_allclose(model.predict(x, device), expected.detach(), atol=1e-9)
    for actual, tensor in zip(compute_training_gradients(model, x, target, device), tensors, strict=True):
        np.testing.assert_allclose(actual, tensor.grad, atol=1e-9)


@pytest.mark.parametrize("shape", [(), (7,), (3, 2)])
def test_embedding_matches_pytorch(shape):
    rng = np.random.default_rng(0)
    indices, table = rng.integers(0, 11, (ROW_COUNT, *shape)), rng.normal(size=(11, 3))
    tensor = torch.tensor(table, requires_grad=True)
    expected = functional.embedding(torch.tensor(indices), tensor)
    (expected**2).mean().backward()
    model = nn.Model(nn.Sequential(lambda x: x["id"], nn.Embedding(11, 3)), [table])
    device, inputs = "cpu" if shape == (7,) else "numpy", {"id": indices}
    np.testing.assert_allclose(model.predict(inputs, device), expected.detach())
    (gradient,) = compute_training_gradients(model, inputs, np.zeros(expected.shape), device)
    np.testing.assert_allclose(gradient, tensor.grad, atol=1e-12)


@pytest.mark.parametrize(
    ("shape", "device", "threads"),
    [((3,), "cpu", 1), ((3,), "cpu", 2), ((5, 3), "numpy", 1), ((3, 2, 3), "cpu", 2)],
)
def test_batch_norm_used_twice_trains_as_in_pytorch(shape, device, threads, monkeypatch):
    monkeypatch.setattr(executable, "_MIN_WORK_PER_SLICE", 1e-9)
    rng = np.random.default_rng(0)
    x, target = rng.normal(2, 3, (2, 171, *shape))
    matrix = torch.tensor(rng.normal(size=(3, 3)), requires_grad=True)
    module = torch.nn.BatchNorm1d(3, 1e-3, momentum=0.3, dtype=torch.float64)
    tensors = [matrix, module.weight, module.bias, module.running_mean, module.running_var]
    layer = nn.BatchNorm(0.3, 1e-3)
    net = nn.Sequential(nn.Dense(3, bias=False), layer, nn.Tanh(), layer)
    model = nn.Model(net, [tensor.detach().numpy() for tensor in tensors])

    def compute_reference(rows):
        return module(module((torch.tensor(rows) @ matrix).reshape(-1, 3)).tanh()).reshape(rows.shape)

    for batch in slice(100), slice(100, None):
        loss = functional.mse_loss(compute_reference(x[batch]), torch.tensor(target[batch]))
        for tensor, gradient in zip(tensors, torch.autograd.grad(loss, tensors[:3]), strict=False):
            tensor.data -= 0.1 * gradient  # torch.optim takes seconds to import
    options = {"epochs": 1, "batch_size": 100, "shuffle": False, "device": device, "threads": threads}
    model = nn.train(model, x, target, optimizer=nn.SGD(0.1), **options)
    for actual, tensor in zip(model.weights, tensors, strict=True):
        np.testing.assert_allclose(actual, tensor.detach(), atol=1e-9)
    module.eval()
    np.testing.assert_allclose(model.predict(x, "numpy"), compute_reference(x).detach(), atol=1e-9)


@pytest.mark.parametrize(
    ("layer", "shape", "max_rows"),
    [
        (nn.Dense(40), (3,), tiling._MAX_SINGLE_CHUNK_ROWS),
        (nn.Conv1D(3, 2), (3, 1), tiling._MAX_SINGLE_CHUNK_MAP_ROWS),
    ],
)
def test_batch_norm_trains_alike_in_one_chunk_and_in_several(layer, shape, max_rows):
    rng = np.random.default_rng(0)
    x, target = rng.normal(size=(2 * max_rows + 1, *shape)), rng.normal(size=(2 * max_rows + 1, 2))
    net = nn.Sequential(layer, nn.BatchNorm(), nn.Tanh(), nn.Flatten(), nn.Dense(2))
    # The first batch is split into chunks, and the second is the largest that is not.
    options = {"epochs": 1, "batch_size": max_rows + 1, "seed": 0, "optimizer": nn.SGD(0.1), "threads": 1}
    native, reference = (nn.train(net, x, target, device=device, **options) for device in ("cpu", "numpy"))
    for actual, expected in zip(native.weights, reference.weights, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-12)


def test_batch_norm_handles_a_large_mean_in_float32_and_a_batch_of_one_row():
    x = np.random.default_rng(0).normal(1e4, 1, (41, 2)).astype(np.float32)
    options = {"optimizer": nn.SGD(1e-30), "batch_size": 40, "shuffle": False, "epochs": 1, "device": "numpy"}
    model = nn.train(nn.BatchNorm(momentum=1), x[:40], np.zeros((40, 2)), **options)
    np.testing.assert_allclose(model.weights[3], x[:40].astype(float).var(0, ddof=1), rtol=1e-5)
    resumed = nn.train(model, x[40:], np.zeros((1, 2)), **options)
    assert resumed.history.loss[-1] == pytest.approx((model.predict(x[40:], "numpy") ** 2).mean())


def train_briefly(net, shape, **options):
    x = np.random.default_rng(0).normal(size=(ROW_COUNT, *shape))
    return nn.train(net, x, x.reshape(ROW_COUNT, -1)[:, 0], epochs=1, seed=0, device="numpy", **options), x


@pytest.mark.parametrize("extra_layers", [[], [lambda x: 2 * x]], ids=["built-in", "recorded"])
def test_a_loaded_network_predicts_and_resumes_as_the_original(extra_layers, tmp_path):
    net = nn.Sequential(
        *[nn.Conv1D(3, 2, padding="causal"), nn.BatchNorm(), nn.MaxPool(2), nn.Dropout(0.3), *extra_layers],
        *[nn.LSTM(2, return_sequences=True), nn.AveragePool(2, 1), nn.GRU(3, reverse=True), nn.Dense(1)],
    )
    model, x = train_briefly(net, (9, 2))
    model.save(tmp_path / "model")
    expected, actual = (train_briefly(start, (9, 2))[0] for start in (model, tw.load(tmp_path / "model")))
    np.testing.assert_allclose(actual.predict(x, "numpy"), expected.predict(x, "numpy"))


def test_a_sequence_model_predicts_other_lengths():
    model, x = train_briefly(nn.Sequential(nn.RNN(3, True), nn.GlobalAveragePool(), nn.Dense(1)), (6, 2))
    states = nn.Model(model.net.layers[0], model.weights[:3]).predict(x, "numpy")
    expected = states[:, :4].mean(1) @ model.weights[3] + model.weights[4]
    np.testing.assert_allclose(model.predict(x[:, :4], "numpy"), expected)
    with pytest.raises(ValueError, match=r"shape \(rows, 6, 1\), .* RNN\(units=3.* expects \(rows, 6, 2\)"):
        model.predict(x[..., :1])
    with pytest.raises(
        ValueError, match=r"RNN\(.* expects the input shape \(rows, 6, 2\), but got \(rows, 6, 3\)"
    ):
        train_briefly(model, (6, 3))


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (
            nn.Conv2D(4, 3),
            (8, 8),
            r"Conv2D\(filters=4.* \(rows, height, width, channels\), but got \(rows, 8, 8\)",
        ),
        (nn.Conv1D(4, 3), (8, 8, 1), r"Conv1D\(.* \(rows, length, channels\), but got \(rows, 8, 8, 1\)"),
        (nn.Conv2D(4, 5), (8, 4, 1), r"Conv2D\(.* \(rows, 8, 4, 1\).*\(5, 5\)"),
        (nn.Conv1D(4, 3, padding="full"), (8, 1), "padding"),
        (nn.MaxPool(2), (8,), r"MaxPool\(size=2.* \(rows, height, width, channels\), but got \(rows, 8\)"),
        (nn.AveragePool(9), (8, 1), r"AveragePool\(size=9.* \(rows, 8, 1\)"),
        (nn.MaxPool((2, 2)), (8, 1), r"MaxPool\(size=\(2, 2\).* \(rows, 8, 1\)"),
        (
            nn.Sequential(nn.GRU(3), nn.LSTM(2)),
            (8, 1),
            r"LSTM\(.* \(rows, steps, features\), but got \(rows, 3\)",
        ),
        (
            nn.Sequential(lambda x: x.sum(1), nn.Dense(2)),
            (8,),
            r"Dense\(.* \(rows, features\), but got \(rows,\)",
        ),
        (lambda x: x + nn.Dense(3)(x), (8,), r"<lambda> got the input shape \(rows, 8\)\. Cannot broadcast"),
    ],
)
def test_a_shape_error_names_the_layer_and_both_shapes(layer, shape, message):
    with pytest.raises(ValueError, match=message):
        train_briefly(layer, shape)


@pytest.mark.parametrize(
    ("layer_class", "arguments", "name"),
    [
        (nn.Conv2D, (0, 3), "filters"),
        (nn.Conv2D, (4, (3, 3, 3)), "kernel_size"),
        (nn.Conv1D, (4, 3, 0), "stride"),
        (nn.MaxPool, (1.5,), "size"),
        (nn.GRU, (-1,), "units"),
        (nn.Embedding, (2**24 + 1, 2), "count"),
        (nn.BatchNorm, (1.5,), "momentum"),
    ],
)
def test_an_invalid_parameter_is_named(layer_class, arguments, name):
    with pytest.raises(ValueError, match=f"{name} must be"):
        layer_class(*arguments)
