"""The XLA engine, on JAX's default backend, against the native engine."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest

import thalweg as tw
from tests.graph.cases import CASES_WITH_REFERENCES, UNARY_OPS, add_gradients, sample_arguments, sample_domain
from thalweg import graph as g
from thalweg import nn
from thalweg.engines.devices import create_executable
from thalweg.engines.program import Program
from thalweg.engines.xla import compiler, lockstep
from thalweg.graph.tracing import flatten_tree
from thalweg.nn import epochs

rng = np.random.default_rng(0)
X, LABELS = rng.normal(size=(203, 7)), rng.integers(0, 3, 203)
NET = nn.Sequential(nn.Dense(17), nn.GELU(), nn.Dropout(0.3), nn.LayerNorm(), nn.Dense(3))


def assert_engines_agree(state_variables, values, outputs):
    results_by_device = []
    for device in ("cpu", "xla"):
        executable = create_executable(Program(state_variables, [], outputs), device)
        for variable, value in zip(state_variables, values, strict=True):
            executable.set(variable, value)
        results_by_device.append(executable.run())
    for native, xla in zip(*results_by_device, strict=True):
        np.testing.assert_allclose(xla, native, rtol=1e-9, atol=1e-10, strict=True)


@pytest.mark.parametrize("name", CASES_WITH_REFERENCES)
def test_every_operation_and_its_gradient(name):
    values = sample_arguments(np.random.default_rng(1), 7, 5, 3)
    state_variables = [g.variable("a", value.shape) for value in values]
    assert_engines_agree(
        state_variables, values, flatten_tree(add_gradients(CASES_WITH_REFERENCES[name][0])(*state_variables))
    )


def test_every_function_and_its_derivative():
    state_variables = [g.variable("x", 17) for _ in UNARY_OPS]
    results = [op(x) for op, x in zip(UNARY_OPS, state_variables, strict=True)]
    derivatives = [g.build_gradients(y, [x])[0] for x, y in zip(state_variables, results, strict=True)]
    assert_engines_agree(
        state_variables, [sample_domain(op, rng, 17) for op in UNARY_OPS], results + derivatives
    )


def train_fifty_steps(device, optimizer, dtype=np.float64):
    options = {
        "epochs": 5,
        "batch_size": 21,
        "l2": 0.01,
        "clip_norm": 1.0,
        "validation": (X, LABELS),
        "seed": 0,
    }
    return nn.train(
        NET, X, LABELS, loss=nn.cross_entropy, optimizer=optimizer, dtype=dtype, device=device, **options
    )


@pytest.mark.parametrize(
    "optimizer",
    # An optimiser is a graph, so these cover the operations that the others use.
    [
        nn.Nesterov(),
        nn.Adadelta(),
        nn.AdamW(nn.Cosine(0.01)),
    ],
    ids=lambda optimizer: type(optimizer).__name__,
)
def test_optimizers_over_fifty_steps_with_dropout(optimizer):
    native, xla = (train_fifty_steps(device, optimizer) for device in ("cpu", "xla"))
    np.testing.assert_allclose(xla.history.validation_loss, native.history.validation_loss)
    np.testing.assert_allclose(xla.predict(X), native.predict(X, device="xla"), atol=1e-9)


def test_epochs_in_one_launch_match_the_native_engine(monkeypatch):
    monkeypatch.setattr(epochs, "_TARGET_LAUNCH_SECONDS", 1e6)
    monkeypatch.setattr(epochs, "_MAX_STEPS_PER_LAUNCH", 40)  # 1 + 4 + 2 epochs of 10 steps
    monkeypatch.delattr(lockstep.ScanRequest, "run_unbatched")
    options = {"loss": nn.cross_entropy, "epochs": 7, "batch_size": 21, "seed": 0}
    native, xla = (nn.train(NET, X, LABELS, device=device, **options) for device in ("cpu", "xla"))
    np.testing.assert_allclose(xla.history.loss, native.history.loss)
    np.testing.assert_allclose(xla.predict(X), native.predict(X), atol=1e-9)


def test_divergence_within_a_launch_names_its_step():
    messages = []
    for device in ("cpu", "xla"):
        with pytest.raises(ValueError, match="diverged at step") as error:
            nn.train(nn.Dense(1), X, X[:, 0], optimizer=nn.SGD(1e3), batch_size=50, seed=0, device=device)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize(("allow_tf32", "precision"), [(False, "HIGHEST"), (True, "HIGH")])
def test_matrix_products_are_rounded_only_on_request(allow_tf32, precision):
    x = g.variable("x", (8, 8), np.float32)
    functions = compiler.compile_program(Program([x], [], [x @ x]), compiler.find_devices(False), allow_tf32)
    lowered = functions.step.lower([], [np.ones((8, 8), np.float32)], [])
    assert f"precision = [{precision}, {precision}]" in lowered.as_text()


def test_float32_and_estimators_match_and_jax_configuration_is_unchanged():
    native, xla = (
        train_fifty_steps(device, nn.Momentum(), np.float32).predict(X) for device in ("cpu", "xla")
    )
    np.testing.assert_allclose(xla, native, atol=1e-4, strict=True)
    fits = [
        tw.MLPClassifier(9, tol=0.1, random_state=0, device=device).fit(X, LABELS)
        for device in ("cpu", "xla")
    ]
    np.testing.assert_allclose(*(fit.predict_proba(X) for fit in fits))
    assert jax.numpy.ones(1).dtype == np.float32


def test_partial_fit_reads_a_refilled_buffer_again():
    fits = [tw.MLPRegressor(hidden_layer_sizes=4, random_state=0, device=device) for device in ("cpu", "xla")]
    buffer = np.empty((50, 7))
    for start in (0, 50):
        buffer[:] = X[start : start + 50]
        for fit in fits:
            fit.partial_fit(buffer, buffer[:, 0])
    np.testing.assert_allclose(*(fit.coefs_[0] for fit in fits))


def test_sharding_over_four_devices_gives_the_same_model():
    code = """
