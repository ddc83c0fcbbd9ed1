"""Layers that are used twice, or called inside other layers and functions."""

from pathlib import Path

import numpy as np
import pytest

import thalweg as tw
from thalweg import nn

X = np.random.default_rng(0).normal(size=(30, 3))
Y = X[:, 0] * X[:, 1]


def train_briefly(net, **options):
    return nn.train(net, X, Y, **{"epochs": 2, "seed": 0, "device": "numpy"} | options)


class ApplyTwice(nn.Layer):
    def __init__(self, apply_layer):
        self.dense, self.apply_layer = nn.Dense(3), apply_layer

    def forward(self, x, scope):
        return self.apply_layer(self.dense, tw.tanh(self.apply_layer(self.dense, x, scope)), scope)


class ConstructingLayer(nn.Layer):
    def forward(self, x, scope):
        return nn.Dense(3)(x)


class DenseSubclass(nn.Dense):
    def forward(self, x, scope):
        return super().forward(x, scope) + scope.weight((3,), nn.zeros)


class ForwardMixin:
    def forward(self, x, scope):
        return x @ scope.weight((3, 3), nn.zeros) + scope.weight((3,), nn.zeros)


class LayerWithoutForward(nn.Layer):
    pass


def repeat_layer(layer):
    return nn.Sequential(layer, nn.Tanh(), layer)


DENSE = nn.Dense(3)
SHARED_NETS = {
    "sequential": repeat_layer(DENSE),
    "nested": repeat_layer(nn.Sequential(DENSE)),
    "function": lambda x: DENSE(tw.tanh(DENSE(x))),
    "call": ApplyTwice(lambda layer, x, scope: layer(x)),
    "call with scope": ApplyTwice(lambda layer, x, scope: layer(x, scope)),
    "forward": ApplyTwice(lambda layer, x, scope: layer.forward(x, scope)),
    "constructed in forward": repeat_layer(ConstructingLayer()),
    "mixin": repeat_layer(type("Mixed", (ForwardMixin, nn.Layer), {})()),
    "two bases": repeat_layer(type("Derived", (LayerWithoutForward, nn.Dense), {})(3)),
    "subclass": repeat_layer(DenseSubclass(3, bias=False)),
}


@pytest.mark.parametrize("name", SHARED_NETS)
def test_a_layer_used_twice_has_one_set_of_weights(name, tmp_path):
    initial = [np.random.default_rng(1).normal(size=shape) for shape in ((3, 3), 3)]

    def compute_outputs(W, b):
        return np.tanh(X @ W + b) @ W + b

    gradients = tw.grad(lambda weights: ((compute_outputs(*weights) - X) ** 2).mean())(initial)
    options = {"optimizer": nn.SGD(0.1), "epochs": 1, "batch_size": None, "device": "numpy"}
    nn.Model(SHARED_NETS[name], initial, input_shape=(3,)).save(tmp_path / "model")
    for model in nn.Model(SHARED_NETS[name], initial), tw.load(tmp_path / "model"):
        np.testing.assert_allclose(model.predict(X, "numpy"), compute_outputs(*initial))
        trained = nn.train(model, X, X, **options)
        for actual, weight, gradient in zip(trained.weights, initial, gradients, strict=True):
            np.testing.assert_allclose(actual, weight - 0.1 * gradient)


def test_equal_layers_have_separate_weights():
    def apply_new_layer(x):
        return nn.Dense(3)(x)

    net = nn.Sequential(nn.Dense(3), nn.Dense(3), apply_new_layer, apply_new_layer, nn.Dense(1))
    assert len(train_briefly(net).weights) == 10


def test_a_shared_layer_does_not_merge_the_layers_that_it_selects():
    class Selector(nn.Layer):
        heads = nn.Dense(1, bias=False), nn.Dense(1, bias=False)

        def forward(self, x, scope, head_index=0):
            return self.heads[head_index](x)

    class Difference(nn.Layer):
        selector = Selector()

        def forward(self, x, scope):
            return self.selector.forward(x, scope, 0) - self.selector.forward(x, scope, 1)

    model = train_briefly(Difference())
    first, second = model.weights
    np.testing.assert_allclose(model.predict(X, "numpy"), X @ (first - second))
    with pytest.raises(TypeError, match="takes no arguments"):
        Selector(2)


def make_cell_loop(layer):
    """Return a network that applies `layer` to each step of its input, inside `scan`."""

    def sum_steps(x):
        outputs = tw.scan(lambda carry, item: (carry, layer(item)), None, x.transpose(1, 0, 2))[1]
        return outputs.sum(0).reshape(x.shape[0], -1)

    return nn.Sequential(sum_steps, nn.Dense(1))


def test_an_embedding_inside_scan_trains_and_checks_its_indices(tmp_path):
    indices, options = np.random.default_rng(1).integers(0, 4, (30, 5, 1)), {"epochs": 2, "seed": 0}
    model = nn.train(make_cell_loop(nn.Embedding(4, 2)), indices, Y, device="numpy", **options)
    outside = nn.Sequential(nn.Embedding(4, 2), lambda x: x.sum((1, 2)), nn.Dense(1))
    expected = nn.train(outside, indices, Y, device="numpy", **options).predict(indices, "numpy")
    model.save(tmp_path / "model")
    invalid = indices.copy()
    invalid[7, 2] = 4
    for candidate in model, tw.load(tmp_path / "model"):
        np.testing.assert_allclose(candidate.predict(indices, "numpy"), expected, atol=1e-6)
        with pytest.raises(ValueError, match=r"X, row 7: Embedding.* from 0 to 3, but got 4"):
            candidate.predict(invalid, "numpy")


def test_batch_norm_inside_scan_is_an_error_that_names_the_layer():
    with pytest.raises(ValueError, match=r"BatchNorm.* step function of scan"):
        nn.train(make_cell_loop(nn.BatchNorm()), X[..., None], Y)


def test_a_released_file_keeps_two_sets_of_weights(tmp_path):
    """The file is Sequential(dense, Tanh(), dense, Dense(1)), from the release that wrote format 1."""
    model = tw.load(Path(__file__).parent / "saved" / "format1-repeated-layer.thalweg")
    model.save(tmp_path / "model")
    for loaded in model, tw.load(tmp_path / "model"):
        predictions = loaded.predict([[1, -2, 0.5], [0, 0.25, 3]], "numpy")
        np.testing.assert_allclose(predictions, [[2.457506854626497], [-0.38050164714950496]])
        assert len(train_briefly(loaded).weights) == 6


def test_sharing_between_different_widths_names_the_layer():
    message = r"Dense\(units=5.* expects the input shape \(rows, 3\), but got \(rows, 5\).* used twice"
    with pytest.raises(ValueError, match=message):
        train_briefly(repeat_layer(nn.Dense(5)))


def test_a_layer_cannot_be_called_outside_a_network():
    train_briefly(nn.Dense(1))
    with pytest.raises(ValueError, match="only inside a network"):
        nn.Dense(1)(X)
