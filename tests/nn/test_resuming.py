"""A resumed run is compared with an uninterrupted one."""

import math
import pickle

import numpy as np
import pytest

import thalweg as tw
from thalweg import nn
from thalweg.support.model_file import read_model_file, write_model_file

X = np.random.default_rng(0).normal(size=(50, 3))
Y = X[:, 0] * X[:, 1]
OPTIONS = {"batch_size": 20, "shuffle": False, "seed": 3, "l2": 0.1, "device": "numpy"}


class UnregularizedGain(nn.Layer):
    def forward(self, x, scope):
        return x * scope.weight((1, x.shape[-1]), nn.ones, regularize=False)


def make_net(*custom_layers):
    return nn.Sequential(nn.Dense(6), nn.BatchNorm(), nn.Tanh(), *custom_layers, nn.Dropout(0.3), nn.Dense(1))


def reload_model(model, directory, **options):
    model.save(directory / "model", **options)
    return tw.load(directory / "model")


def assert_same_model(actual, expected):
    np.testing.assert_allclose(actual.history.loss, expected.history.loss)
    np.testing.assert_allclose(actual.history.validation_loss, expected.history.validation_loss)
    assert actual.history.best_epoch == expected.history.best_epoch
    for first, second in zip(actual.weights, expected.weights, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-9)


@pytest.mark.parametrize(
    ("net", "optimizer", "device"),
    [
        (make_net(), nn.Adam(0.02), "cpu"),
        (make_net(), nn.Momentum(nn.StepDecay(0.02, 4, 0.5)), "numpy"),
        (make_net(nn.Dropout(0.2), UnregularizedGain()), nn.AdamW(nn.Cosine(0.02, warmup=0.2)), "numpy"),
    ],
)
def test_resuming_equals_an_uninterrupted_run(net, optimizer, device, tmp_path):
    checkpoints = []

    def save_checkpoint(training):
        training.scale_learning_rate(0.9)
        checkpoints.append(training.model)

    options = OPTIONS | {"optimizer": optimizer, "validation": 0.2, "device": device}
    expected = nn.train(net, X, Y, epochs=5, callbacks=[save_checkpoint], **options)
    checkpoint = checkpoints[1]
    for model in checkpoint, pickle.loads(pickle.dumps(checkpoint)), reload_model(checkpoint, tmp_path):
        for seed in 3, None:  # without a seed, the validation rows are those of the first run
            resumed = nn.train(model, X, Y, epochs=3, callbacks=[save_checkpoint], **options | {"seed": seed})
            assert_same_model(resumed, expected)
    assert len(checkpoint.history.loss) == 2


def test_another_optimizer_or_a_file_without_state_starts_from_zero(tmp_path):
    model = nn.train(make_net(), X, Y, optimizer=nn.Adadelta(), epochs=2, **OPTIONS)
    without_state = reload_model(model, tmp_path, include_optimizer_state=False)
    assert without_state.optimizer_state is None
    actual, expected = (nn.train(start, X, Y, epochs=2, **OPTIONS) for start in (model, without_state))
    assert_same_model(actual, expected)


def test_another_schedule_starts_at_its_first_step():
    model = nn.train(
        nn.Dense(1), X, Y, optimizer=nn.SGD(lambda step, steps: 0.1 + 0 * step), epochs=9, **OPTIONS
    )
    options = OPTIONS | {"optimizer": nn.SGD(lambda step, steps: 0.1 * (1 - step / steps)), "epochs": 2}
    actual, expected = (
        nn.train(start, X, Y, **options) for start in (model, nn.Model(model.net, model.weights))
    )
    np.testing.assert_allclose(actual.weights[0], expected.weights[0])


def test_resuming_with_the_same_seed_shuffles_differently():
    options = OPTIONS | {"shuffle": True, "epochs": 1, "optimizer": nn.SGD(1e-30), "batch_size": 7}
    model = nn.Model(nn.Dense(1), [np.ones((3, 1)), np.zeros(1)])
    for _ in range(3):  # this loss depends on the composition of the batches
        model = nn.train(model, X, Y, loss=lambda output, y: abs(y.mean()) + 0 * output.mean(), **options)
    assert len(set(model.history.loss)) == 3


def test_early_stopping_resumes_from_the_best_epoch_and_can_return_it():
    options = OPTIONS | {"optimizer": nn.Adam(0.2), "validation": 0.3}
    model = nn.train(make_net(), X, Y, patience=3, **options)
    best_epoch = model.history.best_epoch
    assert len(model.history.loss) == best_epoch + 4
    resumed = nn.train(model, X, Y, patience=2, **options)
    assert resumed.history.loss[best_epoch + 4 :] == pytest.approx(model.history.loss[best_epoch + 1 : -1])
    assert resumed.history.best_epoch == best_epoch
    np.testing.assert_array_equal(resumed.weights[0], model.weights[0])


def test_validation_losses_stay_aligned_with_the_epochs():
    model = nn.Dense(1)
    for validation in None, 0.2, None:
        model = nn.train(model, X, Y, epochs=1, validation=validation, **OPTIONS)
    assert list(map(math.isnan, model.history.validation_loss)) == [True, False, True]
    assert model.history.best_epoch == 1


def test_a_loaded_mlp_continues_partial_fit(tmp_path):
    mlp = tw.MLPRegressor(hidden_layer_sizes=4, shuffle=False, random_state=0, device="numpy")
    loaded = reload_model(mlp.partial_fit(X, Y).partial_fit(X, Y), tmp_path)
    np.testing.assert_array_equal(loaded.partial_fit(X, Y).coefs_[0], mlp.partial_fit(X, Y).coefs_[0])


def test_resuming_a_loaded_custom_network_on_another_shape_names_both_shapes(tmp_path):
    net, options = nn.Sequential(tw.sin, nn.GRU(1)), {"epochs": 1, "device": "numpy"}
    nn.train(net, np.ones((4, 3, 2)), np.ones(4), **options).save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"shape \(rows, 5, 2\), but .* expects \(rows, 3, 2\)"):
        nn.train(tw.load(tmp_path / "model"), np.ones((4, 5, 2)), np.ones(4), **options)


@pytest.mark.parametrize(
    ("section", "key"), [("history", "validation_loss"), ("optimizer", "schedule_start")]
)
def test_a_damaged_training_state_is_reported_on_loading(section, key, tmp_path):
    path = tmp_path / "model"
    nn.train(nn.Dense(1), np.ones((4, 2)), np.ones(4), epochs=1, device="numpy").save(path)
    content = read_model_file(path).content
    content[section][key] = None
    write_model_file(path, "network", content)
    with pytest.raises(ValueError, match="is damaged"):
        tw.load(path)
