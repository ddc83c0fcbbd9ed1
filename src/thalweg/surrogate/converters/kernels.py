"""Polynomials and kernel machines as expressions, for scikit-learn's models and their ONNX exports."""

import math
from functools import reduce
from itertools import combinations_with_replacement

import numpy as np
from scipy import special

from thalweg import graph
from thalweg.graph import Expr, elementwise
from thalweg.graph.kernel_expansion import RBF, KernelExpansion, StationaryKernel, apply_kernel_expansion
from thalweg.support.types import Floats, Ints

KERNEL_NAMES = ("linear", "poly", "rbf", "sigmoid", "laplacian", "cosine")
_MAX_MONOMIALS = 2000


def build_monomials(x: Expr, exponents: Ints) -> Expr:
    """Return a column for each row of `exponents`: the product of the columns of `x` to those powers."""
    powers = graph.concatenate([x, *(x**degree for degree in range(2, int(exponents.max()) + 1))], axis=1)
    factor_counts = np.count_nonzero(exponents, axis=1)
    blocks = []
    for factor_count in np.unique(factor_counts).tolist():
        block = exponents[factor_counts == factor_count]
        power_indices = (block[block > 0] - 1) * x.shape[1] + np.nonzero(block)[1]
        factors = [graph.take(powers, power_indices[start::factor_count], 1) for start in range(factor_count)]
        ones = graph.constant(np.ones((len(x), len(block))))
        blocks.append(reduce(elementwise.multiply, factors) if factors else ones)
    return graph.take(graph.concatenate(blocks, 1), np.argsort(np.argsort(factor_counts, kind="stable")), 1)


def build_kernel_sum(
    x: Expr, centers: Floats, weights: Floats, kernel: str, *, gamma: float, degree: float, coef0: float
) -> Expr:
    """Return `k(x, centers) @ weights`, of shape (rows, outputs), for a `kernel` in `KERNEL_NAMES`.

    `weights` has the shape (centers, outputs). The other parameters are those of scikit-learn's kernels.
    """
    input_count = x.shape[1]
    if not len(centers):
        return x @ np.zeros((input_count, weights.shape[1]))
    match kernel:
        case "linear":
            return x @ (centers.T @ weights)
        case "poly" if (
            degree % 1 == 0 and math.comb(input_count + int(degree), input_count) <= _MAX_MONOMIALS
        ):
            return _expand_polynomial_kernel(x, gamma * centers, weights, int(degree), coef0)
        case "poly":
            return (x @ (gamma * centers.T) + coef0) ** degree @ weights
        case "sigmoid":
            return graph.tanh(x @ (gamma * centers.T) + coef0) @ weights
        case "laplacian":
            return graph.exp(-gamma * abs(x[:, None, :] - centers).sum(-1)) @ weights
        case "cosine":
            norms = np.linalg.norm(centers, axis=1)
            directions = centers.T / np.where(norms > 0, norms, 1)
            return (x @ (directions @ weights)) * (x**2).sum(1, keepdims=True) ** -0.5
        case "rbf":
            kernels = [StationaryKernel(RBF, 1.0, np.full(input_count, math.sqrt(2 * gamma)))]
            expansions = (KernelExpansion(kernels, centers, column) for column in weights.T)
            return graph.stack([apply_kernel_expansion(expansion, x) for expansion in expansions], 1)
    raise ValueError(f"kernel={kernel!r} is not one of {KERNEL_NAMES}")


def _expand_polynomial_kernel(x: Expr, centers: Floats, weights: Floats, degree: int, coef0: float) -> Expr:
    """Return `(x @ centers.T + coef0) ** degree @ weights`, expanded by the multinomial theorem.

    The terms of the centers cancel each other, so bounds on each of them would be far looser.
    """
    coordinates = np.c_[centers, np.full(len(centers), coef0)]
    factor_indices = np.array(list(combinations_with_replacement(range(coordinates.shape[1]), degree)), int)
    exponents = np.array([np.bincount(indices, minlength=coordinates.shape[1]) for indices in factor_indices])
    coefficients = np.array([coordinates[:, indices].prod(1) @ weights for indices in factor_indices])
    multiplicities = special.factorial(degree) / special.factorial(exponents).prod(1, keepdims=True)
    polynomial: Expr = build_monomials(x, exponents[:, :-1]) @ (multiplicities * coefficients)
    return polynomial
