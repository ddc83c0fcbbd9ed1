"""The XLA engine beside PyTorch (eager and compiled) and a hand-written JAX scan.

    python benchmarks/gpu.py            # on a GPU
    python benchmarks/gpu.py --no-gpu   # on JAX's CPU back end, beside the JAX scan alone

Each figure is the time of a complete fit divided by its step count, excluding compilation.
"""

import argparse
from functools import partial

import jax
import training_peers as peers
from training import BASE_WORKLOADS, measure_step_microseconds
from training_peers import Workload

from thalweg.engines.xla.compiler import find_devices

LARGE_WORKLOADS = [
    Workload((256, 1024, 1024, 10), 1024),
    Workload((1024, 1024, 1024, 1024, 1024, 10), 4096, samples=32768),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-gpu", action="store_true")
    parser.add_argument("--budget", type=float, default=1.0, help="seconds for each timed fit")
    args = parser.parse_args()
    find_devices(gpu_only=not args.no_gpu)  # starts JAX without reserving the memory that PyTorch needs
    # All multiply in full float32, as PyTorch does by default.
    jax.config.update("jax_default_matmul_precision", "highest")
    runners = {
        "Thalweg": partial(peers.build_thalweg_train_fit, device="xla" if args.no_gpu else "gpu"),
        "JAX": peers.build_jax_fit,
    }
    if not args.no_gpu:
        import torch

        runners["Thalweg, TF32"] = partial(peers.build_thalweg_train_fit, device="gpu-tf32")
        torch._dynamo.config.recompile_limit = 64  # beyond it, PyTorch silently runs eagerly
        runners["PyTorch"] = partial(peers.build_pytorch_fit, device="cuda")
        for name, mode in (("compiled", "default"), ("with CUDA graphs", "reduce-overhead")):
            runners[name] = partial(peers.build_pytorch_fit, device="cuda", compiled=mode)
    print(f"{jax.devices()[0].device_kind}, us per step, and each peer's ratio to Thalweg")
    print(f"{'':36}" + "".join(f"{name:>20}" for name in runners))
    for workload in BASE_WORKLOADS if args.no_gpu else BASE_WORKLOADS + LARGE_WORKLOADS:
        times = measure_step_microseconds(
            [build(workload) for build in runners.values()], workload, args.budget
        )
        print(
            f"{workload!s:36}" + "".join(f"{time:12.1f} {time / times[0]:6.2f}x" for time in times),
            flush=True,
        )


if __name__ == "__main__":
    main()
