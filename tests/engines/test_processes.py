"""The code cache and the thread pool, tested in separate processes."""

import os
import subprocess
import sys

import numpy as np
import pytest

from thalweg.engines.native.shuffle import shuffle_indices

TRAINING_SCRIPT = """
import hashlib, numpy as np
from thalweg import nn
rng = np.random.default_rng(0)
X, y = rng.normal(size=(2000, 30)), rng.normal(size=2000)
net = nn.Sequential(nn.Dense(100), nn.ReLU(), nn.Dropout(0.1), nn.Dense(1))
def compute_digest(_=None):
    return hashlib.sha256(nn.train(net, X, y, epochs=3, seed=0, threads=2).predict(X)).hexdigest()
"""


def start_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def read_stdout(process):
    text, _ = process.communicate(timeout=600)
    assert process.returncode == 0
    return text.strip()


def test_the_cache_survives_races_damage_and_being_unwritable(tmp_path):
    def start_training(cache, prelude=""):
        return start_python(
            prelude + TRAINING_SCRIPT + "print(compute_digest())",
            THALWEG_CACHE=str(cache),
            TMPDIR=str(tmp_path),
        )

    (expected,) = {read_stdout(process) for process in [start_training(tmp_path) for _ in range(3)]}
    without_compiler = (
        "from thalweg.codegen import target; del target.emit_object_code; target.emit_object_code = None"
    )
    assert read_stdout(start_training(tmp_path, without_compiler)) == expected
    entries = sorted((tmp_path / "native").iterdir())
    contents = [entry.read_bytes() for entry in entries]
    damaged = [b"", contents[1][:-100], contents[2][:-500] + bytes(500), contents[0]]
    for entry, content in zip(entries, damaged, strict=True):
        entry.write_bytes(content)
    assert read_stdout(start_training(tmp_path)) == expected
    assert read_stdout(start_training(entries[0] / "below a file")) == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_children_and_python_threads_give_identical_results():
    code = """
import multiprocessing
from concurrent.futures import ThreadPoolExecutor
first, model = compute_digest(), nn.train(net, X, y, epochs=1)
before = model.predict(X)
def run_task(_):
    return compute_digest() if (model.predict(X) == before).all() else None
with multiprocessing.get_context("fork").Pool(2) as pool, ThreadPoolExecutor(3) as threads:
    print({first} == set(pool.map(run_task, range(4))) == set(threads.map(run_task, range(6))))
"""
    assert read_stdout(start_python(TRAINING_SCRIPT + code)) == "True"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs processor affinity")
def test_threads_follow_affinity_and_omp_num_threads():
    print_thread_count = "import threading; nn.train(net, X, y, epochs=3); print(threading.active_count())"
    assert read_stdout(start_python(TRAINING_SCRIPT + print_thread_count, OMP_NUM_THREADS="1")) == "1"
    set_affinity = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert (
        read_stdout(start_python(set_affinity + TRAINING_SCRIPT + print_thread_count, OMP_NUM_THREADS="8"))
        == "1"
    )


def test_ctrl_c_ends_a_step_that_would_take_hours_and_keeps_the_model():
    code = """
import signal, threading, warnings, numpy as np
from thalweg import nn
from thalweg.engines.native.executable import NativeExecutable
call = NativeExecutable._call
# A signal on another thread does not wake the main thread, like Ctrl-C on Windows.
interrupt_timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
NativeExecutable._call = lambda *args: (interrupt_timer.start(), call(*args))
net = nn.Sequential(nn.Dense(3000), nn.ReLU(), nn.Dense(3000), nn.ReLU(), nn.Dense(1))
X = np.ones((20_000_000, 1), np.float32)
shapes = [(1, 3000), 3000, (3000, 3000), 3000, (3000, 1), 1]
start = nn.Model(net, [np.full(shape, 0.01, np.float32) for shape in shapes])
with warnings.catch_warnings(action="ignore"):
    model = nn.train(start, X, X, batch_size=None)
print(model.history.interrupted, all((a == b).all() for a, b in zip(model.weights, start.weights)))
"""
    assert read_stdout(start_python(code)) == "True True"


@pytest.mark.parametrize("create_generator", [np.random.default_rng, np.random.RandomState])
def test_shuffle_matches_numpy(create_generator):
    numpy_generator, generator = create_generator(0), np.random.default_rng(create_generator(0))
    for size in (0, 1, 2, 3, 64, 65, 1000):
        expected, actual = np.arange(size), np.arange(size)
        numpy_generator.shuffle(expected)
        shuffle_indices(actual, generator)
        np.testing.assert_equal(actual, expected)
