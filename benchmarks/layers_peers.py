"""One convolutional or recurrent workload for each library. Each builder returns `fit(epochs)`."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

CLASS_COUNT = 10
GATE_COUNTS = {"RNN": 1, "GRU": 3, "LSTM": 4}


class LayerSpec(NamedTuple):
    """`kind` is the name of a layer in `thalweg.nn`, or "Conv". `width` is its number of outputs or filters,
    and `size` that of its window or its vocabulary."""

    kind: str
    width: int = 0
    size: int = 0
    stride: int = 1
    is_padded: bool = False
    return_sequences: bool = False


@dataclass(frozen=True)
class Workload:
    """A classifier of `layers`, then a dense output layer, trained with Adam in float32."""

    name: str
    row_shape: tuple[int, ...]
    layers: tuple[LayerSpec, ...]
    batch_size: int
    step_count: int = 32

    def __str__(self):
        widths = "-".join(str(layer.width) for layer in self.layers if layer.width)
        return f"{self.name} {'x'.join(map(str, self.row_shape))}, {widths}, batch {self.batch_size}"

    def generate_data(self):
        rng, first = np.random.default_rng(0), self.layers[0]
        shape = (self.batch_size * self.step_count, *self.row_shape)
        X = rng.integers(first.size, size=shape) if first.kind == "Embedding" else rng.normal(size=shape)
        return X if first.kind == "Embedding" else X.astype(np.float32), rng.integers(
            CLASS_COUNT, size=len(X)
        )

    def list_layers(self):
        """Return each layer, including the output layer, with the shape of one row of its input."""
        shape, layers = self.row_shape, []
        for layer in (*self.layers, LayerSpec("Dense", CLASS_COUNT)):
            layers.append((layer, shape))
            if layer.kind == "Conv":
                lost = 0 if layer.is_padded else layer.size - 1
                shape = (*[(size - lost - 1) // layer.stride + 1 for size in shape[:-1]], layer.width)
            elif layer.kind in ("MaxPool", "AveragePool"):
                shape = (*[size // layer.size for size in shape[:-1]], shape[-1])
            elif layer.kind == "Embedding":
                shape = (*shape, layer.width)
            elif layer.kind == "Flatten":
                shape = (math.prod(shape),)
            elif layer.kind == "GlobalAveragePool":
                shape = shape[-1:]
            elif layer.width:
                shape = (*shape[: int(layer.return_sequences)], layer.width)
        return layers


def build_thalweg_net(workload):
    from thalweg import nn

    def create_layer(layer, shape):
        if layer.kind == "Conv":
            convolution = nn.Conv1D if len(shape) == 2 else nn.Conv2D
            return convolution(layer.width, layer.size, layer.stride, layer.is_padded * (layer.size // 2))
        if layer.kind in GATE_COUNTS:
            return getattr(nn, layer.kind)(layer.width, layer.return_sequences)
        return getattr(nn, layer.kind)(*[size for size in (layer.size, layer.width) if size])

    return nn.Sequential(*[create_layer(*entry) for entry in workload.list_layers()])


def build_thalweg_fit(workload, threads=None):
    from thalweg import nn

    (X, y), net = workload.generate_data(), build_thalweg_net(workload)
    options = {"batch_size": workload.batch_size, "dtype": np.float32, "threads": threads}
    return lambda epochs: nn.train(net, X, y, loss=nn.cross_entropy, epochs=epochs, **options)


def build_pytorch_fit(workload, threads, channels_last=False):
    import torch
    from torch import nn

    class Function(nn.Module):
        def __init__(self, function, module=None):
            super().__init__()
            self.function, self.module = function, module or nn.Identity()

        def forward(self, x):
            return self.function(self.module(x))

    def create_module(layer, shape):
        kind, rank = layer.kind, len(shape) - 1
        if kind == "Conv":
            padding = layer.is_padded * (layer.size // 2)
            return getattr(nn, f"Conv{rank}d")(shape[-1], layer.width, layer.size, layer.stride, padding)
        if kind in ("MaxPool", "AveragePool"):
            return getattr(nn, f"{kind.replace('Average', 'Avg')}{rank}d")(layer.size)
        if kind == "BatchNorm":
            return getattr(nn, f"BatchNorm{rank}d")(shape[-1])
        if kind in GATE_COUNTS:
            module = getattr(nn, kind)(shape[-1], layer.width, batch_first=True)
            return Function(lambda pair: pair[0] if layer.return_sequences else pair[0][:, -1], module)
        if kind == "GlobalAveragePool":
            return Function(lambda x: x.mean(tuple(range(2, x.ndim))))
        if kind == "Embedding":
            return nn.Embedding(layer.size, layer.width)
        return nn.Linear(shape[-1], layer.width) if kind == "Dense" else getattr(nn, kind)()

    X, y = map(torch.from_numpy, workload.generate_data())
    net = nn.Sequential(*[create_module(*entry) for entry in workload.list_layers()])
    if workload.layers[0].kind == "Conv":
        memory_format = torch.channels_last if channels_last and X.ndim == 4 else torch.contiguous_format
        X, net = X.movedim(-1, 1).contiguous(memory_format=memory_format), net.to(memory_format=memory_format)
    optimizer = torch.optim.Adam(net.parameters(), fused=True)

    def fit(epochs):
        torch.set_num_threads(threads)
        for _ in range(epochs):
            for batch in torch.randperm(len(X)).split(workload.batch_size):
                optimizer.zero_grad()
                nn.functional.cross_entropy(net(X[batch]), y[batch]).backward()
                optimizer.step()

    return fit


def _list_jax_weight_shapes(layer, shape):
    gate_width = GATE_COUNTS.get(layer.kind, 0) * layer.width
    return {
        "Conv": [(*[layer.size] * (len(shape) - 1), shape[-1], layer.width), (layer.width,)],
        "Dense": [(shape[-1], layer.width), (layer.width,)],
        "BatchNorm": [shape[-1:], shape[-1:]],
        "Embedding": [(layer.size, layer.width)],
        **dict.fromkeys(GATE_COUNTS, ((shape[-1], gate_width), (layer.width, gate_width), (gate_width,))),
    }.get(layer.kind, [])


def _apply_jax_recurrence(layer, x, W, U, b):
    import jax
    import jax.numpy as jnp
    from jax.nn import sigmoid

    def run_step(state, projection):
        h, c = state
        if layer.kind == "RNN":
            h = jnp.tanh(projection + h @ U)
        elif layer.kind == "GRU":
            (p_r, p_z, p_n), (q_r, q_z, q_n) = jnp.split(projection, 3, 1), jnp.split(h @ U, 3, 1)
            n = jnp.tanh(p_n + sigmoid(p_r + q_r) * q_n)
            h = n + sigmoid(p_z + q_z) * (h - n)
        else:
            i, f, g, o = jnp.split(projection + h @ U, 4, 1)
            c = sigmoid(f) * c + sigmoid(i) * jnp.tanh(g)
            h = sigmoid(o) * jnp.tanh(c)
        return (h, c), h if layer.return_sequences else None

    zeros = jnp.zeros((len(x), layer.width))
    initial = zeros, zeros if layer.kind == "LSTM" else None
    (h, _), states = jax.lax.scan(run_step, initial, x.swapaxes(0, 1) @ W + b)
    return states.swapaxes(0, 1) if layer.return_sequences else h


def _apply_jax_layer(layer, x, weights):
    import jax
    from jax import lax

    kind, rank = layer.kind, x.ndim - 2
    if kind == "Conv":
        layout = ("NWC", "WIO", "NWC") if rank == 1 else ("NHWC", "HWIO", "NHWC")
        padding = [(layer.is_padded * (layer.size // 2),) * 2] * rank
        return (
            lax.conv_general_dilated(x, weights[0], (layer.stride,) * rank, padding, None, None, layout)
            + weights[1]
        )
    if kind in ("MaxPool", "AveragePool"):
        window = (1, *[layer.size] * rank, 1)
        if kind == "MaxPool":
            return lax.reduce_window(x, -np.inf, lax.max, window, window, "VALID")
        return lax.reduce_window(x, 0.0, lax.add, window, window, "VALID") / layer.size**rank
    if kind == "BatchNorm":  # without running statistics, so it does less work than the others
        return jax.nn.standardize(x, tuple(range(x.ndim - 1))) * (1 + weights[0]) + weights[1]
    if kind in GATE_COUNTS:
        return _apply_jax_recurrence(layer, x, *weights)
    return {
        "Dense": lambda: x @ weights[0] + weights[1],
        "Embedding": lambda: weights[0][x],
        "Flatten": lambda: x.reshape(len(x), -1),
        "GlobalAveragePool": lambda: x.mean(tuple(range(1, x.ndim - 1))),
        "ReLU": lambda: jax.nn.relu(x),
    }[kind]()


def build_jax_fit(workload, scan_steps):
    """With `scan_steps` an epoch is one jitted scan; otherwise each step is a jitted call."""
    import jax
    import jax.numpy as jnp
    import optax

    rng, adam, layers = np.random.default_rng(0), optax.adam(1e-3), workload.list_layers()
    X, y = map(jnp.asarray, workload.generate_data())

    def initialize_weight(shape):
        return jnp.asarray(
            rng.normal(size=shape) * (len(shape) > 1) / math.prod(shape[:-1]) ** 0.5, "float32"
        )

    def compute_loss(weights, x, labels):
        for (layer, _), layer_weights in zip(layers, weights, strict=True):
            x = _apply_jax_layer(layer, x, layer_weights)
        return optax.softmax_cross_entropy_with_integer_labels(x, labels).mean()

    @jax.jit
    def run_step(carry, X, y, batch):
        weights, state = carry
        updates, state = adam.update(jax.grad(compute_loss)(weights, X[batch], y[batch]), state)
        return optax.apply_updates(weights, updates), state

    @jax.jit
    def run_epoch(carry, X, y, batches):
        return jax.lax.scan(lambda carry, batch: (run_step(carry, X, y, batch), None), carry, batches)[0]

    weights = [list(map(initialize_weight, _list_jax_weight_shapes(*entry))) for entry in layers]
    initial_carry = weights, adam.init(weights)

    def fit(epochs):
        carry = initial_carry
        for _ in range(epochs):
            batches = rng.permutation(len(X)).astype(np.int32).reshape(-1, workload.batch_size)
            for indices in [batches] if scan_steps else batches:
                carry = (run_epoch if scan_steps else run_step)(carry, X, y, indices)
        jax.block_until_ready(carry)

    return fit
