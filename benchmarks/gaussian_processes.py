"""Proofs over Gaussian processes that scikit-learn fits to samples of random smooth functions.

    python benchmarks/gaussian_processes.py [--seed N] [--points 100] [--inputs 4]

Each optimum is checked against the process's own `predict` at the result and at 100,000 random points.
"""

import argparse
import warnings

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Matern, WhiteKernel

import thalweg as tw

OBJECTIVES = {"mean": (1, 0), "mean - 2 sd": (1, -2), "-sd": (0, -1)}


def fit_processes(rng, point_count, input_count):
    X, scales = rng.uniform(size=(point_count, input_count)), (np.ones(input_count), (0.05, 100))
    y = np.sin(X @ rng.normal(0, 2, (input_count, 6)) + rng.uniform(0, 6, 6)).sum(1)
    for name, kernel, noise in (
        ("RBF", ConstantKernel() * RBF(*scales), 0),
        ("RBF + noise", ConstantKernel() * RBF(*scales) + WhiteKernel(0.01), 0.05),
        ("Matern 5/2", ConstantKernel() * Matern(*scales, nu=2.5), 0),
        ("Matern 3/2", ConstantKernel() * Matern(*scales, nu=1.5), 0),
    ):
        process = GaussianProcessRegressor(kernel, normalize_y=True, n_restarts_optimizer=2, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            yield name, process.fit(X, y + noise * rng.normal(size=point_count))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--points", type=int, default=100)
    parser.add_argument("--inputs", type=int, default=4)
    parser.add_argument("--time-limit", type=float, default=10)
    args = parser.parse_args()
    rng = np.random.default_rng(args.seed)
    for name, process in fit_processes(rng, args.points, args.inputs):
        samples = process.predict(rng.uniform(size=(100_000, args.inputs)), return_std=True)
        for label, weights in OBJECTIVES.items():
            problem = tw.Problem()
            x = problem.continuous("x", 0, 1, shape=args.inputs)
            terms = zip(weights, tw.embed(process, x, return_std=True), strict=True)
            problem.minimize(sum(weight * term for weight, term in terms if weight))
            result = problem.solve(time_limit=args.time_limit)
            predicted = np.dot(weights, process.predict([result[x]], return_std=True)).item()
            is_right = (
                np.isclose(predicted, result.objective, 1e-4)
                and result.bound <= np.dot(weights, samples).min()
            )
            print(
                f"{name:12} {label:12} {result.status:8} {result.objective:10.6f} {result.bound:10.6f} "
                f"{result.nodes:9,} nodes {result.seconds:6.2f} s{'' if is_right else ' WRONG'}",
                flush=True,
            )


if __name__ == "__main__":
    main()
