"""PyTorch modules, against their own outputs."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import thalweg as tw
from tests.surrogate.helpers import X, evaluate_embedded
from thalweg import graph

torch.manual_seed(0)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def build_network(*hidden_layers):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 6), *hidden_layers, nn.Linear(6, 2))


@torch.no_grad()
def predict(module, rows):
    return copy.deepcopy(module).double().eval()(torch.tensor(rows)).numpy()


def update_views_in_place(z):
    output = torch.zeros_like(z)
    left = output[:, :3]
    output[:, 1::2] = z[:, :3].tanh()
    left *= z[:, 3:]
    z[:, 0].relu_()
    return output + z


ACTIVATIONS = "ReLU ReLU6 LeakyReLU PReLU ELU SELU GELU SiLU Mish Hardswish Hardsigmoid Softsign LogSigmoid"
HIDDEN_LAYERS = [
    *(getattr(nn, name)() for name in ACTIVATIONS.split()),
    nn.ELU(0.3, inplace=True),
    nn.CELU(2.5),
    nn.GELU("tanh"),
    nn.Softplus(beta=3),
    nn.Softmax(1),
    nn.LayerNorm(6),
    nn.Dropout(0.5),
    Function(update_views_in_place),
    Function(lambda z: torch.cat(z.chunk(2, 1)[::-1], 1) * torch.sigmoid(z) - 2 / (1 + z**2)),
    Function(lambda z: z.view(-1, 2, 3).transpose(1, 2).flatten(1).flip(1) - z.mean(1, keepdim=True)),
    Function(lambda z: z[:, [0, 0, 5, 2, 1, 3]].clamp(min=-0.2) + z.max(1).values.unsqueeze(-1)),
]


@pytest.mark.parametrize("layer", HIDDEN_LAYERS, ids=lambda layer: type(layer).__name__)
def test_dense_network_matches_its_outputs(layer):
    module, rows = build_network(layer), 4 * X[:4]
    np.testing.assert_allclose(evaluate_embedded(module, rows), predict(module, rows), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ([nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)], (2, 5, 4)),
        ([nn.Conv2d(1, 2, 2, padding=1, padding_mode="reflect"), nn.AvgPool2d(3, 2, 1, True)], (1, 5, 5)),
        (
            [nn.Conv2d(1, 2, (2, 1), stride=(1, 2)), nn.ZeroPad2d((1, 0, 0, 2)), nn.AdaptiveAvgPool2d(3)],
            (1, 4, 5),
        ),
        ([nn.Conv1d(2, 3, 2, dilation=2), nn.Tanh(), nn.MaxPool1d(2), nn.AdaptiveAvgPool1d(1)], (2, 9)),
    ],
)
def test_convolutional_network_takes_one_row_or_a_batch(layers, shape):
    module, rows = nn.Sequential(*layers, nn.Flatten()), np.random.default_rng(0).normal(size=(2, *shape))
    module(torch.randn(5, *shape))  # moves the running statistics
    expected = predict(module, rows)
    np.testing.assert_allclose(evaluate_embedded(module, rows), expected, atol=1e-9)
    np.testing.assert_allclose(evaluate_embedded(module, rows[0]), expected[0], atol=1e-9)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_module_keeps_its_mode_dtype_and_statistics(dtype):
    module = build_network(nn.BatchNorm1d(6), nn.Dropout()).to(dtype)
    state = copy.deepcopy(module.state_dict())
    np.testing.assert_allclose(evaluate_embedded(module, X[0]), predict(module, X[:1])[0])
    assert all(layer.training for layer in module.modules())
    torch.testing.assert_close(module.state_dict(), state, rtol=0, atol=0)


def test_module_is_embedded_in_inference_mode():
    module = build_network(nn.Tanh())
    with torch.inference_mode():
        actual = evaluate_embedded(module, X[:2])
    np.testing.assert_allclose(actual, predict(module, X[:2]))


@pytest.mark.parametrize("width", [3, 24])  # for the LP-based and the reduced-space search
@pytest.mark.parametrize("activation", [nn.Mish(), nn.CELU(0.5), nn.Hardswish(), nn.GELU("tanh")], ids=str)
def test_proved_minimum_agrees_with_the_module_and_a_grid(activation, width):
    torch.manual_seed(1)
    module = nn.Sequential(nn.Linear(2, width), activation, nn.Linear(width, 1))
    problem = tw.Problem()
    x = problem.continuous("x", -9, 9, shape=2)
    problem.minimize(tw.embed(module, x) + 0.03 * (x**2).sum())
    result = problem.solve(time_limit=120)
    rows = np.vstack([result[x], np.mgrid[-9:9:101j, -9:9:101j].reshape(2, -1).T])
    objectives = predict(module, rows)[:, 0] + 0.03 * (rows**2).sum(1)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(objectives[0], abs=1e-6)
    assert result.bound <= objectives.min() + 1e-6


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Function(torch.lgamma), "the operator lgamma is not supported"),
        (Function(lambda z: z if z.sum().item() > 0 else -z), "reads a value that depends on its input"),
        (Function(lambda z: z + z.max(1, keepdim=True).indices), "index of a maximum"),
        (Function(lambda z: z.long().float()), "to torch.int64"),
        (Function(lambda z: functional.dropout(z, training=True)), "random in evaluation mode"),
        (Function(lambda z: torch.tensor(z.tolist())), "does not match its source"),
        (nn.Softplus(threshold=2), "threshold=2"),
        (nn.Linear(5, 6), r"fails on `x` of the shape \(3,\)"),
    ],
)
def test_unsupported_module_is_refused_with_the_cause(layer, message):
    with pytest.raises(tw.InputError, match=message):
        tw.embed(build_network(layer), graph.variable("x", 3))
