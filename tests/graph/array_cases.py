"""Convolutions, poolings, stacked products and loops, each with an independent implementation in JAX.

A case is a function of a namespace (`thalweg.graph` or `JAX`), a batch x and some weights, with the shapes of
one row of x and of each weight.
"""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from thalweg import graph as g


def _expand_sizes(value, rank):
    return (value,) * rank if isinstance(value, int) else tuple(value)


def _convert_padding(padding, window):
    if padding == "causal":
        return [(size - 1, 0) for size in window]
    if isinstance(padding, str):
        return padding.upper()
    return [_expand_sizes(entry, 2) for entry in _expand_sizes(padding, len(window))]


def _convolve(x, kernel, stride=1, padding="valid"):
    layout = ("NWC", "WIO", "NWC") if x.ndim == 3 else ("NHWC", "HWIO", "NHWC")
    strides, padding = _expand_sizes(stride, x.ndim - 2), _convert_padding(padding, kernel.shape[:-2])
    return lax.conv_general_dilated(x, kernel, strides, padding, dimension_numbers=layout)


def _reduce_windows(x, identity, combine, size, stride=None, padding="valid"):
    window, strides = (_expand_sizes(value, x.ndim - 2) for value in (size, stride or size))
    padding = _convert_padding(padding, window)
    padding = padding if isinstance(padding, str) else [(0, 0), *padding, (0, 0)]
    return lax.reduce_window(x, identity, combine, (1, *window, 1), (1, *strides, 1), padding)


JAX = SimpleNamespace(
    **{name: getattr(jnp, name) for name in ("tanh", "sin", "floor", "broadcast_to", "concatenate")},
    relu=jax.nn.relu,
    sigmoid=jax.nn.sigmoid,
    softmax=jax.nn.softmax,
    convolve=_convolve,
    max_pool=lambda x, *args: _reduce_windows(x, -jnp.inf, lax.max, *args),
    average_pool=lambda x, *args: (
        _reduce_windows(x, 0.0, lax.add, *args) / _reduce_windows(jnp.ones_like(x), 0.0, lax.add, *args)
    ),
    scan=lambda step, carry, sequence, reverse=False: lax.scan(step, carry, sequence, reverse=reverse),
    take=lambda table, indices, axis: jnp.take(table, indices.astype(int), axis),
)


def _make_convolution(row_shape, kernel_shape, *args):
    def compute(xp, x, kernel, bias):
        return xp.tanh(xp.convolve(x, kernel, *args) + bias)

    return compute, row_shape, kernel_shape, kernel_shape[-1:]


def _make_pooling(name, row_shape, *args):
    return lambda xp, x, scale: getattr(xp, name)(x * scale, *args), row_shape, row_shape[-1:]


def _compute_small_network(xp, x, first, bias, second, dense):
    x = xp.max_pool(xp.relu(xp.convolve(x, first, 1, "same") + bias), 2)
    x = xp.average_pool(xp.relu(xp.convolve(x, second)), 2)
    return x.reshape(x.shape[0], -1) @ dense


def _make_zeros(xp, x, *sizes):
    return xp.broadcast_to(np.zeros((), x.dtype), (x.shape[0], *sizes))


def _compute_rnn(xp, x, w, u, reverse=False):
    def run_step(h, item):
        h = xp.tanh(item @ w + h @ u)
        return h, h

    last, states = xp.scan(run_step, _make_zeros(xp, x, u.shape[0]), x.transpose(1, 0, 2), reverse)
    return states.transpose(1, 0, 2) * last[:, None]


def _compute_lstm(xp, x, w, u, b):
    size = u.shape[0]

    def run_step(carry, item):
        z = item @ w + carry["h"] @ u + b
        i, f, update, o = (z[:, k * size : (k + 1) * size] for k in range(4))
        c = xp.sigmoid(f) * carry["c"] + xp.sigmoid(i) * xp.tanh(update)
        return {"c": c, "h": xp.sigmoid(o) * xp.tanh(c)}, None

    zeros = _make_zeros(xp, x, size)
    return xp.scan(run_step, {"h": zeros, "c": zeros}, x.transpose(1, 0, 2))[0]["h"]


def _compute_swapped_carries(xp, x, rates):
    """Carries that swap, stay or lack rows; outputs that repeat a carry, an item and an invariant."""

    def run_step(carry, items):
        a, b, fixed, count = carry
        item, rate = items
        return (b, xp.sin(a * item) * rate + count, fixed, count + 0.25), (a, b, a, item, x[:, 0] * fixed)

    initial = x[:, 0], x[:, 1], x[:, 2], np.zeros((), x.dtype)
    final, outputs = xp.scan(run_step, initial, (x.T, rates), True)
    return sum((k + 1) * y.T for k, y in enumerate(outputs)) + (final[0] * final[2] * final[3])[:, None]


