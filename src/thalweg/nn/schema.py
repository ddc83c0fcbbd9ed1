"""The model file's schema for `nn.Model`, which docs/formats.md describes.

The strings in this module are the file format: they do not change when a class or an attribute is renamed.
"""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from thalweg.nn import convolution, layers, recurrent
from thalweg.nn.batch_norm import BatchNorm
from thalweg.nn.embedding import Embedding
from thalweg.nn.inputs import create_input_variables
from thalweg.nn.layers import Layer, Net, Sequential, iterate_layers
from thalweg.nn.model import History, Model, OptimizerState
from thalweg.nn.recorded import Recorded
from thalweg.support.files import PathLike
from thalweg.support.model_file import write_model_file

NETWORK_KIND = "network"

_CONVOLUTION_KEYS = {
    "filters": "filters",
    "kernel_size": "kernel_size",
    "stride": "stride",
    "padding": "padding",
    "bias": "bias",
}
_POOLING_KEYS = {"size": "size", "stride": "stride", "padding": "padding"}
_RECURRENT_KEYS = {"units": "units", "return_sequences": "return_sequences", "reverse": "reverse"}
# By the layer's "type" in the file: its class, and the attribute stored under each further key.
_LAYER_SCHEMAS: dict[str, tuple[type[Layer], dict[str, str]]] = {
    "Dense": (layers.Dense, {"units": "units", "bias": "bias"}),
    "Dropout": (layers.Dropout, {"rate": "rate"}),
    "LayerNorm": (layers.LayerNorm, {"epsilon": "epsilon"}),
    "BatchNorm": (BatchNorm, {"momentum": "momentum", "epsilon": "epsilon"}),
    "Embedding": (Embedding, {"count": "count", "width": "width"}),
    "Conv1D": (convolution.Conv1D, _CONVOLUTION_KEYS),
    "Conv2D": (convolution.Conv2D, _CONVOLUTION_KEYS),
    "MaxPool": (convolution.MaxPool, _POOLING_KEYS),
    "AveragePool": (convolution.AveragePool, _POOLING_KEYS),
    "GlobalMaxPool": (convolution.GlobalMaxPool, {}),
    "GlobalAveragePool": (convolution.GlobalAveragePool, {}),
    "RNN": (recurrent.RNN, _RECURRENT_KEYS),
    "GRU": (recurrent.GRU, _RECURRENT_KEYS),
    "LSTM": (recurrent.LSTM, _RECURRENT_KEYS),
    "Flatten": (layers.Flatten, {}),
    "LeakyReLU": (layers.LeakyReLU, {"slope": "slope"}),
    "Sigmoid": (layers.Sigmoid, {}),
    "Tanh": (layers.Tanh, {}),
    "ReLU": (layers.ReLU, {}),
    "Softplus": (layers.Softplus, {}),
    "GELU": (layers.GELU, {}),
    "SiLU": (layers.SiLU, {}),
    "Softmax": (layers.Softmax, {}),
    "Recorded": (
        Recorded,
        {
            "weight_shapes": "weight_shapes",
            "steps": "steps",
            "output": "output_index",
            "weight_kinds": "weight_kinds",
            "index_checks": "index_checks",
            "training": "training",
        },
    ),
}
_TYPE_NAMES: dict[type, str] = {layer_class: name for name, (layer_class, _) in _LAYER_SCHEMAS.items()}
_SHARED_TYPE = "Shared"  # a further use of the layer at "index"
# The attribute of `OptimizerState` that is stored under each key.
_OPTIMIZER_SCHEMA = {
    "name": "optimizer_name",
    "arrays": "arrays",
    "learning_rates": "learning_rates",
    "schedule_start": "schedule_start",
    "rate_factor": "rate_factor",
    "epoch_count": "epoch_count",
    "split_seed": "split_seed",
    "dropout_seed": "dropout_seed",
}


def _serialize_layer(layer: Net) -> dict[str, Any]:
    type_name = _TYPE_NAMES[type(layer)]
    _, attributes = _LAYER_SCHEMAS[type_name]
    return {"type": type_name, **{key: getattr(layer, attribute) for key, attribute in attributes.items()}}


def _deserialize_layer(entry: Mapping[str, Any]) -> Layer:
    layer_class, attributes = _LAYER_SCHEMAS[entry["type"]]
    # A key that a later format added takes the attribute's default.
    return layer_class(**{attribute: entry[key] for key, attribute in attributes.items() if key in entry})


def _serialize_layers(flat_layers: Sequence[Net]) -> list[dict[str, Any]]:
    first_indices = {id(layer): index for index, layer in reversed(list(enumerate(flat_layers)))}
    return [
        _serialize_layer(layer)
        if first_indices[id(layer)] == index
        else {"type": _SHARED_TYPE, "index": first_indices[id(layer)]}
        for index, layer in enumerate(flat_layers)
    ]


def _deserialize_layers(entries: Sequence[Mapping[str, Any]]) -> Sequential:
    flat_layers: list[Layer] = []
    for entry in entries:
        is_shared = entry["type"] == _SHARED_TYPE
        flat_layers.append(flat_layers[entry["index"]] if is_shared else _deserialize_layer(entry))
    return Sequential(*flat_layers)


def save_network(model: Model, path: PathLike, include_optimizer_state: bool) -> None:
    """Write `model` to `path`. A network with any custom layer is stored as one `Recorded` layer."""
    flat_layers = list(iterate_layers(model.net))
    if any(type(layer) not in _TYPE_NAMES for layer in flat_layers):
        input_shape = model.input_shape or model.get_signature().require_input_shape()
        weight_shapes = [weight.shape for weight in model.weights]
        flat_layers = [Recorded.trace(model.net, input_shape, weight_shapes, model.dtype)]
    content: dict[str, Any] = {
        "layers": _serialize_layers(flat_layers),
        "weights": list(model.weights),
        "input_shape": model.input_shape,
        "history": {
            "loss": model.history.loss,
            "validation_loss": model.history.validation_loss,
            "best_epoch": model.history.best_epoch,
            "interrupted": model.history.interrupted,
        },
    }
    if include_optimizer_state and (state := model.optimizer_state):
        content["optimizer"] = {
            key: getattr(state, attribute) for key, attribute in _OPTIMIZER_SCHEMA.items()
        }
    write_model_file(path, NETWORK_KIND, content)


def _require_numbers(content: Mapping[str, Any]) -> None:
    """Check the entries of `content` that only resuming reads, so that damage is reported on loading."""
    history = content["history"]
    numbers = [*history["loss"], *history["validation_loss"], history["best_epoch"] or 0]
    if state := content.get("optimizer"):
        numbers += [state[key] for key in ("schedule_start", "rate_factor", "epoch_count", "dropout_seed")]
        numbers += [*state["learning_rates"], state["split_seed"] or 0]
    if not all(isinstance(number, Real) for number in numbers):
        raise ValueError("its history or optimiser state has an entry that is not a number")


def deserialize_network(content: Mapping[str, Any]) -> Model:
    """Return the model that `content`, from a model file of the kind "network", describes."""
    _require_numbers(content)
    entry = content["history"]
    history = History(entry["loss"], entry["validation_loss"], entry["best_epoch"], entry["interrupted"])
    state = None
    if entry := content.get("optimizer"):
        state = OptimizerState(**{attribute: entry[key] for key, attribute in _OPTIMIZER_SCHEMA.items()})
    model = Model(
        _deserialize_layers(content["layers"]), content["weights"], history, content["input_shape"], state
    )
    if model.input_shape is not None:
        model(create_input_variables(model.input_shape, model.dtype))  # checks every shape
    return model
