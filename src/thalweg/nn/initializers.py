"""Initialisers: functions of a random generator and a shape that return a weight's first value."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from thalweg.graph.shapes import Shape
from thalweg.support.types import Array

Initializer = Callable[[np.random.Generator, Shape], Array]


def glorot_uniform(rng: np.random.Generator, shape: Shape) -> Array:
    """Uniform, with the variance 2 / (inputs + outputs) of Glorot and Bengio (2010)."""
    return rng.uniform(-1, 1, shape) * math.sqrt(6 / (shape[0] + shape[-1]))


def he_normal(rng: np.random.Generator, shape: Shape) -> Array:
    """Normal, with the variance 2 / inputs that He et al. (2015) derive for ReLU."""
    return rng.normal(0, math.sqrt(2 / shape[0]), shape)


@dataclass(frozen=True)
class Normal:
    """An initialiser that draws from the normal distribution with the standard `deviation` and `mean`."""

    deviation: float
    mean: float = 0.0

    def __call__(self, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.normal(self.mean, self.deviation, shape)


zeros, ones = Normal(0), Normal(0, mean=1)
