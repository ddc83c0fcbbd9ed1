"""What training costs apart from its steps: compiling, one-row prediction, memory, sharing cores, Ctrl-C.

python benchmarks/training_costs.py DATA_DIRECTORY [--only compiling one_row memory mnist sharing interrupt]
"""

import argparse
import os
import resource
import signal
import tempfile
import threading
import time
import timeit
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from sklearn.model_selection import GridSearchCV
from training import BASE_WORKLOADS, measure_seconds
from training_peers import build_thalweg_mlp_fit, build_thalweg_net, build_thalweg_train_fit

import thalweg as tw
from thalweg import nn
from thalweg.engines.native import executable  # noqa: F401  (imported before any timing starts)
from thalweg.nn.demos.digits import build_convolutional_net, build_mlp, train_digit_classifier


def create_spawn_pool(count=1):
    return ProcessPoolExecutor(count, get_context("spawn"))


def measure_first_fit(workload, cache):
    os.environ["THALWEG_CACHE"] = cache
    X, y = (array[: 2 * workload.batch_size] for array in workload.generate_data())
    return measure_seconds(
        lambda: nn.train(build_thalweg_net(workload), X, y, epochs=1, batch_size=workload.batch_size)
    )


def report_compile_time(_):
    """The first `nn.train` of a process, on two batches."""
    for workload in BASE_WORKLOADS:
        with tempfile.TemporaryDirectory() as cache:
            times = []
            for _ in range(2):
                with create_spawn_pool() as pool:
                    times.append(pool.submit(measure_first_fit, workload, cache).result())
        print(f"{workload}: cold {times[0]:.2f} s, cached {1e3 * times[1]:.0f} ms")


def report_single_row_latency(_):
    for workload in BASE_WORKLOADS:
        model, row = build_thalweg_train_fit(workload)(1), workload.generate_data()[0][:1]
        best = min(timeit.repeat(lambda: model.predict(row), number=500, repeat=5))  # noqa: B023
        print(f"{workload}: {1e6 * best / 500:.1f} us")


def measure_memory_overhead(interface, order):
    X = np.empty((1_000_000, 50), order=order)
    np.random.default_rng(0).standard_normal(out=X)
    y = X[:, 0].copy()

    def fit(row_count):
        if interface == "nn.train, full batch":
            return nn.train(
                build_thalweg_net(BASE_WORKLOADS[1]), X[:row_count], y[:row_count], epochs=2, batch_size=None
            ).predict(X[:row_count])
        with warnings.catch_warnings(action="ignore"):
            return (
                tw.MLPRegressor(max_iter=2, early_stopping=True)
                .fit(X[:row_count], y[:row_count])
                .predict(X[:row_count])
            )

    fit(1000)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    fit(len(X))
    return (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / X.nbytes


def report_memory(_):
    for interface in ("nn.train, full batch", "MLPRegressor, early stopping"):
        for order in "CF":
            with create_spawn_pool() as pool:
                fraction = pool.submit(measure_memory_overhead, interface, order).result()
            print(f"{interface}, {order} order: peak rises by {fraction:.2f} of the 400 MB of data")


def report_mnist(data_directory):
    data = np.load(data_directory / "digits" / "mnist.npz")
    images, test_images = (data[key].reshape(-1, 28, 28) for key in ("x_train", "x_test"))
    labels, test_labels = data["y_train"], data["y_test"]
    for name, net, epochs in (
        ("MLP", build_mlp(256), 12),
        ("convolutional", build_convolutional_net(5, "valid"), 4),
    ):
        start = time.perf_counter()
        model = train_digit_classifier(net, images, labels, epochs, max_intensity=255)
        error = np.mean(model.predict(test_images).argmax(1) != test_labels)
        print(f"{name}: test error {error:.2%} in {time.perf_counter() - start:.1f} s")


def measure_mlp_fit(workload, epochs):
    return measure_seconds(build_thalweg_mlp_fit(workload), epochs)


def report_concurrency(_):
    """The ratio of the time of concurrent fits to that of the same fits in sequence."""
    with create_spawn_pool(4) as pool:
        for workload, epochs in ((BASE_WORKLOADS[1], 1000), (BASE_WORKLOADS[4], 20)):
            list(pool.map(measure_mlp_fit, [workload] * 8, [epochs // 4] * 8))
            measure_mlp_fit(workload, 1)
            sequential = measure_seconds(lambda: [measure_mlp_fit(workload, epochs) for _ in range(4)])  # noqa: B023
            concurrent = measure_seconds(
                lambda: list(pool.map(measure_mlp_fit, [workload] * 4, [epochs] * 4))  # noqa: B023
            )
            print(f"four processes, {workload}: {concurrent / sequential:.2f}")
    X, y = BASE_WORKLOADS[1].generate_data()
    mlp, grid = tw.MLPRegressor(max_iter=300, n_iter_no_change=np.inf), {"alpha": [1e-5, 1e-4, 1e-3, 1e-2]}
    with warnings.catch_warnings(action="ignore"):
        searches = [GridSearchCV(mlp, grid, n_jobs=jobs, refit=False) for jobs in (1, -1)]
        sequential, concurrent = (
            min(measure_seconds(search.fit, X, y[:, 0]) for _ in range(2)) for search in searches
        )
    print(f"GridSearchCV(n_jobs=-1), workers started: {concurrent / sequential:.2f}")


def report_interrupt_latency(_):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    X = np.random.default_rng(0).standard_normal((2_000_000, 64), np.float32)
    for workload, batch_size in ((BASE_WORKLOADS[0], 1), (BASE_WORKLOADS[4], 256), (BASE_WORKLOADS[4], None)):
        y, net = X[:, : workload.widths[-1]].copy(), build_thalweg_net(workload)
        nn.train(net, X[:9], y[:9], epochs=1)
        threading.Timer(0.6, os.kill, [os.getpid(), signal.SIGINT]).start()
        with warnings.catch_warnings(action="ignore"):
            elapsed = measure_seconds(lambda: nn.train(net, X, y, batch_size=batch_size))  # noqa: B023
        print(f"{workload.widths}, batch {batch_size}: returned in {1e3 * (elapsed - 0.6):.0f} ms")


def main():
    benchmarks = {
        "compiling": report_compile_time,
        "one_row": report_single_row_latency,
        "memory": report_memory,
        "mnist": report_mnist,
        "sharing": report_concurrency,
        "interrupt": report_interrupt_latency,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    args = parser.parse_args()
    for name in args.only:
        print(f"\n{name}", flush=True)
        benchmarks[name](args.data)


if __name__ == "__main__":
    main()
