"""Training speed of convolutional and recurrent networks beside PyTorch and jitted JAX.

    python benchmarks/layers.py [--seed N] [--only NAME ...] [--mnist mnist.npz]

Each figure is a complete fit per step, excluding compilation. Without `--seed` the sizes are those of common
textbook networks; a seed changes every width, length and batch size by up to 30%. `--mnist` also trains a
convolutional network on that file (arrays x_train, y_train, x_test and y_test), including compilation.
"""

import argparse
import os
import tempfile
import time
from dataclasses import replace
from functools import partial

import layers_peers as peers
import numpy as np
from layers_peers import LayerSpec, Workload

RELU, FLATTEN, BATCH_NORM = LayerSpec("ReLU"), LayerSpec("Flatten"), LayerSpec("BatchNorm")
MAX_POOL, AVERAGE_POOL = LayerSpec("MaxPool", size=2), LayerSpec("AveragePool", size=2)
GLOBAL_POOL = LayerSpec("GlobalAveragePool")
NORMALIZED_POOL = BATCH_NORM, RELU, MAX_POOL
Conv, Dense = partial(LayerSpec, "Conv"), partial(LayerSpec, "Dense")
PaddedConv = partial(Conv, is_padded=True)

BASE_WORKLOADS = [
    Workload(
        "LeNet",
        (28, 28, 1),
        (Conv(6, 5), RELU, AVERAGE_POOL, Conv(16, 5), RELU, AVERAGE_POOL, FLATTEN, Dense(120), RELU),
        64,
    ),
    Workload(
        "digits", (28, 28, 1), (Conv(32, 3), RELU, MAX_POOL, Conv(64, 3), RELU, MAX_POOL, FLATTEN), 64, 16
    ),
    Workload(
        "strided",
        (32, 32, 3),
        (PaddedConv(16, 3), RELU, PaddedConv(32, 3, 2), RELU, PaddedConv(64, 3, 2), RELU, GLOBAL_POOL),
        32,
        16,
    ),
    Workload(
        "normalized",
        (16, 16, 3),
        (PaddedConv(16, 3), *NORMALIZED_POOL, PaddedConv(32, 3), *NORMALIZED_POOL, FLATTEN),
        64,
    ),
    Workload("signal", (128, 6), (Conv(32, 5), RELU, MAX_POOL, Conv(32, 5), RELU, GLOBAL_POOL), 32),
    Workload("RNN", (50, 4), (LayerSpec("RNN", 32),), 32),
    Workload("GRU", (48, 8), (LayerSpec("GRU", 32),), 64),
    Workload("LSTM", (28, 28), (LayerSpec("LSTM", 128),), 64, 16),
    Workload(
        "stacked", (100, 3), (LayerSpec("LSTM", 24, return_sequences=True), LayerSpec("LSTM", 24)), 32, 16
    ),
    Workload("text", (40,), (LayerSpec("Embedding", 32, 2000), LayerSpec("GRU", 64)), 32, 16),
]


def perturb_workload(workload, rng):
    def perturb_size(size):
        return round(size * rng.uniform(0.7, 1.3))

    *spatial_shape, channels = workload.row_shape
    return replace(
        workload,
        row_shape=(
            *map(perturb_size, spatial_shape),
            channels if len(spatial_shape) == 2 else perturb_size(channels),
        ),
        layers=tuple(layer._replace(width=perturb_size(layer.width)) for layer in workload.layers),
        batch_size=perturb_size(workload.batch_size),
    )


def measure_step_microseconds(fits, workload, budget, rounds=3):
    """Return each library's best step time over `rounds` fits of about `budget` seconds. `fits` maps each
    library to its variants, of which the fastest counts."""

    def measure_seconds(fit, epochs):
        time.sleep(0.05)  # idle threads of the last library stop spinning
        start = time.perf_counter()
        fit(epochs)
        return (time.perf_counter() - start) / epochs

    fastest = {}
    for library, variants in fits.items():
        for fit in variants:
            fit(1)  # compiles
        fastest[library] = min(((measure_seconds(fit, 1), fit) for fit in variants), key=lambda pair: pair[0])
    best = {library: seconds for library, (seconds, _) in fastest.items()}
    for _ in range(rounds):
        for library, (_, fit) in fastest.items():
            best[library] = min(best[library], measure_seconds(fit, max(1, round(budget / best[library]))))
    return {library: 1e6 * seconds / workload.step_count for library, seconds in best.items()}


def build_fits(workload):
    core_count, is_convolutional = os.cpu_count(), workload.layers[0].kind == "Conv"
    layouts = (False, True) if len(workload.row_shape) == 3 else (False,)
    return {
        "Thalweg": [peers.build_thalweg_fit(workload)],
        "PyTorch": [
            peers.build_pytorch_fit(workload, threads, channels_last)
            for threads in {1, core_count}
            for channels_last in layouts
        ],
        # XLA's convolutions are many times slower inside a scan on a CPU.
        "JAX": [peers.build_jax_fit(workload, scan_steps=not is_convolutional)],
    }


def train_mnist(path):
    """Print the test error and the time of a fit, with an empty code cache."""
    from thalweg import nn

    with np.load(path) as data:
        X, X_test = (data[name].reshape(-1, 28, 28, 1) / np.float32(255) for name in ("x_train", "x_test"))
        y, y_test = data["y_train"], data["y_test"]
    net = nn.Sequential(
        *[layer for filters in (32, 64) for layer in (nn.Conv2D(filters, 3), nn.ReLU(), nn.MaxPool(2))],
        nn.Flatten(),
        nn.Dropout(0.4),
        nn.Dense(10),
    )
    start = time.perf_counter()
    optimizer = nn.Adam(nn.Cosine(0.004))
    model = nn.train(net, X, y, loss=nn.cross_entropy, optimizer=optimizer, epochs=6, batch_size=64, seed=0)
    seconds = time.perf_counter() - start
    print(f"MNIST: {np.mean(model.predict(X_test).argmax(1) != y_test):.2%} test error in {seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--only", nargs="*", choices=[workload.name for workload in BASE_WORKLOADS])
    parser.add_argument("--budget", type=float, default=0.5, help="seconds for each timed fit")
    parser.add_argument("--mnist")
    arguments = parser.parse_args()
    rng, ratios = np.random.default_rng(arguments.seed), []
    workloads = (
        BASE_WORKLOADS if arguments.seed is None else [perturb_workload(w, rng) for w in BASE_WORKLOADS]
    )
    if arguments.mnist:
        train_mnist(arguments.mnist)
    print("| Microseconds a step | Thalweg | PyTorch | JAX | Over the faster peer |\n" + "| --- " * 5 + "|")
    for workload in workloads:
        if arguments.only is None or workload.name in arguments.only:
            times = measure_step_microseconds(build_fits(workload), workload, arguments.budget)
            ratios.append(min(times["PyTorch"], times["JAX"]) / times["Thalweg"])
            cells = [workload, *[f"{time:,.0f}" for time in times.values()], f"{ratios[-1]:.2f}"]
            print("|", " | ".join(map(str, cells)), "|", flush=True)
    if ratios:
        print(f"Geometric mean {np.exp(np.log(ratios).mean()):.2f}, minimum {min(ratios):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["THALWEG_CACHE"] = cache_directory
        main()