def _compute_nested_loops(xp, x, w, rates):
    def run_step(h, item):
        h = xp.scan(lambda h, rate: (xp.tanh(h @ w * rate + item), None), h, rates)[0]
        return h, h[:, 0]

    return xp.scan(run_step, x[:, 0], x.transpose(1, 0, 2))[1].T


def _compute_coupled_rows(xp, x, w):
    return xp.scan(
        lambda h, item: (xp.tanh((h - h.mean(0)) @ w + item), None), x[:, 0], x.transpose(1, 0, 2)
    )[0]


def _compute_embedded_tokens(xp, x, table, kernel):
    def run_step(h, item):
        embedded = xp.take(table, (item > 0) * 2.0 + (item > 0.4), 0)
        return xp.tanh(xp.convolve(h, kernel, 1, "causal") + embedded), None

    return xp.scan(run_step, _make_zeros(xp, x, x.shape[2], table.shape[1]), x.transpose(1, 0, 2))[0]


def _compute_attention(xp, x, w):
    return xp.softmax((x @ w) @ x.transpose(0, 2, 1)) @ x


CASES = {
    "conv_1d": _make_convolution((19, 5), (4, 5, 37), 2, "causal"),
    "conv_1d_one_filter": _make_convolution((23, 18), (3, 18, 1), 1, 2),
    "conv_2d_one_channel": _make_convolution((9, 15, 1), (5, 5, 1, 6)),
    "conv_2d_strided": _make_convolution((10, 7, 19), (3, 2, 19, 70), (3, 2), ((2, 0), 1)),
    "conv_2d_same": _make_convolution((6, 14, 3), (2, 3, 3, 17), 1, "same"),
    "conv_2d_pointwise": _make_convolution((5, 4, 14), (1, 1, 14, 2), 2),
    "max_pool_1d": _make_pooling("max_pool", (17, 1), 3, 2, "same"),
    "max_pool_2d": _make_pooling("max_pool", (7, 9, 21), (3, 2), (2, 3), 1),
    "max_pool_ties": (lambda xp, x, w: xp.max_pool(x * 0 + w, 2) * x[:, :2, :2], (5, 4, 3), (5, 1, 1)),
    "average_pool_1d": _make_pooling("average_pool", (40, 3), 15),
    "average_pool_2d": _make_pooling("average_pool", (8, 7, 18), 3, 2, "same"),
    "small_network": (_compute_small_network, (13, 12, 2), (3, 3, 2, 8), (8,), (3, 3, 8, 20), (80, 3)),
    "attention": (_compute_attention, (14, 17), (17, 17)),
    "narrow_attention": (_compute_attention, (3, 5), (5, 5)),
    "rnn": (_compute_rnn, (6, 1), (1, 19), (19, 19)),
    "reversed_narrow_rnn": (lambda *args: _compute_rnn(*args, reverse=True), (15, 2), (2, 3), (3, 3)),
    "one_step": (_compute_rnn, (1, 5), (5, 7), (7, 7)),
    "lstm": (_compute_lstm, (7, 6), (6, 84), (21, 84), (84,)),
    "swapped_carries": (_compute_swapped_carries, (5,), (5,)),
    "nested_loops": (_compute_nested_loops, (4, 5), (5, 5), (3,)),
    "coupled_rows": (_compute_coupled_rows, (3, 4), (4, 4)),
    "embedded_tokens": (_compute_embedded_tokens, (3, 6), (4, 5), (2, 5, 5)),
}


def sample_case_arguments(name, row_count, dtype=np.float64):
    """Return x, of `row_count` rows, and the weights for the case `name`."""
    rng, (_, row_shape, *weight_shapes) = np.random.default_rng(0), CASES[name]
    return [
        (0.3 * rng.normal(size=shape)).astype(dtype) for shape in ((row_count, *row_shape), *weight_shapes)
    ]


def add_case_gradients(name, xp=g, grad=g.grad):
    """Return a function that computes the result of the case `name` and the gradients of a scalar of it."""

    def compute(*args):
        argnums = tuple(range(len(args)))
        return CASES[name][0](xp, *args), *grad(lambda *a: xp.sin(CASES[name][0](xp, *a)).sum(), argnums)(
            *args
        )

    return compute