import jax, numpy as np
from tests.engines.test_xla import X, train_fifty_steps, nn
from thalweg.engines.xla.lockstep import ScanRequest, call_with_float64
assert len(jax.devices()) == 4
run_unbatched, programs = ScanRequest.run_unbatched, []
def record_and_run(request):
    if not programs:
        lowered = call_with_float64(request.functions.scan.lower, *request[1:])
        programs.append(lowered.compile().as_text())
    return run_unbatched(request)
ScanRequest.run_unbatched = record_and_run
native, sharded = (train_fifty_steps(device, nn.Adam()).predict(X, device) for device in ("cpu", "xla"))
np.testing.assert_allclose(sharded, native, atol=1e-9)
assert "all-reduce" in programs[0]
"""
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="needs a machine without a GPU")
def test_a_missing_gpu_is_an_error():
    with pytest.raises(ValueError, match="no GPU"):
        nn.train(NET, X, LABELS, loss=nn.cross_entropy, device="gpu")


def test_batched_members_may_finish_at_different_epochs(monkeypatch):
    def train_member(seed, device="xla"):
        rows, weights = np.arange(seed, 60 + seed), np.random.default_rng(seed).uniform(size=len(X))
        options = {
            "rows": rows,
            "sample_weight": weights,
            "batch_size": 20,
            "epochs": 2 + seed,
            "callbacks": [id],  # as a table model's members have
            "seed": seed,
        }
        return nn.train(
            NET,
            X,
            LABELS,
            loss=nn.cross_entropy,
            optimizer=nn.Adam(0.01 + seed / 99),
            device=device,
            **options,
        )

    monkeypatch.delattr(lockstep.ScanRequest, "run_unbatched")
    cached_count = len(compiler._cached_functions)
    for seed, model in enumerate(lockstep.run_batched(train_member, range(3), cancel=lambda: None)):
        np.testing.assert_allclose(model.predict(X), train_member(seed, "cpu").predict(X), atol=1e-9)
    assert len(compiler._cached_functions) <= cached_count + 1
