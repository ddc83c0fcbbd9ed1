"""Sums written term by term, against NumPy."""

import numpy as np
import pytest

import thalweg as tw
from thalweg.minlp.core.error_analysis import ValueEstimate
from thalweg.minlp.core.feasibility import estimate_rows
from thalweg.support.errors import InputError


def build_rows(x, y, z):
    weights = np.random.default_rng(0).normal(size=12).tolist()
    total = sum(weight * x[index % 2, index % 3] for index, weight in enumerate(weights))
    return [
        total + z * y[0] + 2.5,
        total + y[1] * 3 + z + y[-1],
        total - z,
        sum(y[i] * y[i] for i in range(9)),
    ]


def test_extracted_terms_keep_each_rows_value():
    p = tw.Problem()
    variables = p.continuous("x", shape=(2, 3)), p.continuous("y", shape=9), p.continuous("z")
    p.require(variables[1] <= 0)
    for row in build_rows(*variables):
        p.require(row <= 0)
    instance, point = p.build_instance(), np.random.default_rng(1).normal(size=16)
    values = estimate_rows(instance, ValueEstimate(point, 0 * point, 0 * point))[0]
    assert instance.linear[[9]].nnz == 6
    np.testing.assert_allclose(values[9:], build_rows(point[:6].reshape(2, 3), point[6:15], point[15]))


def test_a_running_total_is_not_copied_into_every_row():
    p = tw.Problem()
    total = 0
    for element in p.continuous("x", shape=200):
        total = total + 2.0 * element
        p.require(total <= 5)
    assert p.build_instance().linear.nnz <= 200


@pytest.mark.parametrize("message", ["NaN", "another problem"])
def test_invalid_terms_of_a_long_sum_are_rejected(message):
    p = tw.Problem()
    x = p.continuous("x", shape=10)
    term = float("nan") * x[0] if message == "NaN" else 2.0 * tw.Problem().continuous("y", shape=2)[1]
    p.require(sum(x) + term <= 1)
    with pytest.raises(InputError, match=message):
        p.build_instance()
