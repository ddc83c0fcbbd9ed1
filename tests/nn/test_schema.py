"""The keys of format 1 for networks and MLP estimators. Changing one breaks users' saved files."""

import numpy as np
import pandas as pd
import pytest

import thalweg as tw
from thalweg import graph, nn
from thalweg.support.model_file import read_model_file

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
X = np.random.default_rng(0).normal(size=(40, 3))


def save_and_read(model, directory):
    model.save(directory / "model")
    return read_model_file(directory / "model")


def test_network_keys(tmp_path):
    cases = [
        (nn.Flatten(), {"type": "Flatten"}),
        (nn.Dense(2, bias=False, init=nn.he_normal), {"type": "Dense", "units": 2, "bias": False}),
        (nn.Dropout(0.25), {"type": "Dropout", "rate": 0.25}),
        (nn.LayerNorm(0.5), {"type": "LayerNorm", "epsilon": 0.5}),
        (nn.LeakyReLU(0.125), {"type": "LeakyReLU", "slope": 0.125}),
        (nn.Sigmoid(), {"type": "Sigmoid"}),
        (nn.Tanh(), {"type": "Tanh"}),
        (nn.ReLU(), {"type": "ReLU"}),
        (nn.Softplus(), {"type": "Softplus"}),
        (nn.GELU(), {"type": "GELU"}),
        (nn.SiLU(), {"type": "SiLU"}),
        (nn.Softmax(), {"type": "Softmax"}),
    ]
    layers, expected = zip(*cases, strict=True)
    history = nn.History([2.0, 1.0], [3.0, 4.0], best_epoch=0, interrupted=True)
    model = nn.Model(nn.Sequential(*layers), [np.ones((3, 2)), np.ones(2), np.zeros(2)], history, (3,))
    saved = save_and_read(model, tmp_path)
    assert saved.kind == "network"
    assert len(saved.content.pop("weights")) == 3
    assert saved.content == {
        "layers": list(expected),
        "input_shape": (3,),
        "history": {"loss": [2.0, 1.0], "validation_loss": [3.0, 4.0], "best_epoch": 0, "interrupted": True},
    }
    assert tw.load(tmp_path / "model").history == history


@pytest.mark.parametrize(
    ("layer", "entry"),
    [
        (nn.BatchNorm(0.5, 0.25), {"momentum": 0.5, "epsilon": 0.25}),
        (nn.Embedding(3, 2), {"count": 3, "width": 2}),
        *[
            (
                layer(2, 3, 4, "same", False),
                {"filters": 2, "kernel_size": 3, "stride": 4, "padding": "same", "bias": False},
            )
            for layer in (nn.Conv1D, nn.Conv2D)
        ],
        *[
            (layer((2, 3), 4, 1), {"size": (2, 3), "stride": 4, "padding": 1})
            for layer in (nn.MaxPool, nn.AveragePool)
        ],
        (nn.GlobalMaxPool(), {}),
        (nn.GlobalAveragePool(), {}),
        *[
            (layer(2, True), {"units": 2, "return_sequences": True, "reverse": False})
            for layer in (nn.RNN, nn.GRU, nn.LSTM)
        ],
    ],
)
def test_keys_of_the_layers_that_format_2_added(layer, entry, tmp_path):
    saved = save_and_read(nn.Model(nn.Sequential(layer, layer), []), tmp_path)
    assert saved.content["layers"] == [
        {"type": type(layer).__name__, **entry},
        {"type": "Shared", "index": 0},
    ]
    assert tw.load(tmp_path / "model").net.layers == (layer, layer)


def test_recorded_layer_keys_and_operation_names(tmp_path):
    net = nn.Sequential(
        nn.Dense(2, bias=False), nn.LeakyReLU(), lambda x: graph.sin(x.astype(np.float32)).astype(x.dtype) + 1
    )
    model = nn.Model(net, [np.ones((3, 2))])
    (layer,) = save_and_read(model, tmp_path).content["layers"]
    steps = layer.pop("steps")
    assert set(layer.pop("training")) == {"random_shapes", "steps", "output", "state_updates"}
    assert layer == {
        "type": "Recorded",
        "weight_shapes": [(3, 2)],
        "output": len(steps) + 1,
        "weight_kinds": ["regularized"],
        "index_checks": [],
    }
    assert {"op": "matmul", "inputs": [0, 1], "attrs": [], "shape": [None, 2], "dtype": None} in steps
    assert {"constant", "setting", "cast", "sin", "add"} <= {step["op"] for step in steps}
    loaded = tw.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(X, "numpy"), model.predict(X, "numpy"))


@pytest.mark.parametrize("kind", ["MLPClassifier", "MLPRegressor"])
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_mlp_file_has_every_parameter_and_fitted_attribute(kind, solver, tmp_path):
    """The keys are scikit-learn's public names. This fails if the estimator gains one that the file lacks."""
    estimator = getattr(tw, kind)(hidden_layer_sizes=(2,), solver=solver, max_iter=2, device="numpy")
    estimator.fit(pd.DataFrame(X, columns=["a", "b", "c"]), (X[:, 0] > 0).astype(int))
    saved = save_and_read(estimator, tmp_path)
    assert set(saved.content.pop("optimizer", ())) == (
        {"solver", "learning_rate", "arrays"} if solver == "adam" else set()
    )
    assert (saved.kind, set(saved.content)) == (kind, {"parameters", "fitted"})
    assert saved.content["parameters"] == estimator.get_params()
    expected = {name for name in vars(estimator) if name.endswith("_") and not name.startswith("_")}
    assert set(saved.content["fitted"]) == expected | (
        {"_no_improvement_count"} if solver == "adam" else set()
    )
